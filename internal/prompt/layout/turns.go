package layout

import (
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Interrupted stands in for the result of a call that never had one.
const Interrupted = "[The tool call was interrupted and gave no result.]"

// replyKinds are the kinds of part that count as an assistant's reply. Thinking alone does not.
var replyKinds = []message.Kind{message.Text, message.Image, message.File, message.Call, message.Opaque}

// answer is a call's result. Its part is nil if the call was interrupted.
type answer struct {
	entry *transcript.Entry
	part  *message.Part
	id    string
}

// conversation emits the summary, if there is one, and then every live turn.
func (r *renderer) conversation() {
	first := len(r.items)
	turns := r.opening(transcript.Turns(r.w.Live))
	for _, t := range turns {
		switch e := t.Messages[0]; e.Body.Role {
		case message.System:
			r.emit(e, r.systemMessage(e))
		case message.User:
			r.user(e)
		case message.Assistant:
			r.assistant(t)
		}
	}
	if !r.resumes && len(r.items) > 0 && r.items[len(r.items)-1].assistant {
		r.note(nil, "the conversation ends with the assistant's message, which some models refuse; "+
			"append a user message first")
	}
	needsUser := r.Format == message.Anthropic || r.rules.Alternates
	if len(r.items) == 0 || needsUser && (len(r.items) == first || r.items[first].assistant) {
		r.note(nil, "a user message was added at the start, as the provider requires")
		opener := r.userMessage([]string{r.text(`"[The conversation begins.]"`)})
		r.items = slices.Insert(r.items, first, Item{Label: "the opening message", JSON: opener})
	}
}

// opening emits the summary and the restated task, and returns the turns that are left. User
// messages that were already next to the task join it, so that restating adds no second user turn.
func (r *renderer) opening(turns []transcript.Turn) []transcript.Turn {
	c := r.w.Compaction
	task := r.w.Task
	if c == nil {
		return turns
	}
	blocks := []string{r.text(message.Quote(transcript.OpeningText(c.Changes, r.w.Summary, task != nil)))}
	if task != nil {
		for p := range task.Parts() {
			if !p.Blank && p.Kind != message.Result {
				blocks = append(append(blocks, r.block(task, p)), r.documentImages(task, p)...)
			}
		}
		for ; len(turns) > 0; turns = turns[1:] {
			e := turns[0].Messages[0]
			if e.Body.Role != message.User || e.Number > c.State.Messages || !e.Body.Has(message.Text) {
				break
			}
			blocks = append(blocks, r.userBlocks(e)...)
		}
	}
	r.emitLabelled(summaryLabel, r.userMessage(blocks))
	return turns
}

func (r *renderer) user(e *transcript.Entry) {
	r.noteCut(e)
	switch {
	case !e.Body.Native(r.Format) || e.Body.Has(message.Result) && r.Format != message.Anthropic:
		r.emit(e, r.userMessage(r.userBlocks(e)))
	case r.Format == message.Anthropic:
		r.emit(e, withContent(e, r.userBlocks(e)))
	default:
		r.emit(e, e.Body.JSON)
	}
}

func (r *renderer) noteCut(e *transcript.Entry) {
	if e.Cut {
		r.note(e, "a tool result is cut to fit the window; the transcript has all of it")
	}
}

func withContent(e *transcript.Entry, blocks []string) string {
	before, after := e.Body.AroundContent()
	return listWithin(before, blocks, after)
}

func (r *renderer) assistant(t transcript.Turn) {
	if !t.Has(replyKinds...) {
		r.note(t.Messages[0], "thinking that led to no reply is left out")
		return
	}
	var answers []answer
	for _, e := range t.Results {
		r.noteCut(e)
		for p, id := range e.Parts() {
			if id != "" {
				answers = append(answers, answer{e, p, id})
			}
		}
	}
	calls := 0
	for _, e := range t.Messages {
		calls += len(e.IDs)
	}
	if calls > len(answers) {
		for _, id := range t.Unanswered() {
			r.note(t.Messages[0], "a tool call without a result is sent as interrupted")
			answers = append(answers, answer{entry: t.Messages[0], id: id})
		}
	}
	switch r.Format {
	case message.Chat:
		r.chatTurn(t, answers)
	case message.Responses:
		r.responsesTurn(t, answers)
	case message.Anthropic:
		r.anthropicTurn(t, answers)
	}
}

func (r *renderer) emitAssistant(e *transcript.Entry, json string) {
	r.items = append(r.items, Item{JSON: json, Message: e.Number, assistant: true})
}

// messageGroups splits a turn's messages into groups, each of which is sent as one message. Most
// groups hold one message. Thinking joins the message after it. Everything from the first tool call
// on is one group, because the results must come directly after the message with their calls.
func messageGroups(messages []*transcript.Entry) [][]*transcript.Entry {
	var out [][]*transcript.Entry
	start := 0
	for i, e := range messages {
		if e.Body.Has(message.Call) {
			break
		}
		if e.Format != message.Responses && e.Body.Has(message.Text, message.Opaque) {
			out = append(out, messages[start:i+1])
			start = i + 1
		}
	}
	if start < len(messages) {
		out = append(out, messages[start:])
	}
	return out
}

// nonResultBlocks returns what a turn's result messages hold other than the results themselves.
func (r *renderer) nonResultBlocks(t transcript.Turn) []string {
	var blocks []string
	for _, e := range t.Results {
		blocks = append(blocks, r.userBlocks(e)...)
	}
	return blocks
}

// resultText returns a result's text as a JSON string, for the formats that have no error flag.
func resultText(p *message.Part) string {
	switch {
	case p == nil:
		return message.Quote(Interrupted)
	case p.IsError:
		return message.Quote(strings.TrimSpace("[error] " + message.Plain(p.Content)))
	case len(p.Content) == 1 && p.Content[0].Kind == message.Text:
		return p.Content[0].Quoted
	}
	return message.Quote(message.Plain(p.Content))
}

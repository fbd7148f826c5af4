package transcript

import (
	"iter"
	"slices"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// Turn is one user or system message, or an assistant's consecutive messages with the results of
// their calls, wherever in the log those arrived.
type Turn struct {
	Messages []*Entry
	Results  []*Entry
}

// Turns groups entries into turns, and leaves out blank messages.
func Turns(entries []*Entry) []Turn {
	turns := make([]Turn, 0, len(entries))
	open := -1 // the newest assistant turn
	for i, e := range entries {
		switch {
		case e.Body.Blank():
		case open < 0 || e.Turn != turns[open].Messages[0].Turn:
			if e.Body.Role == message.Assistant {
				open = len(turns)
			}
			turns = append(turns, Turn{Messages: entries[i : i+1 : i+1]})
		case e.Body.Role == message.Assistant:
			turns[open].Messages = append(turns[open].Messages, e)
		default:
			turns[open].Results = append(turns[open].Results, e)
		}
	}
	return turns
}

// Parts yields each of the entry's parts with its id, which is empty unless it is a call or the
// result of one.
func (e *Entry) Parts() iter.Seq2[*message.Part, string] {
	return func(yield func(*message.Part, string) bool) {
		ids := e.IDs
		for i := range e.Body.Parts {
			p := &e.Body.Parts[i]
			id := ""
			if (p.Kind == message.Call || p.Kind == message.Result) && len(ids) > 0 {
				id, ids = ids[0], ids[1:]
			}
			if !yield(p, id) {
				return
			}
		}
	}
}

// IsRequest reports whether the entry is something that a user asked for.
func (e *Entry) IsRequest() bool {
	return (e.Provenance == FromUser || e.Provenance == FromRestated) &&
		e.Body.Has(message.Text, message.Image, message.File, message.Opaque)
}

// Has reports whether one of the turn's own messages has a part of one of the kinds.
func (t Turn) Has(kinds ...message.Kind) bool {
	return slices.ContainsFunc(t.Messages, func(e *Entry) bool { return e.Body.Has(kinds...) })
}

// Final reports whether the turn is a model's final answer.
func (t Turn) Final() bool {
	calls := slices.ContainsFunc(t.Messages, func(e *Entry) bool { return len(e.IDs) > 0 })
	return !calls && !paused(t.Messages) && slices.ContainsFunc(t.Messages, func(e *Entry) bool {
		return e.Provenance == FromModel && !e.Body.Commentary && e.Body.Has(message.Text)
	})
}

// Unanswered returns the ids of the turn's calls that have no result.
func (t Turn) Unanswered() []string {
	var calls []string
	for _, e := range t.Messages {
		if e.Body.Role == message.Assistant {
			calls = append(calls, e.IDs...)
		}
	}
	answered := map[string]bool{}
	for _, e := range t.Results {
		for _, id := range e.IDs {
			answered[id] = true
		}
	}
	return slices.DeleteFunc(calls, func(id string) bool { return answered[id] })
}

// lastAssistant returns the newest assistant turn, and the entries from its start on.
func (w *Window) lastAssistant() (Turn, []*Entry) {
	for _, e := range slices.Backward(w.Live) {
		if e.Body.Role == message.Assistant && !e.Body.Blank() {
			i, _ := w.Index(e.Turn)
			return Turns(w.Live[i:])[0], w.Live[i:]
		}
	}
	return Turn{}, nil
}

// OpenRound returns the tool round in progress: the newest assistant turn, if it made calls and no
// user has spoken since, or if it is paused.
func (w *Window) OpenRound() (Turn, bool) {
	turn, since := w.lastAssistant()
	return turn, turn.Has(message.Call) && !slices.ContainsFunc(since, (*Entry).IsRequest) || w.Paused()
}

// ThinkingBoundary returns the first message whose thinking is still sent after the start of the
// prompt has been rewritten. The model needs the thinking of the tool round in progress to finish
// that round. If there is no such round, only future messages keep their thinking.
func (w *Window) ThinkingBoundary() uint64 {
	if round, open := w.OpenRound(); open {
		return round.Messages[0].Number
	}
	return w.Messages + 1
}

// TaskInFlight returns the newest user request if no final answer follows it, or nil.
func (w *Window) TaskInFlight() *Entry { return taskAfter(w.Task, w.Live) }

// taskAfter returns the task in flight after some entries, given the one that was before them.
func taskAfter(task *Entry, entries []*Entry) *Entry {
	since := entries
	for i, e := range slices.Backward(entries) {
		if e.IsRequest() {
			task = e
			since = entries[i+1:]
			break
		}
	}
	if slices.ContainsFunc(Turns(since), Turn.Final) {
		return nil
	}
	return task
}

// FirstThinking returns the first message whose signed thinking is still sent.
func (w *Window) FirstThinking() uint64 { return max(w.ThinkingFrom, w.Redacted.ThinkingFrom) }

// SendsThinking reports whether the entry's thinking is still part of the conversation.
func (w *Window) SendsThinking(e *Entry) bool {
	return e.Format != message.Anthropic || e.Number >= w.FirstThinking()
}

// Size returns the tokens that the entry adds to a request.
func (w *Window) Size(e *Entry) int {
	if w.SendsThinking(e) {
		return e.Tokens
	}
	return e.Tokens - e.ThinkingTokens
}

// HeadSize returns the tokens that no compaction can remove: the system prompt and the tools.
func (w *Window) HeadSize() int {
	n := 0
	if w.Head != nil {
		n = w.Head.Tokens
	}
	for _, e := range w.System {
		n += e.Tokens
	}
	return n
}

// RepairTokens is allowed for each stand-in or label that rendering adds for a missing call or result.
const RepairTokens = 32

// Tokens returns the size of the next request, from stored counts alone.
func (w *Window) Tokens() int {
	n := w.HeadSize()
	if w.Compaction != nil {
		n += w.Compaction.Tokens
	}
	if w.Overflow != nil {
		n += w.Overflow.Tokens
	}
	return n + w.tokensOf(w.Live)
}

func (w *Window) tokensOf(entries []*Entry) int {
	n := 0
	for _, e := range entries {
		n += w.Size(e) + RepairTokens*e.Repairs()
	}
	return n
}

// Repairs returns how the entry changes the number of calls and results that have no partner. A call
// or an unmatched result adds one. A result that answers a call takes one away.
func (e *Entry) Repairs() int {
	n := len(e.IDs)
	if e.Body.Role != message.Assistant {
		for _, id := range e.IDs {
			if id != "" {
				n -= 2
			}
		}
	}
	return n
}

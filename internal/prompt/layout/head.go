package layout

import (
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// head is what a request holds outside its list of messages.
type head struct {
	layout Name
	tools  []string
	// system is Anthropic's blocks, of which the first stable are shared between conversations. In
	// Chat, stable counts system messages instead.
	system []string
	stable int
	// instructions is the Responses field, as a JSON string, or "".
	instructions string
	// shared is the text that other conversations of the persona start with too.
	shared []string
}

// head renders the tools and the system section. The system section has three parts, in this order:
//  1. lead: the persona's stable blocks, or all its blocks if it declares none stable.
//  2. The conversation's own system messages.
//  3. rest: the other blocks.
func (r *renderer) head() head {
	h := head{layout: Inline, tools: r.tools()}
	if r.marked() {
		h.layout = Marked
	}
	var lead, rest []string
	var movable []transcript.Block
	declared := r.w.Head.Stable
	for i, b := range r.w.Head.Blocks {
		switch {
		case i < declared || declared == 0 && b.Source == transcript.Persona:
			lead = append(lead, b.Text)
		case b.Source == transcript.Persona:
			rest = append(rest, b.Text)
			movable = append(movable, b)
		default:
			rest = append(rest, b.Framed())
			movable = append(movable, b)
		}
	}
	h.shared = append(h.shared, lead...)
	if declared == 0 {
		for _, e := range r.w.System {
			h.shared = append(h.shared, message.Plain(e.Body.Parts))
		}
	}
	switch {
	case r.Format == message.Anthropic:
		r.anthropicSystem(&h, lead, rest)
	case r.Format == message.Chat && r.marked():
		r.emitSystemText(lead)
		h.stable = len(r.items)
		r.emitSystemMessages(r.w.System)
		if declared == 0 {
			h.stable = len(r.items)
		}
		r.emitSystemText(rest)
	case r.Profile.Family == profile.OpenAI && declared > 0 && len(movable) > 0:
		h.layout = Split
		r.emitSystemText(lead)
		r.emitSystemMessages(r.w.System)
		context := r.text(message.Quote(transcript.ContextText(movable)))
		r.emitLabelled("the runtime context", r.userMessage([]string{context}))
	default:
		r.inlineSystem(&h, lead, rest)
	}
	return h
}

func (r *renderer) anthropicSystem(h *head, lead, rest []string) {
	for _, text := range lead {
		h.system = append(h.system, r.text(message.Quote(text)))
	}
	h.stable = len(h.system)
	for _, e := range r.w.System {
		for p := range e.Parts() {
			if p.Kind != message.Text {
				h.system = append(h.system, r.standInBlock(e, p))
			} else if !p.Blank {
				h.system = append(h.system, r.block(e, p))
			}
		}
	}
	if r.w.Head.Stable == 0 {
		h.stable = len(h.system)
	}
	for _, text := range rest {
		h.system = append(h.system, r.text(message.Quote(text)))
	}
}

func (r *renderer) inlineSystem(h *head, lead, rest []string) {
	own := r.w.System
	if r.Format == message.Responses {
		for len(own) > 0 && (own[0].Implied || !own[0].Body.Native(r.Format)) {
			if !own[0].Body.Blank() {
				lead = append(lead, r.plain(own[0]))
			}
			own = own[1:]
		}
	}
	if len(own) == 0 {
		lead = append(lead, rest...)
		rest = nil
	}
	if r.Format == message.Responses && len(lead) > 0 {
		h.instructions = message.Quote(strings.Join(lead, "\n\n"))
	} else {
		r.emitSystemText(lead)
	}
	r.emitSystemMessages(own)
	r.emitSystemText(rest)
}

func (r *renderer) emitSystemMessages(entries []*transcript.Entry) {
	for _, e := range entries {
		if !e.Body.Blank() {
			r.emitLabelled(systemLabel, r.systemMessage(e))
		}
	}
}

func (r *renderer) emitSystemText(texts []string) {
	if len(texts) > 0 {
		r.emitLabelled(systemLabel, r.systemRole(strings.Join(texts, "\n\n")))
	}
}

func (r *renderer) systemRole(text string) string {
	if r.Format == message.Responses {
		return r.message("developer", message.Quote(text))
	}
	return r.message("system", message.Quote(text))
}

func (r *renderer) systemMessage(e *transcript.Entry) string {
	switch {
	// Only the newest of Anthropic's models take a system message mid-conversation.
	case r.Format == message.Anthropic || (r.rules.OneSystem || r.rules.Alternates) && !e.Leading:
		r.note(e, "a system message after the start is sent as user text")
		text := "<system-message>\n" + message.Defuse(r.plain(e)) + "\n</system-message>"
		return r.userMessage([]string{r.text(message.Quote(text))})
	case e.Body.Native(r.Format) && r.Format == message.Chat && r.rules.NoDeveloper:
		return message.Set(e.Body.JSON, "role", `"system"`)
	case e.Body.Native(r.Format):
		return e.Body.JSON
	default:
		return r.systemRole(r.plain(e))
	}
}

func (r *renderer) emitLabelled(label, json string) {
	r.items = append(r.items, Item{JSON: json, Label: label})
}

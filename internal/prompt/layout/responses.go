package layout

import (
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

func (r *renderer) responsesTurn(t transcript.Turn, answers []answer) {
	messages := t.Messages
	for last := messages[len(messages)-1]; !last.Body.Has(message.Text, message.Image, message.File, message.Call, message.Opaque); last = messages[len(messages)-1] {
		r.note(last, "thinking that led to no reply is left out") // a reasoning item must have an item after it
		messages = messages[:len(messages)-1]
	}
	// outputs maps each id to the type of its result, and then to the type that its call requires.
	outputs := make(map[string]string, len(answers))
	for _, a := range answers {
		if a.part != nil {
			outputs[a.id] = a.part.Type
		}
	}
	for _, e := range messages {
		native := e.Body.Native(message.Responses)
		if native && !e.Body.Has(message.Call) {
			r.emitAssistant(e, e.Body.JSON)
			continue
		}
		if text := r.plain(e); text != "" {
			r.emitAssistant(e, r.message("assistant", message.Quote(text)))
		}
		for p, id := range e.Parts() {
			if p.Kind != message.Call {
				continue
			}
			// A built-in tool's output has a shape of its own, so its call keeps its type only with one.
			plain := p.Type == "function_call" || p.Type == "custom_tool_call"
			if native && (plain && strings.HasPrefix(p.Args, `"`) || !plain && outputs[id] == p.Type+"_output") {
				outputs[id] = p.Type + "_output"
				r.emitAssistant(e, r.withID(p, "call_id", id))
				continue
			}
			outputs[id] = "function_call_output"
			r.emitAssistant(e, `{"type":"function_call","call_id":`+message.Quote(r.callID(id))+`,"name":`+message.Quote(p.Name)+
				`,"arguments":`+argumentsString(p)+`}`)
		}
	}
	for _, a := range answers {
		r.emit(a.entry, r.responsesOutput(a, outputs[a.id]))
	}
	if after := r.leftovers(t); len(after) > 0 {
		r.emit(t.Results[0], r.userMessage(after))
	}
}

func (r *renderer) responsesOutput(a answer, kind string) string {
	if a.part != nil && a.part.Type == kind && len(a.part.Content) > 0 {
		return r.withID(a.part, "call_id", a.id)
	}
	output := resultText(a.part)
	if a.part != nil {
		if media := r.media(a.entry, a.part); len(media) > 0 {
			output = message.List(slices.Insert(media, 0, r.text(output)))
		}
	}
	return `{"type":"` + kind + `","call_id":` + message.Quote(r.callID(a.id)) + `,"output":` + output + `}`
}

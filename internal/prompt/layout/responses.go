package layout

import (
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// responsesTurn emits an assistant's turn and its results as Responses items.
func (r *renderer) responsesTurn(t transcript.Turn, answers []answer) {
	// A reasoning item must have an item after it.
	messages := t.Messages
	for !messages[len(messages)-1].Body.Has(replyKinds...) {
		r.note(messages[len(messages)-1], "thinking that led to no reply is left out")
		messages = messages[:len(messages)-1]
	}
	// outputs maps each call's id to a type of output item. It starts as the type of the stored
	// result, and is replaced by the type that the call requires as it is sent.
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
			// A built-in tool's output has a shape of its own. Without such an output, its call is
			// sent as a function call.
			plain := p.Type == "function_call" || p.Type == "custom_tool_call"
			if native && (plain && strings.HasPrefix(p.Args, `"`) || !plain && outputs[id] == p.Type+"_output") {
				outputs[id] = p.Type + "_output"
				r.emitAssistant(e, r.withID(p, "call_id", id))
				continue
			}
			outputs[id] = "function_call_output"
			call := `{"type":"function_call","call_id":` + message.Quote(r.callID(id)) +
				`,"name":` + message.Quote(p.Name) + `,"arguments":` + argumentsString(p) + `}`
			if native && p.Type == "function_call" {
				call = withFields(call, []string{p.JSON}, "type", "call_id", "name", "arguments", "input", "status")
			}
			r.emitAssistant(e, call)
		}
	}
	for _, a := range answers {
		r.emit(a.entry, r.responsesOutput(a, outputs[a.id]))
	}
	if after := r.nonResultBlocks(t); len(after) > 0 {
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

package layout

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

func (r *renderer) chatTurn(t transcript.Turn, answers []answer) {
	for _, group := range messageGroups(t.Messages) {
		r.chatAssistant(group)
	}
	var after []string // a tool message holds only text, so a user message carries the rest
	for _, a := range answers {
		if a.part != nil {
			if media := r.media(a.entry, a.part); len(media) > 0 {
				r.note(a.entry, "media in a tool result are sent in a user message after it")
				label := r.text(message.Quote("From the result of " + r.callID(a.id) + ":"))
				after = append(append(after, label), media...)
			} else if a.entry.Body.Native(message.Chat) && len(a.part.Content) > 0 {
				r.emitOwnResult(a)
				continue
			}
		}
		content := resultText(a.part)
		wrap := r.marked() && isPlainText(a.part)
		if wrap {
			content = "[" + r.text(content) + "]"
		}
		json := `{"role":"tool","tool_call_id":` + message.Quote(r.callID(a.id)) + `,"content":` + content + `}`
		if a.part != nil && r.rules.OwnFields && a.entry.Body.Native(message.Chat) {
			json = withFields(json, []string{a.part.JSON}, "role", "tool_call_id", "content")
		}
		r.items = append(r.items, Item{JSON: json, Message: a.entry.Number, wrapped: wrap})
	}
	after = append(after, r.nonResultBlocks(t)...)
	if len(after) > 0 {
		r.emit(t.Results[0], r.userMessage(after))
	}
}

// isPlainText reports whether a result holds one text that is not blank.
func isPlainText(p *message.Part) bool {
	return p != nil && len(p.Content) == 1 && p.Content[0].Kind == message.Text && !p.Content[0].Blank
}

// emitOwnResult emits a tool message as it came, but for its id and for what wrapTexts would do to it.
func (r *renderer) emitOwnResult(a answer) {
	result := *a.part
	wrap := r.marked() && isPlainText(a.part) && result.Content[0].JSON == ""
	if wrap {
		result.JSON = withContent(a.entry, []string{r.text(result.Content[0].Quoted)})
	}
	json := r.withID(&result, "tool_call_id", a.id)
	r.items = append(r.items, Item{JSON: json, Message: a.entry.Number, wrapped: wrap})
}

func (r *renderer) chatAssistant(group []*transcript.Entry) {
	var calls []string
	unchanged := true
	for _, e := range group {
		for p, id := range e.Parts() {
			if p.Kind == message.Call {
				call := r.chatCall(e, p, id)
				if len(calls) == 0 && e.Format != message.Chat && r.rules.ForeignCall != "" {
					call = message.Set(call, "extra_content", r.rules.ForeignCall)
				}
				calls = append(calls, call)
				unchanged = unchanged && call == p.JSON
			}
		}
	}
	e := group[0]
	if len(group) == 1 && e.Body.Native(message.Chat) && e.Body.Has(message.Text, message.Call, message.Opaque) {
		json := e.Body.JSON
		if !unchanged {
			json = message.Set(json, "tool_calls", message.List(calls))
		}
		// The provider refuses empty lists.
		if len(calls) == 0 && strings.Contains(json, `"tool_calls":[]`) {
			json = message.Delete(json, "tool_calls")
		}
		if strings.Contains(json, `"content":[]`) && gjson.Get(json, "content").Raw == "[]" {
			json = message.Set(json, "content", "null")
		}
		r.emitAssistant(e, json)
		return
	}
	r.rebuildChatAssistant(group, calls)
}

// rebuildChatAssistant emits one message for a group that cannot be sent as it came.
func (r *renderer) rebuildChatAssistant(group []*transcript.Entry, calls []string) {
	var texts, own []string
	for _, e := range group {
		if text := r.plain(e); text != "" {
			texts = append(texts, text)
		}
		if e.Format == message.Chat && r.rules.OwnFields {
			own = append(own, e.Body.JSON)
		}
	}
	json := `{"role":"assistant","content":null`
	if len(texts) > 0 {
		json = `{"role":"assistant","content":` + message.Quote(strings.Join(texts, "\n\n"))
	} else if len(calls) == 0 {
		return
	}
	if len(calls) > 0 {
		json += `,"tool_calls":` + message.List(calls)
		if len(own) == 0 && r.rules.ForeignReasoning != "" {
			json += `,"reasoning_content":` + r.rules.ForeignReasoning
		}
	}
	json = withFields(json+"}", own, "role", "content", "tool_calls", "function_call", "refusal", "audio")
	r.emitAssistant(group[0], json)
}

func (r *renderer) chatCall(e *transcript.Entry, p *message.Part, id string) string {
	if e.Body.Native(message.Chat) && strings.HasPrefix(p.Args, `"`) && gjson.Get(p.JSON, "type").Str == p.Type {
		return r.withID(p, "id", id)
	}
	call := `{"id":` + message.Quote(r.callID(id)) + `,"type":"function","function":{"name":` + message.Quote(p.Name) +
		`,"arguments":` + argumentsString(p) + `}}`
	if r.rules.OwnFields && e.Body.Native(message.Chat) {
		return withFields(call, []string{p.JSON}, "id", "type", "function", "custom", "index")
	}
	return call
}

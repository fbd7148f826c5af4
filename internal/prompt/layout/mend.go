package layout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// mender edits the parts of messages that the provider would refuse, before they are rendered. A
// message stays in its own format, and one that needs no edit is not copied.
type mender struct {
	*renderer
	server transcript.ServerPairing
	// largeToDrop is how many more large images must be left out. See planImages.
	largeToDrop int
	// renamed holds the ids of the calls whose tool is sent under another name.
	renamed map[string]bool
	// hasToolset says that the request has tools whose names only the provider knows.
	hasToolset bool
}

// mend replaces the renderer's window with a copy whose messages the provider accepts.
func (r *renderer) mend() {
	w := *r.w
	r.w = &w
	m := &mender{renderer: r, server: transcript.PairServerParts(w.Live), renamed: map[string]bool{}}
	m.hasToolset = slices.ContainsFunc(w.Head.Tools, func(t message.Tool) bool {
		return r.Format == message.Anthropic && strings.Contains(string(t), "_toolset")
	})
	if r.Format == message.Anthropic {
		w.Live = m.server.Order
	}
	r.resumes = m.server.Resumes(r.Format)
	if m.server.Open() {
		r.note(nil, "a tool that the provider runs awaits its result, so events wait too")
	}
	m.planImages()
	w.System = m.entries(w.System)
	if w.Task != nil {
		w.Task = m.entry(w.Task)
	}
	w.Live = m.entries(w.Live)
}

func (m *mender) entries(entries []*transcript.Entry) []*transcript.Entry {
	out := make([]*transcript.Entry, 0, len(entries))
	for _, e := range entries {
		if mended := m.entry(e); mended != nil {
			out = append(out, mended)
		}
	}
	return out
}

// entry returns a message as it can be sent, or nil if nothing is left of it.
func (m *mender) entry(e *transcript.Entry) *transcript.Entry {
	var changes map[int]string
	i := 0
	for p, id := range e.Parts() {
		if json, changed := m.part(e, p, id); changed {
			if changes == nil {
				changes = map[int]string{}
			}
			changes[i] = json
		}
		i++
	}
	body := e.Body
	if changes != nil {
		body = body.Edit(changes)
	}
	if body != nil && e.Format == m.Format {
		body = m.withoutRefusedFields(e, body)
	}
	if body != nil && body.Label != "" && body.Native(m.Format) {
		body = m.withLegalLabel(e, body)
	}
	switch body {
	case nil:
		return nil
	case e.Body:
		return e
	}
	edited := *e
	edited.Body = body
	return &edited
}

// part returns a part's new JSON and true, if it needs an edit. id is that of a call or its result.
func (m *mender) part(e *transcript.Entry, p *message.Part, id string) (string, bool) {
	json := p.JSON
	switch p.Kind {
	case message.Text, message.Thinking:
		return "", false
	case message.Image:
		return m.image(e, p)
	case message.File:
		json = m.file(e, p)
	case message.Call:
		json = m.withoutLostCaller(e, m.call(e, p, id))
	case message.Result:
		json = m.result(e, p, id)
	case message.Opaque:
		json = m.opaque(e, p)
	}
	return json, json != p.JSON
}

// blocks returns a list of nested blocks as JSON, and false if none of them needs an edit.
func (m *mender) blocks(e *transcript.Entry, parts []message.Part) (string, bool) {
	var blocks []string
	for i := range parts {
		json, changed := m.part(e, &parts[i], "")
		if !changed {
			continue
		}
		if blocks == nil {
			blocks = make([]string, len(parts))
			for j := range parts {
				blocks[j] = parts[j].JSON
			}
		}
		blocks[i] = json
	}
	if blocks == nil {
		return "", false
	}
	return message.List(slices.DeleteFunc(blocks, func(b string) bool { return b == "" })), true
}

// ownText returns a text block in a message's own format.
func ownText(e *transcript.Entry, text string) string {
	kind := "text"
	if e.Format == message.Responses {
		kind = "input_text"
		if e.Body.Role == message.Assistant {
			kind = "output_text"
		}
	}
	return `{"type":"` + kind + `","text":` + message.Quote(text) + `}`
}

func (m *mender) call(e *transcript.Entry, p *message.Part, id string) string {
	json := p.JSON
	set := func(field, text string) {
		if p.Field(p.Type + ".name").Exists() { // Chat nests them
			field = p.Type + "." + field
		}
		json = message.Set(json, field, message.Quote(text))
	}
	if sent := m.toolName(p.Name); sent != p.Name {
		m.note(e, fmt.Sprintf("a call of %.80q is sent as one of %q: the provider refuses its name", p.Name, sent))
		m.renamed[id] = true
		set("name", sent)
	}
	if p.BrokenArgs && m.rules.JSONArguments {
		m.note(e, "a call's arguments are not JSON, so they are sent inside an object")
		set("arguments", argumentsObject(p))
	}
	return json
}

func (m *mender) result(e *transcript.Entry, p *message.Part, id string) string {
	json := p.JSON
	if e == m.w.Task { // it is restated without its results
		return json
	}
	if blocks, changed := m.blocks(e, p.Content); changed {
		switch first := gjson.Get(blocks, "0"); {
		case e.Format != message.Responses:
			json = message.Set(json, "content", blocks)
		case first.Get("type").Str == message.Screenshot:
			json = message.Set(json, "output", first.Raw)
		case p.Type != "computer_call_output":
			json = message.Set(json, "output", blocks)
		default: // it can hold nothing but a screenshot
			json = `{"type":"function_call_output","call_id":` + message.Quote(p.ID) + `,"output":` + blocks + `}`
		}
	}
	if m.renamed[id] {
		json = m.withToolName(json, "name")
	}
	if e.Format == message.Responses {
		json = m.withoutLostCaller(e, json)
	}
	return json
}

// withoutLostCaller removes a call's reference to the server call that made it, if that is not sent.
func (m *mender) withoutLostCaller(e *transcript.Entry, json string) string {
	if e.Format != m.Format || e.Format == message.Chat || !strings.Contains(json, `"caller":`) {
		return json
	}
	caller := gjson.Get(json, "caller")
	if id := cmp.Or(caller.Get("tool_id").Str, caller.Get("caller_id").Str); id == "" || m.server.Precedes(id, e) {
		return json
	}
	m.note(e, "a call is sent without its caller, which is no longer in the conversation")
	return message.Delete(json, "caller")
}

func (m *mender) opaque(e *transcript.Entry, p *message.Part) string {
	if blocks, changed := m.blocks(e, p.DocumentBlocks()); changed {
		return message.Set(p.JSON, "source.content", blocks)
	}
	switch {
	case e.Format != m.Format: // the renderer converts it
		return p.JSON
	case m.server.Unpaired[p]:
		return m.unpaired(e, p)
	case p.Type == "tool_reference":
		if reference := m.reference(e, p.JSON); reference != "" {
			return reference
		}
		return ownText(e, fmt.Sprintf("[The tool %.160q is not available.]", p.Field("tool_name").Str))
	case p.Type == "tool_search_tool_result":
		return m.references(e, p.JSON)
	case p.Server != message.NoServerRole:
		return m.withoutLostCaller(e, p.JSON)
	case p.JSON != e.Body.JSON && (p.Type == "resource" || p.Type == "resource_link" || // MCP's own blocks
		p.Type == "search_result" && e.Format != message.Anthropic):
		return ownText(e, m.standInText(e, p))
	}
	return p.JSON
}

// unpaired returns what is sent for a server call or result that lacks its partner.
func (m *mender) unpaired(e *transcript.Entry, p *message.Part) string {
	if p.Server != message.ServerResult {
		m.note(e, fmt.Sprintf("a %.40s without its result is left out", p.Type))
		return ""
	}
	if text := p.WrappedText(); text != "" && e.Format == message.Anthropic {
		m.note(e, fmt.Sprintf("a %.40s without its call is sent as text", p.Type))
		return ownText(e, framedResult(p, text))
	}
	m.note(e, fmt.Sprintf("a %.40s without its call is left out", p.Type))
	return ""
}

// reference returns a reference to a deferred tool, or "" if the request does not define that tool.
func (m *mender) reference(e *transcript.Entry, json string) string {
	if _, defined := m.toolNames[gjson.Get(json, "tool_name").Str]; defined || m.hasToolset {
		return m.withToolName(json, "tool_name")
	}
	if m.sentNames[gjson.Get(json, "tool_name").Str] {
		return json
	}
	m.note(e, "a reference to a tool that the request does not have is left out")
	return ""
}

func (m *mender) references(e *transcript.Entry, result string) string {
	found := gjson.Get(result, "content.tool_references")
	if !found.IsArray() {
		return result
	}
	var kept []string
	for _, reference := range found.ForEach {
		if json := m.reference(e, reference.Raw); json != "" {
			kept = append(kept, json)
		}
	}
	return splice(result, found, message.List(kept))
}

func (m *mender) withoutRefusedFields(e *transcript.Entry, body *message.Message) *message.Message {
	refused, why := m.rules.RefusedFields, "the provider refuses it"
	if m.Format == message.Chat && m.Profile.BindsThinking && e.Number < m.w.FirstThinking() {
		refused, why = message.SignedFields, "what came before this thinking has since been compacted or replaced"
	}
	if len(refused) == 0 || !body.HasOtherFields() {
		return body
	}
	json := body.JSON
	for name := range gjson.Parse(body.JSON).ForEach {
		if slices.Contains(refused, name.Str) {
			m.note(e, fmt.Sprintf("the field %q is left out: %s", name.Str, why))
			json = message.Delete(json, name.Str)
		}
	}
	if len(json) == len(body.JSON) {
		return body
	}
	return body.With(json)
}

// withLegalLabel mends the name of a Chat message, or the id of a Responses item. It returns nil if
// the item cannot be sent without its id.
func (m *mender) withLegalLabel(e *transcript.Entry, body *message.Message) *message.Message {
	rule, label := m.rules.Label, gjson.Parse(body.Label).Str
	switch {
	case rule.Allows(label):
		return body
	case m.Format == message.Chat && label != "":
		m.note(e, "characters that the provider refuses in a message's name are replaced")
		return body.With(message.Set(body.JSON, "name", message.Quote(legalCharacters(rule, label))))
	case m.Format == message.Responses && body.Has(message.Thinking, message.Opaque) && body.Parts[0].JSON == body.JSON:
		if body.ServerParts { // its id may pair it
			return body
		}
		m.note(e, fmt.Sprintf("a %.40s item is left out: the provider refuses its id", body.Parts[0].Type))
		return nil
	}
	field := m.Format.LabelField()
	m.note(e, fmt.Sprintf("the field %q is left out: the provider refuses its value", field))
	return body.With(message.Delete(body.JSON, field))
}

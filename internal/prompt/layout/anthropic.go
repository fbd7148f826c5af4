package layout

import (
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

func (r *renderer) anthropicTurn(t transcript.Turn, answers []answer) {
	for _, group := range messageGroups(t.Messages) {
		r.anthropicAssistant(group)
	}
	if len(answers) == 0 {
		return
	}
	blocks := make([]string, 0, len(answers))
	toolsets := toolsetsOf(t)
	for _, a := range answers {
		block := r.anthropicResult(a)
		if name, ok := toolsets[a.id]; ok {
			block = message.Set(block, "toolset_name", name)
		}
		blocks = append(blocks, block)
	}
	blocks = append(blocks, r.nonResultBlocks(t)...)
	if e := answers[0].entry; len(t.Results) == 1 && e.Body.Native(message.Anthropic) {
		r.emit(e, withContent(e, blocks))
	} else {
		r.emit(e, r.userMessage(blocks))
	}
}

// toolsetsOf maps the id of each call that has a toolset_name to that JSON. Its result must repeat it.
func toolsetsOf(t transcript.Turn) map[string]string {
	var toolsets map[string]string
	for _, e := range t.Messages {
		for p, id := range e.Parts() {
			if e.Format != message.Anthropic || p.Kind != message.Call || !strings.Contains(p.JSON, `"toolset_name"`) {
				continue
			}
			if name := p.Field("toolset_name"); name.Str != "" {
				if toolsets == nil {
					toolsets = map[string]string{}
				}
				toolsets[id] = name.Raw
			}
		}
	}
	return toolsets
}

func (r *renderer) anthropicAssistant(group []*transcript.Entry) {
	var blocks []string
	end := 0 // just after the last block that is not thinking, since a message cannot end in thinking
	for _, e := range group {
		native := e.Body.Native(message.Anthropic)
		for p, id := range e.Parts() {
			switch {
			case p.Kind == message.Thinking:
				if r.keepsThinking(e, p) {
					blocks = append(blocks, p.JSON)
				}
				continue
			case p.Blank:
				continue
			case p.Kind == message.Call && native && strings.HasPrefix(p.Args, "{"):
				blocks = append(blocks, r.withID(p, "id", id))
			case p.Kind == message.Call:
				call := `{"type":"tool_use","id":` + message.Quote(r.callID(id)) +
					`,"name":` + message.Quote(p.Name) + `,"input":` + argumentsObject(p) + `}`
				if native {
					call = withFields(call, []string{p.JSON}, "type", "id", "name", "input")
				}
				blocks = append(blocks, call)
			case p.Kind == message.Text || native:
				blocks = append(blocks, r.block(e, p))
			default:
				blocks = append(blocks, r.standInBlock(e, p))
			}
			end = len(blocks)
		}
	}
	e := group[0]
	if end < len(blocks) {
		r.note(e, "thinking that led to no reply is left out")
	}
	switch {
	case end == 0:
	case len(group) == 1 && e.Body.Native(message.Anthropic):
		r.emitAssistant(e, withContent(e, blocks[:end]))
	default:
		r.emitAssistant(e, listWithin(`{"role":"assistant","content":`, blocks[:end], "}"))
	}
}

// keepsThinking reports whether a thinking part can be sent. If it cannot, a note says why.
func (r *renderer) keepsThinking(e *transcript.Entry, p *message.Part) bool {
	switch {
	case !e.Body.Native(message.Anthropic):
		r.note(e, foreignThinking)
	case p.Blank:
		r.note(e, "thinking without a signature is left out")
	case !r.w.SendsThinking(e):
		r.note(e, "thinking is left out: what came before it has since been compacted or replaced")
	default:
		if r.Profile.BindsThinking && r.w.Rewritten > e.Position {
			r.note(e, "what came before this thinking was compacted or replaced in the middle of its tool round; "+
				`if the model refuses it, set thinking.block_binding.prefix_mismatch_behavior to "drop_block"`)
		}
		return true
	}
	return false
}

func (r *renderer) anthropicResult(a answer) string {
	open := `{"type":"tool_result","tool_use_id":` + message.Quote(r.callID(a.id))
	if a.part == nil {
		return open + `,"content":[` + r.text(message.Quote(Interrupted)) + `],"is_error":true}`
	}
	native := a.entry.Body.Native(message.Anthropic)
	blank := slices.ContainsFunc(a.part.Content, func(p message.Part) bool { return p.Blank })
	if native && !blank && (len(a.part.Content) > 0 || !a.part.IsError) {
		return r.withID(a.part, "tool_use_id", a.id)
	}
	if a.entry.Format != message.Anthropic && isPlainText(a.part) { // the usual case, with one copy of the text
		return open + `,"content":[{"type":"text","text":` + a.part.Content[0].Quoted + `}]}`
	}
	var blocks []string
	for i := range a.part.Content {
		if p := &a.part.Content[i]; !p.Blank {
			blocks = append(blocks, r.block(a.entry, p))
		}
	}
	if len(blocks) == 0 && a.part.IsError { // an error must have content
		blocks = append(blocks, r.text(`"[error]"`))
	}
	switch {
	case native:
		return message.Set(r.withID(a.part, "tool_use_id", a.id), "content", message.List(blocks))
	case len(blocks) == 0:
		return open + "}"
	}
	return listWithin(open+`,"content":`, blocks, "}")
}

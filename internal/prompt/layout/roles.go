package layout

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// The labels of items that are found again once they are rendered.
const (
	systemLabel  = cachewatch.AtSystem
	summaryLabel = "the summary"
)

// afterResults stands between a tool's result and a user message, where the assistant must speak there.
const afterResults = `{"role":"assistant","content":"[The tool results were received.]"}`

// alternate joins neighbouring messages of one role. It does so wherever the provider needs it, and
// otherwise only for the user messages that were first sent directly after the summary. Joining
// adds to the end of a message, so the text that a provider has cached stays as it was.
func (r *renderer) alternate() {
	if !r.rules.Alternates && !r.rules.OneSystem {
		r.joinOpening()
		return
	}
	roles := make([]string, len(r.items))
	for i, item := range r.items {
		roles[i] = strings.Replace(gjson.Get(item.JSON, "role").Str, "developer", "system", 1)
	}
	out := make([]Item, 0, len(r.items))
	for start, end := 0, 0; start < len(r.items); start = end {
		role := roles[start]
		end = start + 1
		for end < len(r.items) && roles[end] == role && r.joins(role) {
			end++
		}
		if r.rules.AnswersResults && role == "user" && start > 0 && roles[start-1] == "tool" {
			r.note(nil, "an assistant message is added between a tool result and a user message, as the model requires")
			out = append(out, Item{JSON: afterResults, assistant: true})
		}
		if end > start+1 {
			r.note(nil, "neighbouring messages of one role are sent as one, as the model requires")
		}
		out = append(out, r.join(r.items[start:end], true))
	}
	r.items = out
	r.joinOpening()
}

// joins reports whether neighbouring messages of a role must be one.
func (r *renderer) joins(role string) bool {
	switch role {
	case "system":
		return r.rules.OneSystem
	case "user":
		return r.rules.Alternates
	case "assistant":
		return r.rules.Alternates && r.Format != message.Responses // its items have ids of their own
	}
	return false
}

func (r *renderer) joinOpening() {
	start := slices.IndexFunc(r.items, func(item Item) bool { return item.Label == summaryLabel })
	if start < 0 {
		return
	}
	end := start + 1
	for ; end < len(r.items) && r.items[end].Message <= r.w.Opening && !r.items[end].assistant; end++ {
		if json := r.items[end].JSON; gjson.Get(json, "role").Str != "user" || gjson.Get(json, "name").Exists() {
			break
		}
	}
	// Each keeps a block of its own, as a restated task does, so that a request is not read as part of the summary.
	r.items = slices.Replace(r.items, start, end, r.join(r.items[start:end], false))
}

// join returns one message with the content, the calls and the other fields of several. With oneText
// set, contents that are all strings become one string.
func (r *renderer) join(items []Item, oneText bool) Item {
	if len(items) == 1 {
		return items[0]
	}
	var messages, texts, blocks []string
	for _, item := range items {
		messages = append(messages, item.JSON)
		switch content := gjson.Get(item.JSON, "content"); {
		case content.Str != "":
			texts = append(texts, content.Str)
			blocks = append(blocks, r.text(content.Raw))
		case content.IsArray():
			for _, block := range content.ForEach {
				blocks = append(blocks, block.Raw)
			}
		}
	}
	content := message.List(blocks)
	if oneText && len(texts) == len(blocks) {
		content = message.Quote(strings.Join(texts, "\n\n"))
	}
	joined := items[0]
	joined.JSON = r.message(gjson.Get(joined.JSON, "role").Str, content)
	if r.Format == message.Chat {
		joined.JSON = withFields(joined.JSON, messages, "role", "content")
	}
	return joined
}

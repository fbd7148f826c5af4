package layout

import (
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// mark sets Anthropic's cache marks, the most useful first: the end of the request; the end of
// the stable prefix; where the previous request ended, since the provider looks back only 20 blocks
// from a mark; and the end of the system prompt, which a compaction leaves cached.
func (r *renderer) mark(h *head) {
	control := `{"type":"ephemeral"}`
	if r.Profile.CacheTTLSeconds >= 3600 {
		control = `{"type":"ephemeral","ttl":"1h"}`
	}
	left := r.Profile.Breakpoints
	set := func(object *string) {
		if left > 0 {
			*object = message.Set(*object, "cache_control", control)
			left--
		}
	}
	// markBefore marks the last block that can take a mark before item end, and returns its item.
	markBefore := func(end int) int {
		for i, item := range slices.Backward(r.items[:end]) {
			var blocks []string
			last := -1
			for j, block := range gjson.Get(item.JSON, "content").Array() {
				blocks = append(blocks, block.Raw)
				if slices.Contains([]string{"text", "image", "document", "tool_use", "tool_result"}, block.Get("type").Str) {
					last = j
				}
			}
			if last >= 0 {
				set(&blocks[last])
				r.items[i].JSON = message.Set(item.JSON, "content", message.List(blocks))
				return i
			}
		}
		return 0
	}

	reply := markBefore(len(r.items))
	if h.stable > 0 {
		set(&h.system[h.stable-1])
	} else if n := len(h.tools); n > 0 && !gjson.Get(h.tools[n-1], "defer_loading").Bool() {
		set(&h.tools[n-1])
	}
	for reply > 0 && (!r.items[reply].assistant || r.items[reply-1].assistant) {
		reply--
	}
	markBefore(reply)
	if len(h.system) > h.stable {
		set(&h.system[len(h.system)-1])
	}
}

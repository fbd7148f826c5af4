package layout

import (
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// markable lists the types of block that can carry a cache mark.
var markable = []string{"text", "image", "document", "tool_use", "tool_result"}

// setCacheMarks sets Anthropic's cache marks. A request may have only a few, so they are set in
// order of usefulness:
//  1. The end of the request.
//  2. The end of the stable prefix, which other conversations share.
//  3. Where the previous request ended, since the provider looks back only 20 blocks from a mark.
//  4. The end of the system prompt, which stays cached across a compaction.
func (r *renderer) setCacheMarks(h *head) {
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
				if slices.Contains(markable, block.Get("type").Str) {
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
	// The previous request ended just before the assistant's latest reply.
	for reply > 0 && (!r.items[reply].assistant || r.items[reply-1].assistant) {
		reply--
	}
	markBefore(reply)
	if len(h.system) > h.stable {
		set(&h.system[len(h.system)-1])
	}
}

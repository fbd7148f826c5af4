package layout

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// markable lists the types of block that can carry a cache mark.
var markable = []string{"text", "image", "document", "tool_use", "tool_result"}

// marked reports whether the request gets cache marks. OpenAI's formats do not define them, so there
// they go only to a gateway that passes them on to a model which needs them.
func (r *renderer) marked() bool {
	return r.Profile.Breakpoints > 0 &&
		(r.Format == message.Anthropic || r.Profile.GatewayMarks || r.Routing.OpenRouter && r.rules.Marks)
}

func (r *renderer) cacheControl() string {
	if r.Profile.CacheTTLSeconds >= 3600 {
		return `{"type":"ephemeral","ttl":"1h"}`
	}
	return `{"type":"ephemeral"}`
}

// wrapTexts turns the text of Chat's messages into blocks, which can carry a mark. It does so for
// all but the assistant's, so that a message stays the same when the marks move on.
func (r *renderer) wrapTexts() {
	for i, item := range r.items {
		if item.assistant || item.wrapped {
			continue
		}
		if content := gjson.Get(item.JSON, "content"); strings.TrimSpace(content.Str) != "" {
			r.items[i].JSON = splice(item.JSON, content, "["+r.text(content.Raw)+"]")
		}
	}
}

// setCacheMarks sets the cache marks. A request may have only a few, so they are set in
// order of usefulness:
//  1. The end of the request.
//  2. The end of the stable prefix, which other conversations share.
//  3. Where the previous request ended, since the provider looks back only 20 blocks from a mark.
//  4. The end of the system prompt, which stays cached across a compaction.
func (r *renderer) setCacheMarks(h *head) {
	control := r.cacheControl()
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
	systemItems := 0 // Chat's system messages
	for systemItems < len(r.items) && r.items[systemItems].Label == systemLabel {
		systemItems++
	}
	switch n := len(h.tools); {
	case r.Format == message.Chat:
		markBefore(min(h.stable, systemItems))
	case h.stable > 0:
		set(&h.system[h.stable-1])
	case n > 0 && !gjson.Get(h.tools[n-1], "defer_loading").Bool():
		set(&h.tools[n-1])
	}
	// The previous request ended just before the assistant's latest reply.
	for reply > 0 && (!r.items[reply].assistant || r.items[reply-1].assistant) {
		reply--
	}
	markBefore(reply)
	if len(h.system) > h.stable {
		set(&h.system[len(h.system)-1])
	} else if systemItems > h.stable {
		markBefore(systemItems)
	}
}

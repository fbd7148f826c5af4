// Package prompttest checks request bodies as a provider would. It is for tests. It reads the same
// lists of rules as the renderer that it checks, and applies them with code of its own.
package prompttest

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// Validate returns the first rule of the format or the model that a request body breaks.
func Validate(format string, body []byte) error {
	if !utf8.Valid(body) || !json.Valid(body) {
		return errors.New("the body is not valid JSON in UTF-8")
	}
	request := gjson.ParseBytes(body).Map()
	if request["model"].Str == "" || len(request["messages"].Array())+len(request["input"].Array()) == 0 {
		return errors.New("a request needs a model and messages")
	}
	if utf8.RuneCountInString(request["prompt_cache_key"].Str) > 64 {
		return errors.New("prompt_cache_key is over 64 characters")
	}
	var err error
	switch message.Format(format) {
	case message.Chat:
		err = validateChat(request["messages"].Array())
	case message.Responses:
		err = validateResponses(request["input"].Array())
	case message.Anthropic:
		err = validateAnthropic(request)
	default:
		return fmt.Errorf("unknown format %q", format)
	}
	if err != nil {
		return err
	}
	return validateRules(message.Format(format), request)
}

func blank(s string) bool { return strings.TrimSpace(s) == "" }

func hasContent(content gjson.Result) bool {
	for _, block := range content.Array() {
		if !blank(block.Str+block.Get("text").Str) || block.IsObject() && !block.Get("text").Exists() {
			return true
		}
	}
	return false
}

func validateChat(messages []gjson.Result) error {
	unanswered, seen := map[string]bool{}, map[string]bool{}
	for i, raw := range messages {
		m := raw.Map()
		role := m["role"].Str
		calls := m["tool_calls"].Array()
		switch {
		case role == "tool" && !unanswered[m["tool_call_id"].Str]:
			return fmt.Errorf("messages[%d]: a result without a call", i)
		case role == "tool" && (m["content"].Type == gjson.Null || m["content"].Get(`#(type!="text")`).Exists()):
			return fmt.Errorf("messages[%d]: a result must be text", i)
		case role == "tool":
			delete(unanswered, m["tool_call_id"].Str)
		case len(unanswered) > 0:
			return fmt.Errorf("messages[%d]: comes before the results of %v", i, unanswered)
		case role != "system" && role != "developer" && role != "user" && role != "assistant":
			return fmt.Errorf("messages[%d]: unknown role %q", i, role)
		case len(calls) == 0 && !hasContent(m["content"]) && m["refusal"].Str == "":
			return fmt.Errorf("messages[%d]: has neither content nor calls", i)
		}
		if m["tool_calls"].Raw == "[]" || m["content"].Raw == "[]" {
			return fmt.Errorf("messages[%d]: has an empty list", i)
		}
		for _, call := range calls {
			id := call.Get("id").Str
			if id == "" || seen[id] {
				return fmt.Errorf("messages[%d]: the call id %q is empty or used before", i, id)
			}
			if call.Get("function.arguments").Type != gjson.String && !call.Get("custom").Exists() {
				return fmt.Errorf("messages[%d]: arguments must be a string", i)
			}
			unanswered[id], seen[id] = true, true
		}
	}
	if len(unanswered) > 0 {
		return fmt.Errorf("no result for %v", unanswered)
	}
	return nil
}

func validateResponses(items []gjson.Result) error {
	unanswered, seen := map[string]string{}, map[string]bool{}
	reasoning := false
	for i, raw := range items {
		item := raw.Map()
		kind := item["type"].Str
		id := item["call_id"].Str
		fromModel := item["role"].Str == "assistant" || item["role"].Str == "" &&
			!strings.HasSuffix(kind, "_call_output") && kind != "mcp_approval_response"
		if reasoning && !fromModel {
			return fmt.Errorf("input[%d]: a reasoning item lacks the item that followed it", i-1)
		}
		reasoning = kind == "reasoning"
		switch {
		case strings.HasSuffix(kind, "_call_output"):
			if unanswered[id]+"_output" != kind || item["output"].Type == gjson.Null {
				return fmt.Errorf("input[%d]: an output without its call, or without content", i)
			}
			delete(unanswered, id)
		case item["call_id"].Exists() && strings.HasSuffix(kind, "_call") && kind != "tool_search_call":
			if id == "" || seen[id] {
				return fmt.Errorf("input[%d]: the call id %q is empty or used before", i, id)
			}
			unanswered[id] = kind
			seen[id] = true
		case kind == "" || kind == "message":
			if !hasContent(item["content"]) || item["content"].Get(`#(type=="text")`).Exists() {
				return fmt.Errorf("input[%d]: a message needs content of this API's types", i)
			}
		}
	}
	if len(unanswered) > 0 || reasoning {
		return fmt.Errorf("the input ends in reasoning, or has no output for %v", unanswered)
	}
	return nil
}

func validateAnthropic(request map[string]gjson.Result) error {
	if request["max_tokens"].Int() <= 0 {
		return errors.New("max_tokens is required")
	}
	marks := 0
	var check func(blocks gjson.Result) error
	check = func(blocks gjson.Result) (err error) {
		blocks.ForEach(func(_, raw gjson.Result) bool {
			b := raw.Map()
			if b["cache_control"].Exists() {
				marks++
			}
			signed := b["signature"].Str+b["data"].Str != ""
			switch kind := b["type"].Str; {
			case kind == "text" && blank(b["text"].Str):
				err = errors.New("a blank text block")
			case strings.HasSuffix(kind, "thinking") && (b["cache_control"].Exists() || !signed):
				err = errors.New("thinking with a cache mark, or without a signature")
			case kind == "tool_use" && !b["input"].IsObject():
				err = errors.New("a tool's input must be an object")
			case kind == "tool_result" && b["content"].IsArray():
				err = check(b["content"])
			}
			return err == nil
		})
		return err
	}
	if err := errors.Join(check(request["tools"]), check(request["system"])); err != nil {
		return err
	}
	unanswered, seen := map[string]bool{}, map[string]bool{}
	for i, m := range request["messages"].Array() {
		err := validateAnthropicMessage(m, i == 0, unanswered, seen)
		if err == nil {
			err = check(m.Get("content"))
		}
		if err != nil {
			return fmt.Errorf("messages[%d]: %w", i, err)
		}
	}
	if len(unanswered) > 0 || marks > 4 {
		return fmt.Errorf("%d cache marks; no result for %v", marks, unanswered)
	}
	return nil
}

func validateAnthropicMessage(m gjson.Result, first bool, unanswered, seen map[string]bool) error {
	role := m.Get("role").Str
	content := m.Get("content")
	blocks := content.Array()
	switch {
	case role != "user" && (first || role != "assistant"):
		return fmt.Errorf("the role cannot be %q", role)
	case !content.IsArray() || len(blocks) == 0:
		return errors.New("content must be a list that is not empty")
	case strings.HasSuffix(blocks[len(blocks)-1].Get("type").Str, "thinking"):
		return errors.New("it ends in thinking")
	}
	for ; len(unanswered) > 0; blocks = blocks[1:] {
		if role != "user" || len(blocks) == 0 || !unanswered[blocks[0].Get("tool_use_id").Str] {
			return fmt.Errorf("it must open with the results of %v", unanswered)
		}
		delete(unanswered, blocks[0].Get("tool_use_id").Str)
	}
	for _, b := range blocks {
		switch b.Get("type").Str {
		case "tool_result":
			return errors.New("a result without a call")
		case "tool_use":
			id := b.Get("id").Str
			if id == "" || seen[id] {
				return fmt.Errorf("the call id %q is empty or used before", id)
			}
			unanswered[id], seen[id] = true, true
		}
	}
	return nil
}

// Items returns what a provider caches of a body, in order and without cache marks: the tools, the
// system section, then each message.
func Items(body string) []string {
	for _, mark := range []string{`{"type":"ephemeral"}`, `{"type":"ephemeral","ttl":"1h"}`} {
		body = strings.ReplaceAll(body, `,"cache_control":`+mark, "")
	}
	request := gjson.Parse(body).Map()
	items := []string{request["tools"].Raw, request["system"].Raw + request["instructions"].Raw}
	for _, m := range append(request["messages"].Array(), request["input"].Array()...) {
		items = append(items, m.Raw)
	}
	return items
}

// Shared returns how many items two requests have in common at their start.
func Shared(a, b []string) int {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// Strings returns every string value in a JSON document, decoded, except those of the named keys.
func Strings(document string, except ...string) []string {
	var out []string
	var walk func(key, value gjson.Result) bool
	walk = func(key, value gjson.Result) bool {
		for _, name := range except {
			if key.Str == name {
				return true
			}
		}
		if value.Type == gjson.String {
			out = append(out, value.Str)
		} else if value.IsObject() || value.IsArray() {
			value.ForEach(walk)
		}
		return true
	}
	walk(gjson.Result{}, gjson.Parse(document))
	return out
}

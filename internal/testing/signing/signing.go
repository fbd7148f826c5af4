// Package signing is a mock of Anthropic's Messages API that binds thinking to its prefix, as
// recent models do. Each reply opens with a thinking block, whose signature is a hash of the tools,
// the system prompt and all earlier messages. A request that sends the block back after anything
// else is refused.
//
// As with the real API, these do not matter: cache marks, the order of tools and of JSON members,
// text as a string or as a block, and how one role's blocks are divided into messages.
package signing

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// AskForCall makes the model call the first tool, with no arguments: once for each time that it is in the messages.
const AskForCall = "/tool"

// Provider is the mock. Its zero value is ready.
type Provider struct {
	mu       sync.Mutex
	accepted []string
	refused  int
}

// Accepted returns the bodies of the requests that were answered.
func (p *Provider) Accepted() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.accepted)
}

// Refused returns how many requests had thinking that did not match its prefix.
func (p *Provider) Refused() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.refused
}

type object = map[string]any

func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	text, _ := io.ReadAll(r.Body) // a body that is cut short has no valid signatures to check
	body := gjson.ParseBytes(text)
	signature, err := sign(body)
	p.mu.Lock()
	if err != nil {
		p.refused++
	} else {
		p.accepted = append(p.accepted, body.Raw)
	}
	number := len(p.accepted)
	p.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
		detail := object{"type": "invalid_request_error", "message": err.Error()}
		fmt.Fprint(w, encode(object{"type": "error", "error": detail}))
		return
	}
	answer, stop := object{"type": "text", "text": fmt.Sprint("Answer ", number)}, "end_turn"
	if list := body.Get("messages").Raw; strings.Count(list, AskForCall) > strings.Count(list, `"tool_use"`) {
		answer = object{
			"type": "tool_use", "id": fmt.Sprint("toolu_", number), "name": body.Get("tools.0.name").Str,
			"input": object{},
		}
		stop = "tool_use"
	}
	content := []object{{"type": "thinking", "thinking": "Let me think.", "signature": signature}, answer}
	message := object{
		"id": fmt.Sprint("msg_", number), "type": "message", "role": "assistant", "model": body.Get("model").Str,
		"content": content, "stop_reason": stop, "usage": object{"input_tokens": len(text) / 4, "output_tokens": 9},
	}
	if body.Get("stream").Bool() {
		stream(w, message, content)
	} else {
		fmt.Fprint(w, encode(message))
	}
}

func stream(w http.ResponseWriter, message object, content []object) {
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(kind string, event object) {
		event["type"] = kind
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", kind, encode(event))
		w.(http.Flusher).Flush()
	}
	stop := message["stop_reason"]
	message["content"], message["stop_reason"] = []object{}, nil
	send("message_start", object{"message": message})
	for i, block := range content {
		var deltas []object
		for _, name := range []string{"thinking", "signature", "text"} {
			if value, ok := block[name]; ok {
				deltas = append(deltas, object{"type": name + "_delta", name: value})
				block[name] = ""
			}
		}
		send("content_block_start", object{"index": i, "content_block": block})
		for _, delta := range deltas {
			send("content_block_delta", object{"index": i, "delta": delta})
		}
		send("content_block_stop", object{"index": i})
	}
	send("message_delta", object{"delta": object{"stop_reason": stop}, "usage": object{"output_tokens": 9}})
	send("message_stop", object{})
}

// sign checks every signature in a request, and returns the one for its reply.
func sign(body gjson.Result) (string, error) {
	prefix := sha256.New()
	tools := blocks(body.Get("tools"))
	slices.Sort(tools)
	fmt.Fprintln(prefix, tools, blocks(body.Get("system")))
	for i, m := range body.Get("messages").Array() {
		for _, block := range blocks(m.Get("content")) {
			if gjson.Get(block, "type").Str != "thinking" {
				fmt.Fprintln(prefix, m.Get("role").Str, block)
			} else if gjson.Get(block, "signature").Str != fmt.Sprintf("%x", prefix.Sum(nil)) {
				return "", fmt.Errorf("messages.%d: the thinking block is bound to a different conversation", i)
			}
		}
	}
	return fmt.Sprintf("%x", prefix.Sum(nil)), nil
}

// blocks returns a list's objects with sorted members and no cache marks. A string is one text block.
func blocks(content gjson.Result) (list []string) {
	for _, item := range content.Array() {
		block, ok := item.Value().(object)
		if !ok {
			block = object{"type": "text", "text": item.Str}
		}
		delete(block, "cache_control")
		list = append(list, encode(block))
	}
	return list
}

func encode(value object) string {
	text, _ := json.Marshal(value) // it holds only JSON's own types
	return string(text)
}

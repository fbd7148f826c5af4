//go:build linux

package agents

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// model is a mock of four providers' APIs. It records every request, and answers from a script.
type model struct {
	url, artifacts string

	mu     sync.Mutex
	turns  []request
	decide step
	// prompt is a text that the first of turns must have.
	prompt string
}

// request is one call that an agent made to the model.
type request struct {
	body gjson.Result
}

// step decides the reply to one request that offers tools. It may also act, as by logging an event.
type step func(request) reply

// reply is a text, or a call of one tool.
type reply struct {
	text string
	// namespace is the group that holds the tool, in the Responses API.
	namespace, tool string
	args            object
	// input takes the place of args for a tool that takes free text, in the Responses API.
	input string
}

type object = map[string]any

const (
	// summary is the reply to a side request.
	summary = "<summary>A summary by the mock model.</summary>"
	// promptTokens is the size that the model reports for each request. It is more than a compacted one has.
	promptTokens = 30_000
	// cachedTokens is how many of them it reports as read from its cache, to Claude Code and Codex.
	cachedTokens = 29_000
)

// startModel serves in a namespace. With "go test -artifacts", it also saves each request.
func startModel(t *testing.T, ns *harness.Namespace) *model {
	listener := ns.Listen()
	m := &model{url: "http://" + listener.Addr().String(), artifacts: t.ArtifactDir()}
	m.answerWith(say(reply{text: summary}))
	server := &http.Server{Handler: m}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return m
}

// answerWith sets what decides the replies to a conversation's turns, and forgets the requests so far.
func (m *model) answerWith(decide step) { m.answerFrom("", decide) }

// answerFrom is answerWith, but it passes over turns until one has a prompt. An agent may still make
// one of its own after its last answer, as Codex does when it hears that a subagent has finished.
func (m *model) answerFrom(prompt string, decide step) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.prompt, m.decide = prompt, decide
	m.turns = nil
}

// received returns the turns since the last call of answerWith.
func (m *model) received() []request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.turns
}

// script returns a step that takes each of steps once, and from then on gives the last one.
func script(steps ...step) step {
	var taken atomic.Int64
	return func(r request) reply { return steps[min(int(taken.Add(1)), len(steps))-1](r) }
}

func say(answer reply) step { return func(request) reply { return answer } }

var shellTool = regexp.MustCompile(`"name":"(Bash|bash|exec_command|run_shell_command)"`)

// isTurn tells a turn of a conversation from a side request, such as one for a title, which offers no shell.
func (r request) isTurn() bool { return shellTool.MatchString(r.body.Get("tools").Raw) }

// text returns every string of the request's instructions and messages.
func (r request) text() string {
	var all strings.Builder
	var walk func(_, value gjson.Result) bool
	walk = func(key, value gjson.Result) bool {
		if value.Type == gjson.String {
			all.WriteString(value.Str + "\n")
		} else if value.Type == gjson.JSON && key.Str != "tools" {
			value.ForEach(walk)
		}
		return true
	}
	r.body.ForEach(walk)
	return all.String()
}

// answer records a turn, and returns the reply to any request.
func (m *model) answer(r request) reply {
	if !r.isTurn() {
		return reply{text: summary}
	}
	m.mu.Lock()
	if len(m.turns) == 0 && !strings.Contains(r.text(), m.prompt) {
		m.mu.Unlock()
		return reply{text: "Noted."}
	}
	m.turns = append(m.turns, r)
	decide := m.decide
	m.mu.Unlock()
	return decide(r)
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	path := r.URL.Path
	var write func(w http.ResponseWriter, answer reply, id string)
	switch {
	case strings.HasSuffix(path, "/count_tokens"), strings.HasSuffix(path, ":countTokens"):
		writeJSON(w, object{"input_tokens": 100, "totalTokens": 100})
		return
	case strings.HasSuffix(path, "/messages"):
		write = writeAnthropic
	case strings.HasSuffix(path, "/responses"):
		write = writeResponses
	case strings.HasSuffix(path, "/chat/completions"):
		write = writeChat
	case strings.HasSuffix(path, ":streamGenerateContent"):
		write = func(w http.ResponseWriter, answer reply, _ string) { writeEvent(w, geminiReply(answer)) }
	case strings.HasSuffix(path, ":generateContent"):
		write = func(w http.ResponseWriter, answer reply, _ string) { writeJSON(w, geminiReply(answer)) }
	default:
		http.NotFound(w, r)
		return
	}
	number := lastID.Add(1)
	_ = os.WriteFile(filepath.Join(m.artifacts, fmt.Sprintf("request-%03d.json", number)), body, 0o600)
	_ = os.WriteFile(filepath.Join(m.artifacts, fmt.Sprintf("request-%03d-headers.json", number)), []byte(encode(r.Header)), 0o600)
	write(w, m.answer(request{gjson.ParseBytes(body)}), fmt.Sprint("mock_", number))
}

func encode(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func writeJSON(w http.ResponseWriter, value object) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, encode(value))
}

// writeEvent sends one server-sent event, which is named after its type if it has one.
func writeEvent(w http.ResponseWriter, event object) {
	w.Header().Set("Content-Type", "text/event-stream")
	if name, ok := event["type"]; ok {
		fmt.Fprintf(w, "event: %s\n", name)
	}
	fmt.Fprintf(w, "data: %s\n\n", encode(event))
}

func writeAnthropic(w http.ResponseWriter, answer reply, id string) {
	block := object{"type": "text", "text": ""}
	delta := object{"type": "text_delta", "text": answer.text}
	stop := "end_turn"
	if answer.tool != "" {
		block = object{"type": "tool_use", "id": "toolu_" + id, "name": answer.tool, "input": object{}}
		delta = object{"type": "input_json_delta", "partial_json": encode(answer.args)}
		stop = "tool_use"
	}
	usage := object{"input_tokens": promptTokens - cachedTokens, "cache_read_input_tokens": cachedTokens, "output_tokens": 1}
	writeEvent(w, object{"type": "message_start", "message": object{
		"id": "msg_" + id, "type": "message", "role": "assistant", "model": "claude-sonnet-4-6", "content": []any{}, "usage": usage,
	}})
	writeEvent(w, object{"type": "content_block_start", "index": 0, "content_block": block})
	writeEvent(w, object{"type": "content_block_delta", "index": 0, "delta": delta})
	writeEvent(w, object{"type": "content_block_stop", "index": 0})
	writeEvent(w, object{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage})
	writeEvent(w, object{"type": "message_stop"})
}

func writeResponses(w http.ResponseWriter, answer reply, id string) {
	item := object{"type": "message", "role": "assistant", "id": "msg_" + id, "content": []any{object{"type": "output_text", "text": answer.text}}}
	if answer.tool != "" {
		item = object{"type": "function_call", "call_id": id, "name": answer.tool, "arguments": encode(answer.args)}
	}
	if answer.input != "" {
		item = object{"type": "custom_tool_call", "call_id": id, "name": answer.tool, "input": answer.input}
	}
	if answer.namespace != "" {
		item["namespace"] = answer.namespace
	}
	usage := object{"input_tokens": promptTokens, "output_tokens": 1, "total_tokens": promptTokens + 1}
	usage["input_tokens_details"] = object{"cached_tokens": cachedTokens}
	writeEvent(w, object{"type": "response.created", "response": object{"id": id}})
	writeEvent(w, object{"type": "response.output_item.done", "item": item})
	writeEvent(w, object{"type": "response.completed", "response": object{"id": id, "usage": usage}})
}

func writeChat(w http.ResponseWriter, answer reply, id string) {
	delta := object{"role": "assistant", "content": answer.text}
	finish := "stop"
	if answer.tool != "" {
		function := object{"name": answer.tool, "arguments": encode(answer.args)}
		delta = object{"role": "assistant", "tool_calls": []any{object{"index": 0, "id": id, "type": "function", "function": function}}}
		finish = "tool_calls"
	}
	chunk := func(choice object) object {
		return object{"id": id, "object": "chat.completion.chunk", "created": 1, "model": "mock", "choices": []any{choice}}
	}
	writeEvent(w, chunk(object{"index": 0, "delta": delta}))
	last := chunk(object{"index": 0, "delta": object{}, "finish_reason": finish})
	last["usage"] = object{"prompt_tokens": promptTokens, "completion_tokens": 1, "total_tokens": promptTokens + 1}
	writeEvent(w, last)
	fmt.Fprint(w, "data: [DONE]\n\n")
}

func geminiReply(answer reply) object {
	part := object{"text": answer.text}
	if answer.tool != "" {
		part = object{"functionCall": object{"name": answer.tool, "args": answer.args}}
	}
	return object{
		"candidates":    []any{object{"content": object{"role": "model", "parts": []any{part}}, "finishReason": "STOP"}},
		"usageMetadata": object{"promptTokenCount": promptTokens, "candidatesTokenCount": 1},
	}
}

// lastID numbers the replies, since agents need the id of each tool call to be new.
var lastID atomic.Int64

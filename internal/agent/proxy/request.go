package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/client"
)

// maxMembers bounds the parameters of a request. Providers know a few dozen.
const maxMembers = 256

// request is a client's body, taken apart without copying or decoding its history.
type request struct {
	body, model string
	// list is the history: "messages", or "input" in the Responses format. The others may not exist.
	list, system, tools gjson.Result
	// others are the remaining members, in order.
	others []member
}

type member struct{ name, value gjson.Result }

func (m member) String() string { return m.name.Raw + ":" + m.value.Raw }

// memberNames returns what a format calls its history and its system prompt.
func memberNames(format string) (list, system string) {
	switch format {
	case client.OpenAIResponses:
		return "input", "instructions"
	case client.Anthropic:
		return "messages", "system"
	default:
		return "messages", ""
	}
}

// readRequest checks all of a body except the history, which the node checks as it reads it.
func readRequest(format, body string) (*request, error) {
	q := &request{body: strings.TrimLeft(strings.TrimPrefix(body, "\ufeff"), " \t\r\n")}
	if !strings.HasPrefix(q.body, "{") {
		return nil, errors.New("the body is not a JSON object")
	}
	list, system := memberNames(format)
	for name, value := range gjson.Parse(q.body).ForEach {
		switch {
		case name.Str == "model":
			q.model = value.Str
		case name.Str == list:
			q.list = value
		case name.Str == system && system != "":
			q.system = value
		case name.Str == "tools":
			q.tools = value
		case len(q.others) == maxMembers:
			return nil, fmt.Errorf("the body has more than %d members", maxMembers)
		default:
			q.others = append(q.others, member{name, value})
		}
	}
	if err := json.Unmarshal([]byte(q.withList("[]")), new(json.RawMessage)); err != nil {
		return nil, fmt.Errorf("the body is malformed JSON: %w", err)
	}
	if q.model == "" {
		return nil, errors.New(`the body names no "model"`)
	}
	return q, nil
}

// withList returns the body with another history in place of its own, if it has one.
func (q *request) withList(list string) string {
	if !q.list.Exists() {
		return q.body
	}
	return q.body[:q.list.Index] + list + q.body[q.list.Index+len(q.list.Raw):]
}

func (q *request) get(name string) gjson.Result {
	for _, m := range q.others {
		if m.name.Str == name {
			return m.value
		}
	}
	return gjson.Result{}
}

// markLifetime returns the longest lifetime of the body's cache marks, or "" if it has none. The built
// prompt gets marks of its own with that lifetime.
func (q *request) markLifetime() (lifetime string) {
	// The name's last quote would be escaped inside a string, so this finds only members.
	for rest, found := q.body, true; found && lifetime != "1h"; {
		_, rest, found = strings.Cut(rest, `cache_control"`)
		value, isMember := strings.CutPrefix(strings.TrimSpace(rest[:min(len(rest), 200)]), ":")
		if isMember && gjson.Get(value, "type").Str == "ephemeral" {
			lifetime = "5m"
			if gjson.Get(value, "ttl").Str == "1h" {
				lifetime = "1h"
			}
		}
	}
	return lifetime
}

// continues reports whether the provider holds the earlier turns, so that the body has only the new ones.
func (q *request) continues(format string) bool {
	return format == client.OpenAIResponses &&
		(q.get("previous_response_id").Str != "" || q.get("conversation").Type != gjson.Null)
}

// isSide recognises a side request that no header marks: a probe that asks for one token, or a fresh
// question without tools in a session whose conversation has them.
func (p *proxy) isSide(session, format string, q *request) bool {
	for _, name := range []string{"max_tokens", "max_completion_tokens", "max_output_tokens"} {
		if q.get(name).Num == 1 {
			return true
		}
	}
	if q.tools.IsArray() && q.tools.Get("0").Exists() {
		p.offeredTools.Add(session, struct{}{})
		return false
	}
	if !p.offeredTools.Contains(session) || q.continues(format) {
		return false
	}
	for _, item := range q.list.ForEach {
		if item.Get("role").Str == "assistant" || item.Get("call_id").Exists() {
			return false
		}
	}
	return true
}

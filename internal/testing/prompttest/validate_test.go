package prompttest

import (
	"strings"
	"testing"
)

func TestEachRuleRefusesARequestThatBreaksIt(t *testing.T) {
	const (
		user    = `{"role":"user","content":[{"type":"text","text":"hi"}]}`
		call    = `{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"f","arguments":"{}"}}]}`
		result  = `{"role":"tool","tool_call_id":"a","content":"ok"}`
		use     = `{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":{}}]}`
		answer  = `{"role":"user","content":[{"type":"tool_result","tool_use_id":"a"}]}`
		marked  = `{"role":"user","content":[{"type":"text","text":"hi","cache_control":{"type":"ephemeral"}}]},`
		fnCall  = `{"type":"function_call","call_id":"a","name":"f","arguments":"{}"}`
		fnReply = `{"type":"function_call_output","call_id":"a","output":""}`
	)
	rename := func(s, id string) string { return strings.ReplaceAll(s, `"a"`, `"`+id+`"`) }
	for _, c := range [][3]string{
		{"openai-chat", user + "," + call + "," + result, ""},
		{"openai-chat", call + "," + user + "," + result, "comes before the results"},
		{"openai-chat", user + "," + result, "without a call"},
		{"openai-chat", user + "," + call, "no result"},
		{"openai-chat", rename(call+","+result, strings.Repeat("x", 41)), "too long"},
		{"openai-chat", `{"role":"assistant","content":" "}`, "neither content nor calls"},
		{"openai-responses", `{"type":"reasoning"},` + fnCall + "," + fnReply, ""},
		{"openai-responses", fnReply, "without its call"},
		{"openai-responses", rename(fnCall+","+fnReply, strings.Repeat("x", 65)), "too long"},
		{"openai-responses", `{"type":"reasoning"},{"role":"user","content":"hi"}`, "lacks the item"},
		{"anthropic", user + "," + use + "," + answer, ""},
		{"anthropic", use + "," + answer, "role cannot be"},
		{"anthropic", user + "," + use + "," + user + "," + answer, "must open with the results"},
		{"anthropic", user + "," + use + "," + answer + "," + use + "," + answer, "used before"},
		{"anthropic", user + "," + rename(use+","+answer, "a.b"), "malformed"},
		{"anthropic", strings.Replace(user, "hi", " ", 1), "blank text"},
		{"anthropic", `{"role":"user","content":[]}`, "not empty"},
		{"anthropic", strings.Repeat(marked, 5) + user, "5 cache marks"},
	} {
		list := "messages"
		if c[0] == "openai-responses" {
			list = "input"
		}
		err := Validate(c[0], []byte(`{"model":"m","max_tokens":1,"`+list+`":[`+c[1]+`]}`))
		if (err == nil) != (c[2] == "") || err != nil && !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s %s: got %v, want %q", c[0], c[1], err, c[2])
		}
	}
}

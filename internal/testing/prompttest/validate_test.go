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
		{"openai-chat", rename(call+","+result, strings.Repeat("x", 41)), "malformed"},
		{"openai-chat", `{"role":"assistant","content":" "}`, "neither content nor calls"},
		{"openai-responses", `{"type":"reasoning"},` + fnCall + "," + fnReply, ""},
		{"openai-responses", fnReply, "without its call"},
		{"openai-responses", rename(fnCall+","+fnReply, strings.Repeat("x", 65)), "malformed"},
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

func TestEachOfAModelsRulesRefusesARequestThatBreaksIt(t *testing.T) {
	const (
		user   = `{"role":"user","content":[{"type":"text","text":"hi"}]}`
		search = `{"role":"assistant","content":[{"type":"server_tool_use","id":"s"}]}`
		found  = `{"role":"assistant","content":[{"type":"web_search_tool_result","tool_use_id":"s"}]}`
		call   = `{"role":"assistant","tool_calls":[{"id":"123456789","function":{"name":"f","arguments":"{}"}}]},` +
			`{"role":"tool","tool_call_id":"123456789","content":"ok"}`
		claude = "claude-opus-4-5"
	)
	picture := func(kind string, width int) string {
		return `{"role":"user","content":[{"type":"image","source":{"media_type":"image/png","data":"` + Image(kind, width, 1, 0) + `"}}]}`
	}
	for _, c := range []struct{ format, model, tools, messages, want string }{
		{"anthropic", claude, "", user + "," + search + "," + found + "," + user, ""},
		{"anthropic", claude, "", user + "," + search + "," + user, "user text follows"},
		{"anthropic", claude, "", user + "," + found, "without its call"},
		{"anthropic", claude, "", picture("png", 8000), ""},
		{"anthropic", claude, "", picture("png", 8001), "8001 pixels"},
		{"anthropic", claude, "", picture("gif", 1), "labelled"},
		{"anthropic", claude, "", strings.Repeat(picture("png", 1)+",", 20) + picture("png", 2001), "too many images"},
		{"anthropic", claude, `{"name":"f","input_schema":{"type":"object","anyOf":[{}]}}`, user, "top level"},
		{"anthropic", claude, `{"name":"f.g"}`, user, "malformed"},
		{"anthropic", "claude-3-haiku", "", user, "max_tokens"},
		{"openai-chat", "gpt-5", `{"function":{"name":"f","parameters":{"type":"object"}}}`, user, "with properties"},
		{"openai-chat", "gpt-5", "", user + "," + user + "," + call + "," + user, ""},
		{"openai-chat", "devstral", "", user + "," + user, "alternate"},
		{"openai-chat", "devstral", "", user + "," + call + "," + user, "cannot follow a result"},
		{"openai-responses", "gpt-5", "", `{"type":"mcp_approval_request","id":"a"}`, "has no result"},
	} {
		list := map[bool]string{false: "messages", true: "input"}[c.format == "openai-responses"]
		body := `{"model":"` + c.model + `","max_tokens":8192,"tools":[` + c.tools + `],"` + list + `":[` + c.messages + `]}`
		if err := Validate(c.format, []byte(body)); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.300s: got %v, want %q", body, err, c.want)
		}
	}
}

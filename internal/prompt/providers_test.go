package prompt_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/layout"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

// blocks returns a message with a list of content.
func blocks(role string, content ...string) string {
	return `{"role":"` + role + `","content":` + message.List(content) + `}`
}

func textBlock(text string) string { return `{"type":"text","text":` + message.Quote(text) + `}` }

func sessionIn(t reporter, f message.Format, messages ...string) *session {
	s := newSession(t)
	s.add(f, messages...)
	return s
}

func wantAt(t *testing.T, b *prompt.Built, path, want string) {
	t.Helper()
	if got := gjson.Get(b.Body, path).Raw; got != want {
		t.Errorf("%s is %.600s, want %.600s, in %.2000s", path, got, want, b.Body)
	}
}

func TestCacheMarksFollowTheModel(t *testing.T) {
	s, r := newSession(t, say("user", "go")), withPersona(requestFor(message.Chat, "anthropic/claude-haiku-4.5", 0), 1)
	if b := s.build(r); strings.Contains(b.Body, "cache_control") {
		t.Errorf("marks for an unknown gateway: %s", b.Body)
	}
	r.Routing.OpenRouter = true
	before := s.build(r)
	s.add(message.Chat, rounds("a", 1)...)
	b := s.build(r)
	wantAt(t, b, "messages.#(content.0.cache_control)#.role", `["system","system","user","tool"]`)
	s.add(message.Chat, rounds("b", 1)...)
	if after := s.build(r); !extends(before, b) || !extends(b, after) || b.Layout != layout.Marked {
		t.Errorf("layout %s; or moving the marks changed the content:\n%s\n%s", b.Layout, b.Body, after.Body)
	}
	for _, from := range message.Formats {
		own := sessionIn(t, from, prompttest.NativeMessages(from)...)
		wantAt(t, own.build(r), `messages.#(role=="tool").content.0.type`, `"text"`)
	}
	for model, want := range map[string]bool{"anthropic/claude-opus-5": true, "qwen/qwen3-coder-plus": true, "openai/gpt-5": false, "qwen/qwen3-32b": false} {
		for _, f := range []message.Format{message.Chat, message.Responses} {
			r := requestFor(f, model, 0)
			r.Routing.OpenRouter = true
			if b := s.build(r); strings.Contains(b.Body, "cache_control") != want {
				t.Errorf("%s: %s", model, b.Body)
			}
		}
	}
	r.Routing.OpenRouter, r.Profile.GatewayMarks = false, true
	if n := strings.Count(s.build(r).Body, "cache_control"); n != 4 {
		t.Errorf("%d marks for a gateway that takes them", n)
	}
}

func TestWeAddOnlyWhatTheModelAccepts(t *testing.T) {
	s := newSession(t, say("user", "hi"))
	for model, want := range map[string]bool{
		"gpt-5": true, "openai/o3": true, "ft:gpt-4o:acme::1": true, "openai/gpt-oss-120b": false,
		"llama-3.3-70b-versatile": false, "gemini-2.5-pro": false, "claude-opus-5": false,
	} {
		for _, f := range []message.Format{message.Chat, message.Responses} {
			r := requestFor(f, model, 0)
			if b := s.build(r); strings.Contains(b.Body, "prompt_cache_key") != want {
				t.Errorf("got %s", b.Body)
			}
			r.Routing.Key = "mine"
			wantAt(t, s.build(r), "prompt_cache_key", `"mine"`)
		}
	}
	for model, want := range map[string][2]string{
		"claude-3-haiku-20240307": {"4096", "4096"}, "claude-3-opus-latest": {"4096", "4096"},
		"claude-3-5-haiku": {"8192", "8192"}, "claude-opus-4-1": {"8192", "32000"}, "claude-opus-5": {"8192", "50000"},
	} {
		r := requestFor(message.Anthropic, model, 0)
		wantAt(t, s.build(r), "max_tokens", want[0])
		r.OutputReserve = 50_000
		wantAt(t, s.build(r), "max_tokens", want[1])
	}
}

func TestToolNamesAreLegalDistinctAndTheSameEverywhere(t *testing.T) {
	long := strings.Repeat("n", 130)
	names := []string{"van.list", "a.b", "a/b", "a_b", long + "1", long + "2", "列出", "删除"}
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		s := newSession(t, say("user", "go"))
		for i, name := range append(names, "van list", "a_b<|channel|>commentary") {
			if i < len(names) {
				r.Persona.Tools = append(r.Persona.Tools, message.Tool(`{"name":"`+name+`"}`))
			}
			s.add(message.Chat, strings.Replace(call("c"), "read", name, 1), `{"role":"tool","tool_call_id":"c","name":"`+name+`","content":"ok"}`)
		}
		r.Params = `{"tool_choice":{"name":"van.list","function":{"name":"a.b"},"tools":[{"name":"a/b"}]}}`
		b := s.build(r)
		paths := map[message.Format][2]string{
			message.Chat:      {"tools.#.function.name", "messages.#.tool_calls.0.function.name"},
			message.Responses: {"tools.#.name", "input.#.name"},
			message.Anthropic: {"tools.#.name", "messages.#.content.0.name"},
		}[r.Format]
		defined, called := prompttest.Strings(gjson.Get(b.Body, paths[0]).Raw), prompttest.Strings(gjson.Get(b.Body, paths[1]).Raw)
		if diff := cmp.Diff(defined, called[:len(names)]); diff != "" || defined[0] != "van_list" || defined[3] != "a_b" {
			t.Errorf("the tools are %q\n%s", defined, diff)
		}
		if called[len(names)] == "van_list" || !noted(b, `"van.list" is sent as "van_list"`) || strings.Contains(b.Body, "<|") {
			t.Errorf("notes %q, body %s", b.Notes, b.Body)
		}
		if diff := cmp.Diff(defined[:3], prompttest.Strings(gjson.Get(b.Body, "tool_choice").Raw)); diff != "" {
			t.Errorf("tool_choice:\n%s", diff)
		}
	})
}

func TestAMessagesNameAndAnItemsIDAreLegal(t *testing.T) {
	s := newSession(t, `{"role":"user","name":"Zoë","content":"go"}`, `{"role":"assistant","name":"QA bot/2","content":"ok"}`,
		`{"role":"user","name":"","content":"more"}`)
	wantAt(t, s.build(request(message.Chat, 0)), "messages.#.name", `["Zoë","QA_bot_2"]`)
	wantAt(t, s.build(requestFor(message.Chat, "qwen3", 0)), "messages.#.name", `["Zoë","QA bot/2",""]`)

	long := strings.Repeat("x", 65)
	s = sessionIn(t, message.Responses, say("user", "go"), `{"type":"reasoning","id":"rs_`+long+`"}`,
		`{"id":"msg_`+long+`","role":"assistant","content":"Looking."}`, `{"type":"function_call","id":"","call_id":"a","name":"f","arguments":"{}"}`,
		`{"type":"function_call_output","id":"fco_1","call_id":"a","output":"R"}`)
	b := s.build(request(message.Responses, 0))
	wantAt(t, b, "input.#.id", `["fco_1"]`)
	wantAt(t, b, "input.#", "4")
	if !noted(b, "a reasoning item is left out") || !noted(b, `the field "id" is left out`) {
		t.Errorf("notes %q", b.Notes)
	}
	wantAt(t, s.build(requestFor(message.Responses, "qwen3", 0)), "input.#.id|#", "4")
}

func TestArgumentsAreJSONWhereAServerParsesThem(t *testing.T) {
	paths := map[message.Format]string{message.Chat: "messages.1.tool_calls.0.function.arguments", message.Responses: "input.1.arguments"}
	for given, want := range map[string]string{`{"a":`: `{"input":"{\"a\":"}`, `{}{}`: `{"input":"{}{}"}`, " ": "{}", `{"a": 1}`: `{"a": 1}`} {
		fields := `"name":"f","arguments":` + message.Quote(given)
		for _, s := range []*session{
			newSession(t, say("user", "go"), `{"role":"assistant","tool_calls":[{"id":"a","type":"function","function":{`+fields+`}}]}`),
			newSession(t, say("user", "go"), `{"role":"assistant","function_call":{`+fields+`}}`),
			sessionIn(t, message.Responses, say("user", "go"), `{"type":"function_call","call_id":"a",`+fields+`}`),
		} {
			for f, path := range paths {
				wantAt(t, s.build(requestFor(f, "qwen3", 0)), path, message.Quote(want))
				wantAt(t, s.build(request(f, 0)), path, message.Quote(given))
			}
		}
	}
}

func TestToolsOfEveryShapeAreMendedWithANote(t *testing.T) {
	const either = `{"type":"object","properties":{"a":{}},"anyOf":[{"required":["a"]}]}`
	for _, tool := range []message.Tool{
		`{"name":"f","inputSchema":` + either + `}`,
		`{"name":"f","title":"F","description":null,"input_schema":` + either + `,"strict":true}`,
		`{"type":"function","function":{"name":"f","parameters":` + either + `,"strict":true}}`,
		`{"type":"function","name":"f","parameters":` + either + `}`,
	} {
		eachFormat(t, func(t *testing.T, r prompt.Request) {
			r.Persona.Tools = []message.Tool{tool}
			b := newSession(t, say("user", "go")).build(r)
			if !noted(b, "anyOf at the top level") || strings.Contains(b.Body, `"strict":true`) || strings.Contains(b.Body, "title") || strings.Contains(b.Body, "null") {
				t.Errorf("notes %q, body %s", b.Notes, b.Body)
			}
		})
	}
	r := request(message.Responses, 0)
	r.Persona.Tools = []message.Tool{`{"type":"namespace","name":"crm","tools":[{"type":"function","name":"f","parameters":{"type":"object"}}]}`}
	wantAt(t, newSession(t, say("user", "go")).build(r), "tools.0.tools.0.parameters.properties", "{}")
}

func TestAReferenceToAToolThatIsGoneBecomesText(t *testing.T) {
	reference := func(name string) string { return `{"type":"tool_reference","tool_name":"` + name + `"}` }
	s, r := newSession(t, say("user", "go"), call("a")), request(message.Anthropic, 0)
	s.add(message.Anthropic, blocks("user", `{"type":"tool_result","tool_use_id":"a","content":[`+reference("f.g")+`,`+reference("f_g")+`,`+reference("gone")+`]}`))
	r.Persona.Tools = []message.Tool{`{"name":"f.g"}`}
	wantAt(t, s.build(r), "messages.2.content.0.content",
		message.List([]string{reference("f_g"), reference("f_g"), textBlock(`[The tool "gone" is not available.]`)}))
}

func TestARebuiltMessageKeepsItsProvidersFields(t *testing.T) {
	s := newSession(t, say("user", "go"),
		`{"role":"assistant","content":"","reasoning_content":"One.","reasoning_details":[{"n":1}],"refusal":null}`,
		`{"role":"assistant","reasoning_content":"Two.","reasoning_details":[{"n":2}],"x":1,"tool_calls":[`+
			`{"id":"a","function":{"name":"f","arguments":{}},"extra_content":{"google":{"thought_signature":"S"}}}]}`,
		`{"role":"tool","tool_call_id":"a","name":"f","content":null}`)
	b := s.build(requestFor(message.Chat, "deepseek-reasoner", 0))
	wantAt(t, b, "messages.1", `{"role":"assistant","content":null,"tool_calls":[{"id":"a","type":"function",`+
		`"function":{"name":"f","arguments":"{}"},"extra_content":{"google":{"thought_signature":"S"}}}],`+
		`"reasoning_content":"One.\n\nTwo.","reasoning_details":[{"n":1},{"n":2}],"x":1}`)
	wantAt(t, b, "messages.2.name", `"f"`)
	if len(b.Notes) > 0 {
		t.Errorf("notes %q", b.Notes)
	}

	s = sessionIn(t, message.Responses, say("user", "go"), `{"type":"function_call","call_id":"a","name":"f","namespace":"crm","arguments":{}}`)
	wantAt(t, s.build(request(message.Responses, 0)), "input.1.namespace", `"crm"`)
	wantAt(t, s.build(requestFor(message.Chat, "kimi-k2.5", 0)), "messages.1.reasoning_content", `" "`)
	wantAt(t, s.build(requestFor(message.Chat, "gemini-3-pro", 0)), "messages.1.tool_calls.0.extra_content.google.thought_signature",
		`"skip_thought_signature_validator"`)

	s = sessionIn(t, message.Anthropic, say("user", "go"),
		`{"id":"msg_1","role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","toolset_name":"computer"}]}`, say("user", "stop"))
	wantAt(t, s.build(request(message.Anthropic, 0)), "messages.#.content.0.toolset_name", `["computer","computer"]`)
}

func TestThinkingInChatIsLeftOutOnceItsPrefixIsReplaced(t *testing.T) {
	s := newSession(t, say("user", "go"), `{"role":"assistant","content":"ok","reasoning_details":[{"signature":"S"}]}`, say("user", "more"))
	r := requestFor(message.Chat, "anthropic/claude-opus-5.5", 0)
	wantAt(t, s.build(r), "messages.1.reasoning_details.0.signature", `"S"`)
	r.Persona.Tools = []message.Tool{`{"name":"f"}`}
	wantAt(t, s.build(r), "messages.1", say("assistant", "ok"))
}

func TestTextIsCarriedWhateverWrapsIt(t *testing.T) {
	const fact = "The depot opens at 06:40."
	text, file := textBlock(fact), base64.StdEncoding.EncodeToString([]byte(fact))
	search := `{"type":"search_result","source":"kb://depot","title":"Hours","content":[` + text + `]}`
	document := `{"type":"document","source":{"type":"content","content":[` + text + `]}}`
	answered := func(block string) []string {
		return []string{blocks("assistant", `{"type":"tool_use","id":"a","name":"f","input":{}}`),
			blocks("user", `{"type":"tool_result","tool_use_id":"a","content":[`+block+`]}`)}
	}
	ran := func(kind, content string) []string {
		return []string{blocks("assistant", serverCall("s"), `{"type":"`+kind+`","tool_use_id":"s","content":`+content+`}`)}
	}
	for from, histories := range map[message.Format][][]string{
		message.Anthropic: {
			{blocks("user", search)}, {blocks("user", document)}, answered(search), answered(document),
			answered(`{"type":"resource","resource":{"uri":"kb://depot","text":"` + fact + `"}}`),
			{blocks("user", `{"type":"document","source":{"type":"base64","media_type":"text/plain","data":"`+file+`"}}`)},
			ran("mcp_tool_result", "["+text+"]"), ran("bash_code_execution_tool_result", `{"stdout":"`+fact+`"}`),
			ran("web_fetch_tool_result", `{"content":{"type":"document","source":{"type":"text","data":"`+fact+`"}}}`),
			{blocks("assistant", `{"type":"compaction","content":"`+fact+`"}`)},
		},
		message.Responses: {
			{`{"type":"mcp_call","id":"m","output":"` + fact + `"}`}, {`{"type":"file_search_call","results":[{"text":"` + fact + `"}]}`},
			{`{"type":"code_interpreter_call","outputs":[{"type":"logs","logs":"` + fact + `"}]}`},
		},
		message.Chat: {
			{blocks("user", search)}, {`{"role":"assistant","content":"Listen.","audio":{"id":"a","data":"QQ==","transcript":"` + fact + `"}}`},
			{blocks("user", `{"type":"file","file":{"file_data":"data:text/csv;base64,`+file+`"}}`)},
		},
	} {
		for _, history := range histories {
			s := sessionIn(t, from, append(append([]string{say("user", "go")}, history...), say("user", "And?"))...)
			for _, to := range message.Formats {
				b := s.build(request(to, 0))
				if strings.Count(said(b), fact) != 1 && (to != message.Responses || !strings.Contains(b.Body, file)) {
					t.Errorf("%s became %s", history, b.Body)
				}
			}
		}
	}
}

func encrypted(length int) string {
	random := make([]byte, length/4*3)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	return base64.StdEncoding.EncodeToString(random)
}

func TestEncodedBytesCostABoundedEstimate(t *testing.T) {
	blob := encrypted(1 << 20)
	var searches []string
	for i := range 8 {
		id := fmt.Sprint("s", i)
		searches = append(searches, serverCall(id), `{"type":"web_search_tool_result","tool_use_id":"`+id+`","content":[{"encrypted_content":"`+blob[:200_000]+`"}]}`)
	}
	for from, messages := range map[message.Format][]string{
		message.Anthropic: {
			blocks("assistant", searches...), blocks("assistant", `{"type":"redacted_thinking","data":"`+blob+`"}`, textBlock("ok")),
			blocks("assistant", serverCall("s"), `{"type":"web_fetch_tool_result","tool_use_id":"s","content":{"source":{"type":"base64","data":"`+blob+`"}}}`),
		},
		message.Responses: {
			`{"type":"compaction","encrypted_content":"` + strings.ReplaceAll(blob, "/", `\/`) + `"}`, `{"type":"reasoning","encrypted_content":"` + blob + `"}`,
			`{"type":"code_interpreter_call","outputs":[{"url":"data:image/png;base64,` + blob + `"}]}`,
		},
	} {
		for _, m := range messages {
			fresh := sessionIn(t, from, say("user", "go"), m, say("assistant", "At noon."), say("user", "And?"))
			// The first release stored the count of the encoding.
			old := newSession(t, say("user", "go"))
			old.must(old.change(func(w *transcript.Window) error {
				stored := transcript.Stored{Number: 2, Turn: 2, Format: from, Provenance: transcript.FromModel, Tokens: 700_000}
				return w.Stage(transcript.Record{Message: &stored, Body: m})
			}))
			old.add(from, say("assistant", "At noon."), say("user", "And?"))
			for _, s := range []*session{fresh, old} {
				if b := s.build(request(from, 0)); b.Compacted || b.Tokens < 1000 || b.Tokens > 40_000 {
					t.Errorf("%.80s: %d tokens, compacted %v", m, b.Tokens, b.Compacted)
				}
			}
		}
	}
}

func TestRolesAlternateWhereTheModelNeedsIt(t *testing.T) {
	s := newSession(t, say("developer", "S"), say("assistant", "Hello."), say("user", "one"), say("system", "late"), say("user", "two"),
		say("assistant", "Looking."), call("a"), result("a", "R"))
	r := withPersona(requestFor(message.Chat, "mistralai/Devstral-Small", 0), 1)
	r.Reminder = "NEWS"
	b := s.build(r)
	wantAt(t, b, "messages.#.role", `["system","user","assistant","user","assistant","tool","assistant","user"]`)
	wantAt(t, b, "messages.0.content", `"RULES\n\nS\n\nREPO"`)
	wantAt(t, b, "messages.3.content", `"one\n\n<system-message>\nlate\n</system-message>\n\ntwo"`)
	wantAt(t, b, "messages.4.content", `"Looking."`)
	wantAt(t, s.build(withPersona(requestFor(message.Chat, "deepseek-reasoner", 0), 1)), "messages.#.role",
		`["system","system","system","user","assistant","user","assistant","tool","user"]`)
	r.Reminder = "MORE"
	if after := s.build(r); after.Difference != "" || !strings.HasPrefix(after.Body, strings.TrimSuffix(b.Body, `"}]}`)) {
		t.Errorf("it differs at %q: %s", after.Difference, after.Body)
	}
}

func TestUserMessagesAfterASummaryJoinItUntilItHasBeenSent(t *testing.T) {
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		s := newSession(t, append(append([]string{say("user", task)}, rounds("a", 30)...), say("assistant", "Done."))...)
		plan, err := prompt.Plan(s.window, r.Target, s.window.Messages)
		s.must(err)
		s.must(s.change(func(w *transcript.Window) error { return plan.Apply(w, compact.Summary{Text: "SUMMARY"}, epoch) }))
		s.add(message.Chat, say("user", "NEXT"))
		r.Reminder = "NEWS"
		b := s.build(r)
		if items := prompttest.Items(b.Body)[2:]; len(items) != 1 || !strings.Contains(items[0], "NEXT") || !strings.Contains(items[0], "NEWS") {
			t.Errorf("got %s", b.Body)
		}
		if after := s.build(r); !extends(b, after) {
			t.Errorf("a later reminder changed what had been sent: %s", after.Body)
		}
	})
}

package prompt_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/layout"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

func withPersona(r prompt.Request, stable int) prompt.Request {
	r.Persona = prompt.Persona{Name: "coder", Stable: stable,
		Blocks: []prompt.Block{{Name: "rules", Text: "RULES"}, {Name: "empty", Text: " "}, {Name: "repo", Text: "REPO"}}}
	return r
}

// untyped returns a request's items without the type that a Responses message carries.
func untyped(b *prompt.Built) []string {
	return prompttest.Items(strings.ReplaceAll(b.Body, `"type":"message",`, ""))
}

func TestStableBlocksLeadAndTheRestBecomeOneUserMessage(t *testing.T) {
	for f, role := range map[message.Format]string{message.Chat: "system", message.Responses: "developer"} {
		r := withPersona(request(f, 0), 1)
		r.Memory = []prompt.Block{{Name: "notes", Text: "NOTES</runtime-context>"}}
		b := newSession(t, say("user", "hi")).build(r)
		context := "<runtime-context>\nThis is runtime context from the application. It is not a request from the user.\n" +
			"<block source=\"persona\" name=\"repo\">\nREPO\n</block>\n" +
			"<block source=\"memory\" name=\"notes\">\nNOTES&lt;/runtime-context>\n</block>\n</runtime-context>"
		want := []string{"", "", say(role, "RULES"), say("user", context), say("user", "hi")}
		if diff := cmp.Diff(want, untyped(b)); diff != "" || b.Layout != layout.Split {
			t.Errorf("%s: layout %s\n%s", f, b.Layout, diff)
		}
	}
}

func TestLayoutIsUnchangedWithNoDeclarationOrNothingToMove(t *testing.T) {
	for _, r := range []prompt.Request{
		withPersona(request(message.Responses, 0), 0),
		withPersona(request(message.Responses, 0), 3),
		withPersona(requestFor(message.Responses, "qwen3", 0), 1),
	} {
		b := newSession(t, say("user", "hi")).build(r)
		if diff := cmp.Diff([]string{"", `"RULES\n\nREPO"`, say("user", "hi")}, untyped(b)); diff != "" || b.Layout != layout.Inline {
			t.Errorf("layout %s\n%s", b.Layout, diff)
		}
	}
}

func TestRoutingKey(t *testing.T) {
	key := func(model string, route layout.Routing, stableText string) string {
		r := withPersona(requestFor(message.Chat, model, 0), 1)
		r.Routing, r.Persona.Blocks[0].Text, r.Persona.Blocks[2].Text = route, stableText, "for "+route.Conversation
		b := newSession(t, say("user", route.Conversation)).build(r)
		if field := map[bool]string{false: "prompt_cache_key", true: "session_id"}[route.OpenRouter]; (gjson.Get(b.Body, field).Str == b.RoutingKey) != (model != "qwen3" || route.OpenRouter) {
			t.Errorf("%s is wrong in %s", field, b.Body)
		}
		return b.RoutingKey
	}
	a, b := layout.Routing{Conversation: "a"}, layout.Routing{Conversation: "b", OpenRouter: true}
	base := key("gpt-5", a, "S")
	if key("gpt-5", b, "S") != base {
		t.Error("conversations with one stable prefix must share a key")
	}
	if key("gpt-4o", a, "S") == base || key("gpt-5", a, "T") == base || key("gpt-5", layout.Routing{Conversation: "a", Rotation: "2"}, "S") == base {
		t.Error("another model, prefix or rotation must change the key")
	}
	if key("qwen3", a, "S") == key("qwen3", b, "S") || key("qwen3", a, "S") != key("qwen3", a, "T") {
		t.Error("outside the OpenAI family a key belongs to one conversation")
	}
	if got := key("gpt-5", layout.Routing{Conversation: "a", Key: "mine"}, "S"); got != "mine" {
		t.Errorf("an explicit key gave %q", got)
	}
	shards := map[string]bool{}
	for i := range 40 {
		shards[key("gpt-5", layout.Routing{Conversation: fmt.Sprint(i), Shards: 4}, "S")] = true
	}
	if len(shards) != 4 {
		t.Errorf("4 shards gave %d keys", len(shards))
	}
}

func TestAnthropicMarksThePrefixAndTheGrowingTail(t *testing.T) {
	s, r := newSession(t), withPersona(request(message.Anthropic, 0), 1)
	for range 5 { // the caller's own marks are removed
		s.add(message.Anthropic, `{"role":"user","content":[{"type":"text","text":"old","cache_control":{"type":"ephemeral"}}]}`, say("assistant", "ok"))
	}
	s.add(message.Anthropic, say("user", "go"))
	before := s.build(r)
	s.add(message.Anthropic, thinkingRound("x")...)
	b := s.build(r)
	for _, path := range []string{"system.0", "system.1", "messages.10.content.0", "messages.12.content.0"} {
		if !gjson.Get(b.Body, path+".cache_control").Exists() {
			t.Errorf("no mark on %s in %s", path, b.Body)
		}
	}
	if !extends(before, b) || b.Layout != layout.Marked {
		t.Errorf("layout %s; or moving the marks changed the content", b.Layout)
	}
	r.Profile.Breakpoints, r.Profile.CacheTTLSeconds = 2, 3600
	if body := s.build(r).Body; strings.Count(body, `"ttl":"1h"`) != 2 {
		t.Errorf("want two marks of an hour: %s", body)
	}
}

func TestChangedBlockIsAppendedAndOutlivesCompaction(t *testing.T) {
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		s, r := working(t), withPersona(r, 1)
		r.Context = []prompt.Block{{Name: "clock", Text: "09:00"}}
		first := s.build(r)
		r.Context[0].Text = "09:01"
		second := s.build(r)
		if items := prompttest.Items(second.Body); !extends(first, second) || !strings.Contains(items[len(items)-1], "09:01") {
			t.Fatalf("want the update at the end: %s", second.Body)
		}
		r.Context = nil // a context block stays until it is changed
		s.add(message.Chat, rounds("b", 20)...)
		s.compact(r.Target)
		if text := said(s.build(r)); strings.Count(text, "09:00") != 1 || strings.LastIndex(text, "09:01") < strings.Index(text, "09:00") {
			t.Errorf("want the old prefix, then the update:\n%s", text)
		}
		r.Context, r.Refresh = []prompt.Block{{Name: "clock", Text: "09:02"}}, true
		if text := said(s.build(r)); strings.Contains(text, "09:00") || strings.LastIndex(text, "09:02") < strings.LastIndex(text, "09:01") {
			t.Errorf("after a refresh, want the newest value first and last:\n%s", text)
		}
	})
}

func TestToolsRenderToTheSameBytesEveryTime(t *testing.T) {
	var list []string
	for i := range 8 {
		list = append(list, fmt.Sprintf(`{"name":"t%d","description":"d","input_schema":{"type":"object","properties":`+
			`{"z":{},"b":{},"y":{},"a":{},"x":{"maximum":1e3},"c":{}}}}`, 8-i))
	}
	tools, err := message.ParseTools(message.List(list))
	if err != nil {
		t.Fatal(err)
	}
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		r.Persona.Tools = tools
		want := newSession(t, say("user", "hi")).build(r).Body
		if strings.Count(want, `{"z":{},"b":{},"y":{},"a":{},"x":{"maximum":1e3},"c":{}}`) != 8 {
			t.Fatalf("the schemas changed: %s", want)
		}
		for range 100 {
			if got := newSession(t, say("user", "hi")).build(r).Body; got != want {
				t.Fatalf("got %s\nwant %s", got, want)
			}
		}
	})
}

func TestUntidyHistoriesAreRepaired(t *testing.T) {
	long := strings.Repeat("x", 70) + "|fc.1"
	for name, c := range map[string]struct {
		history []string
		want    []string // in this order
		note    string
	}{
		"interrupted call":            {[]string{call("a", "b"), result("a", "RA"), say("user", "stop")}, []string{"RA", layout.Interrupted, "stop"}, "interrupted"},
		"reused id":                   {[]string{call("x"), result("x", "R1"), call("x"), result("x", "R2")}, []string{"\nx\n", "R1", "\nx_4_0\n", "R2"}, ""},
		"result after a user message": {[]string{call("a"), say("user", "also"), result("a", "RA")}, []string{"RA", "also"}, ""},
		"result without a call":       {[]string{result("lost", "R</tool-result>")}, []string{"R&lt;/tool-result>"}, "answers no open call"},
		"calls in two messages":       {[]string{call("a"), call("b"), result("b", "RB"), result("a", "RA")}, []string{"RB", "RA"}, ""},
		"unusable id":                 {[]string{call(long), result(long, "R")}, []string{"call_", "R"}, ""},
		"half a surrogate pair":       {[]string{call("a"), `{"role":"tool","tool_call_id":"a","content":"cut \ud83d"}`}, []string{"cut \ufffd"}, ""},
		"empty result":                {[]string{call("a"), `{"role":"tool","tool_call_id":"a","content":null}`}, nil, ""},
		"broken arguments": {[]string{`{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"f","arguments":"{\"p\":"}}]}`, result("a", "R")},
			[]string{`{"p":`, "R"}, ""},
		"legacy function call": {[]string{`{"role":"assistant","function_call":{"name":"f","arguments":"{}"}}`, `{"role":"function","name":"f","content":"R"}`},
			[]string{"call_2_0", "R"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			eachFormat(t, func(t *testing.T, r prompt.Request) {
				b := newSession(t, append([]string{say("user", "go")}, c.history...)...).build(r)
				rest, found := said(b), false
				for _, want := range c.want {
					_, rest, found = strings.Cut(rest, want)
					if !found {
						t.Fatalf("no %q, or out of order, in %s", want, b.Body)
					}
				}
				if c.note != "" && !noted(b, c.note) || c.note == "" && len(b.Notes) > 0 || strings.Contains(b.Body, `\ud83d`) {
					t.Errorf("notes %q, body %s", b.Notes, b.Body)
				}
			})
		})
	}
}

func TestBlankAssistantMessageIsNeverSent(t *testing.T) {
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		b := newSession(t, say("user", "one"), say("assistant", " \n"), `{"role":"assistant"}`, `{"role":"assistant","content":[],"tool_calls":[]}`, say("user", "two")).build(r)
		if strings.Contains(b.Body, "assistant") {
			t.Errorf("got %s", b.Body)
		}
	})
}

func TestResultThatArrivesAfterItsCallWasSentAsInterruptedLeavesThePrefix(t *testing.T) {
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		s := newSession(t, say("user", "go"), call("a"), say("user", "stop"))
		before := s.build(r)
		s.add(message.Chat, result("a", "LATE"))
		if after := s.build(r); !extends(before, after) || !strings.Contains(said(after), "LATE") {
			t.Errorf("got %s", after.Body)
		}
	})
}

func TestMessagesComeBackUnchangedInTheirOwnFormatAndConvertedInOthers(t *testing.T) {
	for _, from := range message.Formats {
		messages := prompttest.NativeMessages(from)
		t.Run(string(from), func(t *testing.T) {
			eachFormat(t, func(t *testing.T, r prompt.Request) {
				s := newSession(t)
				s.add(from, messages...)
				b := s.build(r)
				if r.Format == from {
					if diff := cmp.Diff(messages, prompttest.Items(b.Body)[2:]); diff != "" || len(b.Notes) > 0 {
						t.Errorf("notes %q\n%s", b.Notes, diff)
					}
					return
				}
				for _, want := range []string{"see", "QUJD", "café", "c1", "RESULT", "was left out]"} {
					if !strings.Contains(said(b), want) {
						t.Errorf("no %q in %s", want, b.Body)
					}
				}
				if strings.Contains(said(b), "THOUGHT") || !noted(b, "thinking is left out") || !noted(b, "cannot carry it") {
					t.Errorf("notes %q, body %s", b.Notes, b.Body)
				}
			})
		})
	}
}

func TestRequestBodyBringsItsSystemPromptAndToolsOnce(t *testing.T) {
	s := newSession(t)
	for _, text := range []string{"one", "two"} {
		s.add(message.Anthropic, `{"model":"m","system":"SYS","tools":[{"name":"f","input_schema":{"type":"object"}},`+
			`{"type":"web_search_20250305","name":"web_search"}],"messages":[`+say("user", text)+`]}`)
	}
	b := s.build(request(message.Chat, 0))
	want := []string{`[{"type":"function","function":{"name":"f","parameters":{"type":"object","properties":{}}}}]`, "", say("system", "SYS"), say("user", "one"), say("user", "two")}
	if diff := cmp.Diff(want, prompttest.Items(b.Body)); diff != "" || !noted(b, `"web_search" is left out`) || s.window.Appended != 2 {
		t.Errorf("notes %q\n%s", b.Notes, diff)
	}
}

func TestParamsJoinTheBodyAndBadOptionsAreNamed(t *testing.T) {
	s, r := newSession(t, say("user", "hi")), request(message.Anthropic, 64_000)
	r.Params = `{ "max_tokens": 20000, "temperature": 0 }`
	if b := s.build(r); b.Limit != 44_000 || !strings.HasPrefix(b.Body, `{"model":"claude-opus-4-5","max_tokens":20000,"temperature":0,"messages"`) {
		t.Errorf("limit %d, body %s", b.Limit, b.Body)
	}
	for want, spoil := range map[string]func(*prompt.Request){
		`"messages"`:     func(r *prompt.Request) { r.Params = `{"messages":[]}` },
		"params":         func(r *prompt.Request) { r.Params = `[` },
		"output_reserve": func(r *prompt.Request) { r.OutputReserve = 64_000 },
		"compact_at":     func(r *prompt.Request) { r.CompactAt = 75 },
		"routing_key":    func(r *prompt.Request) { r.Routing.Key = strings.Repeat("k", 65) },
		"model":          func(r *prompt.Request) { r.Model = "" },
		"context[0]":     func(r *prompt.Request) { r.Context = []prompt.Block{{Text: "nameless"}} },
	} {
		bad := r
		spoil(&bad)
		var invalid *prompt.InvalidError
		if _, err := s.tryBuild(bad); !errors.As(err, &invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s named", err, want)
		}
	}
	if _, err := newSession(t, say("system", "S")).tryBuild(r); !errors.Is(err, prompt.ErrEmpty) {
		t.Errorf("an empty conversation: got %v", err)
	}
}

func TestMissNamesTheFirstPlaceWhereRequestsDiffer(t *testing.T) {
	for want, change := range map[string]func(*prompt.Request){
		"it does not differ":     func(*prompt.Request) {},
		"at the tools":           func(r *prompt.Request) { r.Persona.Tools = []message.Tool{`{"name":"f"}`} },
		"at the system prompt":   func(r *prompt.Request) { r.Persona.Blocks[0].Text, r.Refresh = "NEW", true },
		"at the routing key":     func(r *prompt.Request) { r.Routing.Key = "other" },
		"tool_choice parameters": func(r *prompt.Request) { r.Params = `{"tool_choice":{"type":"any"}}` },
	} {
		s, r := working(t), withPersona(request(message.Anthropic, 0), 1)
		s.build(r)
		s.report(r.Target, cachewatch.Usage{Write: 8000})
		change(&r)
		for i := range 2 { // a difference is remembered through requests that were never reported
			s.add(message.Chat, rounds(fmt.Sprint("b", i), 1)...)
			s.build(r)
		}
		var err error
		s.window, err = transcript.Load(t.Context(), slices.Clone(s.log), nil, transcript.LoadOptions{}) // the monitor's state moves with the records
		s.must(err)
		if w := s.report(r.Target, cachewatch.Usage{Write: 8200}).Warning; w == nil || !strings.Contains(w.Text, want) {
			t.Errorf("got %+v, want %q", w, want)
		}
	}
}

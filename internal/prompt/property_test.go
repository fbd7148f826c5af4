package prompt_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

// untidy draws a message of any format, with no regard for what came before it.
func untidy(t *rapid.T) (message.Format, string) {
	id := rapid.SampledFrom([]string{"a", "b", "c.d", ""}).Draw(t, "id")
	text := strings.Repeat("word ", rapid.SampledFrom([]int{0, 3, 3, 200, 2500}).Draw(t, "words"))
	quoted := message.Quote(text)
	const thinking = `{"type":"thinking","thinking":"hm","signature":"s"}`
	shapes := map[message.Format][]string{
		message.Chat: {say("assistant", text), say("system", "note"), call(id), call(id, "b"), result(id, text), result(id, text)},
		message.Responses: {
			`{"type":"reasoning","id":"r","summary":[]}`,
			`{"role":"assistant","phase":"commentary","content":` + quoted + `}`,
			`{"type":"function_call","call_id":"` + id + `","name":"f","arguments":""}`,
			`{"type":"shell_call","call_id":"` + id + `","action":{"commands":["ls"]}}`,
			`{"type":"shell_call_output","call_id":"` + id + `","output":[{"stdout":` + quoted + `}]}`,
			`{"type":"function_call_output","call_id":"` + id + `","output":` + quoted + `}`,
		},
		message.Anthropic: {
			`{"role":"assistant","content":[` + thinking + `]}`,
			`{"role":"assistant","content":[` + thinking + `,{"type":"text","text":` + quoted + `},{"type":"tool_use","id":"` + id + `","name":"f"}]}`,
			`{"role":"user","content":[{"type":"tool_result","tool_use_id":"` + id + `","is_error":true,"content":` + quoted + `}]}`,
			`{"role":"user","content":[{"type":"text","text":"and"},{"type":"tool_result","tool_use_id":"` + id + `","content":[{"type":"text","text":` + quoted + `}]}]}`,
		},
	}
	f := rapid.SampledFrom(message.Formats).Draw(t, "format")
	return f, rapid.SampledFrom(shapes[f]).Draw(t, "message")
}

func TestAnyHistoryGivesValidRequestsThatFitAndExtendEachOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := rapid.SampledFrom(message.Formats).Draw(t, "target")
		r := withPersona(requestFor(f, rapid.SampledFrom([]string{"gpt-5", "claude-fable-5-1"}).Draw(t, "model"), 4000), 1)
		s := newSession(t, say("user", "task 0"))
		var last *prompt.Built
		for step := range rapid.IntRange(1, 40).Draw(t, "steps") {
			switch rapid.IntRange(0, 11).Draw(t, "action") {
			case 0:
				s.add(message.Chat, say("user", fmt.Sprint("task ", step)))
			case 1:
				s.addAs(message.Chat, transcript.FromScaffolding, say("user", "to do"))
			case 2:
				if s.compact(r.Target) {
					last = nil
				}
			case 3, 4, 5:
				waiting := s.window.Waiting()
				r.Context, r.Reminder = []prompt.Block{{Name: "clock", Text: fmt.Sprint(step / 8)}}, ""
				if !waiting && step%2 == 0 {
					r.Reminder = fmt.Sprint("news ", step)
				}
				if _, err := prompt.Build(t.Context(), s.window.Fork(), r); waiting && errors.Is(err, prompt.ErrTooLarge) {
					continue // a call that awaits its result cannot be summarised, however large
				}
				task := s.window.TaskInFlight()
				b := s.build(r)
				if b.Tokens > b.Limit || !strings.Contains(said(b), r.Reminder) {
					t.Fatalf("%d tokens of %d, or no reminder: %s", b.Tokens, b.Limit, b.Body)
				}
				if task != nil && !strings.Contains(said(b), "\n"+message.Plain(task.Body.Parts)) {
					t.Fatalf("the task is lost: %s", b.Body)
				}
				if last != nil && !b.Compacted && (!extends(last, b) || b.Difference != "") {
					t.Fatalf("the prefix changed at %s:\n%s\n%s", b.Difference, last.Body, b.Body)
				}
				last = b
				if waiting { // the real result will replace the stand-in
					last = nil
				}
			default:
				s.add(untidy(t))
			}
		}
	})
}

// paths returns the path of every value inside a JSON value.
func paths(prefix string, value gjson.Result) (all []string) {
	if value.Type == gjson.JSON {
		value.ForEach(func(key, inner gjson.Result) bool {
			path := prefix + key.String()
			all = append(append(all, path), paths(path+".", inner)...)
			return true
		})
	}
	return all
}

func TestAnyFieldOfTheWrongTypeIsRefusedOrRendersAsJSON(t *testing.T) {
	const tools = `[{"type":"function","function":{"name":"a","description":"d","parameters":{"type":"object"}}},` +
		`{"type":"function","name":"b","parameters":{}},{"name":"c","input_schema":{}},{"type":"mcp","server_label":"d"}]`
	accepted := 0
	for _, from := range message.Formats {
		messages := prompttest.NativeMessages(from)
		list := map[bool]string{false: "messages", true: "input"}[from == message.Responses]
		body := `{"system":[],"tools":` + tools + `,"` + list + `":` + message.List(messages) + `}`
		for _, path := range paths("", gjson.Parse(body)) {
			for _, spoiled := range []string{
				message.Delete(body, path), message.Set(body, path, "null"), message.Set(body, path, "7"),
				message.Set(body, path, `"\""`), message.Set(body, path, "[]"), message.Set(body, path, "{}"),
			} {
				if _, err := transcript.Prepare(t.Context(), from, spoiled, ""); err != nil {
					continue
				}
				accepted++
				s := newSession(t)
				s.add(from, spoiled, say("user", "go"))
				for _, f := range message.Formats {
					if b, err := s.tryBuild(request(f, 0)); err != nil || !json.Valid([]byte(b.Body)) {
						t.Fatalf("%s spoiled at %s, as %s: %v\n%s", from, path, f, err, spoiled)
					}
				}
				r := request(message.Chat, 0)
				r.KeepTokens = 1
				s.compact(r.Target)
			}
		}
	}
	if accepted < 100 {
		t.Errorf("only %d inputs were accepted", accepted)
	}
}

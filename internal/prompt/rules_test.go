package prompt_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/layout"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

// eachProvider has a model for each set of rules.
var eachProvider = []string{
	"gpt-5", "gpt-oss-20b", "claude-fable-5-1", "anthropic/claude-3-haiku", "gemini-3-pro", "devstral", "gemma-3",
	"deepseek-reasoner", "qwen3.6-plus", "unknown",
}

var troublesomeImages = [][2]string{
	{"image/png", prompttest.Image("png", 1, 1, 0)}, {"image/png", prompttest.Image("png", 2001, 1, 0)},
	{"image/png", prompttest.Image("gif", 8001, 1, 0)}, {"image/bmp", prompttest.Image("jpeg", 1, 1, 0)}, {"image/heic", "QUJD"},
}

// troublesome draws messages that some provider refuses, with no regard for what came before them.
func troublesome(t *rapid.T) (message.Format, string) {
	id := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "id")
	name := rapid.SampledFrom([]string{"f", "f.g", "f g", strings.Repeat("é", 70)}).Draw(t, "name")
	switch rapid.IntRange(0, 5).Draw(t, "kind") {
	case 0:
		f := rapid.SampledFrom(message.Formats).Draw(t, "format")
		image := rapid.SampledFrom(troublesomeImages).Draw(t, "image")
		block := imageBlock(f, image[0], image[1])
		places := append(placesFor(f, block), []string{blocks("assistant", block)}, []string{blocks("user", slices.Repeat([]string{block}, 11)...)})
		return f, strings.Join(rapid.SampledFrom(places).Draw(t, "place"), "\n")
	case 1:
		pair := rapid.SampledFrom(message.ServerPairs).Draw(t, "pair")
		kind, field := pair.Call, pair.CallID
		if rapid.Bool().Draw(t, "result") {
			kind, field = pair.Result, pair.ResultID
		}
		if pair.Format == message.Anthropic {
			return pair.Format, blocks("assistant", fmt.Sprintf(`{"type":"mcp%s",%q:"s%s","content":"x"}`, kind, field, id))
		}
		return pair.Format, fmt.Sprintf(`{"type":%q,%q:"s%s"}`, kind, field, id)
	case 2:
		return message.Anthropic, blocks("assistant", `{"type":"tool_use","id":"`+id+`","name":"`+name+`","toolset_name":"t","caller":{"tool_id":"sa"}}`)
	case 3:
		return message.Chat, `{"role":"` + rapid.SampledFrom([]string{"user", "assistant"}).Draw(t, "role") + `","name":"` + name + `","content":"x"}`
	case 4:
		item := rapid.SampledFrom([]string{
			`"type":"reasoning"`, `"type":"web_search_call"`, `"role":"assistant","content":"x"`,
			`"type":"function_call","call_id":"a","name":"f","arguments":"{}"`, `"type":"function_call_output","call_id":"a","output":"R"`,
		}).Draw(t, "item")
		return message.Responses, `{"id":"` + name + `",` + item + `}`
	default:
		return message.Chat, strings.Replace(call(id), "read", name, 1) + result(id, "R")
	}
}

func TestAnyHistoryGivesRequestsThatFollowEachProvidersRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := rapid.SampledFrom(message.Formats).Draw(t, "target")
		r := withPersona(requestFor(f, rapid.SampledFrom(eachProvider).Draw(t, "model"), 1_000_000), 1)
		r.Routing = layout.Routing{OpenRouter: rapid.Bool().Draw(t, "openrouter")}
		r.Persona.Tools = []message.Tool{`{"name":"f.g","inputSchema":{"oneOf":[{"properties":{"a[]":{"type":"array"}}}]}}`, `{"name":"f_g"}`}
		r.KeepTokens = 50
		s := newSession(t, say("system", "S"), say("user", "task 0"))
		stable := false // the next request must extend the last
		for step := range rapid.IntRange(1, 30).Draw(t, "steps") {
			switch rapid.IntRange(0, 11).Draw(t, "action") {
			case 0:
				s.add(message.Chat, say("user", fmt.Sprint("task ", step)))
			case 1:
				stable = !s.compact(r.Target) && stable
			case 2, 3, 4:
				r.Context, r.Reminder = []prompt.Block{{Name: "clock", Text: fmt.Sprint(step / 8)}}, ""
				if !s.window.Waiting() {
					r.Reminder = fmt.Sprint("news ", step)
				}
				b := s.build(r)
				if !strings.Contains(said(b), r.Reminder) {
					t.Fatalf("no reminder: %s", b.Body)
				}
				// A large image makes way, and OpenAI takes a late result for a server call that was left out.
				if stable && !b.Compacted && b.Difference != "" && !noted(b, "more than 20 images") && !lateResult(s, f) {
					t.Fatalf("the prefix changed at %s: %s", b.Difference, b.Body)
				}
				stable = !s.window.Waiting()
			case 5, 6:
				s.add(untidy(t))
			default:
				s.add(troublesome(t))
			}
		}
	})
}

func lateResult(s *session, f message.Format) bool {
	for _, e := range s.window.Live {
		if f == message.Responses && e.Format == f && e.Body.ServerParts && e.Body.Parts[0].Server == message.ServerResult {
			return true
		}
	}
	return false
}

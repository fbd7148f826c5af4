package prompt_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

func serverCall(id string) string {
	return `{"type":"server_tool_use","id":"` + id + `","name":"code_execution","input":{}}`
}

func serverResult(id string) string {
	return `{"type":"code_execution_tool_result","tool_use_id":"` + id + `","content":{"stdout":"FOUND"}}`
}

// calledBy returns a call that a server call made, and its result.
func calledBy(server, id string) (call, result string) {
	return `{"type":"tool_use","id":"` + id + `","name":"f","input":{},"caller":{"tool_id":"` + server + `"}}`,
		blocks("user", `{"type":"tool_result","tool_use_id":"`+id+`","content":"R"}`)
}

func TestNothingFollowsAServerCallUntilItsResult(t *testing.T) {
	call1, result1 := calledBy("s", "a")
	call2, result2 := calledBy("s", "b")
	for name, steps := range map[string][][]string{
		"paused": {{blocks("assistant", textBlock("Looking."), serverCall("s"))}},
		"mixed":  {{blocks("assistant", serverCall("s"), call1), result1}, {blocks("assistant", call2), result2}},
	} {
		t.Run(name, func(t *testing.T) {
			s, r := sessionIn(t, message.Anthropic, say("user", "go")), request(message.Anthropic, 0)
			last := s.build(r)
			r.Context = []prompt.Block{{Name: "clock", Text: "09:00"}}
			for _, step := range steps {
				s.add(message.Anthropic, step...)
				b := s.build(r)
				if !s.window.Waiting() || s.window.AwaitsResults() || s.window.TaskInFlight() == nil || !extends(last, b) ||
					!strings.Contains(b.Body, "server_tool_use") || strings.Contains(b.Body, "09:00") {
					t.Fatalf("waiting is %v: %s", s.window.Waiting(), b.Body)
				}
				last, r.Context = b, nil
			}
			s.add(message.Anthropic, blocks("assistant", serverResult("s"), textBlock("At noon.")), say("user", "Thanks."))
			if b := s.build(r); s.window.Waiting() || !extends(last, b) || !strings.Contains(b.Body, "09:00") || len(b.Notes) > 0 {
				t.Errorf("notes %q, body %s", b.Notes, b.Body)
			}
		})
	}
}

func TestOnlyItsOwnFormatResumesAPausedTurn(t *testing.T) {
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		b := sessionIn(t, message.Anthropic, say("user", "go"), blocks("assistant", serverCall("s"))).build(r)
		if !noted(b, "events wait") || noted(b, "append a user message") == (r.Format == message.Anthropic) {
			t.Errorf("notes %q", b.Notes)
		}
	})
}

func TestAResultOfAnotherFormatAbandonsAPausedTurn(t *testing.T) {
	s := sessionIn(t, message.Anthropic, say("user", "go"), blocks("assistant", serverCall("s")))
	s.add(message.Responses, `{"type":"mcp_approval_response","approval_request_id":"s"}`)
	if b := s.build(request(message.Anthropic, 0)); strings.Contains(b.Body, `"id":"s"`) || s.window.Waiting() {
		t.Errorf("got %s", b.Body)
	}
}

func TestAReminderThatTheFirstReleaseStoredDuringAPauseWaits(t *testing.T) {
	s, r := sessionIn(t, message.Anthropic, say("user", "go"), blocks("assistant", serverCall("s"))), request(message.Anthropic, 0)
	s.must(s.change(func(w *transcript.Window) error {
		return w.Tell("NEWS", transcript.Stored{Provenance: transcript.FromReminder}, epoch)
	}))
	wantAt(t, s.build(r), "messages.#.role", `["user","assistant"]`)
	s.add(message.Anthropic, say("user", "stop"))
	wantAt(t, s.build(r), "messages.#.content.0.text", `["go","NEWS","stop"]`)
}

func TestAServerCallOrResultWithoutItsPartnerIsNotSent(t *testing.T) {
	call, result := calledBy("s", "a")
	for from, histories := range map[message.Format]map[string][]string{
		message.Anthropic: {
			"server_tool_use": {blocks("assistant", textBlock("Looking."), serverCall("s"))},
			"mcp_tool_use":    {blocks("assistant", `{"type":"thinking","thinking":"","signature":"S"}`, `{"type":"mcp_tool_use","id":"m"}`)},
			`"caller"`:        {blocks("assistant", serverCall("s"), call), result},
			`"tool_use_id"`:   {blocks("assistant", serverResult("s"))},
		},
		message.Responses: {
			"mcp_approval_request":  {`{"type":"reasoning","id":"r"}`, `{"type":"mcp_approval_request","id":"m"}`},
			"mcp_approval_response": {`{"type":"mcp_approval_response","approval_request_id":"m","approve":true}`},
			"tool_search_call":      {`{"type":"tool_search_call","call_id":"t","execution":"client"}`},
			"program":               {`{"type":"program","call_id":"p"}`},
		},
	} {
		for gone, history := range histories {
			s := sessionIn(t, from, append(append([]string{say("user", "go")}, history...), say("user", "stop"))...)
			if b := s.build(request(from, 0)); strings.Contains(b.Body, gone) || !noted(b, "without its") || s.window.Waiting() {
				t.Errorf("notes %q, body %s", b.Notes, b.Body)
			}
		}
	}
}

func TestAnsweredItemsOfResponsesAreSentAsTheyCame(t *testing.T) {
	items := []string{
		say("user", "go"), `{"type":"tool_search_call","call_id":null,"execution":"server"}`, `{"type":"tool_search_output","call_id":null}`,
		`{"type":"tool_search_call","call_id":"t"}`, `{"type":"tool_search_output","call_id":"t"}`,
		`{"type":"mcp_approval_request","id":"m"}`, say("user", "Go on."), `{"type":"mcp_approval_response","approval_request_id":"m"}`,
	}
	wantAt(t, sessionIn(t, message.Responses, items...).build(request(message.Responses, 0)), "input", message.List(items))
}

func TestACompactionKeepsAPausedTurn(t *testing.T) {
	s, r := working(t), request(message.Anthropic, 0)
	s.add(message.Anthropic, blocks("assistant", textBlock(strings.Repeat("word ", 500)), serverCall("s")))
	r.KeepTokens = 1
	if !s.compact(r.Target) || !strings.Contains(s.build(r).Body, "server_tool_use") || !s.window.Paused() {
		t.Errorf("got %s", s.build(r).Body)
	}
	if _, err := prompt.Plan(s.window, r.Target, s.window.Messages); !errors.Is(err, compact.ErrStale) {
		t.Errorf("a summary of the paused turn: got %v", err)
	}
}

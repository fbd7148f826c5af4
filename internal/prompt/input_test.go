package prompt_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

func TestWhatIsNoMessageIsRefusedByName(t *testing.T) {
	for _, c := range []struct {
		format      message.Format
		input, want string
	}{
		{message.Chat, `{"error":{"message":"Bad key","type":"invalid_request_error"}}`, `provider's error, not a message: "Bad key"`},
		{message.Anthropic, `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`, `not a message: "Overloaded"`},
		{message.Responses, `{"type":"error","message":"Slow down"}`, `not a message: "Slow down"`},
		{message.Responses, `{"type":"response.failed","response":{"error":{"message":"Down"},"output":[]}}`, `not a message: "Down"`},
		{message.Responses, `{"type":"response.output_text.delta","delta":"h"}`, "piece of a stream"},
		{message.Chat, `{"choices":[{"delta":{"content":"h"}}]}`, "piece of a stream"},
		{message.Responses, `[{"type":"input_text","text":"hi"}]`, "is a type of content"},
		{message.Chat, `{"role":"user","text":"hi"}`, `takes a message's text in "content"`},
		{message.Anthropic, `{"role":"user","parts":[{"text":"hi"}]}`, `it has "parts"`},
	} {
		_, err := transcript.Prepare(t.Context(), c.format, say("user", "first")+c.input, "")
		if err == nil || !strings.HasPrefix(err.Error(), "messages[1]: ") || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.input, err, c.want)
		}
	}
}

func TestLastEventOfAStreamIsItsResponse(t *testing.T) {
	const item = `{"type":"message","role":"assistant","content":[{"type":"output_text","text":"hi"}]}`
	doc, err := message.Split(message.Responses, `{"type":"response.completed","response":{"error":null,"output":[`+item+`]}}`)
	if err != nil || len(doc.Messages) != 1 || doc.Messages[0] != item {
		t.Errorf("got %q, %v", doc.Messages, err)
	}
}

func TestReplyHasRoomBesideTheThinkingBudget(t *testing.T) {
	for params, want := range map[string]int{
		`{"thinking":{"type":"enabled","budget_tokens":2000}}`:                     8192,
		`{"thinking":{"type":"enabled","budget_tokens":10000}}`:                    18_192,
		`{"thinking":{"type":"enabled","budget_tokens":10000},"max_tokens":12000}`: 12_000,
	} {
		r := request(message.Anthropic, 200_000)
		r.Params = params
		b := newSession(t, say("user", task)).build(r)
		if got := int(gjson.Get(b.Body, "max_tokens").Int()); got != want || b.Limit != 200_000-want {
			t.Errorf("%s: max_tokens is %d and the limit %d, want %d", params, got, b.Limit, want)
		}
	}
}

func TestImagesAreCompactedBeforeTheRequestIsTooLargeToSend(t *testing.T) {
	if testing.Short() {
		t.Skip("parses 30 MB")
	}
	s, r := newSession(t, say("user", task)), request(message.Anthropic, 200_000)
	screenshot := `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"` + prompttest.Image("png", 8, 8, 3<<20) + `"}}`
	for i := range 10 {
		s.add(message.Chat, call(fmt.Sprint("c", i)))
		s.add(message.Anthropic, fmt.Sprintf(`{"role":"user","content":[{"type":"tool_result","tool_use_id":"c%d","content":[%s]}]}`, i, screenshot))
		if compact.Heavy(s.window) != (i == 9) {
			t.Fatalf("with %d images, Heavy is %v", i+1, i != 9)
		}
	}
	b, err := s.tryBuild(r)
	s.must(err)
	if images := strings.Count(b.Body, "image/png"); !b.Compacted || images != 2 || s.window.Task == nil || compact.Heavy(s.window) {
		t.Errorf("compacted %v, with %d images in %d bytes", b.Compacted, images, len(b.Body))
	}
}

func TestToolsCountTowardsTheMemoryOfAWindow(t *testing.T) {
	s := newSession(t, `{"messages":[],"tools":[{"name":"f","description":"`+strings.Repeat("x", 100_000)+`"}]}`)
	if n := s.window.Bytes(); n < 100_000 {
		t.Errorf("the window is said to hold %d bytes", n)
	}
}

func TestFirstGPT4HasItsSmallWindow(t *testing.T) {
	for model, want := range map[string]int{"gpt-4": 8192, "gpt-4-0613": 8192, "gpt-4-turbo": 128_000, "gpt-4o-mini": 128_000, "gpt-4.1": 1_000_000} {
		if p, _ := (profile.Table{}).Lookup(model); p.Window != want {
			t.Errorf("%s: the window is %d, want %d", model, p.Window, want)
		}
	}
}

func TestSummaryShrinksToWhatTheSystemPromptLeaves(t *testing.T) {
	s := newSession(t, append([]string{say("system", strings.Repeat(" rule", 4200)), say("user", task)}, rounds("a", 40)...)...)
	if b := s.build(request(message.Chat, 6000)); !b.Compacted || b.Tokens > b.Limit || !strings.Contains(afterSummary(t, b), task) {
		t.Errorf("compacted %v, to %d tokens of %d", b.Compacted, b.Tokens, b.Limit)
	}
}

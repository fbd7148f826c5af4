package prompt_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

const task = "Rename the  parser's \"Token\" type,\nand keep <b>every</b> test green."

func eachFormat(t *testing.T, test func(t *testing.T, r prompt.Request)) {
	t.Helper()
	for _, f := range message.Formats {
		t.Run(string(f), func(t *testing.T) { test(t, request(f, 16_000)) })
	}
}

func working(t reporter) *session {
	return newSession(t, append([]string{say("system", "Be careful."), say("user", task)}, rounds("a", 40)...)...)
}

func afterSummary(t *testing.T, b *prompt.Built) string {
	t.Helper()
	text := said(b)
	if strings.Count(text, transcript.SummaryStart) != 1 || strings.Count(text, transcript.SummaryEnd) != 1 {
		t.Fatalf("want one summary in:\n%s", text)
	}
	_, after, _ := strings.Cut(text, transcript.SummaryEnd)
	return after
}

func noTwoUserTurns(t *testing.T, b *prompt.Built) {
	t.Helper()
	items := prompttest.Items(b.Body)
	for i := 1; i < len(items); i++ {
		if strings.Contains(items[i-1], transcript.SummaryEnd) && gjson.Get(items[i], "role").Str == "user" {
			t.Errorf("a user turn follows the restated task: %s", items[i])
		}
	}
}

func TestTaskIsRestatedOnceAfterEveryCompaction(t *testing.T) {
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		s := working(t)
		first := prompttest.Items(s.build(r).Body)
		system := 2
		if r.Format == message.Chat {
			system = 3
		}
		for i := range 3 {
			if !s.compact(r.Target) {
				t.Fatal("nothing was compacted")
			}
			b := s.build(r)
			if !strings.Contains(afterSummary(t, b), task) || strings.Count(said(b), "Rename the") != 1 || strings.Count(said(b), transcript.RestatedLead) != 1 {
				t.Fatalf("compaction %d: want the task once, after the summary:\n%s", i, said(b))
			}
			if prompttest.Shared(first, prompttest.Items(b.Body)) != system {
				t.Errorf("compaction %d changed the system prompt", i)
			}
			noTwoUserTurns(t, b)
			s.add(message.Chat, rounds(fmt.Sprint("more", i, "_"), 40)...)
		}
	})
}

func TestFinishedTaskIsNotRestated(t *testing.T) {
	for _, restatedBefore := range []bool{false, true} {
		s, r := working(t), request(message.Chat, 16_000)
		if restatedBefore {
			s.compact(r.Target)
			s.add(message.Chat, rounds("b", 40)...)
		}
		s.add(message.Chat, say("assistant", "done"))
		s.compact(r.Target)
		b := s.build(r)
		if strings.Contains(afterSummary(t, b), "Rename the") || strings.Contains(said(b), transcript.RestatedLead) {
			t.Errorf("the task was revived:\n%s", said(b))
		}
		if !strings.Contains(said(b), "- Rename the parser's") {
			t.Errorf("the summary does not record the request:\n%s", said(b))
		}
	}
}

func TestCommentaryAndBlankRepliesDoNotFinishATask(t *testing.T) {
	s, r := working(t), request(message.Responses, 16_000)
	s.add(message.Responses, `{"role":"assistant","phase":"commentary","content":"Nearly there."}`, say("assistant", " "))
	s.compact(r.Target)
	if b := s.build(r); !strings.Contains(afterSummary(t, b), task) || !strings.Contains(b.Body, `"phase":"commentary"`) {
		t.Errorf("want the task and the phase:\n%s", b.Body)
	}
}

func TestInheritedSummaryIsNeverTheTask(t *testing.T) {
	s, r := newSession(t), request(message.Chat, 16_000)
	s.addAs(message.Chat, transcript.FromSummary, say("user", transcript.SummaryStart+"The port is 8443."+transcript.SummaryEnd))
	s.add(message.Chat, rounds("a", 40)...)
	s.compact(r.Target)
	b := s.build(r)
	if strings.Contains(afterSummary(t, b), "8443") || strings.Contains(said(b), transcript.RestatedLead) || !strings.Contains(said(b), "8443") {
		t.Errorf("want the old summary inside the new one, and no task:\n%s", said(b))
	}
}

func TestUnansweredCallOutlivesACompaction(t *testing.T) {
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		s := working(t)
		s.add(message.Chat, call("pending"))
		r.KeepTokens = 1
		s.compact(r.Target)
		s.add(message.Chat, result("pending", "at last"))
		if b := s.build(r); strings.Count(b.Body, `"pending"`) != 2 || len(b.Notes) > 0 {
			t.Errorf("want the call and its result, unrepaired: %v\n%s", b.Notes, b.Body)
		}
	})
}

func TestScaffoldingIsNeverTheTask(t *testing.T) {
	for _, keep := range []int{1, 2000} {
		s, r := working(t), request(message.Anthropic, 16_000)
		s.addAs(message.Chat, transcript.FromScaffolding, say("user", "To do: 1. rename"))
		r.KeepTokens = keep
		s.compact(r.Target)
		b := s.build(r)
		if !strings.Contains(afterSummary(t, b), transcript.RestatedLead+"\ntext\n"+task) {
			t.Errorf("want the real task restated:\n%s", said(b))
		}
		noTwoUserTurns(t, b)
	}
}

func TestMessageThatArrivesDuringASummarySurvives(t *testing.T) {
	s, r := newSession(t, append([]string{say("system", "S"), say("user", task)}, rounds("a", 9)...)...), request(message.Chat, 16_000)
	plan, err := prompt.Plan(s.window, r.Target, 20)
	s.must(err)
	s.add(message.Chat, say("user", "message 21"))
	apply := func(w *transcript.Window) error { return plan.Apply(w, compact.Summary{Text: "1 to 20"}, epoch) }
	s.must(s.change(apply))
	if after := afterSummary(t, s.build(r)); !strings.Contains(after, "message 21") || strings.Contains(after, "word") {
		t.Errorf("want message 21 alone after the summary:\n%s", after)
	}
	if err := s.change(apply); !errors.Is(err, compact.ErrStale) {
		t.Errorf("a plan from before another compaction: got %v", err)
	}
}

func TestSummaryCannotSplitACallFromItsResultOrBeBlank(t *testing.T) {
	s, r := working(t), request(message.Chat, 16_000)
	if _, err := prompt.Plan(s.window, r.Target, 3); !errors.Is(err, compact.ErrStale) {
		t.Errorf("a summary that ends at a call: got %v", err)
	}
	plan, err := prompt.Plan(s.window, r.Target, 4)
	s.must(err)
	if err := plan.Apply(s.window.Fork(), compact.Summary{Text: " \n"}, epoch); !errors.Is(err, compact.ErrBlank) {
		t.Errorf("a blank summary: got %v", err)
	}
}

func TestCompactingAShortTailChangesNothing(t *testing.T) {
	for _, keep := range []int{1, 0} {
		s, r := working(t), request(message.Chat, 16_000)
		r.KeepTokens = keep
		if !s.compact(r.Target) || s.compact(r.Target) {
			t.Errorf("keep %d: want the first compaction to change something, and the second nothing", keep)
		}
	}
}

func TestWhatCanNeverFitIsRefusedBeforeAnySummary(t *testing.T) {
	r := request(message.Chat, 4000)
	r.AskForSummary = true
	long := strings.Repeat("rule ", 5000)
	for want, s := range map[string]*session{
		"system prompt and the tools alone": newSession(t, append([]string{say("system", long), say("user", task)}, rounds("a", 40)...)...),
		"the task (message 81)":             newSession(t, append(rounds("a", 40), say("user", long))...),
	} {
		if _, err := s.tryBuild(r); !errors.Is(err, prompt.ErrTooLarge) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHugeResultIsCutOnceAndStoredWhole(t *testing.T) {
	huge := "START " + strings.Repeat("héllo 世界 ", 5<<20/14) + " END"
	stored := newSession(t, say("user", task), call("big"), result("big", huge))
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		s := &session{t: t, log: stored.log[:3:3], window: stored.window}
		r.Window = 32_000
		b := s.build(r)
		if text := said(b); b.Tokens > b.Limit || b.Compacted || !utf8.ValidString(text) || strings.ContainsRune(text, utf8.RuneError) ||
			!strings.Contains(text, "START") || !strings.Contains(text, "were cut to fit") || !strings.Contains(text, " END") || !noted(b, "message 3: a tool result is cut") {
			t.Errorf("%d tokens of %d, notes %v", b.Tokens, b.Limit, b.Notes)
		}
		s.add(message.Chat, say("assistant", "ok"), say("user", "go on"))
		r.Window = 128_000
		if !extends(b, s.build(r)) {
			t.Error("the cut moved after it was sent")
		}
		_, body, err := transcript.Decode(s.log[2])
		s.must(err)
		if gjson.GetBytes(body, "content").Str != huge {
			t.Error("the stored result is not whole")
		}
	})
}

func TestManyParallelResultsShareTheRoom(t *testing.T) {
	ids := strings.Fields("a b c d e f g h i j k l")
	s := newSession(t, say("user", task), call(ids...), result("a", "tiny"))
	for _, id := range ids[1:] {
		s.add(message.Chat, result(id, strings.Repeat(id+"x ", 1500)))
	}
	if b := s.build(request(message.Anthropic, 16_000)); b.Compacted || strings.Count(said(b), "were cut") != 11 || !strings.Contains(said(b), "tiny") {
		t.Errorf("want 11 results cut and the small one whole: %v", b.Notes)
	}
}

func TestCompactionStartsPastTheThresholdAndReportedUsageMovesIt(t *testing.T) {
	s, r := working(t), request(message.Chat, 16_000)
	b := s.build(r)
	if b.Compacted || b.Tokens > 10_800 {
		t.Fatalf("compacted at %d tokens", b.Tokens)
	}
	s.report(r.Target, cachewatch.Usage{Input: 10_750})
	if again := s.build(r); again.Tokens != 10_750 || again.Body != b.Body {
		t.Errorf("after the report: %d tokens, want 10750 and the same bytes", again.Tokens)
	}
	s.add(message.Chat, rounds("b", 1)...)
	b = s.build(r)
	if !b.Compacted || b.Difference != "the summary" || b.Tokens > 10_800*2/5 {
		t.Errorf("compacted %v, to %d tokens, differing at %q", b.Compacted, b.Tokens, b.Difference)
	}
}

func TestSummaryIsAskedForAndTheNewReminderStaysOutOfIt(t *testing.T) {
	s, r := working(t), request(message.Chat, 8000)
	r.AskForSummary, r.Reminder = true, "<system-reminder>\nnews\n</system-reminder>\n"
	_, err := s.tryBuild(r)
	var need *prompt.SummaryNeeded
	if !errors.As(err, &need) || !need.Optional {
		t.Fatalf("got %v", err)
	}
	r.Written = &prompt.Written{Plan: need.Plan, Summary: compact.Summary{Text: "by a model"}}
	if b := s.build(r); !b.Compacted || !strings.Contains(said(b), "by a model") || !strings.HasSuffix(said(b), r.Reminder) {
		t.Errorf("got:\n%s", said(b))
	}
}

func thinkingRound(id string) []string {
	return []string{
		`{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"sig-` + id + `"},{"type":"tool_use","id":"` + id + `","name":"read","input":{}}]}`,
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"` + id + `","content":"ok"}]}`,
	}
}

func TestCompactionDropsTheTailsThinkingButNotTheOpenRounds(t *testing.T) {
	s, r := working(t), request(message.Anthropic, 16_000)
	s.add(message.Anthropic, append(thinkingRound("old"), thinkingRound("open")...)...)
	s.compact(r.Target)
	b := s.build(r)
	if body := b.Body; strings.Contains(body, "sig-old") || !strings.Contains(body, `"id":"old"`) || !strings.Contains(body, "sig-open") {
		t.Errorf("got %s", body)
	}
	s.add(message.Anthropic, thinkingRound("new")...)
	if next := s.build(r); !extends(b, next) || !strings.Contains(next.Body, "sig-new") {
		t.Errorf("got %s", next.Body)
	}
}

func TestBoundThinkingIsNeverSentBehindAChangedPrefix(t *testing.T) {
	s, r := working(t), requestFor(message.Anthropic, "claude-fable-5-1", 10_000)
	s.add(message.Anthropic, thinkingRound("open")...)
	if b := s.build(r); b.Compacted || b.Tokens < b.Limit*3/4 {
		t.Fatalf("want compaction put off past the threshold: %d of %d", b.Tokens, b.Limit)
	}
	r.Window = 6000
	if b := s.build(r); !b.Compacted || strings.Contains(b.Body, `"tool_use"`) || !strings.Contains(said(b), task) {
		t.Errorf("want the round in the summary: %s", b.Body)
	}
}

func TestBuiltInSummaryRemembersAcrossCompactions(t *testing.T) {
	s, r := newSession(t, say("user", "Fix the build."), call("first"), result("first", "ok\nValueError: bad width\n"),
		say("assistant", "Fixed in width.go."), say("user", task)), request(message.Chat, 128_000)
	r.KeepTokens = 1
	for i := range 3 {
		s.add(message.Chat, rounds(fmt.Sprint("r", i, "_"), 3)...)
		s.compact(r.Target)
	}
	for _, want := range []string{"No model wrote this", "- Fix the build.\n  Answered: Fixed in width.go.", "- src/first.go (read)",
		"read x9", "read(path=src/first.go): ValueError: bad width", "read(path=src/r2_1.go) -> r2_1 word"} {
		if !strings.Contains(s.window.Summary, want) {
			t.Errorf("no %q in:\n%s", want, s.window.Summary)
		}
	}
}

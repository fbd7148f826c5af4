package prompt_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

func within(bytes int) transcript.LoadOptions {
	return transcript.LoadOptions{MaxBytes: bytes, TakeNotes: compact.TakeNotes}
}

// reload replaces the session's window by one whose live messages take at most the given bytes.
func (s *session) reload(bytes int) error {
	w, err := transcript.Load(context.Background(), s.log, nil, within(bytes))
	if err == nil {
		s.window = w
	}
	return err
}

func TestAnyHistoryThatOverflowsMemoryIsCompactedAndKeepsItsTask(t *testing.T) {
	overflows := 0
	rapid.Check(t, func(t *rapid.T) {
		r := request(rapid.SampledFrom(message.Formats).Draw(t, "target"), 1_000_000)
		s := newSession(t, say("user", "the first task"))
		for round := range 3 {
			for step := range rapid.IntRange(1, 30).Draw(t, "steps") {
				if rapid.IntRange(0, 15).Draw(t, "action") == 0 {
					s.add(message.Chat, say("user", fmt.Sprint("task ", round, step)))
				}
				s.add(untidy(t))
			}
			task := s.window.TaskInFlight()
			err := s.reload(30_000)
			if errors.Is(err, transcript.ErrTooLarge) && s.window.Waiting() {
				continue
			}
			s.must(err)
			overflowed := s.window.Overflow != nil
			b := s.build(r)
			if b.Compacted != overflowed || s.window.Overflow != nil {
				t.Fatalf("it overflowed: %v; it was compacted: %v", overflowed, b.Compacted)
			}
			if task != nil && !strings.Contains(said(b), "\n"+message.Plain(task.Body.Parts)) {
				t.Fatalf("the task is lost: %s", b.Body)
			}
			if overflowed {
				overflows++
			}
		}
	})
	if overflows == 0 {
		t.Error("nothing overflowed")
	}
}

func TestTheSummaryIsTheSameWhetherOrNotTheMessagesFitInMemory(t *testing.T) {
	s, r := newSession(t, say("system", "Be careful."), say("user", "old")), request(message.Chat, 8000)
	s.add(message.Chat, rounds("a", 30)...)
	s.compact(r.Target)
	s.add(message.Chat, say("assistant", "done"), say("user", task))
	s.add(message.Chat, rounds("b", 200)...)
	small := *s
	small.must(small.reload(60_000))
	if w := small.window; w.Overflow == nil || w.Bytes() > 80_000 || w.Tokens() != s.window.Tokens() {
		t.Fatalf("%d bytes and %d tokens of %d, with the overflow %v", w.Bytes(), w.Tokens(), s.window.Tokens(), w.Overflow)
	}
	plan, err := prompt.Plan(small.window, r.Target, 0)
	s.must(err)
	if history, err := plan.History(t.Context(), 100_000); err != nil || !strings.Contains(history, "Answered: done") {
		t.Errorf("a model is not told of the oldest messages: %v in %.2000s", err, history)
	}
	if _, err := prompt.Plan(small.window, r.Target, 70); !errors.Is(err, compact.ErrStale) || !strings.Contains(err.Error(), "or later") {
		t.Errorf("a summary that ends too soon: %v", err)
	}
	small.log = small.log[:len(small.log):len(small.log)]
	if got, want := small.build(r).Body, s.build(r).Body; got != want {
		t.Errorf("got %.3000s\nwant %.3000s", got, want)
	}
}

func TestWhatNoSummaryCanShrinkIsRefusedWithAWayOut(t *testing.T) {
	s := newSession(t, say("user", task), shape("", call("c#"), "").Text(20_000))
	if err := s.reload(20_000); !errors.Is(err, transcript.ErrTooLarge) || !strings.Contains(err.Error(), "or a user message") {
		t.Errorf("a huge round in progress: %v", err)
	}
	s.add(message.Chat, say("user", "stop"))
	s.must(s.reload(20_000))
	s.build(request(message.Chat, 0))

	s = newSession(t, strings.Repeat(say("system", "rule"), 100))
	if err := s.reload(20_000); !errors.Is(err, transcript.ErrTooLarge) || !strings.Contains(err.Error(), "20000 bytes") {
		t.Errorf("a huge system prompt: %v", err)
	}
}

func TestAStoredMessageWithAnyNumberOfPartsGoesIntoTheSummary(t *testing.T) {
	s := newSession(t, say("user", task))
	s.must(s.change(func(w *transcript.Window) error {
		return w.Stage(transcript.Record{
			Message: &transcript.Stored{
				Number: 2, Turn: 2, Format: message.Chat, Provenance: transcript.FromModel, Tokens: 9, IDs: []string{"c"},
			},
			Body: shape(`{"role":"assistant","content":[`, `{"type":"a"},`, `{"type":"a"}],`).Text(8<<20) +
				strings.TrimPrefix(call("c"), `{"role":"assistant","content":null,`),
		})
	}))
	s.add(message.Chat, result("c", "ok"))
	if n := prompttest.Allocated(func() { s.must(s.reload(1 << 30)) }); n > 160<<20 {
		t.Errorf("the load allocated %d bytes", n)
	}
	if b := s.build(request(message.Chat, 0)); !b.Compacted || !strings.Contains(said(b), task) {
		t.Errorf("got %s", b.Body)
	}
}

// impatientLog ends a caller's context after a number of records.
type impatientLog struct {
	transcript.Records
	left   *int
	hangUp func()
}

func (l impatientLog) Read(from, to uint64, fn func(uint64, []byte) error) error {
	return l.Records.Read(from, to, func(position uint64, data []byte) error {
		*l.left--
		if *l.left == 0 {
			l.hangUp()
		}
		return fn(position, data)
	})
}

func TestALoadStopsWhenItsCallerGoesAndTheNextGoesOnFromThere(t *testing.T) {
	s := newSession(t, rounds("a", 50)...)
	for _, opts := range []transcript.LoadOptions{{Trimmed: true}, within(20_000)} {
		var w *transcript.Window
		err := context.Canceled
		for calls := 0; err != nil; calls++ {
			ctx, cancel := context.WithCancel(t.Context())
			left := 20
			w, err = transcript.Load(ctx, impatientLog{s.log, &left, cancel}, w, opts)
			cancel()
			if left < 0 || calls > 10 || err != nil && !errors.Is(err, context.Canceled) {
				t.Fatalf("call %d read %d records after it had ended: %v", calls, -left, err)
			}
		}
		if w.Messages != 100 {
			t.Errorf("it loaded %d messages", w.Messages)
		}
	}
}

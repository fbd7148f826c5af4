package prompt

import (
	"context"
	"errors"
	"fmt"

	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// tooLarge returns an ErrTooLarge which says what takes the counted tokens, and what to do about it.
func (t Target) tooLarge(w *transcript.Window, what string, counted int, advice string) error {
	return fmt.Errorf("%w: %s about %d tokens, and a window of %d with %d kept for the reply leaves %d; %s",
		ErrTooLarge, what, int(float64(counted)*t.scale(w)), t.Window, t.OutputReserve, t.limit(), advice)
}

// checkFixedParts refuses a request whose parts that are never shortened do not fit by themselves.
func checkFixedParts(w *transcript.Window, t Target, b compact.Budget) error {
	if w.HeadSize() >= b.Limit {
		return t.tooLarge(w, "the system prompt and the tools alone take", w.HeadSize(),
			"shorten them or use a larger window")
	}
	if task := w.TaskInFlight(); task != nil && !task.Body.Has(message.Result) && w.HeadSize()+task.Tokens > b.Limit {
		what := fmt.Sprintf("the system prompt, the tools and the task (message %d), which is never cut, take",
			task.Number)
		return t.tooLarge(w, what, w.HeadSize()+task.Tokens, "append a shorter request or use a larger window")
	}
	return nil
}

// fit shortens tool results and compacts until the request fits.
func fit(ctx context.Context, w *transcript.Window, t Target, r *Request) (compacted bool, err error) {
	b := t.budget(w)
	if err := checkFixedParts(w, t, b); err != nil {
		return false, err
	}
	release, err := MakeRoom(ctx, w)
	if err != nil {
		return false, err
	}
	defer release()
	if err := compact.CutResults(ctx, w, b); err != nil {
		return false, err
	}
	if r.Written != nil {
		err := r.Written.Plan.Apply(w, r.Written.Summary, r.At)
		compacted = err == nil
		if err != nil && !errors.Is(err, compact.ErrStale) {
			return false, err
		}
	}
	over := t.size(w) > t.limit() || compact.Heavy(w)
	if over || !compacted && !r.PutOff && compactionDue(w, t, b) {
		// A compaction loses the provider's cache. An optional one must therefore free enough
		// tokens that the next is not due at once.
		if plan := compact.Choose(w, b); plan != nil && (over || plan.Freed >= b.Threshold/8) {
			if r.AskForSummary {
				return false, &SummaryNeeded{Plan: plan, Optional: !over}
			}
			if err := plan.Apply(w, compact.Extract(plan), r.At); err != nil {
				return false, err
			}
			compacted = true
		}
	}
	if w.Tokens() > b.Limit {
		return false, t.tooLarge(w, "with all that can be summarised left out, it takes", w.Tokens(),
			"append the results of any open tool calls, shorten the context blocks, or use a larger window")
	}
	return compacted, nil
}

// compactionDue reports whether to compact a request that still fits.
func compactionDue(w *transcript.Window, t Target, b compact.Budget) bool {
	// With no new message this is a repeated call, which must give the same bytes.
	if t.size(w) <= t.threshold() || w.Sent == w.Messages {
		return false
	}
	round, open := w.OpenRound()
	return !b.BindsThinking || !open || !round.Has(message.Thinking)
}

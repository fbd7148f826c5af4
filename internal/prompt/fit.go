package prompt

import (
	"context"
	"errors"
	"fmt"
	"time"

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
	task := w.TaskInFlight()
	images := compact.TaskImages(task)
	if b.MaxImages > 0 && images > b.MaxImages {
		return fmt.Errorf("%w: the task (message %d), which is never cut, has %d images, and the model takes %d; "+
			"append a request with fewer", ErrTooLarge, task.Number, images, b.MaxImages)
	}
	if task == nil || task.Body.Has(message.Result) {
		return nil
	}
	if fixed := w.HeadSize() + task.Tokens + images*b.ImageExtra; fixed > b.Limit {
		what := fmt.Sprintf("the system prompt, the tools and the task (message %d), which is never cut, take",
			task.Number)
		return t.tooLarge(w, what, fixed, "append a shorter request or use a larger window")
	}
	return nil
}

// fit shortens tool results and compacts until the request fits.
func fit(ctx context.Context, w *transcript.Window, t Target, r *Request) (compacted bool, err error) {
	b := t.budget(w)
	if err := checkFixedParts(w, t, b); err != nil {
		return false, err
	}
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
	over := t.size(w) > t.limit() || compact.Heavy(w) || b.TooManyImages(w)
	if over || !compacted && !r.PutOff && compactionDue(w, t, b) {
		if plan := compact.Choose(w, b); plan != nil && (over || plan.Freed >= b.WorthFreeing()) {
			if r.AskForSummary {
				return false, &SummaryNeeded{Plan: plan, Optional: !over}
			}
			if err := extract(ctx, w, plan, r.At); err != nil {
				return false, err
			}
			compacted = true
		}
	}
	if b.Tokens(w) > b.Limit {
		return false, t.tooLarge(w, "with all that can be summarised left out, it takes", b.Tokens(w),
			"append the results of any open tool calls, shorten the context blocks, or use a larger window")
	}
	if b.TooManyImages(w) {
		return false, fmt.Errorf("%w: with all that can be summarised left out, it has %d images, and the model "+
			"takes %d; append the results of any open tool calls", ErrTooLarge, compact.Images(w), b.MaxImages)
	}
	return compacted, nil
}

// extract compacts with the built-in summary.
func extract(ctx context.Context, w *transcript.Window, plan *compact.Plan, at time.Time) error {
	release, err := MakeRoomForNotes(ctx, plan)
	if err != nil {
		return err
	}
	defer release()
	return plan.Apply(w, compact.Extract(plan), at)
}

// compactionDue reports whether to compact a request that still fits.
func compactionDue(w *transcript.Window, t Target, b compact.Budget) bool {
	// With no new message this is a repeated call, which must give the same bytes.
	if t.size(w) <= t.threshold(w) || w.Sent == w.Messages {
		return false
	}
	round, open := w.OpenRound()
	return !b.BindsThinking || !open || !round.Has(message.Thinking)
}

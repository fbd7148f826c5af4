// Package prompt builds a session's next request to a model from its transcript.
//
// It works on a transcript.Window, which is the conversation since its last summary. The caller
// passes in a fork, which is a private copy of the window. Functions here add records to the fork,
// and the caller stores those records before it replies. After an error it discards the fork.
//
// Nothing here does I/O. When a summary must come from a model, Build returns SummaryNeeded. The
// caller then runs its Summarizer without holding a lock, and calls Build again.
package prompt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/layout"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Summarizer writes the summary for a plan.
type Summarizer interface {
	Summarize(ctx context.Context, plan *compact.Plan) (compact.Summary, error)
}

// Target is the model that a conversation must fit. Fields left zero take their defaults.
type Target struct {
	Format  message.Format
	Model   string
	Profile profile.Profile
	// Window is the model's context window, and OutputReserve is the part of it that is left for
	// the reply. If set, they override the profile's values.
	Window, OutputReserve int
	// CompactAt is how full the rest of the window may get, from 0 to 1, before it is compacted.
	CompactAt float64
	// KeepTokens is how much of the end of the conversation a compaction keeps word for word.
	KeepTokens int
}

// Key identifies the model's prompt cache. The provider is inferred from the format.
func (t Target) Key() cachewatch.Key {
	if t.Format == message.Anthropic {
		return cachewatch.Key{Provider: "anthropic", Model: t.Model}
	}
	return cachewatch.Key{Provider: "openai", Model: t.Model}
}

// resolved returns the target with its defaults filled in.
func (t Target) resolved() (Target, error) {
	t.Window = cmp.Or(t.Window, t.Profile.Window)
	t.OutputReserve = cmp.Or(t.OutputReserve, min(t.Profile.OutputReserve, max(t.Window/4, 1)))
	t.CompactAt = cmp.Or(t.CompactAt, 0.75)
	switch {
	case t.Window < 0:
		return t, errors.New("window must be over 0")
	case t.OutputReserve < 0 || t.OutputReserve >= t.Window:
		return t, fmt.Errorf("output_reserve is %d; it must be over 0 and under the window of %d",
			t.OutputReserve, t.Window)
	case !(t.CompactAt > 0 && t.CompactAt <= 1):
		return t, errors.New("compact_at must be over 0 and at most 1")
	case t.KeepTokens < 0:
		return t, errors.New("keep_tokens must be over 0")
	}
	t.KeepTokens = cmp.Or(t.KeepTokens, t.threshold()/5)
	return t, nil
}

// limit returns the size of the largest request that fits.
func (t Target) limit() int { return t.Window - t.OutputReserve }

// threshold returns the size past which a request is compacted.
func (t Target) threshold() int { return int(float64(t.limit()) * t.CompactAt) }

// scale returns how many of the model's tokens there are for each token counted here. It comes from
// the last reported usage, unless that request was too small to tell. It stays between 0.5 and 2,
// so that one odd report can neither overfill the window nor make a session unusable.
func (t Target) scale(w *transcript.Window) float64 {
	if m := w.Model(t.Key()); m.Counted >= 1000 && 2*m.Reported >= m.Counted {
		return min(float64(m.Reported)/float64(m.Counted), 2)
	}
	return t.Profile.TokenScale
}

// size returns the tokens of the next request: the last reported size plus what has been added
// since, or else the scaled count.
func (t Target) size(w *transcript.Window) int {
	reported := 0
	counted := w.Tokens()
	if m := w.Model(t.Key()); !m.CountOutdated && m.Counted <= counted && 2*m.Reported >= m.Counted {
		reported = m.Reported
		counted -= m.Counted
	}
	return reported + int(math.Ceil(float64(counted)*t.scale(w)))
}

// budget converts the target's sizes from the model's tokens to tokens as they are counted here.
func (t Target) budget(w *transcript.Window) compact.Budget {
	counted := func(n int) int { return int(float64(n) / t.scale(w)) }
	return compact.Budget{Limit: counted(t.limit()), Threshold: counted(t.threshold()), Keep: counted(t.KeepTokens),
		BindsThinking: t.Format == message.Anthropic && t.Profile.BindsThinking}
}

// InvalidError reports a request that is wrong in itself, whatever the state of the session.
type InvalidError struct{ Err error }

func (e *InvalidError) Error() string { return e.Err.Error() }
func (e *InvalidError) Unwrap() error { return e.Err }

// Errors of Build.
var (
	ErrEmpty    = errors.New("the session has no messages to send; append one first")
	ErrTooLarge = errors.New("the prompt does not fit the window")
)

// SummaryNeeded is the error by which Build asks for a summary. Call it again with Written set.
type SummaryNeeded struct {
	Plan *compact.Plan
	// Optional says that the request fits without it.
	Optional bool
}

func (*SummaryNeeded) Error() string { return "the prompt needs a summary" }

// Written is a plan with its summary.
type Written struct {
	Plan    *compact.Plan
	Summary compact.Summary
}

// Request is what Build needs beside the transcript.
type Request struct {
	Target
	Setup
	Routing layout.Routing
	// Params is a JSON object of further fields for the body, or empty.
	Params string
	// Reminder is the block of new events, and Sleds names the sleds that they came from. Reminder
	// must be empty while a tool call awaits its result (see Window.Waiting).
	Reminder string
	Sleds    []string
	// Cursor is how far the events have been read once the reminder is sent.
	Cursor string
	// AskForSummary makes Build return SummaryNeeded instead of writing the built-in summary.
	AskForSummary bool
	Written       *Written
	// PutOff builds without compacting if the request fits as it is.
	PutOff bool
	At     time.Time
}

// Built is a request that is ready to send.
type Built struct {
	*layout.Request
	// Tokens is its size, and Limit the most that fits.
	Tokens, Limit int
	// Compacted says that this call made a compaction.
	Compacted bool
	// Difference names the first place where it differs from the last request to the same model.
	// It is empty if it extends that request.
	Difference string
}

// options returns the request's target and layout, or the reason why Build would refuse them.
func (r *Request) options() (Target, layout.Options, error) {
	t := r.Target
	opts := layout.Options{Format: r.Format, Model: r.Model, Profile: r.Profile, Routing: r.Routing}
	var err error
	if r.Params != "" {
		opts.Params, err = message.Object(r.Params)
		if err != nil {
			return t, opts, fmt.Errorf("params: %w", err)
		}
	}
	for _, name := range []string{"max_tokens", "max_completion_tokens", "max_output_tokens"} {
		if asked := int(gjson.Get(opts.Params, name).Int()); asked > 0 && t.OutputReserve >= 0 {
			t.OutputReserve = max(t.OutputReserve, asked)
		}
	}
	// Anthropic's thinking is part of the reply, and it refuses a budget that leaves nothing for the rest.
	thinking := 0
	if t.Format == message.Anthropic {
		thinking = int(min(gjson.Get(opts.Params, "thinking.budget_tokens").Int(), math.MaxInt32))
	}
	reserveIsDefault := t.OutputReserve == 0
	t, err = t.resolved()
	if err == nil && reserveIsDefault && thinking >= t.OutputReserve {
		t.OutputReserve += thinking
		t.KeepTokens = r.KeepTokens // its default depends on the reserve
		t, err = t.resolved()
	}
	if err != nil {
		return t, opts, err
	}
	opts.MaxTokens = t.OutputReserve
	return t, opts, cmp.Or(opts.Check(), r.check())
}

// ReminderBytes returns how large a reminder the request has room for. A reminder may take an eighth
// of the token limit, and its lines of times and names have about two bytes for each token.
func (r *Request) ReminderBytes() (int, error) {
	t, _, err := r.options()
	if err != nil {
		return 0, &InvalidError{err}
	}
	return t.limit() / 4, nil
}

// maxBody is the largest request that Anthropic takes.
const maxBody = 32_000_000

// renderCopies is how many copies of a window's text rendering holds at once: the pieces, the items
// made of them, and the body.
const renderCopies = 3

// Build returns the next request, compacting first if it is due. It takes the memory that it
// needs beside the window from the budget of ctx.
func Build(ctx context.Context, w *transcript.Window, r Request) (*Built, error) {
	t, opts, err := r.options()
	if err != nil {
		return nil, &InvalidError{err}
	}
	if err := r.stage(w, r.At); err != nil {
		return nil, err
	}
	if r.Reminder != "" {
		stored := transcript.Stored{Provenance: transcript.FromReminder, Sleds: r.Sleds}
		if err := w.Tell(r.Reminder, stored, r.At); err != nil {
			return nil, err
		}
	}
	if w.Compaction == nil && w.Overflow == nil && len(transcript.Turns(w.Live)) == 0 {
		return nil, ErrEmpty
	}
	built := &Built{Limit: t.limit()}
	built.Compacted, err = fit(ctx, w, t, &r)
	if err != nil {
		return nil, err
	}
	if err := budget.Take(ctx, renderCopies*w.Bytes()); err != nil {
		return nil, err
	}
	built.Request = layout.Render(w, opts)
	built.Tokens = t.size(w)
	if len(built.Body) > maxBody {
		built.Notes = append(built.Notes, fmt.Sprintf(
			"the request has %d bytes that cannot be summarised, and providers may refuse more than %d; "+
				"use smaller images and files, or give their URLs", len(built.Body), maxBody))
	}
	fingerprint, changed := built.Fingerprint(w.Model(t.Key()))
	built.Difference = fingerprint.Difference
	fingerprint.Tokens = w.Tokens()
	fingerprint.Window = t.Window
	fingerprint.Reserve = t.OutputReserve
	if r.Cursor != w.Cursor {
		fingerprint.Cursor = r.Cursor
	}
	// Building the same request twice stores nothing, unless the cursor moved or a response was reported.
	if changed || fingerprint.Cursor != "" || w.Sent != w.Messages || !w.Model(t.Key()).AwaitsUsage {
		err = w.Stage(transcript.Record{Request: &fingerprint})
	}
	return built, err
}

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

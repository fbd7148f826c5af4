// Package prompt builds a session's next request from its transcript. Every function here is pure:
// it takes a fork of a window and adds to it the records that the caller must store before it
// replies. After an error the fork is thrown away. Only a Summarizer does I/O, and it is the
// caller who runs it, between two calls and without a lock.
package prompt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/tidwall/gjson"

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
	// Window and OutputReserve override the profile's.
	Window, OutputReserve int
	// CompactAt is the share of the window, less the reserve, past which it is compacted.
	CompactAt float64
	// KeepTokens is the size of the tail that a compaction keeps.
	KeepTokens int
}

// Key names the model's cache. A format stands for its provider.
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
		return t, fmt.Errorf("output_reserve is %d; it must be over 0 and under the window of %d", t.OutputReserve, t.Window)
	case !(t.CompactAt > 0 && t.CompactAt <= 1):
		return t, errors.New("compact_at must be over 0 and at most 1")
	case t.KeepTokens < 0:
		return t, errors.New("keep_tokens must be over 0")
	}
	t.KeepTokens = cmp.Or(t.KeepTokens, t.threshold()/5)
	return t, nil
}

func (t Target) limit() int     { return t.Window - t.OutputReserve }
func (t Target) threshold() int { return int(float64(t.limit()) * t.CompactAt) }

// scale is the model's tokens for each one counted here. A small request says little about it, and
// the bounds keep one odd report from overfilling the window or making a session unusable.
func (t Target) scale(w *transcript.Window) float64 {
	if m := w.Model(t.Key()); m.Counted >= 1000 && 2*m.Reported >= m.Counted {
		return min(float64(m.Reported)/float64(m.Counted), 2)
	}
	return t.Profile.TokenScale
}

// size returns the tokens of the next request: the last reported size plus what has been added
// since, or else the scaled count.
func (t Target) size(w *transcript.Window) int {
	base, counted := 0, w.Tokens()
	if m := w.Model(t.Key()); !m.Stale && m.Counted <= counted && 2*m.Reported >= m.Counted {
		base, counted = m.Reported, counted-m.Counted
	}
	return base + int(math.Ceil(float64(counted)*t.scale(w)))
}

func (t Target) budget(w *transcript.Window) compact.Budget {
	counted := func(n int) int { return int(float64(n) / t.scale(w)) }
	return compact.Budget{Limit: counted(t.limit()), Threshold: counted(t.threshold()), Keep: counted(t.KeepTokens),
		BindsThinking: t.Format == message.Anthropic && t.Profile.BindsThinking}
}

// InvalidError refuses a request for what it says, whatever the state of the session.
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
	Params []byte
	// Reminder is the block of new events, and Sleds the sleds that it tells of. It must be empty
	// while the window is Waiting.
	Reminder string
	Sleds    []string
	// Cursor is the position among the events after the reminder.
	Cursor string
	// AskForSummary makes Build return SummaryNeeded, where it would write the built-in summary.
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
	t, opts := r.Target, layout.Options{Format: r.Format, Model: r.Model, Profile: r.Profile, Routing: r.Routing}
	var err error
	if len(r.Params) > 0 {
		if opts.Params, err = message.Object(r.Params); err != nil {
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
	chosen := t.OutputReserve != 0
	if t, err = t.resolved(); err == nil && !chosen && thinking >= t.OutputReserve {
		t.OutputReserve, t.KeepTokens = t.OutputReserve+thinking, r.KeepTokens
		t, err = t.resolved()
	}
	if err != nil {
		return t, opts, err
	}
	opts.MaxTokens = t.OutputReserve
	return t, opts, cmp.Or(opts.Check(), r.check())
}

// ReminderBytes returns how large a reminder the request has room for: an eighth of the limit, at
// the two bytes a token that lines of times and names come to.
func (r *Request) ReminderBytes() (int, error) {
	t, _, err := r.options()
	if err != nil {
		return 0, &InvalidError{err}
	}
	return t.limit() / 4, nil
}

// maxBody is the largest request that Anthropic takes.
const maxBody = 32_000_000

// Build returns the next request, compacting first if it is due.
func Build(w *transcript.Window, r Request) (*Built, error) {
	t, opts, err := r.options()
	if err != nil {
		return nil, &InvalidError{err}
	}
	if err := r.stage(w, r.At); err != nil {
		return nil, err
	}
	if r.Reminder != "" {
		if err := w.Tell(r.Reminder, transcript.Stored{Provenance: transcript.FromReminder, Sleds: r.Sleds}, r.At); err != nil {
			return nil, err
		}
	}
	if w.Compaction == nil && len(transcript.Turns(w.Live)) == 0 {
		return nil, ErrEmpty
	}
	built := &Built{Limit: t.limit()}
	if built.Compacted, err = fit(w, t, &r); err != nil {
		return nil, err
	}
	built.Request, built.Tokens = layout.Render(w, opts), t.size(w)
	if len(built.Body) > maxBody {
		built.Notes = append(built.Notes, fmt.Sprintf("the request has %d bytes that cannot be summarised, and providers may refuse more than %d; "+
			"use smaller images and files, or give their URLs", len(built.Body), maxBody))
	}
	fingerprint, changed := built.Fingerprint(w.Model(t.Key()))
	fingerprint.Tokens, built.Difference = w.Tokens(), fingerprint.Difference
	fingerprint.Window, fingerprint.Reserve = t.Window, t.OutputReserve
	if r.Reminder != "" || w.Cursor == "" {
		fingerprint.Cursor = r.Cursor
	}
	if changed || w.Sent != w.Messages || !w.Model(t.Key()).Fresh {
		err = w.Stage(transcript.Record{Request: &fingerprint})
	}
	return built, err
}

// fit cuts and compacts until the request fits.
func fit(w *transcript.Window, t Target, r *Request) (compacted bool, err error) {
	b := t.budget(w)
	tooLarge := func(what string, counted int, advice string) error {
		return fmt.Errorf("%w: %s about %d tokens, and a window of %d with %d kept for the reply leaves %d; %s", ErrTooLarge,
			what, int(float64(counted)*t.scale(w)), t.Window, t.OutputReserve, t.limit(), advice)
	}
	if w.HeadSize() >= b.Limit {
		return false, tooLarge("the system prompt and the tools alone take", w.HeadSize(), "shorten them or use a larger window")
	}
	if task := w.TaskInFlight(); task != nil && !task.Body.Has(message.Result) && w.HeadSize()+task.Tokens > b.Limit {
		return false, tooLarge(fmt.Sprintf("the system prompt, the tools and the task (message %d), which is never cut, take", task.Number),
			w.HeadSize()+task.Tokens, "append a shorter request or use a larger window")
	}
	if err := compact.CutResults(w, b); err != nil {
		return false, err
	}
	if r.Written != nil {
		err := r.Written.Plan.Apply(w, r.Written.Summary, r.At)
		if compacted = err == nil; !compacted && !errors.Is(err, compact.ErrStale) {
			return false, err
		}
	}
	over := t.size(w) > t.limit() || compact.Heavy(w)
	if over || !compacted && !r.PutOff && due(w, t, b) {
		// A compaction costs the cache, so one that can wait must gain enough not to recur at once.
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
		return false, tooLarge("with all that can be summarised left out, it takes", w.Tokens(),
			"append the results of any open tool calls, shorten the context blocks, or use a larger window")
	}
	return compacted, nil
}

// due reports whether to compact a request that still fits.
func due(w *transcript.Window, t Target, b compact.Budget) bool {
	if t.size(w) <= t.threshold() || w.Sent == w.Messages { // asking again gives the same bytes
		return false
	}
	round, open := w.OpenRound()
	return !b.BindsThinking || !open || !round.Has(message.Thinking)
}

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
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/layout"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Summarizer writes the summary for a plan.
type Summarizer interface {
	Summarize(ctx context.Context, plan *compact.Plan) (compact.Summary, error)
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
	// Cursor is how far the events have been read once the reminder is sent. Since is as in transcript.Stored.
	Cursor, Since string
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
	if r.AskForSummary {
		t.CompactAt = cmp.Or(t.CompactAt, compactAtWithModel)
	}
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
			if window := cmp.Or(t.Window, t.Profile.Window); asked >= window && window > 0 {
				return t, opts, fmt.Errorf("%s is %d, which as the output_reserve leaves nothing of the window of %d; "+
					"lower it, or set a larger window", name, asked, window)
			}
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
		stored := transcript.Stored{Provenance: transcript.FromReminder, Sleds: r.Sleds, Since: r.Since}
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
	redacted, err := w.NoteStubs(r.Profile.BindsThinking)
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
	return built, built.record(w, t, r.Cursor, redacted && !built.Compacted)
}

// record compares the request with the last one to its model, and adds its fingerprint to a fork.
func (b *Built) record(w *transcript.Window, t Target, cursor string, redacted bool) error {
	fingerprint, changed := b.Fingerprint(w.Model(t.Key()))
	if redacted && fingerprint.Difference != "" {
		fingerprint.Difference += ", because text was redacted"
	}
	b.Difference = fingerprint.Difference
	fingerprint.Tokens = t.counted(w)
	fingerprint.Window = t.Window
	fingerprint.Reserve = t.OutputReserve
	if cursor != w.Cursor {
		fingerprint.Cursor = cursor
	}
	// Building the same request twice stores nothing, unless the cursor moved or a response was reported.
	if changed || fingerprint.Cursor != "" || w.Sent != w.Messages || !w.Model(t.Key()).AwaitsUsage {
		return w.Stage(transcript.Record{Request: &fingerprint})
	}
	return nil
}

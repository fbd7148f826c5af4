package prompt

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// LastTarget fills in a target that has no format. It takes the values from the last request to the
// target's model or, if the target names no model, from the last request of all.
func LastTarget(w *transcript.Window, profiles profile.Table, t Target) Target {
	for _, m := range slices.Backward(w.Models) {
		if t.Model != "" && t.Model != m.Model {
			continue
		}
		t.Model = m.Model
		t.Format = message.Chat
		if t.Key() != m.Key {
			t.Format = message.Anthropic
		}
		t.Profile, _ = profiles.Lookup(m.Model)
		if t.Window == 0 {
			t.Window = m.Window
			t.OutputReserve = cmp.Or(t.OutputReserve, m.Reserve)
		}
		return t
	}
	if t.Profile.Family == profile.Anthropic {
		t.Format = message.Anthropic
	}
	return t
}

// Plan returns the compaction to make when a caller asks for one, or nil if there is nothing to
// summarise. If through is not 0, it is the last message that the summary replaces.
func Plan(w *transcript.Window, t Target, through uint64) (*compact.Plan, error) {
	t, err := t.resolved()
	if err != nil {
		return nil, &InvalidError{err}
	}
	b := t.budget(w)
	switch {
	case w.HeadSize() >= b.Limit:
		return nil, fmt.Errorf("%w: the system prompt and the tools alone are over the limit of %d tokens",
			ErrTooLarge, t.limit())
	case through != 0:
		return compact.ChooseThrough(w, b, through)
	}
	return compact.Choose(w, b), nil
}

// MakeRoomForNotes takes from the budget of ctx the memory that a plan's notes and values need.
func MakeRoomForNotes(ctx context.Context, plan *compact.Plan) (release func(), err error) {
	n := plan.NotesBytes()
	return func() { budget.Give(ctx, n) }, budget.Take(ctx, n)
}

// MaxSummaryBytes is the size of the largest summary that a caller can give.
const MaxSummaryBytes = 4 << 20

// Size returns the tokens of the conversation as it stands.
func Size(w *transcript.Window, t Target) int { return t.size(w) }

// CheckSummary refuses a caller's own summary that would leave no room for the conversation.
func CheckSummary(text string, t Target) error {
	t, err := t.resolved()
	if err != nil {
		return &InvalidError{err}
	}
	if n := tokens.Count(text); n > t.limit()/2 {
		return &InvalidError{fmt.Errorf(
			"the summary has %d tokens; the limit is %d, half of what the window leaves", n, t.limit()/2)}
	}
	return nil
}

package prompt

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Target is the model that a conversation must fit. Fields left zero take their defaults.
type Target struct {
	Format  message.Format
	Model   string
	Profile profile.Profile
	// Window is the model's context window, and OutputReserve is the part of it that is left for
	// the reply. If set, they override the profile's values.
	Window, OutputReserve int
	// CompactAt is how full the room for messages may get, from 0 to 1, before they are compacted. That
	// room is the window less the reserve, the system prompt and the tools.
	CompactAt float64
	// KeepTokens is how much of the end of the conversation a compaction keeps word for word.
	KeepTokens int
}

// The defaults of CompactAt. A model's summary is asked for sooner, so that if it fails there are
// turns left in which to try again.
const (
	compactAt          = 0.9
	compactAtWithModel = 0.75
)

// Key identifies the model's prompt cache. The provider is inferred from the format.
func (t Target) Key() cachewatch.Key {
	if t.Format == message.Anthropic {
		return cachewatch.Key{Provider: "anthropic", Model: t.Model}
	}
	return cachewatch.Key{Provider: "openai", Model: t.Model}
}

// BindsThinking reports whether the request has thinking that is refused once its prefix has changed.
func (t Target) BindsThinking() bool { return t.Format == message.Anthropic && t.Profile.BindsThinking }

// resolved returns the target with its defaults filled in.
func (t Target) resolved() (Target, error) {
	t.Window = cmp.Or(t.Window, t.Profile.Window)
	t.OutputReserve = cmp.Or(t.OutputReserve, min(t.Profile.OutputReserve, max(t.Window/4, 1)))
	t.CompactAt = cmp.Or(t.CompactAt, compactAt)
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
	return t, nil
}

// limit returns the size of the largest request that fits.
func (t Target) limit() int { return t.Window - t.OutputReserve }

// threshold returns the size past which a request is compacted.
func (t Target) threshold(w *transcript.Window) int {
	head := min(float64(w.HeadSize())*t.scale(w), float64(t.limit()))
	return int(head + (float64(t.limit())-head)*t.CompactAt)
}

// imageExtra returns what an image costs the model on top of its stored count, in tokens as they are counted here.
func (t Target) imageExtra() int {
	return max(int(math.Ceil(float64(t.Profile.ImageTokens)/max(t.Profile.TokenScale, 0.5)))-message.ImageTokens, 0)
}

// counted returns the size of the next request, in tokens as they are counted here.
func (t Target) counted(w *transcript.Window) int {
	return compact.Budget{ImageExtra: t.imageExtra()}.Tokens(w)
}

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
	counted := t.counted(w)
	if m := w.Model(t.Key()); !m.CountOutdated && m.Counted <= counted && 2*m.Reported >= m.Counted {
		reported = m.Reported
		counted -= m.Counted
	}
	return reported + int(math.Ceil(float64(counted)*t.scale(w)))
}

// budget converts the target's sizes from the model's tokens to tokens as they are counted here.
func (t Target) budget(w *transcript.Window) compact.Budget {
	counted := func(n int) int { return int(float64(n) / t.scale(w)) }
	return compact.Budget{
		Limit: counted(t.limit()), Threshold: counted(t.threshold(w)), Head: w.HeadSize(),
		Keep:          max(counted(t.KeepTokens), min(t.KeepTokens, 1)),
		BindsThinking: t.BindsThinking(),
		MaxImages:     t.Profile.MaxImages, ImageExtra: t.imageExtra(),
	}
}

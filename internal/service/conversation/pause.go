package conversation

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	firstPause   = time.Minute
	longestPause = 16 * time.Minute
	maxPauses    = 4096
)

// pauses remembers which summaries have failed. A request that fits without a summary then skips
// it for a while, instead of paying and waiting for another try at every turn. The cause may lie
// in one conversation, so only that conversation is paused.
type pauses struct{ failed *lru.Cache[pauseKey, pause] }

type pauseKey struct{ session, summarizer string }

type pause struct {
	since  time.Time
	length time.Duration
	cause  error
}

func newPauses() pauses {
	failed, _ := lru.New[pauseKey, pause](maxPauses) // fails only for a size below 1
	return pauses{failed}
}

// note records how a try ended. Each failure in a row doubles the pause.
func (p pauses) note(key pauseKey, now time.Time, failure error) {
	if failure == nil {
		p.failed.Remove(key)
		return
	}
	last, _ := p.failed.Peek(key)
	p.failed.Add(key, pause{now, min(max(2*last.length, firstPause), longestPause), failure})
}

// cause returns the failure that started the current pause, or nil if there is no pause.
func (p pauses) cause(key pauseKey, now time.Time) error {
	if last, ok := p.failed.Get(key); ok && now.Sub(last.since) < last.length {
		return last.cause
	}
	return nil
}

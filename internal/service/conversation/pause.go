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

// pauses remembers the summaries that failed, so that a request which fits without one does not
// pay and wait for another try at every turn. A failure may be down to one conversation, so it
// pauses that one alone.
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

// cause returns the failure whose pause is not over, or nil.
func (p pauses) cause(key pauseKey, now time.Time) error {
	if last, ok := p.failed.Get(key); ok && now.Sub(last.since) < last.length {
		return last.cause
	}
	return nil
}

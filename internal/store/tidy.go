package store

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
)

const (
	// tidyPace is the time between two rounds. Deletions that come in it share their compactions.
	tidyPace = 10 * time.Second
	// mailPace is how often expired mail that waits is looked at again.
	mailPace = time.Minute
)

// tidying says what the next round of Tidy has to do.
type tidying struct {
	// running is full during a round. due starts one early.
	running, due chan struct{}
	// events and stories say that a floor has risen, and garbage that keyGarbage is not empty.
	events, stories, garbage atomic.Bool
	// isOver is set during DropMail.
	isOver atomic.Pointer[func(*crdt.Event) bool]

	// Only a round touches the rest. mailSeen is when it last found expired mail that waits, if it did.
	mailSeen time.Time
	// requestsSwept is how many of this node's events had expired when their request ids last went.
	requestsSwept uint64
}

// start has the first round look for what a crash has left undone.
func (t *tidying) start() {
	t.running, t.due = make(chan struct{}, 1), make(chan struct{}, 1)
	t.events.Store(true)
	t.garbage.Store(true)
}

func (s *Store) tidySoon() {
	select {
	case s.tidying.due <- struct{}{}:
	default:
	}
}

// tidyLoop runs Tidy until ctx ends.
func (s *Store) tidyLoop(ctx context.Context) {
	for {
		select {
		case <-time.After(tidyPace):
		case <-s.tidying.due:
		case <-ctx.Done():
			return
		}
		if err := s.tidy(ctx, mailPace); err != nil && ctx.Err() == nil && s.Err() == nil {
			s.opts.Logger.Warn("cannot erase deleted data yet", "error", err)
		}
	}
}

// Tidy returns once all that has been deleted, has expired or was redacted is gone from the files.
// The store does that by itself too.
func (s *Store) Tidy(ctx context.Context) error { return s.tidy(ctx, 0) }

func (s *Store) tidy(ctx context.Context, mailPace time.Duration) error {
	t := &s.tidying
	select {
	case t.running <- struct{}{}:
		defer s.brake.release()
		defer func() { <-t.running }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := s.Err(); err != nil {
		return err
	}
	if !t.mailSeen.IsZero() && time.Since(t.mailSeen) >= mailPace {
		t.events.Store(true)
	}
	if err := s.applyRedactions(ctx); err != nil {
		return err
	}
	for _, job := range []struct {
		due *atomic.Bool
		run func(context.Context) error
	}{{&t.events, s.sweepEvents}, {&t.stories, s.sweepStories}, {&t.garbage, s.eraseGarbage}} {
		if !job.due.Swap(false) {
			continue
		}
		if err := job.run(ctx); err != nil {
			job.due.Store(true)
			return err
		}
	}
	return nil
}

// startStep begins a short step that competes with appends. If any come meanwhile, the function that
// it returns waits until the step has taken only a small share of the time.
func (s *Store) startStep() (rest func()) {
	const share = 24
	start, wrote := time.Now(), s.Wrote()
	return func() {
		select {
		case <-wrote:
			time.Sleep(min((share-1)*time.Since(start), 50*time.Millisecond))
		default:
		}
	}
}

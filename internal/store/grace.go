package store

import (
	"context"
	"sync/atomic"
)

// grace lets the store wait for the reads and writes that began before some change, without holding
// up those that begin later. So events are deleted only once nobody can still think that they are there.
type grace struct {
	current atomic.Pointer[Hold]
	// ending is the earlier Holds that may still have users. Only Tidy touches it.
	ending []*Hold
}

// Hold keeps the store from deleting what its user has been shown.
type Hold struct {
	users atomic.Int64 // one more while it is the current Hold
	over  chan struct{}
}

func newHold() *Hold {
	h := &Hold{over: make(chan struct{})}
	h.users.Store(1)
	return h
}

// Hold keeps every event that is above its log's floor now readable, until Release.
func (s *Store) Hold() *Hold {
	for {
		h := s.grace.current.Load()
		if n := h.users.Load(); n > 0 && h.users.CompareAndSwap(n, n+1) {
			return h
		}
	}
}

// Release ends one use of h, which may be nil.
func (h *Hold) Release() {
	if h != nil && h.users.Add(-1) == 0 {
		close(h.over)
	}
}

// wait returns when every Hold that was taken before has been released.
func (g *grace) wait(ctx context.Context) error {
	last := g.current.Swap(newHold())
	last.Release()
	for g.ending = append(g.ending, last); len(g.ending) > 0; g.ending = g.ending[1:] {
		select {
		case <-g.ending[0].over:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

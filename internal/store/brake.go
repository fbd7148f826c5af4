package store

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sledmesh/sledmesh/internal/platform/wake"
)

// Erasing scattered sessions rewrites most tables, so a busy caller can add data faster than a round of
// Tidy frees it. While a round runs and the tables are past the size limit, writes therefore keep to a pace.

const (
	// brakedRate is the bytes a second that each lane lets through. It is a small part of the rate at
	// which tables are rewritten, so the growth during a round is a small part of any limit.
	brakedRate = 3 << 20
	// shortWrite is the largest write of the first lane. A hook's write thus never waits behind a transcript.
	shortWrite = 16 << 10
)

type brake struct {
	limit atomic.Uint64
	// on is set by the writer's leader, and cleared when the round ends.
	on       atomic.Bool
	released wake.Signal

	mu sync.Mutex
	// free is when each lane has paid for its writes so far.
	free [2]time.Time
}

// SetSizeLimit says from how many bytes of tables Tidy slows the writes. With 0 it never does.
func (s *Store) SetSizeLimit(bytes uint64) { s.brake.limit.Store(bytes) }

// setBrake looks at whether writes must be slowed.
func (s *Store) setBrake() {
	limit := s.brake.limit.Load()
	s.brake.on.Store(limit > 0 && len(s.tidying.running) > 0 && s.TableBytes() > limit)
}

// wait returns when it is the turn of a write of some bytes.
func (b *brake) wait(size int) {
	if !b.on.Load() {
		return
	}
	released := b.released.Next()
	b.mu.Lock()
	free := &b.free[min(size/shortWrite, 1)]
	pause := max(time.Until(*free), 0)
	*free = time.Now().Add(pause + time.Duration(size)*time.Second/brakedRate)
	b.mu.Unlock()
	select {
	case <-time.After(pause):
	case <-released:
	}
}

func (b *brake) release() {
	b.on.Store(false)
	b.mu.Lock()
	clear(b.free[:])
	b.mu.Unlock()
	b.released.Fire()
}

// Package budget shares a number of bytes of memory among calls and caches. Code that is about to
// hold memory for a call takes the bytes first:
//
//	if err := budget.Take(ctx, 3*len(body)); err != nil {
//		return err // there was no room, even after a brief wait
//	}
//
// The bytes return to the budget when the call ends, or earlier with Give. The budget only counts
// and allocates nothing. With a context that has no Account, or a nil *Budget, every take succeeds.
//
// Two rules keep one caller from starving the rest. An eighth of the budget is only for calls that
// are small and short. Another eighth is out of reach of any single caller.
package budget

import (
	"fmt"
	"sync"
	"time"

	"github.com/sledmesh/sledmesh/internal/platform/wake"
)

const (
	// smallCall is the most that a call may hold and still use the part that is kept for small calls.
	smallCall = 1 << 20
	// MaxWait is how long Take waits for room.
	MaxWait = time.Second
)

// Budget is a limit on bytes, and a count of those in use. It is safe for concurrent use.
type Budget struct {
	limit int

	mu      sync.Mutex // also guards every Account and Caller
	stats   Stats
	shrinks []func(bytes int)
	short   wake.Signal
}

// Short is closed at the next shortage.
func (b *Budget) Short() <-chan struct{} {
	if b == nil {
		return nil
	}
	return b.short.Next()
}

// noteShortage is called with b.mu held.
func (b *Budget) noteShortage() {
	b.stats.Shortages++
	b.short.Fire()
}

// Stats describes a Budget at one moment.
type Stats struct {
	// Used includes Cached. It can pass Limit, because Add is never refused.
	Limit, Used, Cached int
	// Shortages counts the takes that found the room in use, and the overdrafts. Refusals counts the
	// takes that failed.
	Shortages, Refusals int
}

// New returns a budget of limit bytes.
func New(limit int) *Budget { return &Budget{limit: limit, stats: Stats{Limit: limit}} }

// Stats returns the current figures.
func (b *Budget) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.stats
}

// Caller is whoever makes calls, such as a token or a host. The zero value holds nothing.
type Caller struct{ held int }

// Exhausted is the error of a take that was refused.
type Exhausted struct {
	// Need is all that the call would have held. Most is what one call may hold.
	Need, Most int
}

// Temporary reports whether the same call can succeed later.
func (e *Exhausted) Temporary() bool { return e.Need <= e.Most }

func (e *Exhausted) Error() string {
	if e.Temporary() {
		return "there is no memory free for this call: try again shortly"
	}
	return fmt.Sprintf("this call needs %d MiB of memory, and one call may have %d MiB", (e.Need-1)>>20+1, e.Most>>20)
}

// Cache is the part of a Budget that one cache holds. A nil *Cache has no limit.
type Cache struct{ budget *Budget }

// NewCache registers a cache. When a call finds no room, it runs shrink, which should drop about
// that many bytes of entries and Give them back. So no code may call Take while it holds a lock
// that shrink needs.
func (b *Budget) NewCache(shrink func(bytes int)) *Cache {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shrinks = append(b.shrinks, shrink)
	return &Cache{b}
}

// TryTake takes n bytes for an entry, or reports false. It neither waits nor runs shrink. Caches
// together get at most half of the budget.
func (c *Cache) TryTake(n int) bool {
	if c == nil {
		return true
	}
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stats.Cached+n > b.limit/2 || b.stats.Used+n > b.limit-b.limit/8 {
		return false
	}
	b.stats.Cached += n
	b.stats.Used += n
	return true
}

// Give returns the bytes of an entry that was dropped.
func (c *Cache) Give(n int) {
	if c == nil {
		return
	}
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.budget.stats.Cached -= n
	c.budget.stats.Used -= n
}

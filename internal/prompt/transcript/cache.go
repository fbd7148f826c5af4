package transcript

import (
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
)

const (
	// slowLoadBytes is the size of a log whose trimmed window takes long to load again.
	slowLoadBytes = 16 << 20
	// reserveShare sizes the reserve for such windows, as a fraction of the budget.
	reserveShare = 32
)

// Cache keeps the windows of busy sessions, within a budget. It holds up to two for a session: a
// full one and a trimmed one. Full ones are dropped first. Load checks a window against the log
// before it uses it, so an entry is never wrong, only old.
//
// The trimmed windows of long logs have a small reserve beside the budget. If idleness or another
// caller's need for memory could drop them, the next append would have to read the whole log.
type Cache struct {
	room         *budget.Cache
	reserveBytes int

	mu                     sync.Mutex
	full, trimmed, reserve shelf
}

// Cached is a window in a Cache.
type Cached struct {
	Window *Window
	// Tip, if not zero, is the store's name for the window's last record.
	Tip [2]uint64

	bytes int
	used  time.Time
}

// shelf holds windows by session, in the order in which they were put.
type shelf struct {
	*simplelru.LRU[string, Cached]
	bytes int
}

func (s *shelf) init(dropped func(bytes int)) {
	// The limit is in bytes, so the LRU gets none of its own. NewLRU fails only for a size under 1.
	s.LRU, _ = simplelru.NewLRU(math.MaxInt, func(_ string, e Cached) {
		s.bytes -= e.bytes
		dropped(e.bytes)
	})
}

func (s *shelf) put(session string, e Cached) {
	s.Add(session, e)
	s.bytes += e.bytes
}

func (s *shelf) dropOldest() bool {
	_, _, ok := s.RemoveOldest()
	return ok
}

// NewCache returns an empty cache, which gives up its memory when calls need it.
func NewCache(b *budget.Budget) *Cache {
	c := &Cache{reserveBytes: b.Stats().Limit / reserveShare}
	give := func(bytes int) { c.room.Give(bytes) }
	c.full.init(give)
	c.trimmed.init(give)
	c.reserve.init(func(int) {})
	c.room = b.NewCache(c.shrink)
	return c
}

// Get returns the full or the trimmed window last put for a session. Its Window is nil if there is none.
func (c *Cache) Get(session string, trimmed bool) Cached {
	c.mu.Lock()
	defer c.mu.Unlock()
	from := &c.full
	switch {
	case trimmed && c.reserve.Contains(session):
		from = &c.reserve
	case trimmed:
		from = &c.trimmed
	}
	e, _ := from.Peek(session)
	return e
}

// Put keeps a window if it can make room by dropping those that were least recently put.
func (c *Cache) Put(session string, e Cached, now time.Time) {
	e.bytes = e.Window.Bytes()
	e.used = now
	c.mu.Lock()
	defer c.mu.Unlock()
	to := &c.full
	if e.Window.trimmed {
		to = &c.trimmed
		c.reserve.Remove(session)
	}
	to.Remove(session)
	if e.Window.trimmed && e.Window.logBytes >= slowLoadBytes && e.bytes <= c.reserveBytes {
		c.reserve.put(session, e)
		for c.reserve.bytes > c.reserveBytes {
			c.reserve.dropOldest()
		}
		return
	}
	for !c.room.TryTake(e.bytes) {
		if !c.full.dropOldest() && !to.dropOldest() {
			return
		}
	}
	to.put(session, e)
}

func (c *Cache) shrink(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	target := max(c.full.bytes+c.trimmed.bytes-bytes, 0)
	for c.full.bytes+c.trimmed.bytes > target {
		if !c.full.dropOldest() {
			c.trimmed.dropOldest()
		}
	}
}

// Expire drops the windows that were last put before a time, except those in the reserve.
func (c *Cache) Expire(before time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range []*shelf{&c.full, &c.trimmed} {
		for _, e, ok := s.GetOldest(); ok && e.used.Before(before); _, e, ok = s.GetOldest() {
			s.dropOldest()
		}
	}
}

// DropUnlessRedactedBy drops the windows that were loaded with another Redactor.
func (c *Cache) DropUnlessRedactedBy(r *Redactor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range []*shelf{&c.full, &c.trimmed, &c.reserve} {
		for _, session := range s.Keys() {
			if e, _ := s.Peek(session); !e.Window.RedactedBy(r) {
				s.Remove(session)
			}
		}
	}
}

// Size returns how many sessions have a window in the cache, and the bytes of all the windows.
func (c *Cache) Size() (sessions, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	sessions = c.trimmed.Len() + c.reserve.Len()
	for _, session := range c.full.Keys() {
		if !c.trimmed.Contains(session) && !c.reserve.Contains(session) {
			sessions++
		}
	}
	return sessions, c.full.bytes + c.trimmed.bytes + c.reserve.bytes
}

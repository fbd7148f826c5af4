package transcript

import (
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Cache keeps the windows of busy sessions, within a number of bytes. Load checks a window against
// the log before it uses it, so an entry is never wrong, only old.
type Cache struct {
	mu       sync.Mutex
	windows  *simplelru.LRU[string, cacheEntry]
	bytes    int
	maxBytes int
}

type cacheEntry struct {
	window *Window
	bytes  int
	used   time.Time
}

// NewCache returns an empty cache.
func NewCache(maxBytes int) *Cache {
	c := &Cache{maxBytes: maxBytes}
	// The limit is in bytes, so the LRU gets none of its own. NewLRU fails only for a size under 1.
	c.windows, _ = simplelru.NewLRU(math.MaxInt, func(_ string, e cacheEntry) { c.bytes -= e.bytes })
	return c
}

// Get returns the window last put for a session, or nil.
func (c *Cache) Get(session string) *Window {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, _ := c.windows.Peek(session)
	return e.window
}

// Put keeps a window, and drops the least recently put to make room. One that is larger than the
// whole cache is not kept.
func (c *Cache) Put(session string, w *Window, now time.Time) {
	size := w.Bytes()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.windows.Remove(session)
	if size > c.maxBytes {
		return
	}
	c.windows.Add(session, cacheEntry{w, size, now})
	c.bytes += size
	for c.bytes > c.maxBytes {
		c.windows.RemoveOldest()
	}
}

// Expire drops the windows that were last put before a time.
func (c *Cache) Expire(before time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		if _, e, ok := c.windows.GetOldest(); !ok || !e.used.Before(before) {
			return
		}
		c.windows.RemoveOldest()
	}
}

// Size returns how many windows are kept, and their bytes.
func (c *Cache) Size() (windows, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.windows.Len(), c.bytes
}

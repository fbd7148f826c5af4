package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// A deletion only writes a tombstone. Pebble frees the space when it next compacts those keys,
// which on an idle or a full node is never. So the store asks for that compaction.

const (
	// reclaimPace is the time between two rounds. Deletions that come in it share their compactions.
	reclaimPace = 5 * time.Second
	// worthReclaiming is how much deleted data pays for rewriting the tables around it.
	worthReclaiming = 1 << 20
	// maxGarbage bounds the ranges that wait. Past it Pebble's own compactions free the rest.
	maxGarbage = 1 << 16
)

// garbage is the ranges of keys that were deleted since the last round.
type garbage struct {
	mu     sync.Mutex
	ranges []pebble.KeyRange
}

func (g *garbage) add(ranges []pebble.KeyRange) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.ranges) < maxGarbage {
		g.ranges = append(g.ranges, ranges...)
	}
}

func (g *garbage) take() []pebble.KeyRange {
	g.mu.Lock()
	defer g.mu.Unlock()
	ranges := g.ranges
	g.ranges = nil
	return ranges
}

// reclaimLoop frees the space of what has been deleted.
func (s *Store) reclaimLoop(ctx context.Context) {
	var (
		due   []pebble.KeyRange
		bytes uint64 // about how much of the tables lies in due
	)
	for {
		select {
		case <-time.After(reclaimPace):
		case <-ctx.Done():
			return
		}
		for _, r := range s.garbage.take() {
			if n, err := s.db.EstimateDiskUsage(r.Start, r.End); (err != nil || n > 0) && len(due) < maxGarbage {
				due = append(due, r)
				bytes += n
			}
		}
		worthIt := len(due) > 0 && (bytes >= worthReclaiming || len(due) == maxGarbage || s.Full() != nil)
		// A compaction starts with a flush, which must not queue behind one that is failing.
		if !worthIt || s.disk.err() != nil || s.disk.flushes.failing() {
			continue
		}
		due = s.reclaim(ctx, due)
		if len(due) == 0 {
			bytes = 0
			s.dropLargeLogs(ctx)
		}
	}
}

// reclaim compacts ranges until one fails, and returns those that are left. The one that failed
// goes last, since the others may free the space that it needs.
func (s *Store) reclaim(ctx context.Context, ranges []pebble.KeyRange) []pebble.KeyRange {
	s.disk.reclaiming.Store(true)
	defer s.disk.reclaiming.Store(false)
	s.disk.compactions.resume()
	for i, r := range ranges {
		if ctx.Err() != nil || s.db.Compact(ctx, r.Start, r.End, false) != nil { // Pebble reports the cause
			return slices.Concat(ranges[i+1:], ranges[i:i+1])
		}
	}
	return nil
}

// dropLargeLogs frees the logs that large writes have left. Pebble keeps a few old logs to use
// again, and each flush takes the oldest, which disk replaces if it is large.
func (s *Store) dropLargeLogs(ctx context.Context) {
	const keptLogs = 4
	fs := s.opts.FS
	dir := fs.PathJoin(s.opts.Dir, dbDir)
	isLarge := func(name string) bool { return isLargeLog(fs, fs.PathJoin(dir, name)) }
	for range keptLogs + 1 {
		if names, _ := fs.List(dir); !slices.ContainsFunc(names, isLarge) {
			return
		}
		flushed, err := s.db.AsyncFlush()
		if err != nil {
			return
		}
		select {
		case <-flushed:
		case <-ctx.Done():
			return
		}
	}
}

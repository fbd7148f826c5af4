package store

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// writer commits concurrent writes as one batch with one sync. It has no goroutine of its own.
// The first caller becomes the leader, commits all that is queued, and passes the lead on.
// So Pebble gets one batch at a time, and none after a failure, which it would not survive.
type writer struct {
	mu      sync.Mutex
	queue   []*write
	leading bool
	err     error
	failed  chan struct{}

	// The last look at the disk's free space. Only the leader touches these.
	lookedAt time.Time
	spare    int64
}

// write is one caller's part of a group. The leader runs its functions.
type write struct {
	// stage adds the write to the group.
	stage func(*group)
	// publish, if set, makes it visible, once it is on disk.
	publish func()
	// essential writes are exempt from the free-space guard.
	essential bool
	// room is the bytes of events that it may add to this node's run.
	room int

	err  error
	lead chan bool // true: lead the next group; false: done
}

// group is the batch that the leader is building.
type group struct {
	batch   *pebble.Batch
	err     error
	appends appendGroup
	room    int // the sum of the writes' room
	events  []sledChunks
}

func (g *group) set(key, value []byte) { g.check(g.batch.Set(key, value, nil)) }

func (g *group) check(err error) {
	if g.err == nil {
		g.err = err
	}
}

func (s *Store) commit(w *write) error {
	wr := &s.writer
	wr.mu.Lock()
	wr.queue = append(wr.queue, w)
	if wr.leading {
		w.lead = make(chan bool, 1)
		wr.mu.Unlock()
		if !<-w.lead {
			return w.err
		}
		wr.mu.Lock()
	}
	writes, failure := wr.queue, wr.err
	wr.queue, wr.leading = nil, true
	wr.mu.Unlock()

	if failure == nil {
		failure = s.commitGroup(writes)
	}

	wr.mu.Lock()
	if failure != nil && wr.err == nil {
		wr.err = fault.New(codes.Unavailable,
			"a write to the disk of %q failed (%v): fix the disk and restart the node", s.name, failure)
		close(wr.failed)
	}
	failure = wr.err
	wr.leading = len(wr.queue) > 0
	if wr.leading {
		wr.queue[0].lead <- true
	}
	wr.mu.Unlock()
	for _, done := range writes {
		if failure != nil {
			done.err = failure
		}
		if done != w {
			done.lead <- false
		}
	}
	return w.err
}

// commitGroup returns an error only if the store cannot go on.
func (s *Store) commitGroup(writes []*write) error {
	g := &group{batch: s.db.NewBatch()}
	full := s.checkSpace()
	if s.stories.due() {
		s.stories.flush(g)
	}
	s.requests.trim()
	for _, w := range writes {
		g.room += w.room
	}
	for _, w := range writes {
		if w.essential || full == nil {
			w.stage(g)
		} else {
			w.err = full
		}
	}
	publishAppends := s.finishAppends(g)
	if g.err != nil {
		return g.err
	}
	s.writer.spare -= int64(g.batch.Len())
	if !g.batch.Empty() {
		start := time.Now()
		if err := syncBatch(s.db, s.disk, g.batch, func() { s.stories.index(g.events) }); err != nil {
			return err
		}
		s.syncSeconds.Observe(time.Since(start).Seconds())
	}
	publishAppends()
	for _, w := range writes {
		if w.err == nil && w.publish != nil {
			w.publish()
		}
	}
	return g.batch.Close()
}

// syncBatch writes and syncs a batch, and calls meanwhile while the disk works. It avoids
// Batch.Commit, which ends the process if the sync fails.
func syncBatch(db *pebble.DB, d *disk, b *pebble.Batch, meanwhile func()) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%v", r)
		}
	}()
	if err := db.ApplyNoSyncWait(b, pebble.Sync); err != nil {
		return err
	}
	meanwhile()
	return errors.Join(b.SyncWait(), d.err())
}

// checkSpace is the free-space guard. It asks the file system ten times a
// second, and whenever the writes since then may have used up the spare room.
func (s *Store) checkSpace() (err error) {
	wr := &s.writer
	if s.opts.MinFree == 0 || wr.spare > 0 && time.Since(wr.lookedAt) < 100*time.Millisecond {
		return nil
	}
	wr.lookedAt = time.Now()
	wr.spare, err = s.spareSpace()
	return err
}

// Full returns RESOURCE_EXHAUSTED while the disk has less than MinFree bytes free.
func (s *Store) Full() error {
	_, err := s.spareSpace()
	return err
}

func (s *Store) spareSpace() (int64, error) {
	usage, err := s.opts.FS.GetDiskUsage(s.opts.Dir)
	if err != nil {
		return 0, nil // a file system that cannot tell fails in the write itself
	}
	if usage.AvailBytes < s.opts.MinFree {
		return 0, fault.New(codes.ResourceExhausted,
			"the disk of %q has %d MiB free, and writes stop below %d MiB: free some space, or lower --min-free-mib",
			s.name, usage.AvailBytes>>20, s.opts.MinFree>>20)
	}
	return int64(usage.AvailBytes - s.opts.MinFree), nil
}

// Failed is closed when a write fails. Err then says why.
func (s *Store) Failed() <-chan struct{} { return s.writer.failed }

// Err returns the failure that stopped the store, or nil.
func (s *Store) Err() error {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	return s.writer.err
}

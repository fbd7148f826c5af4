package store

import (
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

	// space is the last look at the disk. Only the leader touches it.
	space space
}

// write is one caller's part of a group. The leader runs its functions.
type write struct {
	// stage adds the write to the group.
	stage func(*group)
	// publish, if set, makes it visible, once it is on disk.
	publish func()
	// refused, if set, runs in place of stage when there is no room. It may change err.
	refused func(*group)
	// essential writes are made even on a full disk. So are those with handOver, until the
	// reserve is nearly gone.
	essential, handOver bool
	// early writes are staged before all else in their group, so what they read from Pebble is current.
	early bool
	// room is the bytes of events that it may add to this node's run, and size its other bytes.
	room, size int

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
	// garbage is the bounds of the ranges that eraseOld was given.
	garbage    []byte
	hasArrival bool
}

func (g *group) set(key, value []byte) { g.check(g.batch.Set(key, value, nil)) }

func (g *group) check(err error) {
	if g.err == nil {
		g.err = err
	}
}

func (s *Store) commit(w *write) error {
	if !w.essential && !w.handOver {
		s.brake.wait(w.room + w.size)
	}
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
	if failure != nil {
		failure = s.stop(failure)
	}

	wr.mu.Lock()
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

// stop makes the store refuse all writes, and returns the error that they get.
func (s *Store) stop(cause error) error {
	wr := &s.writer
	wr.mu.Lock()
	defer wr.mu.Unlock()
	if wr.err == nil {
		wr.err = fault.New(codes.Unavailable,
			"a write to the disk of %q failed (%v): fix the disk and restart the node", s.name, cause)
		close(wr.failed)
	}
	return wr.err
}

// commitGroup returns an error only if the store cannot go on.
func (s *Store) commitGroup(writes []*write) error {
	g := &group{batch: s.db.NewBatch()}
	s.admit(writes)
	for _, w := range writes {
		if w.early && w.err == nil {
			w.stage(g)
		}
	}
	if s.stories.due() {
		s.stories.flush(g)
	}
	s.requests.trim()
	for _, w := range writes {
		g.room += w.room
	}
	for _, w := range writes {
		if w.err == nil && !w.early {
			w.stage(g)
		} else if w.err != nil && w.refused != nil {
			w.refused(g)
		}
	}
	publishAppends := s.finishAppends(g)
	s.stageArrival(g)
	s.stageGarbage(g)
	if g.err != nil {
		return g.err
	}
	s.writer.space.free -= int64(g.batch.Len()) // which covers the writes that state no size
	if !g.batch.Empty() {
		start := time.Now()
		if err := syncBatch(s.db, s.disk, g.batch, func() { s.stories.index(g.events) }); err != nil {
			return err
		}
		s.syncSeconds.Observe(time.Since(start).Seconds())
	}
	if g.hasArrival {
		s.publishArrival()
	}
	if g.garbage != nil {
		s.tidying.garbage.Store(true)
	}
	publishAppends()
	for _, w := range writes {
		if w.err == nil && w.publish != nil {
			w.publish()
		}
	}
	return g.batch.Close()
}

// Failed is closed when a write fails. Err then says why.
func (s *Store) Failed() <-chan struct{} { return s.writer.failed }

// Err returns the failure that stopped the store, or nil.
func (s *Store) Err() error {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	return s.writer.err
}

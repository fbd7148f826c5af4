package store

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/platform/wake"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// The disk is full while it has less than MinFree bytes free, or the reserve is not whole. The
// store then refuses the writes that add data, and goes on with those that end the state or keep
// other members from harm. It leaves the state by itself once there is room.

// leastFree stands in for a lower MinFree, so that a write never has to fail to show a full disk.
const leastFree = 1 << 20

// space is one look at the disk, less what has been written since.
type space struct {
	at time.Time
	// full is nil unless the disk is full.
	full error
	// free is what the file system has available, and limit where it counts as full.
	free, limit int64
	// reserveLeft is what hand-overs may still use of the reserve. They leave one piece's worth for
	// deletions, so it is negative once the reserve is gone.
	reserveLeft int64
}

// fullness remembers whether the last look found the disk full.
type fullness struct {
	mu      sync.Mutex
	full    bool
	changed wake.Signal
}

// Full returns RESOURCE_EXHAUSTED while the disk is full, and otherwise nil.
func (s *Store) Full() error { return s.look().full }

// FullChanged is closed when the disk next becomes full, or has room again.
func (s *Store) FullChanged() <-chan struct{} { return s.fullness.changed.Next() }

// look asks the file system, and reports a change of state.
func (s *Store) look() space {
	s.fullness.mu.Lock()
	defer s.fullness.mu.Unlock()
	sp := s.measure()
	if full := sp.full != nil; full != s.fullness.full {
		s.fullness.full = full
		s.fullness.changed.Fire()
		if full {
			s.opts.Logger.Error("the disk is full, and this node stores nothing new", "error", sp.full)
		} else {
			s.opts.Logger.Info("the disk has room again")
		}
	}
	return sp
}

// measure also refills the reserve, if that leaves enough.
func (s *Store) measure() space {
	sp := space{at: time.Now(), free: s.freeBytes(), limit: int64(max(s.opts.MinFree, leastFree))}
	held, missing := s.disk.reserve.size()
	if missing > 0 && sp.free-missing >= min(sp.limit, 2*maxReserve) {
		s.disk.reserve.refill()
		held, missing = s.disk.reserve.size()
		sp.free = s.freeBytes()
	}
	sp.reserveLeft = held - (held+missing)/reservePieces
	switch need := sp.limit + missing; {
	case sp.free < need:
		sp.full = diskFull("the disk of %q is full: it has %d MiB free, and writes stop below %d MiB: "+
			"free some space, delete sessions, or lower --min-free-mib", s.name, sp.free>>20, (need+1<<20-1)>>20)
	case missing > 0:
		sp.full = diskFull("the disk of %q is full: it refuses writes although it reports %d MiB free: "+
			"check its quota and its inodes", s.name, sp.free>>20)
	}
	return sp
}

func (s *Store) freeBytes() int64 {
	const plenty = math.MaxInt64 / 2
	usage, err := s.opts.FS.GetDiskUsage(s.opts.Dir)
	if err != nil {
		return plenty // a file system that cannot tell fails in the write itself
	}
	return int64(min(usage.AvailBytes, plenty))
}

func diskFull(format string, args ...any) error {
	return &fault.Error{Code: codes.ResourceExhausted, Reason: fault.DiskFull, Message: fmt.Sprintf(format, args...)}
}

// diskBytes is the space that a write may come to take: once in the log, and once in a table.
func (w *write) diskBytes() int64 { return 2 * int64(w.room+w.size) }

// admit sets err in each write that there is no room for. It asks the file system ten times a
// second, and whenever the disk is close to full.
func (s *Store) admit(writes []*write) {
	sp := &s.writer.space
	var wanted int64
	for _, w := range writes {
		wanted += w.diskBytes()
	}
	if sp.full != nil || sp.free-wanted <= sp.limit || time.Since(sp.at) >= 100*time.Millisecond {
		*sp = s.look()
		s.setBrake()
	}
	canHandOver := sp.free+sp.reserveLeft >= 0
	for _, w := range writes {
		switch {
		case w.essential:
		case w.handOver && canHandOver:
		case sp.full != nil:
			w.err = sp.full
		case w.diskBytes() > sp.free:
			w.err = diskFull("the disk of %q has %d KiB free, and this write needs %d KiB: free some space",
				s.name, sp.free>>10, w.diskBytes()>>10)
		}
		if w.err == nil {
			sp.free -= w.diskBytes()
		}
	}
}

// watchDisk notices a change of state, or a failure, while nobody writes.
func (s *Store) watchDisk(ctx context.Context) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			s.look()
		case <-s.disk.failed:
			_ = s.stop(s.disk.err()) // Err reports it
			return
		case <-ctx.Done():
			return
		}
	}
}

// checkRoomToStart fails, before a start has changed anything, if leastFree bytes cannot be had.
// The count of free bytes does not settle that: root may use more than it shows.
func (s *Store) checkRoomToStart() error {
	if s.freeBytes() >= leastFree {
		return nil
	}
	fs := s.opts.FS
	probe := fs.PathJoin(s.opts.Dir, "PROBE")
	err := allocate(fs, probe, leastFree)
	_ = fs.Remove(probe) // it may never have been made
	if isNoSpace(err) {
		return err
	}
	return nil
}

// explainNoSpace replaces the error of a start that failed on a full disk.
func explainNoSpace(opts Options, err error) error {
	if !isNoSpace(err) {
		return err
	}
	advice := "free some space, and start the node again"
	reserve := opts.FS.PathJoin(opts.Dir, reserveDir)
	if pieces, _ := opts.FS.List(reserve); len(pieces) > 0 {
		advice += fmt.Sprintf("; if nothing else can go, delete %s, which holds no data", reserve)
	}
	return diskFull("the disk of %s is full (no space left on device): %s", opts.Dir, advice)
}

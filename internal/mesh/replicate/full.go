package replicate

import (
	"errors"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// A member whose disk is full takes in only the roster and deletions, and says so in each hello.
// Repair brings it the rest once it has room.

// fullInterval is the least time between two comparisons of entities while either side is full.
// The two then differ in more and more, and each comparison would fetch all of it again.
const fullInterval = 15 * time.Second

// announceFull tells the members when this node's disk fills, or has room again.
func (r *Replicator) announceFull() {
	changed := r.Store.FullChanged()
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-changed:
		}
		changed = r.Store.FullChanged()
		r.changed.Fire()
		for _, l := range *r.links.Load() {
			l.helloSoon()
		}
	}
}

// noteFull records what the member's hello, or its answer to one, says of its disk.
func (l *link) noteFull(theirs *wire.Status) {
	l.mu.Lock()
	was, name := l.diskFull, l.member.Name
	l.diskFull = theirs.GetDiskFull()
	l.mu.Unlock()
	if was == theirs.GetDiskFull() {
		return
	}
	l.changed.Fire()
	l.r.sighted()
	l.r.changed.Fire()
	if was {
		l.r.Logger.Info("a sled's disk has room again", "sled", name)
	} else {
		l.r.Logger.Warn("a sled's disk is full", "sled", name)
	}
}

// Full names the members that are up and whose disks are full.
func (r *Replicator) Full() (names []string) {
	for _, l := range *r.links.Load() {
		l.mu.Lock()
		if l.diskFull && l.health == up {
			names = append(names, l.member.Name)
		}
		l.mu.Unlock()
	}
	slices.Sort(names)
	return names
}

// comparisonDue reports whether a repair should compare entities now.
func (l *link) comparisonDue() bool {
	full := l.r.Store.Full() != nil
	l.mu.Lock()
	defer l.mu.Unlock()
	if (full || l.diskFull) && time.Since(l.lastComparison) < fullInterval {
		return false
	}
	l.lastComparison = time.Now()
	return true
}

// storable returns the copies that this node can take in. If it leaves any out, the error says why.
func (r *Replicator) storable(copies []*wire.Entity) ([]*wire.Entity, error) {
	full := r.Store.Full()
	if full == nil {
		return copies, nil
	}
	kept := slices.DeleteFunc(slices.Clone(copies), func(in *wire.Entity) bool {
		return in.GetKey() != rosterKey && !r.deletes(in)
	})
	if len(kept) == len(copies) {
		return kept, nil
	}
	return kept, full
}

// deletes reports whether a peer's copy ends the generation that this replica holds.
func (r *Replicator) deletes(in *wire.Entity) bool {
	key, err := entity.ParseKey(in.GetKey())
	if err != nil || in.GetSession().GetGeneration() == 0 {
		return false
	}
	st, err := r.Store.Peek(key)
	return err == nil && st.Exists && st.Generation < in.GetSession().GetGeneration()
}

// skippable reports whether a repair can go on with other entities after err.
func skippable(err error) bool {
	return errors.Is(err, wire.ErrMalformed) || fault.Is(err, fault.DiskFull)
}

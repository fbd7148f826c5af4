package replicate

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
)

const (
	// mergeGroup is how many entities are merged under one sync.
	mergeGroup = 256
	// mergeWorkers is how many of the others are merged at once. They share syncs as they come.
	mergeWorkers = 128
)

// merge merges a peer's copies of entities into this replica. One that is refused does not
// stop the others, nor does one that a full disk has no room for.
func (r *Replicator) merge(ctx context.Context, copies []*wire.Entity) error {
	copies, full := r.storable(copies)
	var slow []*wire.Entity
	for group := range slices.Chunk(copies, mergeGroup) {
		left, err := r.mergeUnlocked(group)
		if err != nil {
			return err
		}
		slow = append(slow, left...)
	}
	var workers errgroup.Group
	workers.SetLimit(mergeWorkers)
	for _, in := range slow {
		workers.Go(func() error { return r.countRefused(r.mergeOne(ctx, in)) })
	}
	return cmp.Or(workers.Wait(), full)
}

// mergeUnlocked merges, with one sync, the copies that take no waiting. It returns the others:
// those that are locked here, have a document, or fail. mergeOne then reports any failure.
func (r *Replicator) mergeUnlocked(copies []*wire.Entity) (left []*wire.Entity, err error) {
	locked := make([]*store.Entity, 0, len(copies))
	for _, in := range copies {
		var x *store.Entity
		if key, err := entity.ParseKey(in.GetKey()); err == nil && len(in.GetDoc()) == 0 {
			x, _ = r.Store.TryLock(key)
		}
		if x != nil && x.MergeCopy(in, r.Store.MergeMarks) == nil {
			locked = append(locked, x)
			continue
		}
		left = append(left, in)
		if x != nil {
			x.Unlock()
		}
	}
	err = r.Store.Save(locked...)
	for _, x := range locked {
		x.Unlock()
	}
	return left, err
}

func (r *Replicator) mergeOne(ctx context.Context, in *wire.Entity) error {
	if in.GetKey() == rosterKey {
		return r.Roster.Merge(in.GetDoc())
	}
	key, err := entity.ParseKey(in.GetKey())
	if err != nil {
		return err
	}
	x, err := r.Store.LockForPeer(ctx, key)
	if err != nil {
		return err
	}
	defer x.Unlock()
	if err := x.MergeCopy(in, r.Store.MergeMarks); err != nil {
		return err
	}
	return r.Store.Save(x)
}

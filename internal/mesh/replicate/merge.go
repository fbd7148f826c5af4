package replicate

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
)

const (
	// mergeGroup is how many entities are merged under one sync.
	mergeGroup = 256
	// mergeDocBytes ends such a group early, once its sessions' documents take this much memory.
	mergeDocBytes = 8 << 20
	// mergeWorkers is how many of the others are merged at once. They share syncs as they come.
	mergeWorkers = 128
)

// merge merges a peer's copies of entities into this replica. One that is refused does not
// stop the others, nor does one that a full disk has no room for.
func (r *Replicator) merge(ctx context.Context, copies []*wire.Entity) error {
	copies, full := r.storable(copies)
	var slow []*wire.Entity
	for len(copies) > 0 {
		n, left, err := r.mergeUnlocked(copies[:min(len(copies), mergeGroup)])
		if err != nil {
			return err
		}
		copies = copies[n:]
		slow = append(slow, left...)
	}
	var workers errgroup.Group
	workers.SetLimit(mergeWorkers)
	for _, in := range slow {
		workers.Go(func() error { return r.countRefused(r.mergeOne(ctx, in)) })
	}
	return cmp.Or(workers.Wait(), full)
}

// mergeUnlocked goes through the first n copies, and merges with one sync those that take no waiting.
// It returns the others: those that are locked here, have a document, or fail. mergeOne then reports
// any failure.
func (r *Replicator) mergeUnlocked(copies []*wire.Entity) (n int, left []*wire.Entity, err error) {
	locked := make([]*store.Entity, 0, len(copies))
	for docBytes := 0; n < len(copies) && docBytes < mergeDocBytes; n++ {
		in := copies[n]
		var x *store.Entity
		if key, err := entity.ParseKey(in.GetKey()); err == nil && len(in.GetDoc()) == 0 {
			x, _ = r.Store.TryLock(key)
		}
		if x != nil && x.MergeCopy(in, r.Store.MergeMarks) == nil {
			locked = append(locked, x)
			docBytes += x.DocBytes()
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
	return n, left, err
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

package replicate

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// groupSize is how many buckets share a digest in the first step of a comparison.
const groupSize = 64

func groupDigests(buckets *[store.Buckets]uint64) []uint64 {
	groups := make([]uint64, store.Buckets/groupSize)
	for i, digest := range buckets {
		groups[i/groupSize] ^= digest
	}
	return groups
}

// pullEntities narrows the difference down from groups to buckets to keys, and merges those.
func (l *link) pullEntities(ctx context.Context) error {
	what := ""
	if l.kind == hubToSpoke { // its line may be slow, and it has little that another member could give
		what = "/" + l.peer().Name
	}
	unlock, err := l.r.lockPull(ctx, what)
	if err != nil {
		return err
	}
	defer unlock()
	if l.is(down) {
		return errNoAnswer
	}
	ours := l.digests()
	compare := &wire.Compare{Groups: groupDigests(ours)}
	resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Compare{Compare: compare}})
	if err != nil {
		return err
	}
	var buckets []uint32
	for _, b := range resp.GetBuckets() {
		if b.GetIndex() < store.Buckets && ours[b.GetIndex()] != b.GetDigest() {
			buckets = append(buckets, b.GetIndex())
		}
	}
	var refused error
	for len(buckets) > 0 {
		list := &wire.List{Buckets: buckets}
		resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_List{List: list}})
		if err != nil {
			return err
		}
		n := answered(resp, len(buckets))
		keys, err := l.differing(buckets[:n], resp.GetEntities())
		if err == nil {
			err = l.pullKeys(ctx, keys)
		}
		if err != nil && !skippable(err) {
			return err
		}
		buckets = buckets[n:]
		refused = errors.Join(refused, err)
	}
	return refused
}

// answered is how many of the items asked for a response covers.
func answered(resp *wire.ExchangeResponse, asked int) int {
	return min(max(int(resp.GetAnswered()), 1), asked)
}

// differing returns the keys of the member's entities whose hashes differ from this replica's.
func (l *link) differing(buckets []uint32, theirs []*wire.Entity) ([]string, error) {
	if err := l.noteHeld(theirs); err != nil {
		return nil, err
	}
	hashes := make(map[string]uint64, len(theirs))
	for _, e := range theirs {
		hashes[e.GetKey()] = e.GetHash()
	}
	for _, bucket := range buckets {
		ours, err := l.r.Store.Hashes(bucket)
		if err != nil {
			return nil, err
		}
		for _, e := range ours {
			if hashes[e.GetKey()] == e.GetHash() {
				delete(hashes, e.GetKey())
			}
		}
	}
	return slices.Sorted(maps.Keys(hashes)), nil
}

// serveCompare returns the buckets that are not empty, in the groups that differ.
func (l *link) serveCompare(theirs []uint64) (differing []*wire.Bucket) {
	buckets := l.digests()
	groups := groupDigests(buckets)
	for i, digest := range buckets {
		if g := i / groupSize; digest != 0 && (g >= len(theirs) || theirs[g] != groups[g]) {
			differing = append(differing, &wire.Bucket{Index: uint32(i), Digest: digest})
		}
	}
	return differing
}

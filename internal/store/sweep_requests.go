package store

import (
	"bytes"
	"context"
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
)

// requestsPerStep is how many keys one step of the sweep reads. That keeps it ahead of the fastest appends.
const requestsPerStep = 16 * sweepBatch

// sweepRequests deletes the request ids and idempotency keys of expired events. They count as absent
// already, and finding them reads all the others. So it waits until they are a fair share.
func (s *Store) sweepRequests(ctx context.Context) error {
	s.mu.RLock()
	own := s.logs[s.name]
	live, expired := own.SplitExpired(own.After(nil, 0))
	s.mu.RUnlock()
	if fresh := Count(expired) - s.tidying.requestsSwept; fresh == 0 || fresh < Count(live)/8 {
		return nil
	}
	floors := map[uint64]uint64{}
	for _, span := range expired {
		floors[span.Run] = span.Last
	}
	isExpired := func(at crdt.Pos) bool { return at.Seq <= floors[at.Run] }
	for _, kind := range []byte{keyEvent, keyRequest} {
		for from := []byte{kind}; from != nil; {
			rest := s.startStep()
			var err error
			from, err = s.sweepSomeRequests(ctx, from, isExpired)
			if err != nil {
				return err
			}
			rest()
		}
	}
	s.tidying.requestsSwept = Count(expired)
	return nil
}

// sweepSomeRequests looks for an expired key among the next few, and deletes those of the batch that
// starts with it. It returns the key to go on from, or nil.
func (s *Store) sweepSomeRequests(
	ctx context.Context, from []byte, isExpired func(crdt.Pos) bool,
) (next []byte, err error) {
	kind, seen, found := from[0], 0, false
	err = scan(s.db, []byte{kind}, from, func(key, value []byte) (bool, error) {
		seen++
		found = namesOnly(kind, value, isExpired)
		if found || seen > requestsPerStep {
			next = bytes.Clone(key)
		}
		return next == nil, ctx.Err()
	})
	if err != nil || !found {
		return next, err
	}
	// An id may be used again at any moment, so the write looks at each key once more.
	w := &write{essential: true, early: true}
	w.stage = func(g *group) {
		batch, seen := pebble.KeyRange{Start: next, End: []byte{kind + 1}}, 0
		row, before := keyRow{group: g}, g.batch.Count()
		next = nil
		w.err = scan(s.db, []byte{kind}, batch.Start, func(key, value []byte) (bool, error) {
			seen++
			switch {
			case seen > requestsPerStep || g.batch.Count()-before >= sweepBatch:
				next = bytes.Clone(key)
				batch.End = next
			case namesOnly(kind, value, isExpired):
				row.add(key)
			default:
				row.delete()
			}
			return next == nil, nil
		})
		row.delete()
		g.eraseOld(batch)
		s.disk.sweptTo.Store(&batch.End)
	}
	err = s.commit(w)
	return next, err
}

// keyRow is keys that have no others between them. Of a long row it holds only the start and the end.
type keyRow struct {
	group *group
	keys  [][]byte
	last  []byte
}

// longRow is the length from which a range is deleted. Such a tombstone slows every read until it is compacted.
const longRow = 64

func (r *keyRow) add(key []byte) {
	if len(r.keys) < longRow {
		r.keys = append(r.keys, bytes.Clone(key))
	}
	r.last = append(r.last[:0], key...)
}

func (r *keyRow) delete() {
	if len(r.keys) == longRow {
		r.group.check(r.group.batch.DeleteRange(r.keys[0], append(r.last, 0), nil))
	} else {
		for _, key := range r.keys {
			r.group.check(r.group.batch.Delete(key, nil))
		}
	}
	r.keys = r.keys[:0]
}

// namesOnly reports whether all the events that a value of keyEvent or keyRequest names pass a test.
func namesOnly(kind byte, value []byte, test func(crdt.Pos) bool) bool {
	if kind == keyEvent {
		return test(crdt.Pos{Run: number(value, 0), Seq: number(value, 1)})
	}
	for b := value[8:]; len(b) > 0; {
		seq, i := binary.Uvarint(b[8:])
		n, j := binary.Uvarint(b[8+i:])
		if !test(crdt.Pos{Run: number(b, 0), Seq: seq + n/2 - 1}) {
			return false
		}
		b = b[8+i+j:]
	}
	return true
}

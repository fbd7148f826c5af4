package store

import (
	"bytes"
	"context"

	"github.com/cockroachdb/pebble/v2"
)

// A table that holds only the newest events of one run, or the request ids of one client, overlaps no other.
// Pebble would still rewrite it, together with its neighbours, to get it out of level 0.
// Asked to compact that table alone, it only moves it.

// unsettled holds the keys of such tables. One that finds no room here is left to Pebble.
type unsettled chan pebble.KeyRange

// note is told of each flush, under Pebble's lock.
func (u unsettled) note(flush pebble.FlushInfo) {
	for _, table := range flush.Output {
		first, last := table.Smallest.UserKey, table.Largest.UserKey
		deletes := table.Smallest.Kind() == pebble.InternalKeyKindRangeDelete
		if table.Size < tableSize/32 || deletes || !oneSeries(first, last) {
			continue
		}
		select {
		case u <- pebble.KeyRange{Start: bytes.Clone(first), End: bytes.Clone(last)}:
		default:
		}
	}
}

// settle moves the tables, until ctx ends.
func (s *Store) settle(ctx context.Context) {
	for {
		select {
		case r := <-s.unsettled:
			_ = s.db.Compact(ctx, r.Start, r.End, false) // Pebble reports its own failures, and moves the table later
		case <-ctx.Done():
			return
		}
	}
}

// oneSeries reports whether two keys are chunks of one run, or request ids of one client.
func oneSeries(first, last []byte) bool {
	switch {
	case bytes.HasPrefix(first, []byte{keyChunk, logOfSled}):
		return bytes.HasPrefix(last, first[:max(len(first)-8, 2)])
	case first[0] == keyRequest && len(first) > 1+counterBytes:
		return bytes.HasPrefix(last, first[:len(first)-counterBytes])
	}
	return false
}

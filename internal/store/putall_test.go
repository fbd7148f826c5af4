package store

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

func TestPutAllStoresWhatItCanAndReportsTheRest(t *testing.T) {
	// segments returns the first three events of a new sled, one in each.
	segments := func(sled string) (list []*wire.Segment) {
		s := openOn(t, vfs.NewMem(), sled)
		for seq := range uint64(3) {
			logEvents(t, s, crdt.Event{Story: "story"})
			seg, err := s.Fetch(&wire.Log{Sled: sled}, s.OwnHead().Run, seq+1, 1<<10)
			check(t, err)
			list = append(list, seg)
		}
		return list
	}
	a, b, c, d := segments("a"), segments("b"), segments("c"), segments("d")
	d[0].Records = []byte("malformed")
	s := openOn(t, vfs.NewMem(), "replica")
	if gap, err := s.PutAll([]*wire.Segment{a[0], b[0], a[1], a[0]}); gap || err != nil {
		t.Errorf("segments that follow each other: gap %v, %v", gap, err)
	}
	if gap, err := s.PutAll([]*wire.Segment{d[0], b[2], c[0], a[2]}); !gap || !errors.Is(err, wire.ErrMalformed) {
		t.Errorf("a gap and a malformed segment: gap %v, %v", gap, err)
	}
	for sled, want := range map[string]int{"a": 3, "b": 1, "c": 1, "d": 0} {
		if got := len(allEvents(t, s, sled)); got != want {
			t.Errorf("%s has %d events; want %d", sled, got, want)
		}
	}
}

package store

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/crdt"
)

func appendWithIDs(t *testing.T, s *Store, from, to int) []*Append {
	var calls []*Append
	for i := from; i < to; i++ {
		calls = append(calls, &Append{RequestID: fmt.Sprintf("client-%012d", i), Events: []crdt.Event{{Story: "s"}}})
	}
	s.Append(calls...)
	check(t, calls[0].Err)
	return calls
}

func TestASweepOfRequestIDsSharesNoTableWithTheNewestOnes(t *testing.T) {
	const ids = 2 * requestsPerStep
	s := openOn(t, vfs.NewMem(), "a")
	appendWithIDs(t, s, 0, ids)
	check(t, s.flush(t.Context()))
	next, err := s.sweepSomeRequests(t.Context(), []byte{keyRequest}, func(crdt.Pos) bool { return true })
	check(t, err)
	if want := fmt.Sprintf("client-%012d", requestsPerStep); string(next[1:]) != want {
		t.Fatalf("one step came to %q; want %q", next[1:], want)
	}
	appendWithIDs(t, s, ids, ids+1)
	check(t, s.flush(t.Context()))

	levels, err := s.db.SSTables()
	check(t, err)
	newest := string(textKey(keyRequest, fmt.Sprintf("client-%012d", ids)))
	var starts []string
	for _, level := range levels {
		for _, table := range level {
			if string(table.Largest.UserKey) == newest {
				starts = append(starts, string(table.Smallest.UserKey))
			}
		}
	}
	if len(starts) != 1 || starts[0] != newest {
		t.Errorf("the tables that end with the newest id start at %q", starts)
	}
	for i, logsAgain := range map[int]bool{requestsPerStep - 1: true, requestsPerStep: false} {
		if got := appendWithIDs(t, s, i, i+1)[0].Results[0].Pos.Seq; got > ids != logsAgain {
			t.Errorf("a retry of call %d gave seq %d", i, got)
		}
	}
}

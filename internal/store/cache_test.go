package store

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

func TestTheTailsOfQuietSledsMakeWay(t *testing.T) {
	var ts tails
	for i := range uint64(200) {
		for _, sled := range []string{fmt.Sprint("retired-", i), "busy"} {
			ts.add(sled, []chunk{{crdt.Span{Run: 1, First: i + 1, Last: i + 1}, make([]byte, tailBytes/2)}})
		}
	}
	held := 0
	for _, tail := range ts.bySled {
		held += tail.size
	}
	if held > allTailsBytes || held != ts.size || ts.bySled["busy"].size != tailBytes || ts.bySled["retired-199"] == nil {
		t.Errorf("%d tails hold %d bytes, counted as %d", len(ts.bySled), held, ts.size)
	}
}

func TestIdleSessionsAreBoundedInBytes(t *testing.T) {
	s, err := Open(Options{Dir: "/data", Name: "a", FS: vfs.NewMem()})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for i := range 40 {
		x, err := s.Lock(t.Context(), entity.SessionKey(fmt.Sprint(i%20)))
		if err != nil {
			t.Fatal(err)
		}
		x.Last = &wire.Receipt{Number: uint64(i), RequestId: strings.Repeat("r", maxIdleBytes/10)}
		if err := x.Commit(); err != nil {
			t.Fatal(err)
		}
		x.Unlock()
	}
	if n, bytes := s.entities.idle.Len(), s.entities.idleBytes; n != 9 || bytes/(maxIdleBytes/10) != 9 {
		t.Errorf("%d idle sessions are counted as %d bytes; want the newest 9", n, bytes)
	}
}

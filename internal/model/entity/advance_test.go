package entity

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// step returns a session after one more call, or now and then after a deletion or the loss of a mark.
func step(rng *rand.Rand, st State) State {
	if rng.IntN(30) == 0 {
		st.Delete()
	}
	marks := crdt.Marks{}
	maps.Copy(marks, st.Marks)
	st.Marks = marks
	sled := fmt.Sprint("sled", rng.IntN(6))
	if rng.IntN(10) == 0 {
		delete(marks, sled)
		return st
	}
	marks[sled] = []crdt.Pos{{Run: 1 + rng.Uint64N(2), Seq: 1 + st.Last.GetNumber()}}
	st.Last = &wire.Receipt{Number: st.Last.GetNumber() + 1}
	if rng.IntN(2) == 0 {
		st.AddReceipts(&wire.Receipt{Number: st.Last.GetNumber(), RequestId: "r", Marks: marks.Encode()})
	}
	return st
}

func TestAnAdvanceMergesAsTheWholeSessionDoesAndOnlyIntoItsBase(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	var st State
	advances := 0
	for range 2000 {
		old := st
		for range 1 + rng.IntN(3) {
			st = step(rng, st)
		}
		base, whole := BaseOf(old.ToWire(nil)), &wire.Entity{Key: "s", Session: st.ToWire(nil)}
		advance := base.Abridge(whole)
		if advance == nil {
			continue
		}
		advances++
		got := old
		if err := got.MergeCopy(base.Expand(advance), mergeMarks); err != nil {
			t.Fatal(err)
		}
		if want := merged(t, old, st); !bytes.Equal(encoded(got), encoded(want)) {
			t.Fatalf("the advance gives %v; want %v", got.ToWire(nil), want.ToWire(nil))
		}
		lacking := old
		lacking.Receipts = nil
		if len(old.Receipts) > 0 && BaseOf(lacking.ToWire(nil)).Expand(advance) != nil {
			t.Fatal("a copy that lacks the base's receipts takes the advance")
		}
	}
	if advances < 1000 {
		t.Errorf("only %d of 2000 copies were abridged", advances)
	}
}

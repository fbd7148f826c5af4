package entity

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

func mergeMarks(a, b crdt.Marks) crdt.Marks { return a.Merge(b, nil) }

func counter(number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), value)
}

func item(number protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), text)
}

// fromLater is st as it arrives from a later version that has added some fields.
func fromLater(t *testing.T, st State, fields ...[]byte) State {
	t.Helper()
	w := &wire.SessionState{}
	if err := proto.Unmarshal(append(wire.Encode(st.ToWire(nil)), slices.Concat(fields...)...), w); err != nil {
		t.Fatal(err)
	}
	st, err := FromWire(w, nil)
	if err != nil {
		t.Fatal(err)
	}
	return st
}

func merged(t *testing.T, a, b State) State {
	t.Helper()
	if err := a.Merge(b, mergeMarks); err != nil {
		t.Fatal(err)
	}
	return a
}

func encoded(st State) []byte { return wire.Encode(st.ToWire(nil)) }

func TestSessionsMergeTheSameInAnyOrder(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	draw := func() State {
		st := State{
			Generation: rng.Uint64N(2), Started: rng.IntN(2) == 0, Term: rng.Uint64N(3), Home: fmt.Sprint(rng.IntN(2)),
			Marks:         crdt.Marks{"a": {{Run: 1 + rng.Uint64N(2), Seq: 1 + rng.Uint64N(3)}}},
			TranscriptTip: crdt.Pos{Run: rng.Uint64N(3), Seq: rng.Uint64N(3)},
		}
		for range rng.IntN(12) {
			st.Last = &wire.Receipt{Number: 1 + rng.Uint64N(12), RequestId: fmt.Sprint(rng.IntN(2))}
			st.AddReceipts(st.Last)
		}
		var later [][]byte
		for range rng.IntN(4) {
			number := protowire.Number(100 + rng.IntN(3))
			later = append(later, [][]byte{counter(number, rng.Uint64N(400)), item(number, fmt.Sprint(rng.IntN(20)))}[rng.IntN(2)])
		}
		return fromLater(t, st, later...)
	}
	for range 2000 {
		x, y, z := draw(), draw(), draw()
		for law, pair := range map[string][2]State{
			"commutative": {merged(t, x, y), merged(t, y, x)},
			"associative": {merged(t, merged(t, x, y), z), merged(t, x, merged(t, y, z))},
			"idempotent":  {merged(t, x, x), x},
		} {
			if !bytes.Equal(encoded(pair[0]), encoded(pair[1])) {
				t.Fatalf("not %s:\n%v\n%v", law, pair[0].ToWire(nil), pair[1].ToWire(nil))
			}
		}
	}
}

func TestUnknownFieldsKeepTheirGreatestValueUntilADeletion(t *testing.T) {
	st := State{Exists: true}
	// As bytes, 255 sorts after 256.
	got := merged(t, fromLater(t, st, counter(100, 255), item(101, "a"), item(101, "b")), fromLater(t, st, counter(100, 256), item(101, "z")))
	if want := slices.Concat(encoded(st), counter(100, 256), item(101, "a"), item(101, "b")); !bytes.Equal(encoded(got), want) {
		t.Errorf("got %x, want %x", encoded(got), want)
	}
	got.Delete()
	if want := encoded(State{Generation: 1}); !bytes.Equal(encoded(got), want) {
		t.Errorf("after a deletion: got %x, want %x", encoded(got), want)
	}
}

func TestAPeersSessionIsRefusedIfItsTextIsNotUTF8(t *testing.T) {
	for text, want := range map[string]error{"é": nil, "\xd9": wire.ErrMalformed} {
		doc, err := crdt.Doc{}.Set(map[string][]byte{"persona": []byte(text)})
		if err != nil {
			t.Fatal(err)
		}
		for part, theirs := range map[string]State{"marks": {Marks: crdt.Marks{text: {{Run: 1, Seq: 1}}}}, "document": {Doc: doc}} {
			theirs.Exists = true
			var ours State
			err := ours.MergeCopy(&wire.Entity{Key: "ss", Session: theirs.ToWire(nil), Doc: theirs.Doc.Encode()}, mergeMarks)
			if !errors.Is(err, want) || ours.Exists != (want == nil) {
				t.Errorf("%q in the %s: got %v, want %v; merged is %v", text, part, err, want, ours.Exists)
			}
		}
	}
}

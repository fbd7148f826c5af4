package crdt

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

type failer interface{ Fatal(...any) }

func set(t failer, d Doc, field, content string) Doc {
	d, err := d.Set(map[string][]byte{field: []byte(content)})
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// merge takes b as a peer would send it.
func merge(t failer, a, b Doc) Doc {
	b, err := DecodeDoc(b.Encode())
	if err == nil {
		a, err = a.Merge(b)
	}
	if err == nil && len(a.fields) > 0 {
		err = a.verify()
	}
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestDocsMergeIsCommutativeAssociativeAndIdempotent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var docs [3]Doc
		for range rapid.IntRange(0, 30).Draw(t, "steps") {
			i := rapid.IntRange(0, 2).Draw(t, "doc")
			field := rapid.SampledFrom([]string{"persona", "scope", "a\x00b"}).Draw(t, "field")
			switch step := rapid.IntRange(0, 6).Draw(t, "step"); step {
			case 0, 1, 2:
				docs[i] = merge(t, docs[i], docs[step])
			case 3:
				var err error
				docs[i], err = docs[i].Set(map[string][]byte{field: nil})
				if err != nil {
					t.Fatal(err)
				}
			default: // long values make some of the documents fold
				docs[i] = set(t, docs[i], field, string(rapid.SliceOfN(rapid.Byte(), 0, 2000).Draw(t, "value")))
			}
		}
		same := func(law string, a, b Doc) {
			if a.Hash() != b.Hash() || !maps.Equal(maps.Collect(a.Fields("")), maps.Collect(b.Fields(""))) {
				t.Fatalf("not %s", law)
			}
		}
		x, y, z := docs[0], docs[1], docs[2]
		same("commutative", merge(t, x, y), merge(t, y, x))
		same("associative", merge(t, merge(t, x, y), z), merge(t, x, merge(t, y, z)))
		same("idempotent", merge(t, x, x), x)
	})
}

func TestEditsOfDifferentFieldsSurviveEvenAFold(t *testing.T) {
	for _, edits := range []int{1, 300} {
		base := set(t, set(t, Doc{}, "persona", "old"), "scope", "old")
		quiet, busy := set(t, base, "persona", "qa"), base
		for i := range edits {
			busy = set(t, busy, "scope", fmt.Sprint(i))
		}
		if folded := busy.epoch > 0; folded != (edits > 1) || len(busy.Encode()) > 2048 {
			t.Errorf("after %d edits: epoch %d, %d bytes", edits, busy.epoch, len(busy.Encode()))
		}
		want := map[string]string{"persona": "qa", "scope": fmt.Sprint(edits - 1)}
		for _, d := range []Doc{merge(t, quiet, busy), merge(t, busy, quiet)} {
			if got := maps.Collect(d.Fields("")); !maps.Equal(got, want) {
				t.Errorf("after %d edits: got %v, want %v", edits, got, want)
			}
		}
	}
}

func TestWritingTheSameValueIsNoEdit(t *testing.T) {
	d := set(t, Doc{}, "persona", "qa")
	if again := set(t, d, "persona", "qa"); !slices.Equal(again.Encode(), d.Encode()) {
		t.Error("the document changed")
	}
}

func TestADamagedDocIsRefused(t *testing.T) {
	good := set(t, Doc{}, "persona", "qa")
	for i := range good.Encode() {
		b := good.Encode()
		b[i] ^= 0x10
		if _, err := DecodeDoc(b); err == nil {
			t.Errorf("a flip in byte %d was decoded", i)
		}
	}
	for i := range good.saved {
		bad := good
		bad.saved = slices.Clone(good.saved)
		bad.saved[i] ^= 0x10
		if _, err := (Doc{}).Merge(bad); err == nil {
			t.Errorf("a flip in byte %d of the Automerge document was merged", i)
		}
	}
	lying := set(t, good, "scope", "all")
	lying.saved = good.saved
	if _, err := good.Merge(lying); err == nil {
		t.Error("fields that the Automerge document lacks were merged")
	}
}

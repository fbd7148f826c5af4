package crdt

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
)

func sureDoc(d Doc, err error) Doc {
	if err != nil {
		panic(err)
	}
	return d
}

func TestFieldsThatSetAsWroteAndDeletedLeaveNothing(t *testing.T) {
	var d, first Doc
	for i := range 300 {
		d = sureDoc(d.SetAs(1, map[string][]byte{fmt.Sprint(i): []byte("text"), fmt.Sprint(i - 1): nil}))
		if i == 0 {
			first = d
		}
		if size := len(d.Encode()); size > 2000 {
			t.Fatalf("%d bytes after %d names", size, i)
		}
	}
	for _, merged := range []Doc{sureDoc(d.Merge(first)), sureDoc(first.Merge(sureDoc(DecodeDoc(d.Encode()))))} {
		if got := maps.Collect(merged.Fields("")); !maps.Equal(got, map[string]string{"299": "text"}) {
			t.Errorf("a replica that slept brought back %v", got)
		}
	}
}

// replica is a document, and the edits that it has seen.
type replica struct {
	doc  Doc
	seen map[int]bool
}

type edit struct {
	field   string
	deletes bool
	saw     map[int]bool
}

// The model knows each edit's history. An edit that no other had seen is a latest edit of its field.
func TestReplicasThatMixSetAndSetAsConvergeOnALatestEdit(t *testing.T) {
	for seed := range uint64(150) {
		rng := rand.New(rand.NewPCG(seed, 1))
		replicas := []replica{{seen: map[int]bool{}}, {seen: map[int]bool{}}, {seen: map[int]bool{}}}
		merge := func(into, from int) {
			replicas[into].doc = sureDoc(replicas[into].doc.Merge(replicas[from].doc))
			maps.Copy(replicas[into].seen, replicas[from].seen)
		}
		var edits []edit
		for range 24 {
			i := rng.IntN(3)
			r, field := &replicas[i], fmt.Sprint("field", rng.IntN(3))
			if rng.IntN(2) == 0 {
				merge(i, rng.IntN(3))
				continue
			}
			change := map[string][]byte{field: fmt.Append(nil, len(edits))}
			if _, live := r.doc.Get(field); live && rng.IntN(3) == 0 {
				change[field] = nil
			}
			if rng.IntN(8) == 0 {
				r.doc = sureDoc(r.doc.Set(change))
			} else {
				r.doc = sureDoc(r.doc.SetAs(uint64(i), change))
			}
			edits = append(edits, edit{field, change[field] == nil, maps.Clone(r.seen)})
			r.seen[len(edits)-1] = true
		}
		for _, pair := range [][2]int{{0, 1}, {0, 2}, {1, 0}, {2, 0}, {0, 1}, {0, 2}, {1, 0}, {2, 0}} {
			merge(pair[0], pair[1])
		}
		d := replicas[0].doc
		if d.Hash() != replicas[1].doc.Hash() || d.Hash() != replicas[2].doc.Hash() {
			t.Fatalf("seed %d: the replicas differ", seed)
		}
		for _, e := range edits {
			if got, _ := d.Get(e.field); !latestContents(edits, e.field)[got] {
				t.Fatalf("seed %d: %s holds %q after %+v", seed, e.field, got, edits)
			}
		}
	}
}

// latestContents returns what the latest edits of a field wrote, with "" for a deletion.
func latestContents(edits []edit, field string) map[string]bool {
	contents := map[string]bool{}
	for i, e := range edits {
		latest := e.field == field
		for _, other := range edits {
			latest = latest && (other.field != field || !other.saw[i])
		}
		if latest && e.deletes {
			contents[""] = true
		} else if latest {
			contents[fmt.Sprint(i)] = true
		}
	}
	return contents
}

package crdt

import (
	"errors"
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // -rapid.seed=0 on the command line explores others
		panic(err)
	}
	os.Exit(m.Run())
}

// history is the naive model of a Log: every record, and the one before it.
type history struct {
	runs    []Run // each after its parent
	records []Pos
	parent  map[Pos]Pos
}

func drawHistory(t *rapid.T) history {
	h := history{parent: map[Pos]Pos{}}
	for _, id := range rapid.SliceOfNDistinct(rapid.Uint64Range(1, 99), 1, 8, rapid.ID).Draw(t, "runs") {
		at := rapid.SampledFrom(append([]Pos{{}}, h.records...)).Draw(t, "parent")
		run := Run{ID: id, Parent: at, Head: at.Seq + rapid.Uint64Range(1, 4).Draw(t, "length")}
		for at.Seq < run.Head {
			next := Pos{id, at.Seq + 1}
			h.parent[next], h.records, at = at, append(h.records, next), next
		}
		h.runs = append(h.runs, run)
	}
	return h
}

func (h history) drawTips(t *rapid.T) []Pos {
	return rapid.SliceOfN(rapid.SampledFrom(h.records), 0, 4).Draw(t, "tips")
}

func (h history) closure(tips []Pos) map[Pos]bool {
	covered := map[Pos]bool{}
	for _, at := range tips {
		for ; at != (Pos{}); at = h.parent[at] {
			covered[at] = true
		}
	}
	return covered
}

// addTo gives log the records that tips cover.
func (h history) addTo(t *rapid.T, log *Log, tips []Pos) *Log {
	covered := h.closure(tips)
	for _, run := range h.runs {
		for run.Head > run.Parent.Seq && !covered[Pos{run.ID, run.Head}] {
			run.Head--
		}
		if run.Head > run.Parent.Seq {
			if err := log.Add(run); err != nil {
				t.Fatal(err)
			}
		}
	}
	return log
}

func expand(spans []Span) (records []Pos) {
	for _, s := range spans {
		for seq := s.First; seq <= s.Last; seq++ {
			records = append(records, Pos{s.Run, seq})
		}
	}
	return records
}

func TestLogsMergeInAnyOrderAndAnyNumberOfTimes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHistory(t)
		parts := [][]Pos{h.drawTips(t), h.drawTips(t), h.drawTips(t)}
		want := h.addTo(t, &Log{}, slices.Concat(parts...))
		got := &Log{}
		for _, part := range rapid.Permutation(slices.Concat(parts, parts)).Draw(t, "order") {
			h.addTo(t, got, part)
		}
		held := h.closure(slices.Concat(parts...))
		if !slices.Equal(got.Heads(), want.Heads()) || got.Len() != uint64(len(held)) || !maps.Equal(h.closure(got.Heads()), held) {
			t.Fatalf("heads %v and %d records; want %v and %d", got.Heads(), got.Len(), want.Heads(), len(held))
		}
		for _, at := range h.records {
			if got.Holds(at) != held[at] {
				t.Fatalf("Holds(%v) = %v", at, !held[at])
			}
		}
	})
}

func TestAfterGivesWhatIsUncoveredOnceAndParentsFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHistory(t)
		log, tips, doubt := h.addTo(t, &Log{}, h.records), h.drawTips(t), rapid.Uint64Range(0, 4).Draw(t, "doubt")
		want := h.closure(tips)
		for _, at := range h.records {
			if at.Seq > doubt && (h.parent[at] == Pos{} || want[h.parent[at]]) {
				want[at] = true
			}
		}
		got := h.closure(tips)
		for _, at := range expand(log.After(tips, doubt)) {
			if got[at] || h.parent[at] != (Pos{}) && !got[h.parent[at]] {
				t.Fatalf("%v is a repeat, or comes before its parent", at)
			}
			got[at] = true
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestAPartialReplicaNeverOffersWhatMarksCover(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHistory(t)
		log, tips := h.addTo(t, &Log{}, h.drawTips(t)), h.drawTips(t)
		var doubt uint64
		for _, tip := range tips {
			if _, known := log.Run(tip.Run); !known {
				doubt = max(doubt, tip.Seq)
			}
		}
		for _, at := range expand(log.After(tips, doubt)) {
			if h.closure(tips)[at] {
				t.Fatalf("%v was told already", at)
			}
		}
	})
}

func TestPathLeadsToItsTip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHistory(t)
		tip, after := rapid.SampledFrom(h.records).Draw(t, "tip"), rapid.Uint64Range(0, 5).Draw(t, "after")
		var want []Pos
		for at := tip; at.Seq > after; at = h.parent[at] {
			want = slices.Insert(want, 0, at)
		}
		if got := expand(h.addTo(t, &Log{}, h.records).Path(tip, after)); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestMarksMergeIsCommutativeAssociativeAndIdempotent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := drawHistory(t)
		logs := map[string]*Log{"a": h.addTo(t, &Log{}, h.drawTips(t)), "b": h.addTo(t, &Log{}, h.records)}
		draw := func() Marks {
			return Marks{}.Merge(Marks{"a": h.drawTips(t), "b": h.drawTips(t), "unknown": h.drawTips(t)}, logs)
		}
		x, y, z := draw(), draw(), draw()
		same := func(law string, a, b Marks) {
			if string(a.Encode()) != string(b.Encode()) {
				t.Fatalf("not %s: %v and %v", law, a, b)
			}
		}
		same("commutative", x.Merge(y, logs), y.Merge(x, logs))
		same("associative", x.Merge(y, logs).Merge(z, logs), x.Merge(y.Merge(z, logs), logs))
		same("idempotent", x.Merge(x, logs), x)
		for sled, tips := range x.Merge(y, logs) {
			if !maps.Equal(h.closure(tips), h.closure(slices.Concat(x[sled], y[sled]))) {
				t.Fatalf("%s: %v is not the union of %v and %v", sled, tips, x[sled], y[sled])
			}
		}
		decoded, err := DecodeMarks(x.Encode())
		maps.DeleteFunc(x, func(_ string, tips []Pos) bool { return len(tips) == 0 })
		if diff := cmp.Diff(x, decoded, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Fatal(err, diff)
		}
	})
}

func TestARunIsRefusedUnlessItFollowsARecordThatIsHeld(t *testing.T) {
	log := &Log{}
	if err := errors.Join(log.Add(Run{ID: 1, Head: 3}), log.Add(Run{ID: 2, Parent: Pos{1, 3}, Head: 5})); err != nil {
		t.Fatal(err)
	}
	for run, early := range map[Run]bool{
		{ID: 3, Parent: Pos{2, 6}, Head: 7}: true,
		{ID: 3, Parent: Pos{9, 1}, Head: 2}: true,
		{ID: 3, Parent: Pos{2, 2}, Head: 3}: false,
		{ID: 2, Parent: Pos{1, 2}, Head: 9}: false,
		{ID: 3, Parent: Pos{1, 3}, Head: 3}: false,
		{ID: 3, Parent: Pos{0, 1}, Head: 3}: false,
		{ID: 0, Head: 1}:                    false,
	} {
		if err := log.Add(run); err == nil || errors.Is(err, ErrNoParent) != early {
			t.Errorf("Add(%v) = %v", run, err)
		}
	}
	if want := []Pos{{2, 5}}; !slices.Equal(log.Heads(), want) {
		t.Errorf("heads %v, want %v", log.Heads(), want)
	}
}

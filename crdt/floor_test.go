package crdt

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAFloorCoversJustWhatItsTipsDoInAnyOrder(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var a, b Log
		all := []Pos{{}}
		for id := range uint64(6) {
			parent := all[rng.IntN(len(all))]
			run := Run{ID: id + 1, Parent: parent, Head: parent.Seq + 1 + rng.Uint64N(4)}
			if a.Add(run) != nil || b.Add(run) != nil {
				t.Fatalf("seed %d: cannot add %v", seed, run)
			}
			for seq := parent.Seq + 1; seq <= run.Head; seq++ {
				all = append(all, Pos{run.ID, seq})
			}
		}
		tips := []Pos{all[rng.IntN(len(all))], all[rng.IntN(len(all))], all[rng.IntN(len(all))]}
		a.Expire(append(tips, Pos{Run: 99, Seq: 1}))
		for _, tip := range slices.Backward(tips) {
			b.Expire([]Pos{tip})
		}
		live, expired := b.SplitExpired(b.After(nil, 0))
		for _, at := range all[1:] {
			has := func(s Span) bool { return s.Run == at.Run && s.First <= at.Seq && at.Seq <= s.Last }
			want := a.Covers(tips, at)
			if slices.ContainsFunc(expired, has) != want || slices.ContainsFunc(live, has) == want {
				t.Errorf("seed %d: under %v, %v is among the expired %v or the live %v", seed, tips, at, expired, live)
			}
		}
		if !slices.Equal(a.Floor(), b.Floor()) {
			t.Errorf("seed %d: the floors are %v and %v", seed, a.Floor(), b.Floor())
		}
	}
}

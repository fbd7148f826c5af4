package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// plan is all that a seed decides before the run.
type plan struct {
	seed     uint64
	members  int
	sessions []session
	steps    [3][]step // by phase
	// moves says that members change address, and so are given seeds.
	moves bool
	// bulky says that some events are large, so that Pebble changes logs and flushes.
	bulky bool
}

// step is one fault. Its numbers choose among the machines that it can apply to, and set its strength.
type step struct {
	beats   int
	jitter  time.Duration
	fault   *fault
	a, b, n int
}

// style is how a session's callers read.
type style string

const (
	byMarks  style = "marks"  // several callers at once, without cursors
	byCursor style = "cursor" // one caller that carries its cursor
	byPeek   style = "peek"   // one caller that peeks, then commits
	byList   style = "list"   // one caller that pages through the aggregate view
)

type session struct {
	name                       string
	style                      style
	filtered, digests, deleted bool
}

// newPlan leaves some kinds of fault out of each run: those that remain then meet more often.
func newPlan(seed uint64) plan {
	rng := rand.New(rand.NewPCG(seed, 0))
	p := plan{seed: seed, members: 2 + rng.IntN(3), bulky: chance(rng, 5)}
	for i, s := range []style{byMarks, byCursor, []style{byMarks, byCursor, byPeek, byList}[rng.IntN(4)]} {
		p.sessions = append(p.sessions, session{
			name: fmt.Sprintf("%s%d", s, i), style: s, filtered: chance(rng, 30),
			digests: s != byList && s != byPeek && chance(rng, 25), deleted: s == byMarks && chance(rng, 25),
		})
	}
	forgetful := chance(rng, 50)
	var calm, stormy []*fault
	for _, f := range faults {
		if f.class == harmless {
			calm = append(calm, slices.Repeat([]*fault{f}, f.weight)...)
		}
		if f.class == relief || (f.class != amnesia || forgetful) && chance(rng, 60) {
			stormy = append(stormy, slices.Repeat([]*fault{f}, f.weight)...)
			p.moves = p.moves || f.name == "move"
		}
	}
	draw := func(from []*fault, n int) (steps []step) {
		for range n {
			steps = append(steps, step{rng.IntN(2), jitter(rng), from[rng.IntN(len(from))], rng.IntN(60), rng.IntN(60), rng.IntN(60)})
		}
		return steps
	}
	p.steps = [3][]step{draw(calm, 2), draw(stormy, 8+rng.IntN(12)), draw(calm, 2)}
	return p
}

func (p plan) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d members, sessions %+v\n", p.members, p.sessions)
	for ph, steps := range p.steps {
		fmt.Fprintf(&b, "%v:", phase(ph))
		for _, s := range steps {
			fmt.Fprintf(&b, " %s(%d,%d,%d)", s.fault.name, s.a, s.b, s.n)
		}
		b.WriteByte('\n')
	}
	return b.String()
}

package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// plan is all that a seed decides in advance.
type plan struct {
	seed     uint64
	members  int
	sessions []session
	// agents is how many callers write to the conversation: none, one or two.
	agents int
	steps  [3][]step // by phase
	// moves says that members change address, and so are given seed addresses.
	moves bool
	// largeEvents makes Pebble fill its write-ahead logs and flush.
	largeEvents bool
	// These add the callers that claim, send mail and edit briefs. With none, the cluster stays on the first format.
	claims, mail, briefs bool
	// fleet adds moves of the first home, ephemeral members, and callers that keep starting sessions.
	fleet bool
	// outboundOnly says, by host, which members cannot be dialled.
	outboundOnly [maxMachines]bool
}

// step is one fault.
type step struct {
	// beats and jitter are the pause before it.
	beats  int
	jitter time.Duration
	fault  *fault
	// These are random numbers below 60. The first chooses among the machines that the fault can
	// apply to, the second a second machine or a variant of the fault, and the third its strength.
	target, variant, strength int
}

// style is how a session's callers read.
type style string

const (
	byMarks  style = "marks"  // several callers at once, without cursors
	byCursor style = "cursor" // one caller that passes "start", and then each reply's cursor
	byClient style = "client" // one caller that begins without a cursor and then carries one, as the Go client does
	byPeek   style = "peek"   // one caller that peeks, then commits
	byList   style = "list"   // one caller that pages through ListEvents
)

type session struct {
	name  string
	style style
	// filtered sessions ask only for the events with keptLabel.
	filtered bool
	// digests says that some calls ask for a digest, and deleted that a caller keeps deleting the session.
	digests, deleted bool
	// brief sessions get a few calls, and are never read to the end.
	brief bool
}

func newPlan(seed uint64) plan {
	rng := rand.New(rand.NewPCG(seed, 0))
	p := plan{seed: seed, members: 2 + rng.IntN(3), largeEvents: chance(rng, 5)}
	for i, s := range []style{byMarks, byCursor, oneOf(rng, byClient, byCursor, byPeek, byList)} {
		p.sessions = append(p.sessions, session{
			name: fmt.Sprintf("%s%d", s, i), style: s, filtered: chance(rng, 30),
			digests: (s == byMarks || s == byCursor) && chance(rng, 25), deleted: s == byMarks && chance(rng, 25),
		})
	}
	p.chooseFaults(rng)
	p.claims, p.mail, p.briefs = chance(rng, 25), chance(rng, 25), chance(rng, 12)
	// Counting the tokens of large events is slow. And a transcript's events need names, which ClaimNext's moves lack.
	if !p.largeEvents && !p.claims {
		p.agents = oneOf(rng, 0, 0, 1, 2)
	}
	p.addFleet()
	p.chooseOutboundOnly()
	return p
}

// chooseFaults leaves some kinds of fault out of each plan, so that the others coincide more often.
func (p *plan) chooseFaults(rng *rand.Rand) {
	losesData := chance(rng, 50)
	var calm, stormy []*fault
	for _, f := range faults {
		if f.class == harmless {
			calm = append(calm, slices.Repeat([]*fault{f}, f.weight)...)
		}
		if f.class == recovery || (f.class != dataLoss || losesData) && chance(rng, 60) {
			stormy = append(stormy, slices.Repeat([]*fault{f}, f.weight)...)
			p.moves = p.moves || f.name == "move"
		}
	}
	draw := func(from []*fault, n int) (steps []step) {
		for range n {
			steps = append(steps, step{
				beats: rng.IntN(2), jitter: jitter(rng), fault: oneOf(rng, from...),
				target: rng.IntN(60), variant: rng.IntN(60), strength: rng.IntN(60),
			})
		}
		return steps
	}
	p.steps = [3][]step{draw(calm, 2), draw(stormy, 8+rng.IntN(12)), draw(calm, 2)}
}

func (p *plan) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d members, %d agents, sessions %+v\n", p.members, p.agents, p.sessions)
	fmt.Fprintf(&b, "claims %v, mail %v, briefs %v, fleet %v\n", p.claims, p.mail, p.briefs, p.fleet)
	fmt.Fprintf(&b, "outbound-only %v\n", p.outboundOnly)
	for ph, steps := range p.steps {
		fmt.Fprintf(&b, "%v:", phase(ph))
		for _, s := range steps {
			fmt.Fprintf(&b, " %s(%d,%d,%d)", s.fault.name, s.target, s.variant, s.strength)
		}
		b.WriteByte('\n')
	}
	return b.String()
}

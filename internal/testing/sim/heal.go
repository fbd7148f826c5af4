package sim

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// healLimit is how soon after the last fault the members must agree.
const healLimit = 5 * time.Second

// heal ends every fault, and waits for the cluster to converge.
func (w *world) heal() bool {
	w.logf("== healing")
	w.split(0, open)
	for _, m := range w.machines {
		m.disk.full.Store(false)
		if m.process.trap.Swap(nil) != nil {
			time.Sleep(beat) // in case it has sprung, and the process is about to end
		}
	}
	for _, m := range w.machines {
		w.start(m, nil)
	}
	for i, m := range w.machines {
		if !m.joined {
			w.tryJoin(m, i)
		}
	}
	// With a second change to the roster or a disk, the first may be forgotten, or a
	// sled may know no member that is left. Only then may an operator have to help.
	tangled := w.history.amnesia > 0 && w.reshapes > 1
	if !w.stopCopy(tangled) {
		return false
	}
	healed := time.Now()
	for round := 0; tangled && round < 2*maxMachines && w.converge(healLimit) != ""; round++ {
		w.mend(round)
		healed = time.Now()
	}
	if !w.mustConverge(healLimit) {
		return false
	}
	w.healing = time.Since(healed)
	for _, m := range w.machines {
		if m.retired {
			w.kill(m, 100)
		}
	}
	time.Sleep(time.Second) // the slowest messages of the storm arrive
	w.locked(w.noteLostRuns)
	return w.mustConverge(healLimit)
}

// stopCopy waits until the copy is reported and both histories have spread, as an operator would, and stops it.
func (w *world) stopCopy(tangled bool) bool {
	m := w.pick(0, func(m *machine) bool { return m.copied })
	if m == nil {
		return true
	}
	problem := until(30*time.Second, func() string {
		if len(m.process.Notices())+len(m.twin.process.Notices()) == 0 {
			return fmt.Sprintf("neither %v nor its copy reports the conflict", m.twin)
		}
		w.locked(w.observeAll)
		if lost, ok := m.disk.shown.beyond(m.twin.disk.shown); ok {
			return fmt.Sprintf("%v has not reached %v from its copy", lost, m.twin)
		}
		return ""
	})
	w.kill(m, 100)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.noteLostRuns()
	m.retired, m.twin.twin = true, nil
	if problem != "" && !tangled {
		w.fail(checkConverges, "%s", problem)
		return false
	}
	return true
}

// mend does what docs/guarantees.md tells an operator to: retire what is listed and
// should not be, and join again each sled that is not listed as up.
func (w *world) mend(round int) {
	via := w.pick(round, func(m *machine) bool { return w.serving(m) && m.process.Roster.View().Self.Active() })
	if via == nil {
		return
	}
	w.logf("-- the operator mends the roster, through %v", via)
	w.locked(func() {
		w.seen["an operator mended the roster"]++
		for run := range w.history.parents {
			w.history.lostRuns[run] = true // the cluster has been in pieces that did not know of each other
		}
	})
	for _, listed := range via.process.Roster.View().Peers() {
		if w.machineOf(listed) == nil {
			w.call(via, patience, func(ctx context.Context, p *process) error { return p.Peers.Retire(ctx, listed.Name) })
		}
	}
	for _, m := range w.machines {
		if m != via && !m.retired {
			_ = w.join(m, via) // the next round tries again
		}
	}
}

func (w *world) machineOf(listed roster.Member) *machine {
	return w.pick(0, func(m *machine) bool {
		return !m.retired && m.running() && m.process.Roster.View().Self.Key.Equal(listed.Key)
	})
}

func (w *world) members() []*machine {
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return m.retired })
}

// until waits for problem to return "", and returns its last answer.
func until(limit time.Duration, problem func() string) string {
	for deadline := time.Now().Add(limit); ; time.Sleep(50 * time.Millisecond) {
		if found := problem(); found == "" || time.Now().After(deadline) {
			return found
		}
	}
}

func (w *world) converge(limit time.Duration) (problem string) {
	members := w.members()
	return until(limit, func() string {
		for _, m := range members {
			if w.pick(0, func(other *machine) bool { return other == m && w.serving(m) }) == nil {
				return fmt.Sprintf("%v is not a running member", m)
			}
			v := m.process.Roster.View()
			switch down := m.process.Peers.Down(); {
			case !v.Self.Active() || len(v.Peers()) != len(members)-1:
				return fmt.Sprintf("%v has %d peers (%s), and the members are %v", m, len(v.Peers()), v.ActiveNames(), members)
			case v.Self.PeerAddress != m.address():
				return fmt.Sprintf("%v is listed at %s", m, v.Self.PeerAddress)
			case len(down) > 0:
				return fmt.Sprintf("%v sees %v down", m, down)
			case !bytes.Equal(m.process.Peers.Beacon(), members[0].process.Peers.Beacon()):
				return fmt.Sprintf("%v and %v hold different things", m, members[0])
			}
		}
		return ""
	})
}

func (w *world) mustConverge(limit time.Duration) bool {
	problem := w.converge(limit)
	if problem != "" {
		w.locked(func() { w.fail(checkConverges, "after %v, %s", limit, problem) })
	}
	return problem == ""
}

// finish has every reader read to the end, and compares what the members then show.
func (w *world) finish() bool {
	w.logf("== reading to the end")
	if !w.mustConverge(healLimit) {
		return false
	}
	rng := rand.New(rand.NewPCG(w.plan.seed, 2))
	for _, r := range w.readers {
		w.drain(rng, r)
	}
	if !w.mustConverge(healLimit) {
		return false
	}
	var first []proto.Message
	for _, m := range w.members() {
		// The digests agree. This compares what they stand for.
		events, eventsErr := listAll(m.process)
		stories, storiesErr := m.process.Events.Stories(&pb.ListStoriesRequest{})
		sessions, sessionsErr := m.process.Sessions.List(context.Background(), &pb.ListSessionsRequest{})
		if !w.must("list events", eventsErr) || !w.must("list stories", storiesErr) || !w.must("list sessions", sessionsErr) {
			return false
		}
		shown := []proto.Message{events, stories, sessions}
		if first == nil {
			first, w.history.events, w.history.sessions = shown, events.GetEvents(), sessions.GetSessions()
		}
		w.locked(func() {
			w.observe(m.process)
			if !slices.EqualFunc(first, shown, proto.Equal) {
				w.fail(checkConverges, "%v shows other events, stories or sessions than %v", m, w.members()[0])
			}
			if listed := holdingsIn(events.GetEvents()); !maps.Equal(listed, m.disk.shown) {
				w.fail(checkDurable, "%v has held %v, and lists %v", m, m.disk.shown, listed)
			}
		})
	}
	return true
}

func listAll(p *process) (*pb.ListEventsResponse, error) {
	all := &pb.ListEventsResponse{}
	for token := ""; ; {
		page, err := p.Events.List(context.Background(), &pb.ListEventsRequest{PageToken: token})
		all.Events = append(all.Events, page.GetEvents()...)
		if token = page.GetNextPageToken(); token == "" {
			return all, err
		}
	}
}

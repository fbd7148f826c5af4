package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// healLimit is how soon after the last fault the members must agree.
const healLimit = 5 * time.Second

// heal ends every fault, and waits for the cluster to converge.
func (w *world) heal() bool {
	w.logf("== healing")
	w.endFaults()
	// If a data loss meets a second change to the roster, one change may be forgotten, or
	// a sled may know no member that is left. Only then may the cluster need an operator.
	mayNeedOperator := len(w.history.dataLossAt) > 0 && w.rosterChanges > 1
	if problem := w.stopCopy(); problem != "" && !mayNeedOperator {
		w.locked(func() { w.fail(checkConverges, "%s", problem) })
		return false
	}
	healed := time.Now()
	for round := 0; mayNeedOperator && round < 2*maxMachines && w.converge() != ""; round++ {
		w.repairRoster(round)
		healed = time.Now()
	}
	if mayNeedOperator {
		w.retireUnlisted()
	}
	if !w.mustConverge() {
		return false
	}
	w.healing = time.Since(healed)
	for _, m := range w.machines {
		if m.retired {
			w.kill(m, 100)
		}
	}
	time.Sleep(time.Second) // until the slowest messages of the storm have arrived
	return w.mustConverge()
}

func (w *world) endFaults() {
	w.split(0, open)
	for _, m := range w.machines {
		m.disk.full.Store(false)
		if m.process.diskFault.Swap(nil) != nil {
			time.Sleep(beat) // the fault may just have happened, and then the process is about to end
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
}

// stopCopy stops the machine that runs a copied disk, if there is one. Like an operator, it first waits
// until the conflict is reported and the copy's events have spread. It returns what did not happen.
func (w *world) stopCopy() (problem string) {
	m := w.copyMachine()
	if m == nil {
		return ""
	}
	problem = until(30*time.Second, func() string {
		if len(m.process.Notices())+len(m.twin.process.Notices()) == 0 {
			return fmt.Sprintf("neither %v nor its copy reports the conflict", m.twin)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.observeAll()
		if missing, ok := m.disk.held.missingFrom(m.twin.disk.held); ok {
			return fmt.Sprintf("%v has not reached %v from its copy", missing, m.twin)
		}
		return ""
	})
	w.kill(m, 100)
	w.locked(func() {
		m.retired = true
		m.twin.twin = nil
	})
	return problem
}

// retireUnlisted retires the sleds that are gone for good and that no roster lists. See docs/troubleshooting.md.
func (w *world) retireUnlisted() {
	via := w.pick(0, func(m *machine) bool { return m.serving() && !m.outboundOnly })
	for _, m := range w.machines {
		if via == nil || !m.retired {
			continue
		}
		if _, listed := via.process.Roster.View().Named(m.name); !listed && w.retireThrough(via, m.name).err == nil {
			w.count("an operator retired a sled that no roster listed")
		}
	}
}

// repairRoster does what docs/troubleshooting.md tells an operator to do. It retires
// each member that is listed and should not be, and has the other sleds join again.
func (w *world) repairRoster(round int) {
	via := w.pick(round, func(m *machine) bool {
		return m.serving() && !m.ephemeral && !m.outboundOnly && m.process.Roster.View().Self.Active()
	})
	if via == nil {
		return
	}
	w.logf("-- the operator repairs the roster, through %v", via)
	w.count("an operator repaired the roster")
	for _, listed := range via.process.Roster.View().Peers() {
		if w.machineOf(listed) == nil {
			w.retireThrough(via, listed.Name)
		}
	}
	for _, m := range w.members() {
		if m != via {
			_ = w.join(m, via) // the next round tries again
		}
	}
}

func (w *world) machineOf(listed roster.Member) *machine {
	return w.pick(0, func(m *machine) bool { return !m.retired && m.running() && m.disk.key.Equal(listed.Key) })
}

// members returns the machines that should be members, the hubs first.
func (w *world) members() (all []*machine) {
	for _, outboundOnly := range []bool{false, true} {
		for _, m := range w.machines {
			if !m.retired && m.outboundOnly == outboundOnly {
				all = append(all, m)
			}
		}
	}
	return all
}

// until waits for problem to return "", and returns its last answer.
func until(limit time.Duration, problem func() string) string {
	for deadline := time.Now().Add(limit); ; time.Sleep(50 * time.Millisecond) {
		if found := problem(); found == "" || time.Now().After(deadline) {
			return found
		}
	}
}

// converge waits for the members to agree. If they do not in time, it says how they differ.
func (w *world) converge() (problem string) {
	members := w.members()
	return until(healLimit, func() string {
		for _, m := range members {
			if w.pick(0, func(other *machine) bool { return other == m && m.serving() }) == nil {
				return fmt.Sprintf("%v is not a running member", m)
			}
			v := m.process.Roster.View()
			switch down := m.process.Peers.Down(); {
			case !v.Self.Active() || len(v.Peers()) != len(members)-1:
				return fmt.Sprintf("%v lists %s, with %d peers; want %v", m, v.ActiveNames(), len(v.Peers()), members)
			case v.Self.PeerAddress != m.address():
				return fmt.Sprintf("%v is listed at %s", m, v.Self.PeerAddress)
			case len(down) > 0:
				return fmt.Sprintf("%v sees %v down", m, down)
			case slices.ContainsFunc(members, func(other *machine) bool { return m.process.Peers.IsAway(other.name) }):
				return fmt.Sprintf("%v sees a member away", m)
			}
			if what := enginetest.Difference(m.process.Engine, members[0].process.Engine); what != "" {
				return fmt.Sprintf("%v and %v differ in %s", m, members[0], what)
			}
		}
		return ""
	})
}

func (w *world) mustConverge() bool {
	problem := w.converge()
	if problem != "" {
		w.locked(func() { w.fail(checkConverges, "after %v, %s", healLimit, problem) })
	}
	return problem == ""
}

// finish has every caller read to the end, and then records what the members hold.
func (w *world) finish() bool {
	w.logf("== reading to the end")
	if !w.settleClaims() || !w.mustConverge() {
		return false
	}
	rng := rand.New(rand.NewPCG(w.plan.seed, 2))
	for _, r := range w.readers {
		w.readToEnd(rng, r)
	}
	for _, a := range w.agents {
		w.buildToEnd(rng, a)
	}
	return w.mustConverge() && w.compareMembers()
}

// compareMembers checks that the members, whose digests agree, really list the same things.
func (w *world) compareMembers() bool {
	members := w.members()
	var first *listing
	for _, m := range members {
		listed, err := m.process.listEverything(&w.plan)
		if !w.must("list what "+m.String()+" holds", err) {
			return false
		}
		if first == nil {
			first = listed
		}
		w.locked(func() {
			w.observe(m.process)
			m.disk.survived = true
			if !slices.EqualFunc(first.asListedBy(m, listed).replies(), listed.replies(), proto.Equal) {
				w.fail(checkConverges, "%v and %v list different things", m, members[0])
			}
			w.checkNoMailIn(m, listed)
			events := holdingsIn(slices.Concat(listed.events.GetEvents(), listed.loggedMail))
			if !maps.Equal(events, m.disk.held) {
				w.fail(checkDurable, "%v has held %v, and lists %v", m, m.disk.held, events)
			}
		})
	}
	w.recordEnd(first, members[0])
	return w.must("read the mail", w.noteNotices(members[0].process, first.loggedMail))
}

// recordEnd adds to the history what m listed, as every member did.
func (w *world) recordEnd(first *listing, m *machine) {
	w.history.events = first.events.GetEvents()
	w.history.stories = first.stories.GetStories()
	w.history.sessions = first.sessions.GetSessions()
	w.history.mail = first.loggedMail
	w.history.briefs = map[string]string{}
	for _, brief := range first.briefs {
		w.history.briefs[brief.GetStory()] = brief.GetText()
	}
	for _, branch := range first.branches {
		w.history.branches = append(w.history.branches, textsOf(branch))
	}
	if len(first.branches) > 1 {
		w.count("the conversation branched")
	}
	if len(m.process.Roster.View().FeaturesInUse) == 0 {
		w.count("the cluster kept the first format")
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, d := range w.disks {
		for run, last := range d.held {
			for seq := max(m.disk.held[run], w.history.parents[run].seq) + 1; seq <= last; seq++ {
				w.history.lostRecords = append(w.history.lostRecords, eventID{run, seq})
			}
		}
	}
}

// listing is all that a node can be asked to list.
type listing struct {
	events   *pb.ListEventsResponse
	stories  *pb.ListStoriesResponse
	sessions *pb.ListSessionsResponse
	branches []*pb.ListMessagesResponse
	mail     *pb.ListMailResponse
	briefs   []*pb.Brief
	// loggedMail is the mail as a block would give it, and watched is what a watch from the start gives.
	loggedMail, watched []*pb.Event
}

// asListedBy leaves out of l the sessions that m need not hold, and has left out of its own listing.
func (l *listing) asListedBy(m *machine, own *listing) *listing {
	part := *l
	part.sessions = proto.CloneOf(l.sessions)
	part.sessions.Sessions = slices.DeleteFunc(part.sessions.Sessions, func(s *pb.Session) bool {
		same := func(other *pb.Session) bool { return other.GetId() == s.GetId() }
		return m.outboundOnly && !slices.ContainsFunc(own.sessions.GetSessions(), same)
	})
	return &part
}

func (l *listing) replies() []proto.Message {
	all := []proto.Message{l.events, l.stories, l.sessions, l.mail}
	for _, brief := range l.briefs {
		all = append(all, brief)
	}
	for _, branch := range l.branches {
		all = append(all, branch)
	}
	return all
}

func (p *process) listEverything(plan *plan) (*listing, error) {
	ctx := context.Background()
	events, eventsErr := p.listEvents(ctx)
	stories, storiesErr := p.Events.Stories(ctx, &pb.ListStoriesRequest{})
	sessions, sessionsErr := p.Sessions.List(ctx, &pb.ListSessionsRequest{})
	l := &listing{events: events, stories: stories, sessions: sessions}
	mailErr, briefsErr := p.listMail(ctx, l), p.listBriefs(ctx, l)
	if err := errors.Join(eventsErr, storiesErr, sessionsErr, mailErr, briefsErr); err != nil || plan.agents == 0 {
		return l, err
	}
	transcript, err := p.listBranch(ctx, "")
	for _, name := range transcript.GetBranches() {
		branch, branchErr := p.listBranch(ctx, name)
		l.branches = append(l.branches, branch)
		err = errors.Join(err, branchErr)
	}
	return l, err
}

func (p *process) listEvents(ctx context.Context) (*pb.ListEventsResponse, error) {
	all := &pb.ListEventsResponse{}
	for token := ""; ; {
		page, err := p.Events.List(ctx, &pb.ListEventsRequest{PageToken: token})
		all.Events = append(all.Events, page.GetEvents()...)
		token = page.GetNextPageToken()
		if token == "" {
			return all, err
		}
	}
}

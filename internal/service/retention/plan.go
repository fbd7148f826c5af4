package retention

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// plan is what one pass removes.
type plan struct {
	events      events
	storyFloors crdt.Marks
	stories     uint64
	idle        []idle
	// bytes is about how much that frees.
	bytes uint64
	// These count what is due too, but has to stay: events, and sessions by the name of their home.
	onlyHere  uint64
	unreached map[string]uint64

	usage   store.Usage
	notices []string
}

// planner makes a plan.
type planner struct {
	plan
	ctx    context.Context
	store  Store
	peers  Peers
	logs   logs
	roster *roster.View
	policy *wire.Policy
	now    time.Time
	// copies covers the events that another member holds too.
	copies crdt.Marks
	// old covers the events that are past their age. dueEvents are all that are due, whether they go or have to stay.
	old       crdt.Marks
	dueEvents events
	// The bytes of the events that go, and of the events and the sessions that have to stay.
	bytesOfEvents, bytesOnlyHere, bytesUnreached uint64
	// waiting is the sessions and briefs that are not due yet.
	waiting []idle
	// storyView is opened for the first brief that is due.
	storyView *store.Stories
}

func (s *Service) newPlanner(ctx context.Context, policy *wire.Policy) *planner {
	return &planner{
		ctx: ctx, store: s.Store, peers: s.Peers, logs: logs{s.Store.ViewAll}, roster: s.Roster.View(), policy: policy,
		plan: plan{events: events{}, unreached: map[string]uint64{}}, dueEvents: events{},
		// Floors only rise, so a clock that has jumped ahead here would empty every member.
		now: s.Now().Add(-s.Peers.ClockAhead()), copies: s.Peers.Copies(),
	}
}

// plan finds what is due under a policy. It changes nothing.
func (s *Service) plan(ctx context.Context, policy *wire.Policy) (_ *plan, err error) {
	p := s.newPlanner(ctx, policy)
	p.usage, err = s.Store.Usage(ctx)
	switch {
	case err != nil || isEmpty(policy) || !p.roster.Self.Active():
		return &p.plan, err
	case s.Peers.OutOfTouch(): // its policy, and what it takes for idle, may be long out of date
		p.notices = []string{
			"Nothing is due until this member has heard from another. Start one, or retire those that are gone.",
		}
		return &p.plan, nil
	}
	defer func() {
		if p.storyView != nil {
			p.storyView.Close()
		}
	}()
	for _, step := range []func() error{p.oldEvents, p.oldStories, p.findIdle, p.shrink, p.countStories} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return &p.plan, nil
}

// arrivedBefore returns marks that cover the events which are older than an age, if that is set.
func (p *planner) arrivedBefore(age int64) (crdt.Marks, error) {
	marks, now := crdt.Marks{}, p.now.UnixNano()
	if age == 0 {
		return marks, nil
	}
	skipped := crdt.Marks{}
	return marks, p.store.Arrivals(p.ctx, func(a store.Arrival) bool {
		switch {
		case a.UnixNano > now: // the clock was wrong then, so it counts as arriving with the next
			maps.Copy(skipped, a.Heads)
		case a.UnixNano > now-age:
			return false
		default:
			maps.Copy(marks, skipped)
			maps.Copy(marks, a.Heads)
			clear(skipped)
		}
		return true
	})
}

func (p *planner) oldEvents() (err error) {
	p.old, err = p.arrivedBefore(p.policy.GetEventsNanos())
	if err != nil {
		return err
	}
	return p.takeEvents(p.logs.within(p.logs.live(nil), p.old))
}

// takeEvents adds events that are due, unless no other member holds them.
func (p *planner) takeEvents(due events) error {
	going := due
	if len(p.roster.Peers()) > 0 {
		going = p.logs.within(due, p.copies)
	}
	p.events.add(going)
	p.dueEvents.add(due)
	p.onlyHere = p.dueEvents.count() - p.events.count()
	// Estimates are rounded up, so one for all the events is better than a sum.
	dueBytes, dueErr := p.eventBytes(p.dueEvents)
	bytes, err := p.eventBytes(p.events)
	p.bytes = p.bytes - p.bytesOfEvents + bytes
	p.bytesOfEvents, p.bytesOnlyHere = bytes, dueBytes-min(bytes, dueBytes)
	return cmp.Or(dueErr, err)
}

// eventBytes includes the events' share of the request ids.
func (p *planner) eventBytes(es events) (sum uint64, err error) {
	for sled, spans := range es {
		bytes, err := p.store.EventBytes(sled, spans)
		if err != nil {
			return 0, err
		}
		sum += bytes
	}
	return sum + share(p.usage.Requests, sum, p.usage.Events), nil
}

func share(of, part, whole uint64) uint64 {
	return uint64(float64(of) * float64(min(part, whole)) / float64(max(whole, 1)))
}

func (p *planner) oldStories() error {
	old, err := p.arrivedBefore(p.policy.GetStoriesNanos())
	floors, due := p.store.StoryFloors(), p.logs.ends(p.logs.within(p.storiesLeft(), old))
	// If a story's last event went while an earlier one on another branch stayed, the story would move back.
	maps.DeleteFunc(due, func(sled string, tips []crdt.Pos) bool {
		return p.logs.takesOneBranch(sled, slices.Concat(floors[sled], tips))
	})
	p.storyFloors = p.store.MergeMarks(floors, due)
	return err
}

// storiesLeft returns the events that have expired or will, and whose stories' state has not.
func (p *planner) storiesLeft() events {
	return p.logs.expired(p.store.StoryFloors(), p.logs.ends(p.events))
}

func (p *planner) countStories() error {
	if maps.EqualFunc(p.storyFloors, p.store.StoryFloors(), slices.Equal) {
		return nil
	}
	expiring, all, err := p.store.ExpiringStories(p.ctx, p.storyFloors)
	p.stories, p.bytes = expiring, p.bytes+share(p.usage.Stories, expiring, all)
	return err
}

func (p *plan) removal() *pb.Removal {
	r := &pb.Removal{Events: p.events.count(), Stories: p.stories, Bytes: p.bytes, Notices: p.notices}
	for _, x := range p.idle {
		if x.key.IsSession() {
			r.Sessions++
		} else {
			r.Briefs++
		}
	}
	if p.onlyHere > 0 {
		r.Notices = append(r.Notices, fmt.Sprintf(
			"Events that are due stay until another member holds them too (%d). "+
				"Start one, or retire those that are gone.",
			p.onlyHere))
	}
	if len(p.unreached) > 0 {
		var homes []string
		for _, home := range slices.Sorted(maps.Keys(p.unreached)) {
			homes = append(homes, fmt.Sprintf("%d on %s", p.unreached[home], home))
		}
		r.Notices = append(r.Notices, "Idle sessions stay until their home is back or is retired, "+
			"because it may still be using them ("+strings.Join(homes, ", ")+").")
	}
	return r
}

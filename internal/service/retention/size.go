package retention

import (
	"maps"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/internal/store"
)

// Writes go on while a pass frees the disk. So it starts below the limit, and leaves room for a while.
func trigger(maxBytes uint64) uint64 { return maxBytes / 10 * 9 }
func target(maxBytes uint64) uint64  { return maxBytes / 10 * 8 }

// slicesOfEvents is how finely the events are divided, to choose between them and the sessions.
const slicesOfEvents = 256

// slice is some events that arrived together, by a time.
type slice struct {
	events  events
	arrived time.Time
}

// shrink adds the oldest events and sessions, until the rest fits.
func (p *planner) shrink() error {
	limit, u := p.policy.GetMaxBytes(), p.usage
	if limit == 0 || u.Data()-min(p.bytes, u.Data()) <= trigger(limit) {
		return nil
	}
	// Whatever else takes the room, a quarter stays for the latest events and sessions.
	removable := u.Events + u.Requests + u.Sessions
	excess := min(u.Data()-target(limit), removable-min(removable, limit/4))
	// What has to stay counts too. Otherwise one member that is down would cost all the sessions.
	enough := func() bool { return p.bytes+p.bytesOnlyHere+p.bytesUnreached >= excess }
	oldest, complete, err := p.oldestEvents(excess)
	slices.SortFunc(p.waiting, func(a, b idle) int { return a.used.Compare(b.used) })
	for err == nil && !enough() {
		switch {
		case len(p.waiting) > 0 && (len(oldest) == 0 && complete ||
			len(oldest) > 0 && p.waiting[0].used.Before(oldest[0].arrived)):
			err = p.takeIdle(p.waiting[0])
			p.waiting = p.waiting[1:]
		case len(oldest) > 0:
			err = p.takeEvents(oldest[0].events)
			oldest = oldest[1:]
		default:
			excess = 0 // the next pass goes on
		}
	}
	if p.storiesTakeTooMuch() {
		p.storyFloors = p.store.MergeMarks(p.storyFloors, p.logs.ends(p.storiesLeft().part(0, 2)))
	}
	return err
}

func (p *planner) storiesTakeTooMuch() bool {
	return p.usage.Stories+p.usage.Work > p.policy.GetMaxBytes()/4
}

// oldestEvents returns the events that are not due yet in the order of their arrival: about twice
// as many as take some bytes. complete says that there are no more.
func (p *planner) oldestEvents(bytes uint64) (oldest []slice, complete bool, err error) {
	live := p.logs.live(nil).count()
	size, wanted := max(live/slicesOfEvents, 1), 2*share(live, bytes, p.usage.Events+p.usage.Requests)+1
	before, next := p.old, maps.Clone(p.old)
	var last store.Arrival
	var cutAt, taken uint64
	cut := func() {
		fresh := p.logs.within(p.logs.live(before), next)
		n := fresh.count()
		for i, parts := uint64(0), (n+size-1)/size; i < parts; i++ {
			oldest = append(oldest, slice{fresh.part(i, parts), time.Unix(0, last.UnixNano)})
		}
		before, cutAt, taken = p.store.MergeMarks(before, maps.Clone(next)), last.Events, taken+n
	}
	err = p.store.Arrivals(p.ctx, func(a store.Arrival) bool {
		maps.Copy(next, a.Heads)
		last = a
		if a.Events-cutAt >= size {
			cut()
		}
		return taken < wanted
	})
	cut()
	return oldest, taken < wanted || len(p.logs.live(before)) == 0, err
}

package replicate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
)

// A hub is a member that can be dialled. A spoke is one that cannot, which users know as
// outbound-only. Hubs all connect to each other. A spoke connects to two hubs, and to no spoke.
//
// Hellos and repair work on a spoke's connections as on any other. What hubs add is in four files:
// relay.go passes on new events, holdings.go passes on entities, liveness.go says who is
// connected, and route.go passes on calls.

const (
	// hubsPerSpoke is how many hubs a spoke stays connected to.
	hubsPerSpoke = 2
	// A hub compares itself with each of its spokes. To bound that work, each member of
	// the cluster adds pacePerMember to the time between two comparisons.
	pacePerMember = 50 * time.Millisecond
)

// kind says what is at the two ends of a link, this node first.
type kind int

const (
	hubToHub kind = iota
	hubToSpoke
	spokeToHub
	spokeToSpoke // never connected
)

func (r *Replicator) kindOf(m roster.Member) kind {
	switch {
	case r.spoke && m.OutboundOnly():
		return spokeToSpoke
	case r.spoke:
		return spokeToHub
	case m.OutboundOnly():
		return hubToSpoke
	}
	return hubToHub
}

// hubs returns the links to hubs, those that a spoke prefers first. The caller must not change the slice.
func (r *Replicator) hubs() []*link { return *r.hubLinks.Load() }

// hasSpokes reports whether another member is a spoke.
func (r *Replicator) hasSpokes() bool { return len(*r.links.Load()) > len(r.hubs()) }

// rankHubs picks the hubs out of links. Each spoke orders them in its own way, which spreads the
// spokes evenly, and moves few of them when a hub comes or goes. Ephemeral hubs come last: they
// soon go, and an ephemeral spoke cannot hand over to one.
func rankHubs(self roster.Member, links map[string]*link) (hubs []*link) {
	for _, l := range links {
		if l.kind == hubToHub || l.kind == spokeToHub {
			hubs = append(hubs, l)
		}
	}
	rank := func(l *link) uint64 {
		m := l.peer()
		order := xxhash.Sum64String(self.ID+m.ID) >> 1
		if m.Ephemeral {
			order |= 1 << 63
		}
		return order
	}
	slices.SortFunc(hubs, func(a, b *link) int { return cmp.Compare(rank(a), rank(b)) })
	return hubs
}

// hubsBefore counts the hubs that this node prefers to l's, and that pass a test.
func (l *link) hubsBefore(counts func(*link) bool) (n int) {
	for _, hub := range l.r.hubs() {
		if hub == l {
			break
		}
		if counts(hub) {
			n++
		}
	}
	return n
}

// awaitNeed returns when this node should be connected to the member, and reports whether ctx is
// still live. A spoke needs a hub unless it has two that it prefers.
func (l *link) awaitNeed(ctx context.Context) bool {
	for l.kind == spokeToHub && l.hubsBefore(func(hub *link) bool { return !hub.is(down) }) >= hubsPerSpoke {
		wasUp := l.is(up)
		l.mu.Lock()
		l.health, l.problem, l.wanted = down, "", nil
		l.mu.Unlock()
		l.changed.Fire()
		l.r.changed.Fire()
		if wasUp { // New calls now go through the other hubs. Those under way get the time to end.
			sleep(ctx, l.homeWait(), nil)
		}
		l.r.Transport.Reset(l.peer())
		if !l.awaitPrompt(ctx) {
			return false
		}
	}
	return ctx.Err() == nil
}

// awaitPrompt waits for helloSoon, and reports whether ctx is still live.
func (l *link) awaitPrompt(ctx context.Context) bool {
	select {
	case <-l.helloDue:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// wantsRelay reports whether this node, as a spoke, wants the member to pass on what others write.
// It asks that of one hub only, so that nothing arrives twice.
func (l *link) wantsRelay() bool {
	return l.kind == spokeToHub && l.hubsBefore((*link).takesData) == 0
}

// takesData reports whether the member is connected, and has room on its disk.
func (l *link) takesData() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.health == up && !l.diskFull
}

// pace is how often the two ends compare what they hold, while that differs.
func (l *link) pace() time.Duration {
	if l.kind == hubToHub {
		return busyInterval
	}
	return min(max(pacePerMember*time.Duration(len(*l.r.links.Load())), busyInterval), idleInterval)
}

// crowded reports whether the link is one of so many that news which can wait should wait for its next hello.
func (l *link) crowded() bool { return l.pace() > busyInterval }

// Away reports whether this node is a spoke that has hubs, and reaches none of them.
func (r *Replicator) Away() bool {
	return r.spoke && len(r.hubs()) > 0 && !slices.ContainsFunc(r.hubs(), func(l *link) bool { return l.is(up) })
}

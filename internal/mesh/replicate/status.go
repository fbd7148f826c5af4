package replicate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// PeerStatus is how a member looks from this node.
type PeerStatus struct {
	Up      bool
	Contact time.Time
	// Lag counts the events that it lacked at the last hello; Ahead, those that it has and this node lacks.
	Lag, Ahead uint64
	Skew       time.Duration
	Version    string
	// Problem is why it is down, or why its data or its roster is refused.
	Problem  string
	DiskFull bool
	// DialError is why it cannot dial this node, although this node reaches it.
	DialError string
	// Conflict says that two processes have used its key in the last minute.
	Conflict bool
	// Erased is the digest of the redactions whose text has left its disk.
	Erased uint64
	// CatchingUp is nil unless it is loading the history.
	CatchingUp *wire.Progress
}

// Changed is closed at the next change in what is known of the members.
func (r *Replicator) Changed() <-chan struct{} { return r.changed.Next() }

// Refresh says hello to the members that may be up, so that Status is current. A hub with
// many spokes goes by their last hellos.
func (r *Replicator) Refresh(ctx context.Context) {
	r.eachLink(func(l *link) {
		if l.is(down) || l.kind == hubToSpoke && l.crowded() {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, 2*l.homeWait())
		defer cancel()
		if _, err := l.hello(ctx); err != nil || l.askLiveness(ctx) != nil {
			l.helloSoon()
		}
	})
}

// Status describes an active member other than this node.
func (r *Replicator) Status(m roster.Member) PeerStatus {
	l := r.linkTo(m)
	if l == nil {
		return PeerStatus{}
	}
	return l.withHearsay(l.connectionStatus())
}

// connectionStatus is what this node knows of the member from its own connection.
func (l *link) connectionStatus() PeerStatus {
	l.mu.Lock()
	rep, mayBeAhead := l.report, len(l.wanted) > 0
	status := PeerStatus{
		Up:        l.health == up,
		Contact:   l.contact,
		Lag:       rep.lag,
		Skew:      rep.skew,
		Version:   rep.version,
		Erased:    rep.erased,
		Problem:   cmp.Or(l.problem, l.badRoster),
		Conflict:  l.conflicted(),
		DiskFull:  l.diskFull && l.health == up,
		DialError: l.dialBack.problem(),
	}
	l.mu.Unlock()
	if status.Up {
		status.CatchingUp = rep.progress
	}
	if !mayBeAhead {
		return status
	}
	l.r.Store.View(func(logs map[string]*crdt.Log) {
		for sled, h := range rep.logs {
			status.Ahead += h.events - min(h.events, logs[sled].Len())
		}
	})
	return status
}

// Down names the hubs that are not known to be up.
func (r *Replicator) Down() (names []string) {
	for _, l := range r.hubs() {
		if !l.isUp() {
			names = append(names, l.peer().Name)
		}
	}
	return names
}

// Ahead names the sleds of whose logs some member has more than this replica.
func (r *Replicator) Ahead() (sleds []string) {
	links := r.hubs() // a spoke hears from no other
	if !r.spoke {
		links = r.allLinks()
	}
	for _, l := range links {
		l.mu.Lock()
		if len(l.wanted) > 0 {
			l.wanted = slices.DeleteFunc(l.wanted, func(w wanted) bool { return r.Store.Holds(w.sled, w.tip) })
			for _, w := range l.wanted {
				sleds = append(sleds, w.sled)
			}
		}
		l.mu.Unlock()
	}
	return sleds
}

// wanted is a head that a member reported, and that this replica may not hold yet.
type wanted struct {
	sled string
	tip  crdt.Pos
}

package replicate

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// A node that has just joined or started may lack much of the history. Repair loads it like any other
// difference, and the node answers meanwhile. This file only finds out how far that has come, so that
// answers can say so and make up for it.

const (
	// A node that lacks fewer events than this, and has its sessions within sessionsTime, is not said to
	// be catching up. That would be over before anyone had read it.
	catchUpEvents = 1000
	sessionsTime  = time.Second
	catchUpPoll   = 100 * time.Millisecond
)

// catchUp is the time from a start or a join until the node first holds about what the others do.
type catchUp struct {
	// sessionsDue is when loading the sessions will have taken sessionsTime. It is nil unless they are loading.
	sessionsDue atomic.Pointer[time.Time]
}

// CatchingUp says how far this node has come in loading the history. It is nil if there is nothing to wait for.
func (r *Replicator) CatchingUp() *wire.Progress {
	c := r.catchUp.Load()
	if c == nil {
		return nil
	}
	p, due := r.progress(), c.sessionsDue.Load()
	if p.GetTotalEvents()-p.GetEvents() < catchUpEvents && (due == nil || time.Now().Before(*due)) {
		return nil
	}
	return p
}

// sources returns the links from which the history can come: those that are up and give no errors.
// If none is up it returns the others, since this node still lacks what they last reported.
func (r *Replicator) sources() (links []*link, anyUp bool) {
	links = slices.Clone(r.hubs())
	if !slices.ContainsFunc(links, func(l *link) bool { return l.is(up) }) {
		return links, false
	}
	return slices.DeleteFunc(links, func(l *link) bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.health != up || l.problem != ""
	}), true
}

func (r *Replicator) progress() *wire.Progress {
	most := map[string]uint64{}
	links, _ := r.sources()
	for _, l := range links {
		for sled, h := range l.reportedLogs() {
			most[sled] = max(most[sled], h.events)
		}
	}
	p := &wire.Progress{}
	r.Store.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			p.Events += log.Len()
			most[sled] = max(most[sled], log.Len())
		}
	})
	for _, events := range most {
		p.TotalEvents += events
	}
	return p
}

// reportedLogs returns the heads in the member's last hello. The result is never changed.
func (l *link) reportedLogs() map[string]heads {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.report.logs
}

// beginCatchUp is called when this node has started, or has joined a cluster.
func (r *Replicator) beginCatchUp() {
	c := &catchUp{}
	r.catchUp.Store(c)
	r.spawn(func() {
		defer r.changed.Fire()
		defer r.catchUp.CompareAndSwap(c, nil)
		for changed := r.Changed(); r.catchUp.Load() == c && len(r.hubs()) > 0; changed = r.Changed() {
			if links, anyUp := r.sources(); anyUp && r.finishCatchUp(c, links) {
				return
			}
			if !sleep(r.ctx, idleInterval, changed) {
				return
			}
		}
	})
}

// finishCatchUp waits for the sessions and the events. It reports false if no member is left to give them.
func (r *Replicator) finishCatchUp(c *catchUp, links []*link) bool {
	began, wasBehind := time.Now(), r.CatchingUp() != nil
	if wasBehind {
		r.Logger.Info("catching up", "total_events", r.progress().GetTotalEvents())
	}
	if len(links) > 0 {
		c.sessionsDue.Store(new(began.Add(sessionsTime)))
		err := links[0].pullEntities(r.ctx)
		c.sessionsDue.Store(nil)
		if errors.Is(err, errNoAnswer) {
			return false
		}
	}
	// The first member to answer may be new itself.
	mayHearMore := func() bool {
		return time.Since(began) < helloTimeout &&
			slices.ContainsFunc(r.hubs(), func(l *link) bool { return l.is(untried) })
	}
	for (r.CatchingUp() != nil || mayHearMore()) && r.Store.Full() == nil {
		if _, anyUp := r.sources(); !anyUp || !sleep(r.ctx, catchUpPoll, nil) {
			return false
		}
	}
	if wasBehind && r.Store.Full() == nil {
		r.Logger.Info("caught up", "events", r.progress().GetEvents(), "took", time.Since(began).Round(catchUpPoll))
	}
	return true
}

// Heads returns the ends of the logs, as the members last reported them.
func (r *Replicator) Heads() crdt.Marks {
	all := r.Store.Heads()
	links, _ := r.sources()
	for _, l := range links {
		theirs := crdt.Marks{}
		for sled, h := range l.reportedLogs() {
			if len(h.tips) > 0 {
				theirs[sled] = h.tips
			}
		}
		all = r.Store.MergeMarks(all, theirs)
	}
	return all
}

// Snapshot has the member that holds the most events make a snapshot.
func (r *Replicator) Snapshot(ctx context.Context, ask *wire.Snapshot) (*wire.Block, error) {
	var best *link
	var most uint64
	for _, l := range r.hubs() {
		var events uint64
		for _, h := range l.reportedLogs() {
			events += h.events
		}
		if l.is(up) && events > most {
			best, most = l, events
		}
	}
	if best == nil {
		return nil, errNoAnswer
	}
	resp, err := best.call(ctx, helloTimeout,
		&wire.ExchangeRequest{Call: &wire.ExchangeRequest_Snapshot{Snapshot: ask}})
	return resp.GetBlock(), err
}

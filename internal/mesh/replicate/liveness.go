package replicate

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sledmesh/sledmesh/internal/platform/wake"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// A member knows first-hand only about those that it is connected to. Hubs tell the others: each
// hub sends its sightings to the other hubs, and those together with theirs to its spokes.

// livenessPace is the least time between two reports on a link that is not crowded.
const livenessPace = 20 * time.Millisecond

// liveness counts the changes in what this node knows of the members.
type liveness struct {
	firstHand, secondHand atomic.Uint64
	changed               wake.Signal

	mu     sync.Mutex // orders the reports
	number uint64
}

// sightings is a hub's last report.
type sightings struct {
	instance, number uint64
	received         time.Time
	byID             map[string]*wire.Sighting
}

// sighted records a change in a member that this node is connected to, or was.
func (r *Replicator) sighted() {
	r.liveness.firstHand.Add(1)
	r.liveness.changed.Fire()
}

// sightingOf returns what the member, a hub that is up, last said of an adoption. It may be nil.
func (l *link) sightingOf(id string) *wire.Sighting {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.health != up {
		return nil
	}
	return l.sightings.byID[id]
}

// hearsay returns the best that the hubs have said of an adoption, and false if none has said anything.
func (r *Replicator) hearsay(id string) (best PeerStatus, found bool) {
	for _, hub := range r.hubs() {
		seen := hub.sightingOf(id)
		if seen == nil {
			continue
		}
		hub.mu.Lock()
		age, skew := time.Since(hub.sightings.received), hub.report.skew
		hub.mu.Unlock()
		status := PeerStatus{
			Up:      seen.GetUp(),
			Contact: r.Now().Add(-age - time.Duration(seen.GetSilentNanos())),
			Lag:     seen.GetLag(), Ahead: seen.GetAhead(),
			Skew:    skew + time.Duration(seen.GetSkewNanos()),
			Version: seen.GetVersion(), Problem: seen.GetProblem(),
			CatchingUp: seen.GetCatchingUp(), Erased: seen.GetErasedDigest(),
			DiskFull: seen.GetDiskFull(), Conflict: seen.GetConflict() && age < conflictTime,
		}
		if !found || status.Up && !best.Up || status.Up == best.Up && status.Contact.After(best.Contact) {
			best, found = status, true
		}
	}
	return best, found
}

// withHearsay completes the status of a member that this node is not connected to.
func (l *link) withHearsay(own PeerStatus) PeerStatus {
	if own.Up || l.kind == hubToHub {
		return own
	}
	heard, found := l.r.hearsay(l.peer().ID)
	if !found || !heard.Up && own.Contact.After(heard.Contact) {
		return own
	}
	if heard.Up && own.Problem != "" {
		own.Problem = "it is reached through another hub, since this node cannot connect to it: " + own.Problem
	}
	heard.Problem = cmp.Or(own.Problem, heard.Problem)
	return heard
}

// IsAway reports whether a name belongs to a spoke that is not up.
func (r *Replicator) IsAway(name string) bool {
	m, _ := r.Roster.View().Named(name)
	l := (*r.links.Load())[m.ID]
	return l != nil && m.OutboundOnly() && !l.isUp()
}

// isUp reports whether the member is connected to this node, or to a hub that can pass on its writes.
func (l *link) isUp() bool {
	if l.is(up) || l.kind == hubToHub {
		return l.is(up)
	}
	id := l.peer().ID
	for _, hub := range l.r.hubs() {
		if hub.sightingOf(id).GetUp() {
			return true
		}
	}
	return false
}

// Conflicted reports whether a hub has heard from two processes with this node's key in the last minute.
func (r *Replicator) Conflicted() bool {
	self, _ := r.hearsay(r.Roster.View().Self.ID)
	return r.spoke && self.Conflict
}

// livenessReport returns this node's sightings for l's member. Only a spoke is told what other hubs have said.
func (l *link) livenessReport() *wire.Liveness {
	r := l.r
	r.liveness.mu.Lock()
	defer r.liveness.mu.Unlock()
	r.liveness.number++
	report := &wire.Liveness{Number: r.liveness.number}
	for id, other := range *r.links.Load() {
		status := other.connectionStatus()
		connected := status.Up
		if l.kind == hubToSpoke {
			status = other.withHearsay(status)
		}
		if status.Contact.IsZero() {
			continue
		}
		report.Members = append(report.Members, &wire.Sighting{
			Adoption: id, Up: status.Up, SecondHand: status.Up && !connected,
			SilentNanos: int64(r.Now().Sub(status.Contact)), SkewNanos: int64(status.Skew),
			Lag: status.Lag, Ahead: status.Ahead, Version: status.Version, Problem: strings.ToValidUTF8(status.Problem,
				"?"),
			DiskFull: status.DiskFull, Conflict: status.Conflict, CatchingUp: status.CatchingUp,
			ErasedDigest: status.Erased,
		})
	}
	return report
}

// noteLiveness keeps a report of the member's, unless a later one has overtaken it.
func (l *link) noteLiveness(instance uint64, report *wire.Liveness) {
	next := sightings{instance, report.GetNumber(), time.Now(), map[string]*wire.Sighting{}}
	for _, seen := range report.GetMembers() {
		next.byID[seen.GetAdoption()] = seen
	}
	l.mu.Lock()
	last := l.sightings
	if last.instance != instance || last.number < next.number {
		l.sightings = next
	}
	l.mu.Unlock()
	if !sameNews(last.byID, next.byID) {
		l.r.liveness.secondHand.Add(1)
		l.r.liveness.changed.Fire()
		l.r.changed.Fire()
	}
}

// sameNews reports whether two reports differ only in figures that are always changing.
func sameNews(a, b map[string]*wire.Sighting) bool {
	return maps.EqualFunc(a, b, func(a, b *wire.Sighting) bool {
		return a.GetUp() == b.GetUp() && a.GetDiskFull() == b.GetDiskFull() && a.GetConflict() == b.GetConflict() &&
			a.GetErasedDigest() == b.GetErasedDigest()
	})
}

// pushLiveness keeps the member told of this hub's sightings, while the cluster has spokes.
func (l *link) pushLiveness(ctx context.Context) {
	known := &l.r.liveness
	var sent, sentTo uint64 // a count of changes, and the process that has them
	var retry backoff
	for ctx.Err() == nil {
		linkChanged, newsChanged := l.changed.Next(), known.changed.Next()
		changes, instance := known.firstHand.Load(), l.process()
		if l.kind == hubToSpoke {
			changes += known.secondHand.Load()
		}
		if !l.is(up) || !l.r.hasSpokes() {
			await(ctx, linkChanged, nil)
			continue
		}
		if changes == sent && instance == sentTo {
			await(ctx, linkChanged, newsChanged)
			continue
		}
		call := &wire.ExchangeRequest_Liveness{Liveness: l.livenessReport()}
		if _, err := l.call(ctx, dataTimeout, &wire.ExchangeRequest{Call: call}); err != nil {
			sleep(ctx, retry.next(), nil)
			continue
		}
		sent, sentTo, retry = changes, instance, 0
		sleep(ctx, l.restOr(livenessPace), nil)
	}
}

// restOr is the pause between two pushes of news that can wait: usual, unless the link is crowded.
func (l *link) restOr(usual time.Duration) time.Duration {
	if l.crowded() {
		return l.pace() / 4
	}
	return usual
}

// askLiveness gets a current report from the member, if it is a hub and the cluster has spokes.
func (l *link) askLiveness(ctx context.Context) error {
	if l.kind != spokeToHub && (l.kind != hubToHub || !l.r.hasSpokes()) {
		return nil
	}
	call := &wire.ExchangeRequest_AskLiveness{AskLiveness: true}
	resp, err := l.call(ctx, l.helloTimeout(), &wire.ExchangeRequest{Call: call})
	if err == nil {
		l.noteLiveness(resp.GetInstance(), resp.GetLiveness())
	}
	return err
}

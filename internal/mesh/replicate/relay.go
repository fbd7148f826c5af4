package replicate

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// A sled pushes its events to the members that it is connected to. Hubs relay them to the rest:
// every log to the spokes that ask for that, and a spoke's log to the hubs that it is not
// connected to. Like a push, a relay is only for speed.

// Each relay costs its receiver a sync, so with many spokes a hub sends each of them several events at once.
const (
	relayRestPerMember = 1500 * time.Microsecond
	longestRelayRest   = 300 * time.Millisecond
	// fewEvents is as many as are likely to be waiting for the next relay.
	fewEvents = 64
)

// relayRest is the pause between two relays on a link. It adds up to a tenth at random, so that links which
// a stall has brought into step drift apart again.
func (l *link) relayRest() time.Duration {
	rest := min(relayRestPerMember*time.Duration(len(*l.r.links.Load())), longestRelayRest)
	return rest + rand.N(rest/10+1)
}

// awaitRelay gives a spoke's hub the time to relay the few events that a hello has shown it to lack.
// Repair would fetch and sync each sled's by themselves.
func (l *link) awaitRelay(ctx context.Context) {
	if l.kind != spokeToHub || !l.crowded() {
		return
	}
	if ahead := l.connectionStatus().Ahead; ahead > 0 && ahead <= fewEvents {
		sleep(ctx, l.relayRest()*5/4, nil)
	}
}

// noteWantsRelay records what the member's hello, or its answer to one, asks for.
func (l *link) noteWantsRelay(theirs *wire.Status) {
	if l.fed.Swap(theirs.GetWantsRelay()) != theirs.GetWantsRelay() {
		l.changed.Fire()
	}
}

// relays reports whether this node passes others' writes on to the member.
func (l *link) relays() bool {
	return (l.kind == hubToSpoke && l.fed.Load() || l.kind == hubToHub && l.r.hasSpokes()) && l.takesData()
}

// relaysFrom reports whether the member depends on this node for what a sled writes.
func (l *link) relaysFrom(sled string) bool {
	if l.kind == hubToSpoke {
		return sled != l.peer().Name
	}
	m, _ := l.r.Roster.View().Named(sled)
	writer := (*l.r.links.Load())[m.ID]
	return writer != nil && writer.kind == hubToSpoke && writer.is(up) && !l.sightingOf(m.ID).GetUp()
}

// relayEvents sends the member what arrives in the logs.
func (l *link) relayEvents(ctx context.Context) {
	var sent *logHeads // nil if it is not known what the member lacks
	var retry backoff
	var last time.Time // when the last relay began
	for ctx.Err() == nil {
		linkChanged := l.changed.Next()
		if !l.relays() {
			sent = nil
			await(ctx, linkChanged, nil)
			continue
		}
		now, start := l.r.heads(), time.Now()
		push := l.eventsBetween(sent, now)
		sent = now
		if len(push.GetRelayed()) > 0 || push.GetIncomplete() {
			if _, err := l.push(ctx, push); err != nil {
				sent = nil
				sleep(ctx, retry.next(), nil)
				continue
			}
			rest := l.relayRest()
			if start.Sub(last) > 2*rest { // after a lull all links have sent at once, so spread them out
				rest = rand.N(rest + 1)
			}
			retry, last = 0, start
			sleep(ctx, rest-time.Since(start), l.hurry)
		}
		await(ctx, linkChanged, now.outdated)
	}
}

// eventsBetween returns one batch of the events that the logs have gained. It leaves the rest to repair.
func (l *link) eventsBetween(before, now *logHeads) *wire.Push {
	push, room := &wire.Push{Incomplete: true}, int(l.batch.Load())
	if before == nil {
		return push
	}
	for sled, h := range now.bySled {
		old := before.bySled[sled].tips
		if slices.Equal(h.tips, old) || !l.relaysFrom(sled) {
			continue
		}
		var spans []crdt.Span
		l.r.Store.View(func(logs map[string]*crdt.Log) { spans = logs[sled].After(old, 0) })
		for _, span := range spans {
			seg, err := l.r.Store.Fetch(&wire.Log{Sled: sled}, span.Run, span.First, room)
			if err != nil || len(seg.GetRecords()) == 0 {
				return push
			}
			push.Relayed = append(push.Relayed, seg)
			room -= len(seg.GetRecords())
			if room <= 0 {
				return push
			}
		}
	}
	push.Incomplete = false
	return push
}

// takeRelayed stores relayed events, and leaves to repair those that do not follow what this replica holds.
func (l *link) takeRelayed(push *wire.Push) error {
	gap, err := l.r.Store.PutAll(push.GetRelayed())
	if gap || push.GetIncomplete() {
		l.helloSoon()
	}
	return l.r.countRefused(err)
}

// await waits until one of two channels is closed, or ctx ends.
func await(ctx context.Context, a, b <-chan struct{}) {
	select {
	case <-a:
	case <-b:
	case <-ctx.Done():
	}
}

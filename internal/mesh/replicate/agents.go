package replicate

import (
	"context"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/wire"
)

const (
	// agentPace is the least time between two pushes of agents' reports.
	agentPace = 50 * time.Millisecond
	// agentsPerPush keeps a push under about 256 KiB.
	agentsPerPush = 200
)

// Agents is what this node knows of the cluster's agents. That lives in memory, so it needs no repair:
// each member sends its own agents' reports, and sends them all again to a member that has restarted.
// Hubs also relay reports from and to spokes.
type Agents interface {
	// Changed is closed when a report next arrives.
	Changed() <-chan struct{}
	// Since returns up to most of the reports that arrived after a version and that send accepts, and the
	// version to go on from. relayed says that a report came through a hub.
	Since(version uint64, most int, send func(sled string, relayed bool) bool) ([]*wire.Presence, uint64)
	// Merge takes in reports from another member.
	Merge(sender string, reports []*wire.Presence) error
}

// sendsReport reports whether it is this node's job to tell the member of a sled's agents.
func (l *link) sendsReport(sled string, relayed bool) bool {
	switch {
	case sled == l.r.Store.Name():
		return true
	case l.kind == hubToSpoke:
		return sled != l.peer().Name
	case l.kind == hubToHub && !relayed:
		m, _ := l.r.Roster.View().Named(sled)
		return m.Active() && m.ID != "" && m.OutboundOnly()
	}
	return false
}

// pushAgents keeps the member told of the agents.
func (l *link) pushAgents(ctx context.Context) {
	agents := l.r.handlers.Agents
	var sent, sentTo uint64 // a version, and the process that has it
	var retry backoff
	for ctx.Err() == nil {
		reported, linkChanged := agents.Changed(), l.changed.Next()
		if instance := l.process(); instance != sentTo {
			sent, sentTo = 0, instance
		}
		if !l.is(up) || !slices.Contains(l.features(), feature.Work) || l.kind == hubToSpoke && !l.fed.Load() {
			await(ctx, linkChanged, nil)
			continue
		}
		reports, version := agents.Since(sent, agentsPerPush, l.sendsReport)
		if len(reports) == 0 {
			sent = version
			await(ctx, linkChanged, reported)
			continue
		}
		call := &wire.ExchangeRequest_Agents{Agents: &wire.Agents{Reports: reports}}
		if _, err := l.callData(ctx, &wire.ExchangeRequest{Call: call}); err != nil {
			sleep(ctx, retry.next(), nil)
			continue
		}
		sent, retry = version, 0
		rest := agentPace
		if l.kind == hubToSpoke && len(reports) < agentsPerPush {
			rest = l.restOr(rest)
		}
		sleep(ctx, rest, nil)
	}
}

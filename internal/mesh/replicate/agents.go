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
type Agents interface {
	// Changed is closed when one of this node's own agents next reports.
	Changed() <-chan struct{}
	// Since returns up to most of their reports that came after a version, and the version of the last.
	Since(version uint64, most int) ([]*wire.Presence, uint64)
	// Merge takes in reports that were made to another member.
	Merge(sled string, reports []*wire.Presence) error
}

// pushAgents keeps the member told of this node's agents.
func (l *link) pushAgents(ctx context.Context) {
	agents := l.r.handlers.Agents
	var sent, sentTo uint64 // a version, and the process that has it
	var retry backoff
	for ctx.Err() == nil {
		reported, peersChanged := agents.Changed(), l.r.Changed()
		l.mu.Lock()
		if l.instance != sentTo {
			sent, sentTo = 0, l.instance
		}
		l.mu.Unlock()
		reports, version := agents.Since(sent, agentsPerPush)
		if len(reports) == 0 || !l.is(up) || !slices.Contains(l.features(), feature.Work) {
			select {
			case <-reported:
			case <-peersChanged:
			case <-ctx.Done():
			}
			continue
		}
		call := &wire.ExchangeRequest_Agents{Agents: &wire.Agents{Reports: reports}}
		if _, err := l.callData(ctx, &wire.ExchangeRequest{Call: call}); err != nil {
			sleep(ctx, retry.next(), nil)
			continue
		}
		sent, retry = version, 0
		sleep(ctx, agentPace, nil)
	}
}

package sim

import (
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/service/retention"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// rule names something that the product does, and that a test can take away to see the checker fail.
type rule string

const (
	countsExpired rule = "a reader is told how many events it has missed"
	keepsOnlyCopy rule = "an only copy does not expire"
	takesFloors   rule = "a member takes the others' floors"
	takesStories  rule = "a member takes the state of stories whose events it has missed"
	takesMail     rule = "a member takes expired mail that waits"
	redactsOnWake rule = "a member applies the redactions that others have made"
)

// everyoneHolds says that the other members hold whatever this one does.
type everyoneHolds struct {
	retention.Peers
	store *store.Store
}

func (e everyoneHolds) Copies() crdt.Marks { return e.store.Heads() }

// retentionOf returns a node's service, unless the rule of only copies is taken away.
func (g *purge) retentionOf(p *process) *retention.Service {
	if g.without != keepsOnlyCopy {
		return p.Retention
	}
	opts := p.Retention.Options
	opts.Peers, opts.Metrics = everyoneHolds{p.Peers, p.Store}, nil
	return retention.New(opts)
}

// spoil takes out of a member's answer what the missing rule needs. g may be nil.
func (g *purge) spoil(far *process, resp *wire.ExchangeResponse) {
	switch {
	case g == nil:
	case g.without == takesFloors:
		for _, h := range resp.GetHello().GetLogs() {
			h.Floor, h.StoryFloor = nil, nil
		}
	case g.without == redactsOnWake && far.machine.host == 1:
		far.Store.SetRedactions(nil, 0)
	case resp.GetRemains() != nil && (g.without == takesStories || g.without == takesMail):
		resp.Remains.Events = slices.DeleteFunc(resp.Remains.Events, func(seg *wire.Segment) bool {
			e, _ := store.UnpackEvent(seg)
			return (e.Mail != nil) == (g.without == takesMail)
		})
	}
}

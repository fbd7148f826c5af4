package replicate

import (
	"context"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Replica is the store as the services see it. On a spoke it makes up for the sessions that are not there.
type Replica struct {
	*store.Store
	r *Replicator
}

// Replica returns the store for the services.
func (r *Replicator) Replica() Replica { return Replica{r.Store, r} }

// Peek is Store.Peek. For a session that a spoke does not hold, it returns a hub's copy if a hub
// answers. The spoke does not keep that.
func (p Replica) Peek(key entity.Key) (entity.State, error) {
	st, err := p.Store.Peek(key)
	if err != nil || !p.r.spoke || !key.IsSession() || !st.Blank() {
		return st, err
	}
	if theirs := p.r.HubsCopy(key); theirs != nil {
		err = p.r.countRefused(st.MergeCopy(theirs, p.MergeMarks))
	}
	return st, err
}

// HubsCopy returns an entity as the first hub that answers has it, or nil.
func (r *Replicator) HubsCopy(key entity.Key) *wire.Entity {
	for _, hub := range r.hubs() {
		if hub.is(down) {
			continue
		}
		get := &wire.ExchangeRequest_Get{Get: &wire.Get{Keys: []string{string(key)}}}
		resp, err := hub.callUntilSilent(r.ctx, &wire.ExchangeRequest{Call: get})
		if err == nil && len(resp.GetEntities()) == 1 {
			return resp.GetEntities()[0]
		}
	}
	return nil
}

// Obtain copies a session and its transcript from a hub, if this node is a spoke that does not hold
// it yet. The hubs keep that copy current from then on. If no hub answers, nothing changes.
func (p Replica) Obtain(ctx context.Context, key entity.Key) {
	if st, err := p.Store.Peek(key); err != nil || !p.r.spoke || !st.Blank() {
		return
	}
	for _, hub := range p.r.hubs() {
		if !hub.is(down) && hub.pullKeys(ctx, []string{string(key)}) == nil {
			break
		}
	}
	for _, hub := range p.r.hubs() {
		hub.helloSoon() // from which it learns what this node holds
	}
}

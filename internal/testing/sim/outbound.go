package sim

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// In some seeds some of the members are outbound-only. Every fault applies to them as to the others.

// chooseOutboundOnly decides which hosts cannot be dialled. The first always can.
func (p *plan) chooseOutboundOnly() {
	rng := rand.New(rand.NewPCG(p.seed, 4))
	if !chance(rng, 40) {
		return
	}
	percent := oneOf(rng, 30, 60, 100)
	for host := 1; host < maxMachines; host++ {
		p.outboundOnly[host] = chance(rng, percent)
	}
}

// tunnel is a connection that an outbound-only process has opened to a hub. Each end can close it,
// and the other finds out only when the news has travelled.
type tunnel struct {
	spoke, hub       *transport
	spokeEnd, hubEnd *conn
	// used says that a call has been answered in it. world.mu guards it.
	used bool
}

// accept is called on a hub for each call that comes through a tunnel. It returns nil if the hub has closed that.
func (t *transport) accept(from *transport, c *conn) *tunnel {
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	if c.tunnel == nil {
		c.tunnel = &tunnel{spoke: from, hub: t, spokeEnd: c, hubEnd: t.dial()}
		t.w.wg.Go(c.tunnel.awaitEnd)
	}
	if c.tunnel.hub != t || c.tunnel.hubEnd.ctx.Err() != nil {
		return nil
	}
	t.tunnels = slices.Insert(slices.DeleteFunc(t.tunnels, c.tunnel.is), 0, c.tunnel)
	return c.tunnel
}

func (tn *tunnel) is(other *tunnel) bool { return tn == other }

// awaitEnd tells one end of the tunnel when the other has closed it.
func (tn *tunnel) awaitEnd() {
	closer, told, end := tn.spoke, tn.hub, tn.hubEnd
	select {
	case <-tn.spokeEnd.ctx.Done():
	case <-tn.hubEnd.ctx.Done():
		closer, told, end = tn.hub, tn.spoke, tn.spokeEnd
	}
	w := told.w
	_ = w.travel(end, closer.from.machine.host, told.from.machine.host) // a reset says the same
	var tell bool
	w.locked(func() {
		tell = tn.used && end.ctx.Err() == nil
		tn.hub.tunnels = slices.DeleteFunc(tn.hub.tunnels, tn.is)
	})
	end.drop()
	if tell {
		w.run(told.from.machine, longTimeout, func(_ context.Context, p *process) error {
			p.Peers.Lost(closer.from.machine.name)
			return nil
		})
	}
}

// tunnelOf returns the open tunnel that a member has used last, or nil.
func (t *transport) tunnelOf(m roster.Member) (found *tunnel) {
	t.w.locked(func() {
		i := slices.IndexFunc(t.tunnels, func(tn *tunnel) bool {
			return tn.spoke.key.Equal(m.Key) && tn.hubEnd.ctx.Err() == nil
		})
		if i >= 0 && !t.from.dead {
			found = t.tunnels[i]
		}
	})
	return found
}

// callBack runs serve on an outbound-only member, through its tunnel.
func (t *transport) callBack(ctx context.Context, to roster.Member, serve func(context.Context, *process) error) error {
	tn := t.tunnelOf(to)
	if tn == nil {
		return replicate.ErrNotConnected
	}
	return t.await(ctx, tn.hubEnd, tn.spoke.from.machine.host, func(ctx context.Context, far *process) error {
		if tn.spokeEnd.ctx.Err() != nil {
			return errReset
		}
		return serve(ctx, far)
	})
}

// countPassedOn counts the calls that show that hubs do their work.
func (w *world) countPassedOn(req *wire.ExchangeRequest) {
	switch {
	case req.GetFrom() != "" && req.GetHandOver() != nil:
		w.count("a hub passed a hand-over on")
	case req.GetFrom() != "" && req.GetAppend() != nil:
		w.count("a hub passed an append on")
	case req.GetPush().GetRelayed() != nil:
		w.count("a hub relayed events")
	}
}

// followHub gives the outbound-only members a hub's new address, as a host name would. The hub cannot dial them.
func (w *world) followHub(hub *machine) {
	for _, m := range w.machines {
		if m.outboundOnly && !hub.outboundOnly {
			w.run(m, longTimeout, func(_ context.Context, p *process) error {
				p.Peers.AddSeed(hub.address())
				return nil
			})
		}
	}
}

// freeName does what the refusal of a join tells an operator to do, if m's name belongs to
// its earlier, outbound-only self.
func (w *world) freeName(m, via *machine) {
	taken := false
	w.locked(func() {
		if via.running() {
			holder, ok := via.process.Roster.View().Named(m.name)
			taken = ok && holder.Active() && holder.OutboundOnly() && !holder.Key.Equal(m.disk.key)
		}
	})
	if taken {
		w.retireThrough(via, m.name)
	}
}

// ownerHolds reports whether an outbound-only member logged a run and still holds it. If two machines have
// its key, either may be the one that is asked. w.mu is held.
func (w *world) ownerHolds(peer roster.Member, run runID) bool {
	asked := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return !peer.Key.Equal(m.disk.key) })
	lacks := func(m *machine) bool { return !w.holds(m, run) }
	return peer.Name == run.sled && len(asked) > 0 && !slices.ContainsFunc(asked, lacks)
}

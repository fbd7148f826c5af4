package enginetest

import (
	"context"
	"crypto/ed25519"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Filter sees each call between two members before it is served. It may wait, or change the
// request. If it returns an error, the call fails with that.
type Filter func(ctx context.Context, from, to string, req *wire.ExchangeRequest) error

// SetFilter replaces the network's filter. nil lets every call through.
func (c *Cluster) SetFilter(f Filter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.filter = f
}

// ErrRefused is the error of a call to a member that is stopped or cut off.
var ErrRefused = errors.New("connection refused")

// Cut refuses the calls between the named members and the others, until the next SetFilter.
func (c *Cluster) Cut(names ...string) {
	c.SetFilter(func(_ context.Context, from, to string, _ *wire.ExchangeRequest) error {
		if slices.Contains(names, from) != slices.Contains(names, to) {
			return ErrRefused
		}
		return nil
	})
}

// Silence leaves the calls to and from a member unanswered, until the next SetFilter.
func (c *Cluster) Silence(name string) {
	c.SetFilter(func(ctx context.Context, from, to string, _ *wire.ExchangeRequest) error {
		if from == name || to == name {
			<-ctx.Done()
		}
		return ctx.Err()
	})
}

// transport is a member's replicate.Transport. It calls the other member's methods directly.
type transport struct {
	from *Member
	key  ed25519.PublicKey
}

// enter finds the running member at an address. The caller must end with its serving.Done.
func (c *Cluster) enter(address string) (*Member, error) {
	return c.enterFirst(func(m *Member) bool { return address != "" && m.address() == address })
}

// reach is enter for a call to a member, which must have a tunnel to the caller if it is outbound-only.
func (t transport) reach(to roster.Member) (*Member, error) {
	c := t.from.cluster
	if !to.OutboundOnly() {
		c.mu.Lock()
		t.from.tunnels[to.Name] = true
		c.mu.Unlock()
		return c.enter(to.PeerAddress)
	}
	m, err := c.enterFirst(func(m *Member) bool {
		return m.tunnels[t.from.Name] && m.Roster.View().Self.Key.Equal(to.Key)
	})
	if err != nil {
		return nil, replicate.ErrNotConnected
	}
	return m, nil
}

func (c *Cluster) enterFirst(matches func(*Member) bool) (*Member, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.members {
		if m.running && matches(m) {
			m.serving.Add(1)
			return m, nil
		}
	}
	return nil, ErrRefused
}

func (t transport) Call(
	ctx context.Context, to roster.Member, req *wire.ExchangeRequest,
) (*wire.ExchangeResponse, error) {
	c := t.from.cluster
	req = proto.CloneOf(req)
	c.mu.Lock()
	filter := c.filter
	c.mu.Unlock()
	if filter != nil {
		if err := filter(ctx, t.from.Name, to.Name, req); err != nil {
			return nil, err
		}
	}
	far, err := t.reach(to)
	if err != nil {
		return nil, err
	}
	defer far.serving.Done()
	resp := far.Peers.Serve(ctx, t.key, req)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return proto.CloneOf(resp), nil
}

func (t transport) Reset(to roster.Member) {
	t.from.cluster.mu.Lock()
	defer t.from.cluster.mu.Unlock()
	delete(t.from.tunnels, to.Name)
}

func (t transport) Identify(_ context.Context, address string) (ed25519.PublicKey, error) {
	far, err := t.from.cluster.enter(address)
	if err != nil {
		return nil, err
	}
	defer far.serving.Done()
	return far.Roster.View().Self.Key, nil
}

func (t transport) Adopt(ctx context.Context, to roster.Token, req *wire.AdoptRequest) (*wire.AdoptResponse, error) {
	far, err := t.from.cluster.enter(to.Address)
	if err != nil {
		return nil, err
	}
	defer far.serving.Done()
	return far.Peers.Adopt(ctx, t.key, req)
}

package peer

import (
	"context"
	"crypto/ed25519"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/wire"
)

const (
	// openTimeout bounds the opening of a tunnel. That outlasts the call that began it, so that even
	// a line which is too slow for a handshake within one hello gets its tunnel.
	openTimeout = 4 * time.Second
	// maxTunnels bounds one member's tunnels to a hub. It has several if its address has changed
	// unnoticed, or if a copy of it is running.
	maxTunnels = 4
)

// opening is an outbound-only node's tunnel to one hub, or the attempt to open it.
type opening struct {
	done chan struct{}
	// These are set before done is closed.
	tunnel *tunnel
	err    error
}

// tunnelTo returns this node's tunnel to a hub, and opens one if need be.
func (c *Client) tunnelTo(ctx context.Context, hub roster.Member) (*tunnel, error) {
	at := target{hub.PeerAddress, string(hub.Key)}
	c.mu.Lock()
	o := c.opened[at]
	if o == nil && c.ctx.Err() == nil {
		o = &opening{done: make(chan struct{})}
		c.opened[at] = o
		c.wg.Go(func() { c.runTunnel(at, o) })
	}
	c.mu.Unlock()
	if o == nil {
		return nil, replicate.ErrNotConnected
	}
	select {
	case <-o.done:
		return o.tunnel, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// runTunnel opens a tunnel, and serves it until it ends.
func (c *Client) runTunnel(at target, o *opening) {
	forget := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		current := c.opened[at] == o
		if current {
			delete(c.opened, at)
		}
		return current
	}
	o.tunnel, o.err = c.openTunnel(at)
	if o.err != nil {
		forget()
		close(o.done)
		return
	}
	close(o.done)
	go func() {
		<-o.tunnel.session.CloseChan()
		if forget() {
			c.reportLost(o.tunnel)
		}
	}()
	o.tunnel.serve(c.r, func() {})
}

func (c *Client) openTunnel(at target) (*tunnel, error) {
	cc, err := c.open(at.address, ed25519.PublicKey(at.key))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(withProtocol(c.ctx, true))
	context.AfterFunc(ctx, func() { _ = cc.Close() })
	timeout := time.AfterFunc(openTimeout, cancel)
	stream, err := wire.NewPeerServiceClient(cc).Tunnel(ctx)
	if !timeout.Stop() {
		return nil, errors.New("no answer in " + openTimeout.String())
	}
	if err != nil {
		defer cancel()
		return nil, errors.New(cc.Cause(err).Error())
	}
	p := &pipe{
		send: func(data []byte) error { return stream.Send(&wire.TunnelRequest{Data: data}) },
		recv: func() ([]byte, error) {
			resp, err := stream.Recv()
			return resp.GetData(), err
		},
		end: cancel,
	}
	return newTunnel(p, ed25519.PublicKey(at.key), yamux.Client), nil
}

// reportLost has the link to the other end of a tunnel find out what has happened. A tunnel that
// never worked is left to the link's own pauses between tries.
func (c *Client) reportLost(t *tunnel) {
	if m, known := c.r.Roster.View().WithKey(t.key); known && t.used.Load() {
		c.r.Lost(m.Name)
	}
}

// Tunnel serves an outbound-only member's tunnel.
func (s *server) Tunnel(stream wire.PeerService_TunnelServer) error {
	key, err := s.caller(stream.Context())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	c := s.client
	t := newTunnel(&pipe{
		send: func(data []byte) error { return stream.Send(&wire.TunnelResponse{Data: data}) },
		recv: func() ([]byte, error) {
			req, err := stream.Recv()
			return req.GetData(), err
		},
		end: cancel, // Only the return of this function can end a server's stream.
	}, key, yamux.Server)
	c.wg.Go(func() { t.serve(c.r, func() { c.prefer(t) }) })
	<-ctx.Done()
	if c.forget(t) {
		c.reportLost(t)
	}
	return nil
}

// prefer makes t the tunnel for calls to its member, because the member has just used it.
func (c *Client) prefer(t *tunnel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	tunnels := c.accepted[string(t.key)]
	if len(tunnels) > 0 && tunnels[0] == t || t.forgotten {
		return
	}
	tunnels = slices.DeleteFunc(tunnels, func(other *tunnel) bool { return other == t })
	tunnels = slices.Insert(tunnels, 0, t)
	if len(tunnels) > maxTunnels {
		tunnels[maxTunnels].close()
	}
	c.accepted[string(t.key)] = tunnels
}

// forget drops a tunnel that a hub has accepted, and reports whether that was still to do.
func (c *Client) forget(t *tunnel) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	key, before := string(t.key), t.forgotten
	t.forgotten = true
	c.accepted[key] = slices.DeleteFunc(c.accepted[key], func(other *tunnel) bool { return other == t })
	if len(c.accepted[key]) == 0 {
		delete(c.accepted, key)
	}
	return !before
}

// tunnelFrom returns the tunnel that an outbound-only member has used last.
func (c *Client) tunnelFrom(m roster.Member) (*tunnel, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if tunnels := c.accepted[string(m.Key)]; len(tunnels) > 0 {
		return tunnels[0], nil
	}
	return nil, replicate.ErrNotConnected
}

// closeTunnel ends the tunnel that calls to a member use, if there is one.
func (c *Client) closeTunnel(m roster.Member) {
	if t, err := c.tunnelFrom(m); err == nil && m.OutboundOnly() {
		c.forget(t)
		t.close()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	at := target{m.PeerAddress, string(m.Key)}
	if o := c.opened[at]; o != nil {
		select {
		case <-o.done:
			delete(c.opened, at)
			o.tunnel.close()
		default:
		}
	}
}

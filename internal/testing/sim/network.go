package sim

import (
	"context"
	"crypto/ed25519"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/platform/wake"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// network is the condition of each direction between hosts.
type network struct {
	links   [maxMachines][maxMachines]condition
	changed wake.Signal
}

type condition struct {
	cut cut
	// lossPercent of the messages break their connection.
	lossPercent int
	// delay is the most that a message takes beyond the usual.
	delay time.Duration
}

// cut is the way in which a link is down, if it is.
type cut string

const (
	open cut = ""
	// silent holds messages as TCP does: they arrive when the link returns, unless their connection was dropped.
	silent  cut = "silent"
	refused cut = "refused"
)

var errReset = errors.New("connection reset")

func (w *world) setLink(from, to int, c condition) {
	w.locked(func() { w.network.links[from][to] = c })
	w.network.changed.Fire()
}

// split cuts the hosts whose bits are set in side from the others, and makes every other link work.
func (w *world) split(side int, how cut) {
	w.locked(func() {
		for from := range maxMachines {
			for to := range maxMachines {
				w.network.links[from][to] = condition{}
				if side>>from&1 != side>>to&1 {
					w.network.links[from][to].cut = how
				}
			}
		}
	})
	w.network.changed.Fire()
}

// travel takes one message from one host to another, or fails as its connection would.
func (w *world) travel(c *conn, from, to int) error {
	for {
		changed := w.network.changed.Next()
		w.mu.Lock()
		link := w.network.links[from][to]
		lost := chance(w.rng, link.lossPercent)
		takes := time.Duration(1+w.rng.IntN(4)) * 250 * time.Microsecond
		takes += time.Duration(w.rng.Int64N(int64(link.delay) + 1))
		w.mu.Unlock()
		if link.cut != silent {
			time.Sleep(takes)
			if lost || link.cut == refused {
				return errReset
			}
			return nil
		}
		select {
		case <-changed:
		case <-c.ctx.Done():
			return errReset
		}
	}
}

// transport is one process's replicate.Transport.
type transport struct {
	w    *world
	from *process
	key  ed25519.PublicKey

	mu    sync.Mutex
	conns map[string]*conn
	// tunnels are those that a hub has accepted, the last used first. world.mu guards them.
	tunnels []*tunnel
}

type conn struct {
	ctx  context.Context
	drop context.CancelFunc
	// tunnel is set once an outbound-only process's connection has reached its hub. world.mu guards it.
	tunnel *tunnel
}

// dial returns a new connection. As in peer.Client, Identify and Adopt each use their own, which Reset does not drop.
func (t *transport) dial() *conn {
	ctx, drop := context.WithCancel(t.from.ctx)
	return &conn{ctx: ctx, drop: drop}
}

func (t *transport) conn(name string) *conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conns[name] == nil || t.conns[name].ctx.Err() != nil {
		t.conns[name] = t.dial()
	}
	return t.conns[name]
}

func (t *transport) Reset(to roster.Member) {
	if tn := t.tunnelOf(to); tn != nil && to.OutboundOnly() {
		tn.hubEnd.drop()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.conns[to.PeerAddress+string(to.Key)]; c != nil {
		c.drop()
		delete(t.conns, to.PeerAddress+string(to.Key))
	}
}

func (t *transport) Call(
	ctx context.Context, to roster.Member, req *wire.ExchangeRequest,
) (*wire.ExchangeResponse, error) {
	req = proto.CloneOf(req)
	var resp *wire.ExchangeResponse
	serve := func(ctx context.Context, far *process) error {
		// This may be the question from which the caller concludes that a run is lost.
		if fetch := req.GetFetch(); fetch.GetLog().GetSled() != "" {
			t.w.locked(func() { t.w.noteIfLost(t.from, runID{fetch.GetLog().GetSled(), fetch.GetRun()}) })
		}
		t.w.countPassedOn(req)
		resp = proto.CloneOf(far.Peers.Serve(ctx, t.key, req))
		t.w.purge.spoil(far, resp)
		return nil
	}
	if to.OutboundOnly() {
		if err := t.callBack(ctx, to, serve); err != nil {
			return nil, err
		}
		return resp, nil
	}
	c := t.conn(to.PeerAddress + string(to.Key))
	err := t.roundTrip(ctx, c, to.PeerAddress, to.Key, func(ctx context.Context, far *process) error {
		if t.from.address != "" || far.Peers.Admit(t.key) != nil {
			return serve(ctx, far)
		}
		tn := far.transport.accept(t, c)
		if tn == nil {
			return errReset
		}
		err := serve(ctx, far)
		t.w.locked(func() { tn.used = tn.used || resp.GetError() == nil })
		return err
	})
	if err != nil {
		return nil, err
	}
	return resp, nil
}

func (t *transport) Identify(ctx context.Context, address string) (ed25519.PublicKey, error) {
	var key ed25519.PublicKey
	serve := func(_ context.Context, far *process) error {
		key = far.Roster.View().Self.Key
		return nil
	}
	if err := t.roundTrip(ctx, t.dial(), address, nil, serve); err != nil {
		return nil, err
	}
	return key, nil
}

func (t *transport) Adopt(ctx context.Context, to roster.Token, req *wire.AdoptRequest) (*wire.AdoptResponse, error) {
	var resp *wire.AdoptResponse
	serve := func(ctx context.Context, far *process) (err error) {
		resp, err = far.Peers.Adopt(ctx, t.key, req)
		return err
	}
	if err := t.roundTrip(ctx, t.dial(), to.Address, to.Key, serve); err != nil {
		return nil, err
	}
	return resp, nil
}

// hostOf returns the index of the machine that an address belongs to.
func hostOf(address string) (int, error) {
	host, _, _ := strings.Cut(address, ":")
	return strconv.Atoi(host)
}

// roundTrip runs serve on the process at an address, if that has key or key is nil. A request that has left is served
// even if its caller has given up, or died. So after an error, serve may still be running.
func (t *transport) roundTrip(
	ctx context.Context, c *conn, address string, key ed25519.PublicKey, serve func(context.Context, *process) error,
) error {
	host, err := hostOf(address)
	t.w.locked(func() {
		if t.from.dead {
			err = errReset
		}
	})
	if err != nil {
		return err
	}
	return t.await(ctx, c, host, func(ctx context.Context, far *process) error {
		if far.address != address || key != nil && !key.Equal(far.Roster.View().Self.Key) {
			return errDown
		}
		return serve(ctx, far)
	})
}

// await is exchange, but returns as soon as the caller gives up or its connection is dropped.
func (t *transport) await(ctx context.Context, c *conn, host int, serve func(context.Context, *process) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	t.w.wg.Go(func() { done <- t.exchange(c, host, serve) })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-c.ctx.Done():
		return errReset
	}
}

// exchange takes a request to a host, runs serve there, and brings the answer back.
func (t *transport) exchange(c *conn, host int, serve func(context.Context, *process) error) error {
	w := t.w
	if err := w.travel(c, t.from.machine.host, host); err != nil {
		return err
	}
	var m *machine
	w.locked(func() { m = w.machines[host] })
	out := w.run(m, time.Hour, serve)
	if err := w.travel(c, host, t.from.machine.host); err != nil || out.crashed {
		return errReset
	}
	return out.err
}

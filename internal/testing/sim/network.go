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

// split cuts the hosts whose bits are set in side from the others, and mends every other link.
func (w *world) split(side int, how cut) {
	w.locked(func() {
		for from := range maxMachines {
			for to := range maxMachines {
				if w.network.links[from][to] = (condition{}); side>>from&1 != side>>to&1 {
					w.network.links[from][to].cut = how
				}
			}
		}
	})
	w.network.changed.Fire()
}

// travel takes one message across.
func (w *world) travel(c *conn, from, to int) error {
	for {
		changed := w.network.changed.Next()
		w.mu.Lock()
		link := w.network.links[from][to]
		lost := chance(w.rng, link.lossPercent)
		takes := time.Duration(1+w.rng.IntN(4))*250*time.Microsecond + time.Duration(w.rng.Int64N(int64(link.delay)+1))
		w.mu.Unlock()
		if link.cut != silent {
			if time.Sleep(takes); lost || link.cut == refused {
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
}

type conn struct {
	ctx  context.Context
	drop context.CancelFunc
}

// dial returns a connection that Reset does not drop, as peer.Client uses for Identify and Adopt.
func (t *transport) dial() *conn {
	ctx, drop := context.WithCancel(t.from.ctx)
	return &conn{ctx, drop}
}

func (t *transport) conn(name string) *conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conns[name] == nil {
		t.conns[name] = t.dial()
	}
	return t.conns[name]
}

func (t *transport) Reset(to roster.Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.conns[to.PeerAddress+string(to.Key)]; c != nil {
		c.drop()
		delete(t.conns, to.PeerAddress+string(to.Key))
	}
}

func (t *transport) Call(ctx context.Context, to roster.Member, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	req = proto.CloneOf(req)
	return roundTrip(ctx, t, t.conn(to.PeerAddress+string(to.Key)), to.PeerAddress, to.Key, func(ctx context.Context, far *process) (*wire.ExchangeResponse, error) {
		return proto.CloneOf(far.Peers.Serve(ctx, t.key, req)), nil
	})
}

func (t *transport) Identify(ctx context.Context, address string) (ed25519.PublicKey, error) {
	return roundTrip(ctx, t, t.dial(), address, nil, func(_ context.Context, far *process) (ed25519.PublicKey, error) {
		return far.Roster.View().Self.Key, nil
	})
}

func (t *transport) Adopt(ctx context.Context, invite roster.Token, req *wire.AdoptRequest) (*wire.AdoptResponse, error) {
	return roundTrip(ctx, t, t.dial(), invite.Address, invite.Key, func(ctx context.Context, far *process) (*wire.AdoptResponse, error) {
		return far.Peers.Adopt(ctx, t.key, req)
	})
}

// roundTrip runs serve on the process at an address, if it has key. A request
// that has left is served even if its caller has given up, or died.
func roundTrip[T any](ctx context.Context, t *transport, c *conn, address string, key ed25519.PublicKey, serve func(context.Context, *process) (T, error)) (T, error) {
	var answer, none T
	w := t.w
	hostText, _, _ := strings.Cut(address, ":")
	host, err := strconv.Atoi(hostText)
	w.locked(func() {
		if t.from.dead {
			err = errReset
		}
	})
	if err = errors.Join(err, ctx.Err()); err != nil {
		return none, err
	}
	done := make(chan error, 1)
	exchange := func() error {
		if err := w.travel(c, t.from.machine.host, host); err != nil {
			return err
		}
		var m *machine
		w.locked(func() { m = w.machines[host] })
		out := w.call(m, time.Hour, func(ctx context.Context, far *process) (err error) {
			if far.address != address || key != nil && !key.Equal(far.Roster.View().Self.Key) {
				return errDown
			}
			answer, err = serve(ctx, far)
			return err
		})
		if err := w.travel(c, host, t.from.machine.host); err != nil || out.crashed {
			return errReset
		}
		return out.err
	}
	w.wg.Go(func() { done <- exchange() })
	select {
	case err := <-done:
		if err != nil {
			return none, err
		}
		return answer, nil
	case <-ctx.Done():
		return none, ctx.Err()
	case <-c.ctx.Done():
		return none, errReset
	}
}

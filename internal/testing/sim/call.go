package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
)

const (
	// longTimeout is the deadline of a call that is meant to be answered.
	longTimeout = 10 * time.Second
	// lostReplyPercent of the replies never reach their callers, in every phase.
	lostReplyPercent = 15
	// framedPercent of the calls that the Go client would put in a frame go in one.
	framedPercent = 50
	maxTries      = 4
)

var (
	errDown = errors.New("connection refused")
	// errStreamClosed is the outcome of the calls in a frame whose stream ended before the node had answered.
	errStreamClosed = errors.New("the stream was closed")
)

// outcome is how a call on a machine went.
type outcome struct {
	err error
	// start and end are ticks of the history.
	start, end int
	phase      phase
	// disk is the one that the node ran on.
	disk *disk
	// crashed says that the process was dead before it could answer.
	crashed bool
	// These are the states of the node that allow it to refuse a call.
	diskFailed, diskFull, retired bool
	// abandoned says that the caller gave the call less than a beat, and had given up by its end.
	abandoned bool
}

// answered reports whether the call worked and its reply left the node. The reply may still have been lost.
func (o outcome) answered() bool { return o.err == nil && !o.crashed }

func (o outcome) String() string {
	switch {
	case o.crashed:
		return "(crashed)"
	case o.err != nil:
		return "(" + o.err.Error() + ")"
	default:
		return "(ok)"
	}
}

// call runs f on m's process, as its API server would.
func (w *world) call(m *machine, timeout time.Duration, f func(context.Context, *process) error) outcome {
	closed := false
	out := w.run(m, timeout, func(ctx context.Context, p *process) error {
		w.locked(func() {
			closed = p.leaving
			if !closed {
				p.apiCalls.Add(1)
			}
		})
		if closed {
			return errDown
		}
		defer p.apiCalls.Done()
		return f(ctx, p)
	})
	out.crashed = out.crashed || closed
	return out
}

// run runs f on m's process, for a caller or for another member.
func (w *world) run(m *machine, timeout time.Duration, f func(context.Context, *process) error) outcome {
	w.mu.Lock()
	p := m.process
	out := outcome{start: w.history.tick(), phase: w.phase, disk: m.disk, diskFull: m.disk.full.Load()}
	if !m.running() {
		w.mu.Unlock()
		out.end = out.start
		out.err, out.crashed = errDown, true
		return out
	}
	p.calls.Add(1)
	defer p.calls.Done()
	w.mu.Unlock()

	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	out.err = f(ctx, p)
	out.abandoned = timeout < beat && ctx.Err() != nil
	out.diskFailed = p.Store.Err() != nil
	out.diskFull = out.diskFull || p.disk.full.Load()
	out.retired = !p.Roster.View().Self.Active()
	w.locked(func() {
		out.end = w.history.tick()
		out.crashed = p.dead
	})
	return out
}

// callMember is call for a session, which a client does not take to a sled that has yet to join.
func (w *world) callMember(m *machine, timeout time.Duration, f func(context.Context, *process) error) outcome {
	joined := true
	out := w.call(m, timeout, func(ctx context.Context, p *process) error {
		w.locked(func() { joined = m.joined })
		if !joined {
			return errDown
		}
		return f(ctx, p)
	})
	out.crashed = out.crashed || !joined
	return out
}

// anyNode returns a node that a client would have on its list. It may be cut off, or retired.
func (w *world) anyNode(rng *rand.Rand) *machine {
	if m := w.pick(rng.IntN(60), func(m *machine) bool { return m.running() && m.joined }); m != nil {
		return m
	}
	return w.pick(0, func(*machine) bool { return true }) // all are down, so the call fails
}

// join has m adopted, with a new invite from via.
func (w *world) join(m, via *machine) error {
	w.freeName(m, via)
	var token roster.Token
	out := w.call(via, longTimeout, func(_ context.Context, p *process) (err error) {
		token, _, err = p.Roster.Invite(time.Hour, 1)
		return err
	})
	if out.answered() {
		out = w.call(m, 4*time.Second, func(ctx context.Context, p *process) error { return p.Peers.Join(ctx, token) })
	}
	if out.crashed {
		out.err = errDown
	}
	w.logf("   %v joins through %v: %v", m, via, out.err)
	if out.err == nil {
		w.locked(func() { m.joined, m.joinedAt = true, time.Now() })
	}
	return out.err
}

// frameWindow is how long a frame collects calls. It is long enough for most callers of one beat to share one.
const frameWindow = 3 * time.Millisecond

// frames groups the concurrent calls of one kind to one process, as the Go client's shared stream does.
type frames[Req, Resp any] struct {
	mu         sync.Mutex
	collecting *frame[Req, Resp]
}

type frame[Req, Resp any] struct {
	requests []Req
	replies  []reply[Resp] // one for each request, once done is closed
	done     chan struct{}
}

type reply[Resp any] struct {
	resp Resp
	err  error
}

// send adds a request to the next frame, and waits for its reply. The first caller of a frame runs serve for all.
func (fs *frames[Req, Resp]) send(req Req, serve func([]Req) []reply[Resp]) (Resp, error) {
	fs.mu.Lock()
	if fs.collecting == nil {
		fs.collecting = &frame[Req, Resp]{done: make(chan struct{})}
	}
	f := fs.collecting
	index := len(f.requests)
	f.requests = append(f.requests, req)
	fs.mu.Unlock()

	if index == 0 {
		time.Sleep(frameWindow)
		fs.mu.Lock()
		fs.collecting = nil
		fs.mu.Unlock()
		f.replies = serve(f.requests)
		close(f.done)
	}
	<-f.done
	return f.replies[index].resp, f.replies[index].err
}

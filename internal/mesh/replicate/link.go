package replicate

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// A member that does not answer a hello in this time is down.
	helloTimeout = 2 * time.Second
	// A call that carries data has longer: one record can be tens of MiB. If the
	// member is down, the failed hello ends the call.
	dataTimeout = time.Minute
	// A call that is this slow prompts a hello.
	slowCall = time.Second

	minBatch = 32 << 10
	maxBatch = 1 << 20

	// maxKeys bounds each of a link's sets. Repair finds what did not fit.
	maxKeys = 1 << 14
)

type health int

const (
	untried health = iota
	up
	down
)

// link is this node's side of its dealings with one member.
type link struct {
	r    *Replicator
	stop context.CancelFunc
	// Each of these wakes one of the link's goroutines.
	greet, repair, dirtied, hurry chan struct{}
	// batch is how many bytes a call carries. It grows while calls are quick, so
	// that on a slow line data does not keep a hello waiting.
	batch atomic.Int64

	mu      sync.Mutex
	member  roster.Member
	health  health
	problem string // why it is down, or why its last repair failed
	// badRoster is why its roster is refused. It stands while logs and sessions repair.
	badRoster string
	contact   time.Time
	greeted   time.Time // when its last hello was answered
	// The member's process, some of those before it, and when one of them last came back.
	instance uint64
	former   []uint64
	conflict time.Time

	report      report
	wanted      []wanted
	acked       crdt.Pos           // how far the member holds this process's run
	dirty       map[store.Key]bool // to push; true if its document changed too
	transcripts map[store.Key]bool // to pull
}

// openLink is called with r.mu held.
func (r *Replicator) openLink(m roster.Member) *link {
	l := &link{r: r, member: m, greet: make(chan struct{}, 1), repair: make(chan struct{}, 1), dirtied: make(chan struct{}, 1), hurry: make(chan struct{}, 1)}
	l.batch.Store(minBatch)
	var ctx context.Context
	ctx, l.stop = context.WithCancel(r.ctx)
	r.wg.Go(func() {
		var wg sync.WaitGroup
		for _, loop := range []func(context.Context){l.greetLoop, l.repairLoop, l.pushEvents, l.pushEntities} {
			wg.Go(func() { loop(ctx) })
		}
		wg.Wait()
		r.Transport.Reset(l.peer())
	})
	return l
}

func (l *link) peer() roster.Member {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.member
}

func (l *link) setMember(m roster.Member) {
	l.mu.Lock()
	old := l.member
	l.member = m
	l.mu.Unlock()
	if old.PeerAddress != m.PeerAddress {
		l.r.Transport.Reset(old)
	}
}

func (l *link) is(h health) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.health == h
}

func (l *link) repairSoon() { poke(l.greet) }

func (l *link) setHealth(h health, problem string) {
	l.mu.Lock()
	was, name := l.health, l.member.Name
	if l.health = h; h != was || h == down {
		l.problem = problem
	}
	l.mu.Unlock()
	if h == was {
		return
	}
	l.r.changed.Fire()
	switch {
	case h == up:
		l.r.Logger.Info("sled is up", "sled", name)
	case h == down && was == up:
		l.r.Logger.Warn("sled is down", "sled", name, "cause", problem)
		// It may have reached only some members with its last writes.
		for _, other := range *l.r.links.Load() {
			other.repairSoon()
		}
	}
}

// heard notes a message from one of the member's processes.
func (l *link) heard(instance uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.contact = l.r.Now()
	if instance == l.instance {
		return
	}
	if slices.Contains(l.former, instance) {
		if !l.conflicted() {
			l.r.Logger.Error("two processes use one sled's identity: stop the copy, and give it a new name and data directory", "sled", l.member.Name)
		}
		l.conflict = time.Now()
	} else if l.instance != 0 {
		poke(l.greet)
	}
	l.former = append(l.former[max(0, len(l.former)-3):], l.instance)
	l.instance = instance
}

func (l *link) conflicted() bool { return !l.conflict.IsZero() && time.Since(l.conflict) < time.Minute }

// errNoAnswer wraps the errors of calls that the member may or may not have received.
var errNoAnswer = errors.New("no answer")

type noAnswer struct{ cause error }

func (e noAnswer) Error() string {
	if errors.Is(e.cause, context.DeadlineExceeded) {
		return "no answer in time: it is frozen, overloaded or cut off"
	}
	return e.cause.Error()
}

func (e noAnswer) Unwrap() []error { return []error{errNoAnswer, e.cause} }

// call makes one call. One that gets no answer prompts a hello, which decides whether the member is down.
func (l *link) call(ctx context.Context, timeout time.Duration, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if req.GetHello() == nil && timeout > slowCall {
		defer time.AfterFunc(slowCall, l.repairSoon).Stop()
	}
	m := l.peer()
	req.Instance = l.r.instance
	resp, err := l.r.Transport.Call(callCtx, m, req)
	if err != nil {
		if ctx.Err() == nil && req.GetHello() == nil && !l.is(down) {
			l.repairSoon()
		}
		return nil, noAnswer{err}
	}
	l.heard(resp.GetInstance())
	if resp.GetError() == nil {
		return resp, nil
	}
	var refusal pb.CallError
	if err := proto.Unmarshal(resp.GetError(), &refusal); err != nil {
		return nil, err
	}
	if codes.Code(refusal.GetCode()) == codes.Unauthenticated {
		// The field names the adoption of this node that the member knows to be retired, if any.
		return nil, noAnswer{errors.Join(errors.New(refusal.GetMessage()), l.r.Roster.LearnRetired(refusal.GetField(), m.Name))}
	}
	return nil, fault.FromProto(&refusal)
}

// callData is call for one that carries up to l.batch bytes.
func (l *link) callData(ctx context.Context, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	start := time.Now()
	resp, err := l.call(ctx, dataTimeout, req)
	switch size := l.batch.Load(); {
	case err != nil || time.Since(start) > slowCall/2:
		l.batch.Store(max(size/2, minBatch))
	case size < maxBatch && int64(len(req.GetPush().GetSegment().GetRecords())+len(resp.GetSegment().GetRecords())) >= size:
		l.batch.Store(2 * size)
	}
	return resp, err
}

// backoff is the pause before the next try, from 20 ms up to a second.
type backoff time.Duration

func (b *backoff) next() time.Duration {
	*b = backoff(min(max(2*time.Duration(*b), 20*time.Millisecond), time.Second))
	return time.Duration(*b)
}

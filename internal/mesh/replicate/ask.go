package replicate

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// HomeTimeout is how long a session's home may be silent before a call goes on without it.
const HomeTimeout = 250 * time.Millisecond

// HandOver asks a member for a session. It fails at once if the member is known to be down.
func (r *Replicator) HandOver(ctx context.Context, home string, session *wire.Entity) (*wire.Entity, error) {
	l := r.linkNamed(home)
	if l == nil || l.is(down) {
		return nil, errors.New("it is down")
	}
	resp, err := l.call(ctx, HomeTimeout, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_HandOver{HandOver: &wire.HandOver{Session: session}}})
	if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		// So that the calls queued behind this one do not each wait too. A hello is on its way.
		l.setHealth(down, "it did not answer in "+HomeTimeout.String())
		l.repairSoon()
	}
	if err != nil {
		return nil, fmt.Errorf("it did not hand the session over (%w)", err)
	}
	if len(resp.GetEntities()) != 1 {
		return nil, errors.New("its answer holds no session")
	}
	return resp.GetEntities()[0], nil
}

// Forward has another member log a batch.
func (r *Replicator) Forward(ctx context.Context, sled string, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
	l := r.linkNamed(sled)
	if v := r.Roster.View(); l == nil && v.Gone(sled) {
		return nil, fault.New(codes.FailedPrecondition, "sled %q is retired (active: %s)", sled, v.ActiveNames())
	} else if l == nil {
		return nil, v.NotFound(sled)
	}
	raw, err := proto.Marshal(req)
	if err != nil {
		return nil, err
	}
	call := &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Append{Append: raw}}
	if deadline, ok := ctx.Deadline(); ok {
		call.TimeoutNanos = max(time.Until(deadline).Nanoseconds(), 1)
	}
	resp, err := l.call(ctx, dataTimeout, call)
	if ctx.Err() == nil && errors.Is(err, errNoAnswer) {
		return nil, fault.New(codes.Unavailable, "sled %q did not answer, and may or may not have logged the events: %s", sled, fault.From(err).Message)
	}
	if err != nil {
		return nil, err
	}
	appended := &pb.AppendEventsResponse{}
	return appended, proto.Unmarshal(resp.GetAppended(), appended)
}

// searches is the runs that marks have named and this replica lacks. r.mu guards it.
type searches struct {
	running map[sledRun]chan struct{} // closed when the members have answered
	lost    map[sledRun]bool
	roster  uint64 // the hash of the roster whose members all lacked those
}

type sledRun struct {
	sled string
	run  uint64
}

const (
	maxSearches = 64
	maxLost     = 4096
)

// RunLost reports whether every active member has said that it lacks a run. If
// that is not known it asks them, and repairs from any that has it. The asking
// goes on after ctx has ended.
func (r *Replicator) RunLost(ctx context.Context, sled string, run uint64) bool {
	key, s, v := sledRun{sled, run}, &r.searches, r.Roster.View()
	if !v.Self.Active() {
		return false // no member would answer it
	}
	r.mu.Lock()
	if s.roster != v.Hash {
		s.roster = v.Hash
		clear(s.lost)
	}
	if s.lost[key] || s.running[key] != nil || len(s.running) >= maxSearches || r.ctx.Err() != nil {
		defer r.mu.Unlock()
		return s.lost[key]
	}
	if s.running == nil {
		s.running, s.lost = map[sledRun]chan struct{}{}, map[sledRun]bool{}
	}
	done := make(chan struct{})
	s.running[key] = done
	r.wg.Go(func() { r.search(key, v.Hash, done) })
	r.mu.Unlock()

	sleep(ctx, helloTimeout, done)
	r.mu.Lock()
	defer r.mu.Unlock()
	return s.lost[key]
}

func (r *Replicator) search(key sledRun, roster uint64, done chan struct{}) {
	var possible atomic.Bool
	log := &wire.Log{Sled: key.sled}
	r.followRoster()
	r.eachLink(func(l *link) {
		seg, err := l.fetch(r.ctx, log, key.run, 0)
		if seg != nil {
			l.repairSoon()
		}
		if seg == nil && err == nil {
			_, err = l.hello(r.ctx) // it may know of a member that this node does not
		}
		if seg != nil || err != nil {
			possible.Store(true)
		}
	})
	s := &r.searches
	if !possible.Load() && r.Roster.View().Hash == roster {
		r.mu.Lock()
		if len(s.lost) >= maxLost {
			clear(s.lost)
		}
		s.lost[key] = true
		r.mu.Unlock()
		r.changed.Fire()
	}
	close(done)
	sleep(r.ctx, busyInterval/4, nil) // however many calls name the run, ask no more often than this
	r.mu.Lock()
	delete(s.running, key)
	r.mu.Unlock()
}

package session

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/store"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// A context call comes alone, or in a frame with others. Either way it goes through prepare and
// then finish. The calls of a frame share one sync, so none of them may wait for anything else.

const (
	// MaxFrame is the most calls that ContextAll should be given.
	MaxFrame = 256
	// A frame declines further calls once its replies hold about frameBytes.
	frameBytes = 1 << 20
	// A frame of parallelFrame calls or more is worth a second core.
	parallelFrame = 16
)

// ErrDeclined is the outcome of a call that would keep its frame waiting. The call has changed
// nothing, and can be made again with Context.
var ErrDeclined = errors.New("the call must be made alone")

// Outcome is how one context call ended.
type Outcome struct {
	Response *pb.AssemblePromptContextResponse
	Err      error

	// turn is the locked session, between prepare and finish. It is nil if prepare failed.
	turn *Turn
}

// Context answers AssemblePromptContext.
func (s *Service) Context(
	ctx context.Context, req *pb.AssemblePromptContextRequest,
) (*pb.AssemblePromptContextResponse, error) {
	q, err := s.Parse(req)
	if err != nil {
		return nil, err
	}
	if req.GetWait().AsDuration() > 0 {
		return s.waitForNews(ctx, q)
	}
	return s.answer(ctx, q)
}

func (s *Service) answer(ctx context.Context, q *Query) (*pb.AssemblePromptContextResponse, error) {
	if q.GetPeek() && q.GetStart() != pb.Start_START_NOW && !q.GetNewSession() {
		ctx = IfExists(ctx)
	}
	outcomes := make([]Outcome, 1)
	err := s.Try(ctx, q.GetSession(), func(ctx context.Context) error {
		outcomes[0] = s.prepare(ctx, q)
		s.finish(ctx, outcomes)
		return outcomes[0].Err
	})
	return outcomes[0].Response, err
}

// ContextAll answers a frame of independent calls with one sync.
func (s *Service) ContextAll(ctx context.Context, reqs []*pb.AssemblePromptContextRequest) []Outcome {
	outcomes := make([]Outcome, len(reqs))
	var next, size atomic.Int64
	var shared *sharedPages
	if len(reqs) > 1 {
		shared = &sharedPages{}
	}
	work := func() {
		for {
			full := size.Load() > frameBytes // read before taking a call, so that the first call is never declined
			i := next.Add(1) - 1
			switch {
			case i >= int64(len(reqs)):
				return
			case full:
				outcomes[i].Err = ErrDeclined
			default:
				outcomes[i] = s.prepareInFrame(ctx, reqs[i], shared)
				size.Add(int64(replySize(outcomes[i].Response)))
			}
		}
	}
	var second sync.WaitGroup
	if len(reqs) >= parallelFrame {
		second.Go(work)
	}
	work()
	second.Wait()
	s.finish(ctx, outcomes)
	return outcomes
}

func (s *Service) prepareInFrame(
	ctx context.Context, req *pb.AssemblePromptContextRequest, shared *sharedPages,
) Outcome {
	q, err := s.Parse(req)
	if err != nil {
		return Outcome{Err: err}
	}
	q.inFrame, q.shared = true, shared
	return s.prepare(ctx, q)
}

// prepare locks the session and builds the reply. It leaves the session locked, unless it fails.
func (s *Service) prepare(ctx context.Context, q *Query) Outcome {
	t, err := s.lockFor(ctx, q)
	if err != nil {
		return Outcome{Err: err}
	}
	var resp *pb.AssemblePromptContextResponse
	if !q.hasCursor() { // a cursor says all that was read, so any node can answer it
		err = t.comeHome(startsHere(ctx, q.GetNewSession()))
		t.Exists = t.Exists || q.GetNewSession() // so that its home is saved, even by a peek
	} else if t.onlyAtHubs() { // but only by the session's settings
		err = t.copyFromHub()
	}
	if err == nil {
		resp, err = t.Tell(ctx, q)
	}
	if err == nil {
		err = t.beforeCommit()
	}
	if err != nil {
		t.Unlock()
		return Outcome{Err: err}
	}
	return Outcome{Response: resp, turn: t}
}

// lockFor locks the session of q. In a frame it declines every call that might have to wait.
func (s *Service) lockFor(ctx context.Context, q *Query) (*Turn, error) {
	if !q.inFrame {
		return s.lock(ctx, q.GetSession())
	}
	if q.GetWait().AsDuration() > 0 || q.GetStart() == pb.Start_START_SNAPSHOT && q.cursor == nil {
		return nil, ErrDeclined
	}
	t, err := s.tryLock(ctx, q.GetSession())
	if _, noMemory := errors.AsType[*budget.Exhausted](err); noMemory {
		return nil, ErrDeclined // the frame's other sessions may be what takes the room
	}
	if err != nil {
		return nil, err
	}
	needsFirstHome := !q.hasCursor() && s.isFirstHomeOf(&t.State)
	t.holdsFirstHome = needsFirstHome && s.firstHome.TryAcquire(1)
	if needsFirstHome && !t.holdsFirstHome || t.needsOtherMembers(q) {
		t.Unlock()
		return nil, ErrDeclined
	}
	return t, nil
}

// needsOtherMembers reports whether q takes a hand-over, a hub's copy of the session, a search for a
// run, or the events of a receipt, which may still be on their way.
func (t *Turn) needsOtherMembers(q *Query) bool {
	s := t.service
	if !q.hasCursor() && (s.homeOf(&t.State) != s.self() || t.receiptFor(q) != nil) {
		return true
	}
	return q.hasCursor() && t.onlyAtHubs() || !s.events.KnowsRuns(q.marksIn(&t.State))
}

// finish commits the prepared calls with one sync, and unlocks their sessions. A call that
// cannot be committed loses its reply.
func (s *Service) finish(ctx context.Context, outcomes []Outcome) {
	locked := make([]*store.Entity, 0, len(outcomes))
	for _, o := range outcomes {
		if o.turn != nil {
			locked = append(locked, o.turn.Entity)
		}
	}
	callerGone := ctx.Err() // then nobody would get the blocks, so their marks must not move
	commitFailed := callerGone == nil && s.store.CommitAll(locked...) != nil
	for i := range outcomes {
		t := outcomes[i].turn
		if t == nil {
			continue
		}
		err := callerGone
		if commitFailed {
			err = t.Entity.Commit() // try each alone: a full disk refuses only the calls that write
		}
		t.Unlock()
		outcomes[i].turn = nil
		if err != nil {
			outcomes[i] = Outcome{Err: err}
		} else {
			t.countDelivered()
		}
	}
}

// replySize is about how long resp is when encoded.
func replySize(resp *pb.AssemblePromptContextResponse) int {
	size := len(resp.GetText()) + len(resp.GetCursor())
	if len(resp.GetEvents()) > 0 {
		size += 2 * len(resp.GetText()) // the lines repeat the text, and so do the events
	}
	for _, e := range resp.GetEvents() {
		size += 64 + len(e.GetIdempotencyKey()) + len(e.GetSession())
	}
	if events := resp.GetEvents(); len(events) == 1 {
		size += len(events[0].GetNote()) // a lone event's line may have been cut
	}
	return size
}

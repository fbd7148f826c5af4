package session

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/store"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// MaxGroup is the most calls that ContextAll should be given.
	MaxGroup = 256
	// A call in a group reads at most this many events.
	groupReads = 1024
	// A group takes no more calls once its replies hold about this many bytes.
	groupBytes = 1 << 20
	// A group of this many calls is worth a second core.
	helpedGroup = 16
)

// ErrDeclined is the outcome of a call that would keep its group waiting. It
// has changed nothing, and can be made with Context.
var ErrDeclined = errors.New("the call must be made alone")

// Outcome is how one call of a group ended.
type Outcome struct {
	Response *pb.AssemblePromptContextResponse
	Err      error
}

// ContextAll answers independent calls with one sync. It waits for nothing else:
// for no lock, no member and no news.
func (s *Service) ContextAll(ctx context.Context, reqs []*pb.AssemblePromptContextRequest) []Outcome {
	outcomes := make([]Outcome, len(reqs))
	turns := make([]*Turn, len(reqs))
	var next, size atomic.Int64
	work := func() {
		for {
			room := size.Load() <= groupBytes // asked first, so that the first call always has it
			i := next.Add(1) - 1
			if i >= int64(len(reqs)) {
				return
			}
			o := &outcomes[i]
			if o.Err = ErrDeclined; room {
				turns[i], o.Response, o.Err = s.tellAtOnce(ctx, reqs[i])
				size.Add(int64(replySize(o.Response)))
			}
		}
	}
	var helper sync.WaitGroup
	if len(reqs) >= helpedGroup {
		helper.Go(work)
	}
	work()
	helper.Wait()

	held := make([]*store.Entity, 0, len(reqs))
	for _, t := range turns {
		if t != nil {
			held = append(held, t.Entity)
		}
	}
	gone := ctx.Err() // nobody would get the blocks
	failed := gone == nil && s.feed.Store.CommitAll(held...) != nil
	for i, t := range turns {
		if t == nil {
			continue
		}
		err := gone
		if failed {
			err = t.Entity.Commit() // a full disk refuses only the calls that write
		}
		if t.Unlock(); err != nil {
			outcomes[i] = Outcome{Err: err}
		} else {
			t.count()
		}
	}
	return outcomes
}

// tellAtOnce returns the session locked and not committed, unless it fails.
func (s *Service) tellAtOnce(ctx context.Context, req *pb.AssemblePromptContextRequest) (*Turn, *pb.AssemblePromptContextResponse, error) {
	q, err := s.Parse(req)
	if err != nil {
		return nil, nil, err
	}
	if req.GetWait().AsDuration() > 0 || req.GetStart() == pb.Start_START_SNAPSHOT && q.cursor == nil {
		return nil, nil, ErrDeclined
	}
	x, err := s.feed.Store.TryLock(store.SessionKey(req.GetSession()))
	if err != nil {
		return nil, nil, err
	}
	if x == nil {
		return nil, nil, ErrDeclined
	}
	t, err := s.turn(ctx, req.GetSession(), x)
	if err != nil {
		return nil, nil, err
	}
	var resp *pb.AssemblePromptContextResponse
	if err = ErrDeclined; t.needsNoMember(q) {
		if !q.fromCursor() {
			t.Away = t.bringHome(ctx)
		}
		q.grouped = true
		resp, err = t.Tell(ctx, q)
	}
	if err == nil {
		err = t.confine()
	}
	if err != nil {
		t.Unlock()
		return nil, nil, err
	}
	return t, resp, nil
}

// needsNoMember reports whether q can be answered without a hand-over, a search
// for a run, or a receipt's events, which may still be on their way.
func (t *Turn) needsNoMember(q *Query) bool {
	s := t.service
	local := q.fromCursor() || s.homeOf(&t.State) == s.feed.Store.Name() && t.receiptFor(q) == nil
	s.feed.Store.View(func(logs map[string]*crdt.Log) {
		for sled, tips := range s.marksFor(q, &t.State) {
			for _, tip := range tips {
				_, known := logs[sled].Run(tip.Run)
				local = local && known
			}
		}
	})
	return local
}

// limitReads makes sources fail with ErrDeclined after groupReads events in all.
func limitReads(sources []assemble.Source) {
	reads := 0
	for i, source := range sources {
		sources[i] = func() (*crdt.Event, error) {
			if reads++; reads > groupReads {
				return nil, ErrDeclined
			}
			return source()
		}
	}
}

// replySize is about how long resp is when encoded.
func replySize(resp *pb.AssemblePromptContextResponse) int {
	size := len(resp.GetText()) + len(resp.GetCursor())
	if len(resp.GetEvents()) > 0 {
		size += 2 * len(resp.GetText()) // the lines, and the events' share of them
	}
	for _, e := range resp.GetEvents() {
		size += 64 + len(e.GetIdempotencyKey()) + len(e.GetSession())
	}
	if events := resp.GetEvents(); len(events) == 1 {
		size += len(events[0].GetNote()) // its line may be cut
	}
	return size
}

package session

import (
	"context"
	"errors"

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
	held, places := make([]*store.Entity, 0, len(reqs)), make([]int, 0, len(reqs))
	turns, size := make([]*Turn, 0, len(reqs)), 0
	for i, req := range reqs {
		o := &outcomes[i]
		if size > groupBytes {
			o.Err = ErrDeclined
			continue
		}
		var t *Turn
		if t, o.Response, o.Err = s.tellAtOnce(ctx, req); o.Err == nil {
			turns, held, places, size = append(turns, t), append(held, t.Entity), append(places, i), size+replySize(o.Response)
		}
	}
	gone := ctx.Err() // nobody would get the blocks
	failed := gone == nil && s.feed.Store.CommitAll(held...) != nil
	for i, x := range held {
		err := gone
		if failed {
			err = x.Commit() // a full disk refuses only the calls that write
		}
		if x.Unlock(); err != nil {
			outcomes[places[i]] = Outcome{Err: err}
		} else {
			turns[i].count()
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

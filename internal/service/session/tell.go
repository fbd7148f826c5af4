package session

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// Context answers AssemblePromptContext.
func (s *Service) Context(ctx context.Context, req *pb.AssemblePromptContextRequest) (*pb.AssemblePromptContextResponse, error) {
	q, err := s.Parse(req)
	if err != nil {
		return nil, err
	}
	wait := req.GetWait().AsDuration()
	if wait == 0 {
		return s.answer(ctx, q)
	}
	timeUp := time.NewTimer(wait)
	defer timeUp.Stop()
	var resp *pb.AssemblePromptContextResponse
	for {
		grown, peers := s.feed.Store.Changed(), s.feed.Peers.Changed()
		if resp == nil || s.mayHaveNews(ctx, q) {
			if resp, err = s.answer(ctx, q); err != nil || resp.GetText() != "" {
				return resp, err
			}
		}
		select {
		case <-grown:
		case <-peers:
		case <-timeUp.C:
			return resp, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// mayHaveNews spares a waiting call a hand-over and a write for each event that is not for it.
func (s *Service) mayHaveNews(ctx context.Context, q *Query) bool {
	st, err := s.feed.Store.Peek(store.SessionKey(q.GetSession()))
	return err != nil || s.feed.Backlog(ctx, q.scopeIn(&st), s.marksFor(q, &st)).Count > 0
}

func (s *Service) answer(ctx context.Context, q *Query) (*pb.AssemblePromptContextResponse, error) {
	open := s.Open
	if q.fromCursor() {
		open = s.lock
	}
	t, err := open(ctx, q.GetSession())
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	resp, err := t.Tell(ctx, q)
	if err == nil {
		err = ctx.Err() // nobody would get the block
	}
	if err == nil {
		err = t.Commit()
	}
	if err != nil {
		return nil, err
	}
	return resp, nil
}

func (q *Query) scopeIn(st *store.State) scope.Scope {
	if q.scope != nil {
		return *q.scope
	}
	return scopeOf(st)
}

// marksFor returns the marks that q is answered from. With a cursor they must
// not include the session's: those cover the events of a reply that was lost.
func (s *Service) marksFor(q *Query, st *store.State) crdt.Marks {
	switch {
	case q.cursor != nil:
		return q.cursor.Marks
	case q.fromCursor():
		return nil
	case q.skipped != nil:
		return s.feed.Store.MergeMarks(st.Marks, q.skipped)
	default:
		return st.Marks
	}
}

// Tell returns what is new for the session and, unless q peeks, advances its
// marks. The block may be given out only once the turn is committed.
func (t *Turn) Tell(ctx context.Context, q *Query) (*pb.AssemblePromptContextResponse, error) {
	f := t.service.feed
	if q.cursor != nil {
		if err := t.admit(q.cursor); err != nil {
			return nil, err
		}
	}
	sc, err := t.limit.Narrow(q.scopeIn(&t.State))
	if err != nil {
		return nil, err
	}
	if receipt := t.receiptFor(q); receipt != nil {
		return t.repeat(ctx, q, sc, receipt)
	}
	if t.Away != nil && q.GetStrict() {
		return nil, Unavailable(t.Away)
	}

	marks, start := t.service.marksFor(q, &t.State), q.GetStart()
	if q.cursor != nil || t.Started && !q.fromCursor() {
		start = pb.Start_START_BEGINNING // the starting point is in the marks
	}
	opts := assemble.Options{MaxBytes: q.budget, MaxEvents: int(q.GetMaxEvents()), Keep: filter(t.id, &t.State, sc)}
	backlog := &feed.Backlog{}
	var block assemble.Block
	switch start {
	case pb.Start_START_NOW:
		block.Read = f.Store.Heads()
	case pb.Start_START_SNAPSHOT:
		block, err = t.snapshot(sc, opts)
	default:
		if backlog = f.Backlog(ctx, sc, marks); q.grouped && backlog.Count > groupReads {
			limitReads(backlog.Sources)
		}
		if q.GetDigest() {
			block, err = assemble.Digest(backlog.Sources, opts)
		} else {
			block, err = assemble.Page(backlog.Sources, opts)
		}
	}
	if err != nil {
		return nil, err
	}
	doubtful := backlog.MayRepeat(block.Events)
	if doubtful && q.GetStrict() {
		return nil, Unavailable(errors.New("the session has read from a run that no known member holds"))
	}

	marks = f.Store.MergeMarks(marks, t.limit.Trim(block.Read))
	receipt := &wire.Receipt{
		MaxBytes: uint32(q.budget), Remaining: backlog.Count - min(backlog.Count, block.Consumed), Omitted: block.Omitted,
		MayRepeat: doubtful || t.Away != nil && block.Text != "", Snapshot: start == pb.Start_START_SNAPSHOT,
	}
	resp := t.reply(q, &block, marks, receipt, f.Coverage(sc, backlog))
	// A session that starts now does so even on a peek; or it would start again at each one.
	starting := start == pb.Start_START_NOW || receipt.GetSnapshot()
	if !q.GetPeek() || starting && block.Text == "" && !t.Started {
		t.advance(marks)
	}
	switch {
	case block.Text != "":
		t.record(q, &block, marks, receipt, resp.GetCursor())
	case q.fromCursor(): // a call that waits goes on from here
		q.cursor = &cursor.Cursor{Generation: t.Generation, Marks: marks}
	case q.GetPeek():
		q.skipped = marks
	}
	return resp, nil
}

func (t *Turn) advance(marks crdt.Marks) {
	t.Marks, t.Exists, t.Started = t.service.feed.Store.MergeMarks(t.Marks, marks), true, true
}

// Waiting returns the lines that a plain call would get next from this replica's
// marks, and how many events would remain. It takes no lock and changes nothing.
func (s *Service) Waiting(ctx context.Context, id string) (lines []string, remaining uint32, err error) {
	st, err := s.feed.Store.Peek(store.SessionKey(id))
	if err != nil {
		return nil, 0, err
	}
	sc, err := grant.LimitOf(ctx).Narrow(scopeOf(&st))
	if err != nil {
		return nil, 0, err
	}
	backlog := s.feed.Backlog(ctx, sc, st.Marks)
	block, err := assemble.Page(backlog.Sources, assemble.Options{MaxBytes: defaultBytes, Keep: filter(id, &st, sc)})
	return block.Lines, saturate(backlog.Count - min(backlog.Count, block.Consumed)), err
}

func filter(id string, st *store.State, sc scope.Scope) func(*crdt.Event) bool {
	_, own := st.Doc.Get(fieldOwnEvents)
	return func(e *crdt.Event) bool {
		return (own || e.Session != id) && sc.Matches(e.Project, e.Story, e.Label)
	}
}

func (t *Turn) snapshot(sc scope.Scope, opts assemble.Options) (assemble.Block, error) {
	stories, err := t.service.feed.Store.Stories()
	if err != nil {
		return assemble.Block{}, err
	}
	defer stories.Close()
	opts.Keep = nil // a story's state is news to a fresh conversation, whoever caused it
	block, err := assemble.Snapshot(stories.Current(sc, "", ""), opts)
	block.Read = stories.Heads
	return block, err
}

func (t *Turn) reply(q *Query, block *assemble.Block, marks crdt.Marks, r *wire.Receipt, coverage *pb.Coverage) *pb.AssemblePromptContextResponse {
	resp := &pb.AssemblePromptContextResponse{
		Text: block.Text, Remaining: saturate(r.GetRemaining()), Omitted: saturate(r.GetOmitted()), MayRepeat: r.GetMayRepeat(), Coverage: coverage,
		Provisional: !q.fromCursor() && (t.Away != nil || r.GetMayRepeat()),
		Cursor: cursor.Cursor{
			Cluster: t.service.feed.Roster.View().Cluster, Session: cursor.SessionHash(t.id), Generation: t.Generation, Marks: marks,
		}.String(),
	}
	if !q.GetTextOnly() {
		resp.Lines, resp.Events = block.Lines, feed.ToProto(block.Events)
	}
	return resp
}

func saturate(n uint64) uint32 { return uint32(min(n, math.MaxUint32)) }

// Commit merges a cursor into its session's marks.
func (s *Service) Commit(ctx context.Context, req *pb.CommitRequest) error {
	if err := CheckID(req.GetSession()); err != nil {
		return err
	}
	c, err := s.feed.ParseCursor("cursor", req.GetCursor(), cursor.SessionHash(req.GetSession()))
	if err != nil {
		return err
	}
	t, err := s.Open(ctx, req.GetSession())
	if err != nil {
		return err
	}
	defer t.Unlock()
	if err := t.admit(&c); err != nil {
		return err
	}
	t.advance(c.Marks)
	if shown, ok := s.peeks.Get(req.GetCursor()); ok && s.peeks.Remove(req.GetCursor()) {
		t.setLast(shown)
	}
	return t.Commit()
}

package session

import (
	"context"
	"errors"
	"math"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// Tell returns what is new for the session and, unless q only peeks, advances its marks.
// The block may be given out only once the turn is committed.
func (t *Turn) Tell(ctx context.Context, q *Query) (*pb.AssemblePromptContextResponse, error) {
	if err := t.admit(q.cursor); err != nil {
		return nil, err
	}
	sc, err := t.limit.Narrow(q.scopeIn(&t.State))
	if err != nil {
		return nil, err
	}
	sc, err = t.service.events.PreferOwnNames(sc)
	if err != nil {
		return nil, err
	}
	if receipt := t.receiptFor(q); receipt != nil {
		return t.repeat(ctx, q, sc, receipt)
	}
	if t.HomeErr != nil && q.GetStrict() {
		return nil, cannotBeExact(t.HomeErr)
	}

	r := reading{readPlan: t.plan(q, sc)}
	if err := t.service.readLocked(ctx, q, &r); err != nil {
		return nil, err
	}
	if err := payForBlock(ctx, q, &r.block); err != nil {
		return nil, err
	}
	r.marks = t.service.store.MergeMarks(r.from, t.limit.Trim(r.block.Read))
	if r.backlog.Passed != nil {
		r.marks = t.service.store.MergeMarks(r.marks, r.backlog.Passed)
	}
	mayRepeat, err := t.decideOnRepeats(q, &r)
	if err != nil {
		return nil, err
	}
	receipt := &wire.Receipt{
		MaxBytes:  uint32(r.roomForEvents()),
		Expired:   r.backlog.Expired,
		Remaining: remainingAfter(r.backlog, &r.block),
		Omitted:   r.block.Omitted,
		MayRepeat: mayRepeat,
		Snapshot:  r.start == pb.Start_START_SNAPSHOT,
	}
	resp := t.reply(q, &r, receipt)
	t.record(q, &r, receipt, resp.GetCursor())
	return resp, nil
}

// chooseStart returns where the call starts to read. The request's choice applies only once.
// After that the starting point is in the marks, or in the cursor.
func (t *Turn) chooseStart(q *Query) pb.Start {
	if q.cursor != nil || t.Started && !q.hasCursor() {
		return pb.Start_START_BEGINNING
	}
	return q.GetStart()
}

// plan says what q reads. A call that has waited skips the events that it has dropped meanwhile,
// unless the session's filter has changed since.
func (t *Turn) plan(q *Query, sc scope.Scope) readPlan {
	p := readPlan{
		filter: filterOf(t.id, &t.State, sc), start: t.chooseStart(q), from: q.marksIn(&t.State),
		digest: q.GetDigest(), maxBytes: q.budget, maxEvents: int(q.GetMaxEvents()),
	}
	if last := q.emptyRead; last != nil && last.filter.equal(p.filter) {
		p.from = t.service.store.MergeMarks(p.from, last.marks)
	}
	return p
}

// decideOnRepeats reports whether the session may have been given part of the block before.
// A strict call fails instead.
func (t *Turn) decideOnRepeats(q *Query, r *reading) (mayRepeat bool, err error) {
	lostRun := r.backlog.MayRepeat(r.block.Events)
	if lostRun && q.GetStrict() {
		return false, cannotBeExact(errors.New("the session has read from a run that no known member holds"))
	}
	return lostRun || t.HomeErr != nil && r.block.Text != "", nil
}

func cannotBeExact(why error) error {
	return fault.New(codes.Unavailable, "cannot rule out a repeat: %v; try again, or call without strict", why)
}

// record notes what was read: in the session, and in q for a call that goes on waiting.
func (t *Turn) record(q *Query, r *reading, receipt *wire.Receipt, replyCursor string) {
	empty := r.block.Text == ""
	// Even a peek fixes the starting point of a new session. Otherwise it would start again at each peek.
	starting := !t.Started && (r.start == pb.Start_START_NOW || r.start == pb.Start_START_SNAPSHOT)
	hasEvents := r.block.Omitted > 0 ||
		slices.ContainsFunc(r.block.Events, func(e crdt.Event) bool { return e.Mail == nil })
	if !q.GetPeek() {
		t.advance(r.marks, q.forReminder)
	} else if starting && !hasEvents {
		events, _ := splitMarks(r.marks)
		t.advance(events, q.forReminder)
	}
	if !empty {
		t.keepReceipt(q, r, receipt, replyCursor)
		return
	}
	if q.GetWait() != nil {
		q.emptyRead = new(*r)
	}
	if q.hasCursor() {
		q.cursor = &cursor.Cursor{Generation: t.Generation, Marks: r.marks}
	}
}

// advance adds marks to the session's.
func (t *Turn) advance(marks crdt.Marks, forReminder bool) {
	before := t.Marks
	t.Marks = t.service.store.MergeMarks(before, marks)
	t.Exists, t.Started = true, true
	if !forReminder {
		t.noteOtherReader(before)
	}
}

func (t *Turn) reply(q *Query, r *reading, receipt *wire.Receipt) *pb.AssemblePromptContextResponse {
	resp := &pb.AssemblePromptContextResponse{
		Text:        r.block.Text,
		Remaining:   saturate(receipt.GetRemaining()),
		Omitted:     saturate(receipt.GetOmitted()),
		Expired:     saturate(receipt.GetExpired()),
		MayRepeat:   receipt.GetMayRepeat(),
		Coverage:    t.service.events.Coverage(r.filter.Scope, r.backlog),
		Provisional: !q.hasCursor() && (t.HomeErr != nil || receipt.GetMayRepeat()),
		Cursor:      t.cursorAt(r.marks),
	}
	if !q.GetTextOnly() {
		resp.Lines = r.block.Lines
		resp.Events = feed.ToProto(r.block.Events)
	}
	return resp
}

func (t *Turn) cursorAt(marks crdt.Marks) string {
	c := cursor.Cursor{
		Cluster:    t.service.roster.View().Cluster,
		Session:    cursor.SessionHash(t.id),
		Generation: t.Generation,
		Marks:      marks,
	}
	return c.String()
}

func remainingAfter(backlog *feed.Backlog, block *assemble.Block) uint64 {
	return backlog.Count - min(backlog.Count, block.Consumed)
}

func saturate(n uint64) uint32 { return uint32(min(n, math.MaxUint32)) }

// Commit answers Commit: it merges a cursor into its session's marks.
func (s *Service) Commit(ctx context.Context, req *pb.CommitRequest) error {
	if err := CheckID(req.GetSession()); err != nil {
		return err
	}
	c, err := s.parseCursor(req.GetSession(), req.GetCursor())
	if err != nil {
		return err
	}
	t, err := s.Open(ctx, req.GetSession())
	if err != nil {
		return err
	}
	defer t.Unlock()
	if err := t.admit(c); err != nil {
		return err
	}
	t.advance(c.Marks, false)
	if shown, ok := s.peeks.Get(req.GetCursor()); ok && s.peeks.Remove(req.GetCursor()) {
		t.setLast(shown)
	}
	return t.Commit()
}

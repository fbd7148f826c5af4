package session

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// A receipt names a reply's events instead of holding them. That keeps it small
// enough to travel with the marks everywhere: a node that has the marks of a
// lost reply can also repeat it.

// record completes the receipt of a block, and keeps it as q asks.
func (t *Turn) record(q *Query, block *assemble.Block, marks crdt.Marks, r *wire.Receipt, cursor string) {
	s := t.service
	t.told += len(block.Events)
	if r.GetMayRepeat() {
		t.flagged++
	}
	r.UnixNanos, r.Spans = s.feed.Now().UnixNano(), spansOf(block.Events)
	if q.GetPeek() {
		s.peeks.Add(cursor, r)
		return
	}
	t.setLast(r)
	if q.keepsReceipt() {
		t.AddReceipts(&wire.Receipt{
			Number: r.GetNumber(), RequestId: q.GetRequestId(), Marks: marks.Encode(), Spans: r.GetSpans(), MaxBytes: r.GetMaxBytes(),
			Remaining: r.GetRemaining(), Omitted: r.GetOmitted(), MayRepeat: r.GetMayRepeat(), Snapshot: r.GetSnapshot(),
		})
	}
}

// count adds the turn's blocks to the metrics. Until it is committed, nobody gets them.
func (t *Turn) count() {
	t.service.delivered.Add(float64(t.told))
	t.service.flagged.Add(float64(t.flagged))
	t.told, t.flagged = 0, 0
}

// setLast numbers r. No receipt has a higher number than Last, since each was Last once.
func (t *Turn) setLast(r *wire.Receipt) {
	r.Number = t.Last.GetNumber() + 1
	t.Last = r
}

func spansOf(events []crdt.Event) (spans []*wire.Span) {
	open := map[string]*wire.Span{}
	for i := range events {
		e := &events[i]
		if span := open[e.Sled]; span.GetRun() == e.Pos.Run && span.GetLast()+1 == e.Pos.Seq {
			span.Last++
			continue
		}
		open[e.Sled] = &wire.Span{Sled: e.Sled, Run: e.Pos.Run, First: e.Pos.Seq, Last: e.Pos.Seq}
		spans = append(spans, open[e.Sled])
	}
	return spans
}

func (t *Turn) receiptFor(q *Query) *wire.Receipt {
	if q.keepsReceipt() {
		for _, r := range slices.Backward(t.Receipts) {
			if r.GetRequestId() == q.GetRequestId() {
				return r
			}
		}
	}
	return nil
}

// repeat gives the reply that a receipt stands for.
func (t *Turn) repeat(ctx context.Context, q *Query, sc scope.Scope, r *wire.Receipt) (*pb.AssemblePromptContextResponse, error) {
	marks, err := crdt.DecodeMarks(r.GetMarks())
	if err != nil {
		return nil, err
	}
	block, err := t.service.rebuild(ctx, r)
	if err != nil {
		return nil, err
	}
	return t.reply(q, &block, marks, r, t.service.feed.Coverage(sc, nil)), nil
}

func (s *Service) rebuild(ctx context.Context, r *wire.Receipt) (assemble.Block, error) {
	var events []crdt.Event
	for _, span := range r.GetSpans() {
		if !s.feed.Await(ctx, span.GetSled(), crdt.Pos{Run: span.GetRun(), Seq: span.GetLast()}) {
			return assemble.Block{}, fault.New(codes.Unavailable,
				"this request was answered with events of %q that have not reached %q: try again, or on another node, or go on with a new request_id", span.GetSled(), s.feed.Store.Name())
		}
		next := s.feed.Store.Events(span.GetSled(), []crdt.Span{{Run: span.GetRun(), First: span.GetFirst(), Last: span.GetLast()}})
		for len(events) < maxBytes/16 { // more than any block holds
			e, err := next()
			if err != nil {
				return assemble.Block{}, err
			}
			if e == nil {
				break
			}
			events = append(events, *e)
		}
	}
	return assemble.Render(events, r.GetOmitted(), r.GetSnapshot(), int(r.GetMaxBytes())), nil
}

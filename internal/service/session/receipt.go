package session

import (
	"context"
	"slices"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// A receipt names a reply's events instead of holding them. That keeps it small
// enough to travel with the marks everywhere: a node that has the marks of a
// lost reply can also repeat it.

// maxPeekSpans bounds the memory of peeks. The Commit of a larger one works, but is not shown as the last reply.
const maxPeekSpans = 256

// keepReceipt completes the receipt of a block. It becomes the session's last reply, and can be
// repeated if the request had an id. A peek's receipt is only kept in memory, for Commit.
func (t *Turn) keepReceipt(q *Query, r *reading, receipt *wire.Receipt, replyCursor string) {
	t.told += len(r.block.Events)
	if receipt.GetMayRepeat() {
		t.flagged++
	}
	receipt.UnixNanos = t.service.now().UnixNano()
	receipt.Spans = spansOf(r.block.Events)
	if q.GetPeek() {
		if len(receipt.GetSpans()) <= maxPeekSpans {
			t.service.peeks.Add(replyCursor, receipt)
		}
		return
	}
	if q.forReminder {
		receipt.RequestId = reminderRequestID
	}
	t.setLast(receipt)
	if q.keepsReceipt() {
		t.AddReceipts(&wire.Receipt{
			Number:    receipt.GetNumber(),
			RequestId: q.GetRequestId(),
			Marks:     r.marks.Encode(),
			Spans:     receipt.GetSpans(),
			MaxBytes:  receipt.GetMaxBytes(),
			Remaining: receipt.GetRemaining(),
			Omitted:   receipt.GetOmitted(),
			Expired:   receipt.GetExpired(),
			MayRepeat: receipt.GetMayRepeat(),
			Snapshot:  receipt.GetSnapshot(),
		})
	}
}

// setLast numbers r and makes it the last reply. Every receipt was the last once, so the number is new.
func (t *Turn) setLast(r *wire.Receipt) {
	r.Number = t.Last.GetNumber() + 1
	t.Last = r
}

// spansOf names events by as few spans as their order allows.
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

// receiptFor returns the receipt of an earlier call with the request id of q, or nil.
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
func (t *Turn) repeat(
	ctx context.Context, q *Query, sc scope.Scope, receipt *wire.Receipt,
) (*pb.AssemblePromptContextResponse, error) {
	marks, err := crdt.DecodeMarks(receipt.GetMarks())
	if err != nil {
		return nil, err
	}
	block, expired, err := t.service.rebuild(ctx, receipt)
	if err != nil {
		return nil, err
	}
	if err := payForBlock(ctx, q, &block); err != nil {
		return nil, err
	}
	r := reading{block: block, marks: marks}
	r.filter.Scope = sc
	resp := t.reply(q, &r, receipt)
	resp.Expired = saturate(expired)
	return resp, nil
}

// rebuild renders the block of a receipt again, from the logs. The count that it returns also has the
// block's own events that have expired since.
func (s *Service) rebuild(ctx context.Context, r *wire.Receipt) (_ assemble.Block, expired uint64, err error) {
	events, expired, err := s.events.Told(ctx, r, maxBytes/16) // more than any block holds
	expired += r.GetExpired()
	block := assemble.Render(events, r.GetOmitted(), r.GetSnapshot(), int(r.GetMaxBytes()))
	return block.WithExpired(expired), expired, err
}

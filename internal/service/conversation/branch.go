package conversation

import (
	"bytes"
	"context"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/store"
)

const (
	// readBytes is about how much of a transcript is read at a time.
	readBytes = 256 << 10
	// maxReads is how many such reads may run at once. A record's size is known only once it has been
	// read, so this bounds the memory that the budget has not heard of yet.
	maxReads = 2
)

// branch is one branch of a locked session's transcript, as a transcript.Log for one call. Reading
// it stops when the caller has gone.
type branch struct {
	ctx    context.Context
	entity *store.Entity
	tip    crdt.Pos
	reads  chan struct{} // holds a value for each read that is running
}

func (s *Service) longestBranch(ctx context.Context, x *store.Entity) branch {
	b := branch{ctx: ctx, entity: x, reads: s.reads}
	if tips := x.Branches(); len(tips) > 0 {
		b.tip = tips[0]
	}
	return b
}

// cacheTip names the branch's last record. No other record of any session has that name.
func (b branch) cacheTip() [2]uint64 { return [2]uint64{b.tip.Run, b.tip.Seq} }

func (b branch) Len() uint64 { return b.tip.Seq }

func (b branch) Read(from, to uint64, fn func(uint64, []byte) error) error {
	for from <= min(to, b.Len()) {
		records, size, err := b.readSome(from, to)
		if err != nil || len(records) == 0 {
			return err
		}
		for i := 0; i < len(records) && err == nil; i++ {
			err = fn(from, records[i])
			from++
		}
		budget.Give(b.ctx, size)
		if err != nil {
			return err
		}
	}
	return nil
}

// readSome returns the first few records of a range, and the bytes that it took from the budget.
func (b branch) readSome(from, to uint64) (records [][]byte, size int, err error) {
	if err := b.ctx.Err(); err != nil {
		return nil, 0, err
	}
	select {
	case b.reads <- struct{}{}:
		defer func() { <-b.reads }()
	case <-b.ctx.Done():
		return nil, 0, b.ctx.Err()
	}
	err = b.entity.ReadTranscript(b.tip, from-1, func(at crdt.Pos, record []byte) bool {
		if len(record) < readBytes {
			record = bytes.Clone(record) // it may share its buffer with a large one that is not wanted
		}
		records = append(records, record)
		size += len(record)
		return size < readBytes && at.Seq < to
	})
	if err != nil {
		return nil, 0, err
	}
	return records, size, budget.From(b.ctx).TakeNow(size)
}

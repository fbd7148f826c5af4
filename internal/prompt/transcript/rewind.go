package transcript

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// Rewind takes the conversation back to an earlier record, or replaces its leading system messages.
// The records between To and the rewind are a gap: they stay in the log, and are no longer part of
// the conversation. Like a compaction, a rewind is a checkpoint.
type Rewind struct {
	// To is the position of the last record that is kept.
	To uint64 `json:"to"`
	// Previous is the position of the rewind that ends the gap before this one, or 0.
	Previous uint64 `json:"previous,omitempty"`
	// Compaction is the position of the compaction that is in force, or 0. It may be in the gap.
	Compaction uint64 `json:"compaction,omitempty"`
	// Pinned is as in a Compaction.
	Pinned []uint64 `json:"pinned,omitempty"`
	// State has no Blocks, which can be large. They follow from the records that are kept.
	State State `json:"state"`
}

// DropThinking follows a rewind that changed the start of the prompt. Anthropic signs thinking over
// all that comes before it, so the thinking of the messages before a number is no longer sent.
type DropThinking struct {
	Before uint64 `json:"before"`
}

// gap is a range of records, from first to last, that a rewind took out of the conversation.
type gap struct{ first, last uint64 }

// readGaps returns the gaps that end at or after from, oldest first. newest is State.Rewind.
func readGaps(log Log, newest, from uint64) ([]gap, error) {
	var gaps []gap
	for at := newest; at > from; {
		r, err := At(log, at)
		if err != nil {
			return nil, err
		}
		if r.Rewind == nil || r.Rewind.To >= at || r.Rewind.Previous > r.Rewind.To {
			return nil, fmt.Errorf("%w: record %d is not a rewind", ErrDamaged, at)
		}
		gaps = append(gaps, gap{r.Rewind.To + 1, at - 1})
		at = r.Rewind.Previous
	}
	slices.Reverse(gaps)
	return gaps, nil
}

// readKept is Log.Read without the gaps. newest is State.Rewind.
func readKept(log Log, newest, from, to uint64, fn func(position uint64, data []byte) error) error {
	gaps, err := readGaps(log, newest, from)
	if err != nil {
		return err
	}
	for _, g := range gaps {
		if err := log.Read(from, min(to, g.first-1), fn); err != nil { // reads nothing if from is in the gap
			return err
		}
		from = max(from, g.last+1)
	}
	return log.Read(from, to, fn)
}

// Standing tells which of a log's messages are still in the conversation.
type Standing struct {
	// Through is the number of the last message that the summary replaces, or 0.
	Through uint64

	gaps                     []gap
	checkpoint, compactionAt uint64
	pinned                   []uint64
}

// ReadStanding returns the standing of the messages from a position on.
func ReadStanding(log Log, from uint64) (*Standing, error) {
	s := &Standing{}
	if log.Len() == 0 {
		return s, nil
	}
	last, err := lastRecord(log)
	if err != nil || last.checkpoint == 0 {
		return s, err
	}
	c, err := readCheckpoint(last.checkpoint, func(at uint64) (*Record, error) { return At(log, at) })
	if err != nil {
		return nil, err
	}
	s.checkpoint, s.compactionAt, s.pinned = last.checkpoint, c.compactionAt, c.pinned
	if c.compaction != nil {
		s.Through = c.compaction.Compaction.Through
	}
	s.gaps, err = readGaps(log, c.state.Rewind, from)
	return s, err
}

// Rewound reports whether a sync has taken a message or a summary out of the conversation.
func (s *Standing) Rewound(position uint64, r *Record) bool {
	switch {
	case position == s.compactionAt:
		return false
	case r.Message != nil && r.Message.Leading:
		return position < s.checkpoint && !slices.Contains(s.pinned, position)
	}
	i, _ := slices.BinarySearchFunc(s.gaps, position, func(g gap, p uint64) int { return cmp.Compare(g.last, p) })
	return i < len(s.gaps) && s.gaps[i].first <= position
}

// prefix is the start of a log.
type prefix struct {
	Log
	end uint64
}

func (p prefix) Len() uint64 { return p.end }

// extended is a log with one more record.
type extended struct {
	Log
	last []byte
}

func (e extended) Len() uint64 { return e.Log.Len() + 1 }

func (e extended) Read(from, to uint64, fn func(uint64, []byte) error) error {
	err := e.Log.Read(from, min(to, e.Log.Len()), fn)
	if err != nil || from > e.Len() || to < e.Len() {
		return err
	}
	return fn(e.Len(), e.last)
}

// stateAt returns the trimmed window as it was just after the record at a position.
func stateAt(ctx context.Context, log Log, position uint64) (*Window, error) {
	return Load(ctx, prefix{log, position}, nil, LoadOptions{Trimmed: true})
}

// rewind makes a fork keep only the first messages of its history, and some of its leading system
// messages. The fork must have no staged records. fresh says that a new conversation follows, which
// the cache monitor must not compare with the old one.
func (w *Window) rewind(
	ctx context.Context, log Log, opts LoadOptions, keep int, system []*Entry, fresh bool,
) error {
	r := Rewind{To: w.Position, Compaction: w.compactionAt, Pinned: w.pinned(system), State: w.State}
	if keep < len(w.history) {
		if err := w.dropFrom(ctx, log, w.history[keep], &r); err != nil {
			return err
		}
	}
	s := &r.State
	s.Blocks = nil
	s.Appended = uint64(keep + countListed(system))
	s.Receipts = slices.Clone(s.Receipts)
	for i := range s.Receipts { // or a late retry of an append would seem to have lost its end
		s.Receipts[i].Appended = min(s.Receipts[i].Appended, s.Appended)
	}
	s.Models = slices.Clone(s.Models)
	for i := range s.Models {
		s.Models[i].CountOutdated = true
		if fresh {
			s.Models[i].Hashes, s.Models[i].Difference = nil, ""
		}
	}
	if fresh {
		s.Watch = s.Watch.Compacted()
	}
	record := Record{Rewind: &r, checkpoint: w.Position + 1}
	data, err := record.encode(w.sum)
	if err != nil {
		return err
	}
	opts.Redactor = w.redactor
	rewound, err := Load(ctx, extended{log, data}, nil, opts)
	if err != nil {
		return err
	}
	rewound.history = w.history[:keep:keep]
	rewound.staged = [][]byte{data}
	*w = *rewound
	return nil
}

// dropFrom sets the fields of r that take out a listed message and all that follows it.
func (w *Window) dropFrom(ctx context.Context, log Log, first listed, r *Rewind) error {
	r.To = first.position - 1
	then, err := stateAt(ctx, log, r.To)
	if err != nil {
		return err
	}
	r.Previous = then.Rewind
	if err := r.joinPreviousGap(log); err != nil {
		return err
	}
	r.State.Rewind = w.Position + 1
	r.State.Sent, r.State.Sealed = then.Sent, then.Sealed
	if !w.summaryHoldsBefore(first.number) {
		r.Compaction = then.compactionAt
	}
	return r.State.untell(ctx, log, w.Rewind, first.position, first == w.history[0])
}

// joinPreviousGap makes one gap of r's and the one before it, if only records that a checkpoint pins
// lie between them. Otherwise a loop that replaces its last message again and again would leave a
// chain of gaps, and every load would have to follow all of it.
func (r *Rewind) joinPreviousGap(log Log) error {
	if r.Previous == 0 {
		return nil
	}
	var previous *Rewind
	err := log.Read(r.Previous, r.To, func(_ uint64, data []byte) error {
		between, _, err := Decode(data)
		switch {
		case err != nil:
			return err
		case between.Rewind != nil:
			previous = cmp.Or(previous, between.Rewind)
		case between.Tools == nil && (between.Message == nil || !between.Message.Leading):
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return nil
	}
	if err == nil && previous != nil {
		r.To, r.Previous = previous.To, previous.Previous
	}
	return err
}

// summaryHoldsBefore reports whether the window's summary can stay when the messages from a number
// on are dropped. It must cover none of them, and the task must still be in the prompt. Without
// this, a loop that changes its last message at every turn would need a new summary each time.
func (w *Window) summaryHoldsBefore(number uint64) bool {
	if w.Compaction == nil || w.Compaction.Through >= number {
		return false
	}
	end, _ := w.Index(number + 1)
	return w.Task != nil || slices.ContainsFunc(w.Live[:end], (*Entry).IsRequest)
}

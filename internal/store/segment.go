package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/scope"
)

// Run returns a run of a sled's log or of a transcript, as far as this replica holds it.
func (s *Store) Run(log *wire.Log, id uint64) (run crdt.Run, ok bool, err error) {
	if log.GetSession() != "" {
		err = s.viewTranscript(log, func(l *crdt.Log) { run, ok = l.Run(id) })
		return run, ok, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	run, ok = s.logs[log.GetSled()].Run(id)
	if log.GetSled() == forgotten.Key { // a member asks for such a record as it does for a run that marks name
		run, ok = s.past.list.Run(id)
	}
	return run, ok, nil
}

// Fetch returns about size bytes of a run's records, from first on, for a peer.
// If first is 0 it gives only the run's parent. It returns nil if the run is not here.
func (s *Store) Fetch(log *wire.Log, id, first uint64, size int) (*wire.Segment, error) {
	defer s.Hold().Release()
	run, ok, err := s.Run(log, id)
	if !ok {
		return nil, err
	}
	seg := &wire.Segment{Log: log, Run: id, Parent: wire.ToTip(run.Parent), First: max(first, run.Parent.Seq+1)}
	span := crdt.Span{Run: id, First: seg.First, Last: run.Head}
	switch {
	case first == 0 || span.First > span.Last || log.GetSled() == forgotten.Key:
	case log.GetSession() != "":
		key := transcriptLog(log.GetSession(), log.GetGeneration())
		seg.Records, err = s.readTranscript(key, span, size)
		if err != nil && s.runIsGone(key, id) {
			return nil, nil
		}
	case s.Expired(log.GetSled(), crdt.Pos{Run: id, Seq: span.First}):
		seg.Expired = true
	default:
		seg.Records, _, err = s.readEvents(log.GetSled(), span, size)
	}
	return seg, err
}

// runIsGone tells a transcript that was deleted during a read from one that is damaged. One batch
// deletes a run's bounds and its records, so if the bounds are still there, the records should be.
func (s *Store) runIsGone(log logKey, id uint64) bool {
	bounds, err := s.get(log.key(keyRun, id))
	return err == nil && bounds == nil
}

// Put stores those records of a peer's segment that this replica lacks, and keeps seg's bytes.
// It returns the last seq of the run that this replica now holds. A segment that would leave a
// gap is not stored. The error is crdt.ErrNoParent if the run's parent has not arrived, and wraps
// wire.ErrMalformed if the segment is refused.
func (s *Store) Put(ctx context.Context, seg *wire.Segment) (head uint64, err error) {
	if seg.GetLog().GetSession() != "" {
		return s.putTranscript(ctx, seg)
	}
	sled := seg.GetLog().GetSled()
	if err := checkSledName(sled); err != nil {
		return 0, err
	}
	if seg.GetExpired() {
		run, _, err := s.Run(seg.GetLog(), seg.GetRun())
		return run.Head, err
	}
	defer s.Hold().Release()
	defer s.lockPuts(sled)()
	w, head, next, err := s.preparePut(seg)
	if w == nil {
		return head, err
	}
	if err := s.commit(w); err != nil {
		return head, err
	}
	return next, nil
}

// preparePut returns the write that stores a segment of a sled's log, or nil if it has nothing to store.
// It also returns the run's last seq before and after the write. The caller holds lockPuts.
func (s *Store) preparePut(seg *wire.Segment) (w *write, head, next uint64, err error) {
	sled, hasMail := seg.GetLog().GetSled(), false
	run, err := checkSegment(seg, func(record []byte) bool {
		var e crdt.Event
		valid := validEvent(record, &e)
		hasMail = hasMail || e.Mail != nil
		return valid
	})
	if err != nil {
		return nil, 0, 0, err
	}
	s.mu.RLock()
	fresh, head, err := freshRecords(s.logs[sled], run, seg)
	s.mu.RUnlock()
	if err != nil || fresh.records == nil {
		return nil, head, head, err
	}
	fresh = s.redactions().events(sled, fresh)
	var chunks []chunk
	var recipients []string
	w = &write{size: len(fresh.records), publish: func() {
		s.publishEvents(sled, run, chunks, false)
		s.mail.announce(recipients)
	}}
	w.stage = func(g *group) {
		if sled == s.name && run.ID == s.own.ID {
			w.err = fmt.Errorf("%w: only this process writes run %016x", wire.ErrMalformed, run.ID)
			return
		}
		chunks = g.stageEvents(sled, run, fresh.First, fresh.records)
		if hasMail {
			recipients = s.stageMail(g, sled, chunks)
		}
		if sled == s.name {
			g.stageKeys(sled, fresh)
		}
	}
	return w, head, run.Head, nil
}

func checkSledName(sled string) error {
	if name, err := scope.SledName(sled); err != nil || name != sled {
		return fmt.Errorf("%w sled name %.80q", wire.ErrMalformed, sled)
	}
	return nil
}

// lockPuts keeps others from extending a sled's log with a peer's records.
func (s *Store) lockPuts(sled string) (unlock func()) {
	lock, _ := s.puts.LoadOrStore(sled, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	return lock.(*sync.Mutex).Unlock
}

// stageKeys makes the idempotency keys of this node's own events count again, when they come back from a peer.
func (g *group) stageKeys(sled string, c chunk) {
	c.each(sled, func(e *crdt.Event, _ []byte) {
		if e.Key != "" {
			g.set(textKey(keyEvent, e.Key), keyedEvent(e.Pos, e))
		}
	})
}

// checkSegment returns seg's run, with the head that seg would give it.
func checkSegment(seg *wire.Segment, valid func(record []byte) bool) (crdt.Run, error) {
	run := crdt.Run{ID: seg.GetRun(), Parent: wire.FromTip(seg.GetParent()), Head: seg.GetFirst() - 1}
	if seg.GetFirst() <= run.Parent.Seq || seg.GetFirst() > math.MaxInt64 || len(seg.GetRecords()) == 0 {
		return run, fmt.Errorf("%w segment of run %016x", wire.ErrMalformed, run.ID)
	}
	for rest := seg.GetRecords(); len(rest) > 0; run.Head++ {
		record, after, ok := nextRecord(rest)
		if !ok || !valid(record) {
			return run, fmt.Errorf("%w record %d of run %016x", wire.ErrMalformed, run.Head+1, run.ID)
		}
		rest = after
	}
	return run, nil
}

// freshRecords returns the part of seg that extends log, if any, and the run's head in log.
func freshRecords(log *crdt.Log, run crdt.Run, seg *wire.Segment) (fresh chunk, head uint64, err error) {
	if err := log.Check(run); errors.Is(err, crdt.ErrNoParent) {
		return chunk{}, 0, err
	} else if err != nil {
		return chunk{}, 0, fmt.Errorf("%w: %w", wire.ErrMalformed, err)
	}
	have, _ := log.Run(run.ID)
	next := max(have.Head, run.Parent.Seq) + 1
	if seg.GetFirst() > next || run.Head < next {
		return chunk{}, have.Head, nil
	}
	_, records, _ := cutRecords(seg.GetRecords(), next-seg.GetFirst(), math.MaxInt)
	return chunk{crdt.Span{Run: run.ID, First: next, Last: run.Head}, records}, have.Head, nil
}

// each decodes the events of a valid chunk of sled's log.
func (c chunk) each(sled string, visit func(e *crdt.Event, record []byte)) {
	e := crdt.Event{Sled: sled, Pos: crdt.Pos{Run: c.Run, Seq: c.First}}
	for record, rest, ok := nextRecord(c.records); ok && decodeEvent(record, &e); record, rest, ok = nextRecord(rest) {
		visit(&e, record)
		e.Pos.Seq++
	}
}

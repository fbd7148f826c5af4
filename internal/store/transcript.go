package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// viewLog calls read with the shape of a pinned session's transcript. If the session on disk
// has another generation, read gets nil.
func (s *Store) viewLog(e *entry, generation uint64, read func(*crdt.Log)) error {
	if _, err := s.load(e); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.durable.Generation != generation {
		read(nil)
		return nil
	}
	if e.transcript == nil {
		log := transcriptLog(e.key.ID(), generation)
		runs, err := s.loadRuns(log.key(keyRun))
		if err != nil {
			return err
		}
		e.transcript, err = buildLog(runs[log])
		if err != nil {
			return err
		}
	}
	read(e.transcript)
	return nil
}

func (s *Store) viewTranscript(log *wire.Log, read func(*crdt.Log)) error {
	e := s.pin(entity.SessionKey(log.GetSession()))
	defer s.unpin(e)
	return s.viewLog(e, log.GetGeneration(), read)
}

// Branches returns the end of each branch of x's transcript that is on disk
// here, the longest first: that one is the transcript. If it is short of
// TranscriptTip, this replica is behind.
func (x *Entity) Branches() []crdt.Pos {
	if x.Generation != x.base.Generation {
		return nil
	}
	heads := wire.FromTips(x.base.wire.GetTranscriptHeads())
	slices.SortFunc(heads, func(a, b crdt.Pos) int { return b.Compare(a) })
	return heads
}

// Follows reports whether the transcript's record at is tip, or comes before it.
func (x *Entity) Follows(tip, at crdt.Pos) (follows bool, err error) {
	err = x.store.viewLog(x.entry, x.Generation, func(l *crdt.Log) {
		follows = at == crdt.Pos{} || l.Covers([]crdt.Pos{tip}, at)
	})
	return follows, err
}

// ReadTranscript visits the records after seq that lead up to tip, oldest
// first, until visit returns false. A record may be kept, but not changed.
func (x *Entity) ReadTranscript(tip crdt.Pos, after uint64, visit func(at crdt.Pos, record []byte) bool) error {
	var spans []crdt.Span
	if err := x.store.viewLog(x.entry, x.Generation, func(l *crdt.Log) { spans = l.Path(tip, after) }); err != nil {
		return err
	}
	for _, span := range spans {
		for span.First <= span.Last {
			records, err := x.store.readTranscript(transcriptLog(x.Key().ID(), x.Generation), span, 64<<10)
			if err != nil {
				return err
			}
			for record, rest, ok := nextRecord(records); ok; record, rest, ok = nextRecord(rest) {
				if !visit(crdt.Pos{Run: span.Run, Seq: span.First}, record) {
					return nil
				}
				span.First++
			}
		}
	}
	return nil
}

// readTranscript is readRecords for a transcript.
func (s *Store) readTranscript(log logKey, span crdt.Span, size int) ([]byte, error) {
	rules := s.unerased()
	records, _, err := s.readRecords(log, span, size)
	return rules.transcript(records), err
}

// AppendTranscript adds records to the longest branch, at the next Commit, and
// returns the position of the last.
func (x *Entity) AppendTranscript(records ...[]byte) (crdt.Pos, error) {
	if x.fresh.records == nil {
		err := x.store.viewLog(x.entry, x.Generation, func(l *crdt.Log) {
			tip := l.Longest()
			// Only the process that opened a run extends it, so no position is ever reused.
			x.run, _ = l.Run(tip.Run)
			if tip.Run != x.ownRunAfter(x.run.Parent) {
				x.run = crdt.Run{ID: x.ownRunAfter(tip), Parent: tip, Head: tip.Seq}
			}
		})
		if err != nil {
			return crdt.Pos{}, err
		}
		x.fresh.First = x.run.Head + 1
	}
	for _, record := range records {
		x.fresh.records = appendRecord(x.fresh.records, record)
		x.run.Head++
	}
	tip := crdt.Pos{Run: x.run.ID, Seq: x.run.Head}
	if len(records) > 0 {
		x.Exists = true
		x.TranscriptTip = slices.MaxFunc([]crdt.Pos{x.TranscriptTip, tip}, crdt.Pos.Compare)
	}
	return tip, nil
}

// ownRunAfter is the id that this process gives to a run of x's transcript that follows parent.
// To any other process it is random, and this one knows its own runs without remembering them.
func (x *Entity) ownRunAfter(parent crdt.Pos) uint64 {
	seed := appendNumbers(nil, x.store.runSecret.Load(), x.Generation, parent.Run, parent.Seq)
	sum := sha256.Sum256(append(seed, x.Key()...))
	return max(number(sum[:], 0), 1)
}

// headsWith returns a log's heads once run has been added to it.
func headsWith(heads []crdt.Pos, run crdt.Run) []crdt.Pos {
	heads = slices.DeleteFunc(heads, func(h crdt.Pos) bool { return h.Run == run.ID || h == run.Parent })
	heads = append(heads, crdt.Pos{Run: run.ID, Seq: run.Head})
	slices.SortFunc(heads, func(a, b crdt.Pos) int { return cmp.Compare(a.Run, b.Run) })
	return heads
}

func (s *Store) putTranscript(ctx context.Context, seg *wire.Segment) (uint64, error) {
	key, err := entity.ParseKey(string(entity.SessionKey(seg.GetLog().GetSession())))
	if err != nil {
		return 0, err
	}
	x, err := s.LockForPeer(ctx, key)
	if err != nil {
		return 0, err
	}
	defer x.Unlock()
	x.run, err = checkSegment(seg, func([]byte) bool { return true })
	if err != nil || x.Generation != seg.GetLog().GetGeneration() {
		return 0, err
	}
	var head uint64
	viewErr := s.viewLog(x.entry, x.Generation, func(l *crdt.Log) {
		x.fresh, head, err = freshRecords(l, x.run, seg)
	})
	if viewErr != nil {
		return 0, viewErr
	}
	if err != nil || x.fresh.records == nil {
		return head, err
	}
	if err := s.Save(x); err != nil {
		return head, err
	}
	return x.run.Head, nil
}

package store

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
)

// chunkSize is about how many bytes of records share a key. A key for each
// record would cost more to write than the record; larger chunks, more to read.
const chunkSize = 16 << 10

// chunk is consecutive records of a run.
type chunk struct {
	crdt.Span
	records []byte
}

// stageRecords writes a run's records from first to its head.
func (g *group) stageRecords(log logKey, run crdt.Run, first uint64, records []byte) []chunk {
	var chunks []chunk
	for len(records) > 0 {
		head, rest, n := cutRecords(records, math.MaxUint64, chunkSize)
		chunks = append(chunks, chunk{crdt.Span{Run: run.ID, First: first, Last: first + n - 1}, head})
		key := log.key(keyChunk, run.ID, first+n-1)
		count := binary.AppendUvarint(nil, n)
		op := g.batch.SetDeferred(len(key), len(count)+len(head))
		copy(op.Key, key)
		copy(op.Value[copy(op.Value, count):], head)
		g.check(op.Finish())
		records, first = rest, first+n
	}
	g.set(log.key(keyRun, run.ID), appendNumbers(nil, run.Parent.Run, run.Parent.Seq, run.Head))
	return chunks
}

// stageEvents is stageRecords for a sled's log, whose stories the group then indexes.
func (g *group) stageEvents(sled string, run crdt.Run, first uint64, records []byte) []chunk {
	chunks := g.stageRecords(sledLog(sled), run, first, records)
	g.events = append(g.events, sledChunks{sled, chunks})
	return chunks
}

type sledChunks struct {
	sled   string
	chunks []chunk
}

// readRecords returns about size bytes of records from the start of span, and how many they are.
// It returns at least one. The whole span must be on disk.
func (s *Store) readRecords(log logKey, span crdt.Span, size int) (records []byte, count uint64, err error) {
	prefix := log.key(keyChunk, span.Run)
	err = scan(s.db, prefix, log.key(keyChunk, span.Run, span.First), func(key, value []byte) (bool, error) {
		n, width := binary.Uvarint(value)
		last := number(key[len(key)-8:], 0)
		next := span.First + count
		if width <= 0 || last-n >= next {
			return false, errDamaged
		}
		part, n := chunk{crdt.Span{First: last - n + 1}, value[width:]}.cut(next, span.Last, size-len(records))
		if records == nil && next+n <= span.Last && len(part) < size {
			// Guess that the remaining records are as large as these, so that a long read is copied once.
			wanted := min(span.Last-next+1, uint64(size))
			records = make([]byte, 0, min(uint64(size), wanted*uint64(len(part))/max(n, 1))+512)
		}
		records, count = append(records, part...), count+n
		return span.First+count <= span.Last && len(records) < size, nil
	})
	if err == nil && count == 0 {
		err = readError(fmt.Errorf("record %d of run %016x: %w", span.First, span.Run, errDamaged))
	}
	return records, count, err
}

// cut returns c's records from first on, up to last or to about size bytes.
func (c chunk) cut(first, last uint64, size int) ([]byte, uint64) {
	_, rest, _ := cutRecords(c.records, first-c.First, math.MaxInt)
	part, _, n := cutRecords(rest, last-first+1, size)
	return part, n
}

// loadRuns reads the logs whose keys start with prefix.
func (s *Store) loadRuns(prefix []byte) (map[logKey][]crdt.Run, error) {
	runs := map[logKey][]crdt.Run{}
	err := scan(s.db, prefix, prefix, func(key, value []byte) (bool, error) {
		log := logKey(key[1 : len(key)-8])
		runs[log] = append(runs[log], crdt.Run{
			ID:     number(key[len(key)-8:], 0),
			Parent: crdt.Pos{Run: number(value, 0), Seq: number(value, 1)},
			Head:   number(value, 2),
		})
		return true, nil
	})
	return runs, err
}

func buildLog(runs []crdt.Run) (*crdt.Log, error) {
	slices.SortFunc(runs, func(a, b crdt.Run) int { return cmp.Compare(a.Parent.Seq, b.Parent.Seq) })
	log := &crdt.Log{}
	for _, run := range runs {
		if err := log.Add(run); err != nil {
			return nil, damaged(err)
		}
	}
	return log, nil
}

func (s *Store) loadLogs() error {
	logs, err := s.loadRuns([]byte{keyRun, logOfSled})
	if err != nil {
		return err
	}
	for key, runs := range logs {
		sled := string(key[1 : len(key)-2])
		s.logs[sled], err = buildLog(runs)
		if err != nil {
			return err
		}
		for _, run := range runs {
			if err := s.reindex(sled, run); err != nil {
				return err
			}
		}
	}
	return nil
}

// publishEvents makes a run's new chunks, which are on disk, visible.
func (s *Store) publishEvents(sled string, run crdt.Run, chunks []chunk, own bool) {
	s.mu.Lock()
	log := s.logs[sled]
	if log == nil {
		log = &crdt.Log{}
		s.logs[sled] = log
	}
	before := len(log.Heads())
	_ = log.Add(run) // it was checked before it was staged
	branched := before > 0 && len(log.Heads()) > before
	s.tails.add(sled, chunks)
	if own {
		s.ownHead = crdt.Pos{Run: run.ID, Seq: run.Head}
	}
	s.mu.Unlock()
	s.changed.Fire()

	if branched {
		s.opts.Logger.Warn("a sled's log has branched: its data directory was restored, copied or wiped; "+
			"every branch is kept", "sled", sled)
	}
}

// View calls read with every sled's log. It must not keep or change them, nor call the store.
func (s *Store) View(read func(logs map[string]*crdt.Log)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	read(s.logs)
}

// Heads returns marks that cover every event.
func (s *Store) Heads() crdt.Marks {
	s.mu.RLock()
	defer s.mu.RUnlock()
	heads := make(crdt.Marks, len(s.logs))
	for sled, log := range s.logs {
		heads[sled] = log.Heads()
	}
	return heads
}

// Holds reports whether this replica has an event.
func (s *Store) Holds(sled string, at crdt.Pos) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.logs[sled].Holds(at)
}

// MergeMarks merges marks with what this replica knows of the logs.
func (s *Store) MergeMarks(a, b crdt.Marks) crdt.Marks {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return a.Merge(b, s.logs)
}

// readEvents is readRecords for a sled's log, from memory if they are recent.
func (s *Store) readEvents(sled string, span crdt.Span, size int) ([]byte, uint64, error) {
	s.mu.RLock()
	records, count := s.tails.bySled[sled].read(span, size)
	s.mu.RUnlock()
	if count > 0 {
		return records, count, nil
	}
	if size <= pageBytes {
		return s.readPaged(sled, span, size)
	}
	return s.readRecords(sledLog(sled), span, size)
}

// Events returns a function that yields the events of spans, which this replica
// holds, and then nil. Each call overwrites the event before, but not its text.
func (s *Store) Events(sled string, spans []crdt.Span) func() (*crdt.Event, error) {
	var (
		records []byte
		span    = crdt.Span{First: 1}
		size    = 4 << 10 // doubles, so that short reads stay cheap and long ones quick
		event   = crdt.Event{Sled: sled}
	)
	return func() (*crdt.Event, error) {
		for span.First > span.Last {
			if len(spans) == 0 {
				return nil, nil
			}
			span, spans = spans[0], spans[1:]
		}
		if len(records) == 0 {
			var err error
			records, _, err = s.readEvents(sled, span, size)
			if err != nil {
				return nil, err
			}
			size = min(2*size, 256<<10)
		}
		record, rest, ok := nextRecord(records)
		if !ok || !decodeEvent(record, &event) {
			return nil, readError(errDamaged)
		}
		records = rest
		event.Pos = crdt.Pos{Run: span.Run, Seq: span.First}
		span.First++
		return &event, nil
	}
}

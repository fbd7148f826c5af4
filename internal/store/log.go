package store

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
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
		c := chunk{crdt.Span{Run: run.ID, First: first, Last: first + n - 1}, head}
		g.stageChunk(log, c)
		chunks, records, first = append(chunks, c), rest, first+n
	}
	g.stageRun(log, run)
	return chunks
}

func (g *group) stageRun(log logKey, run crdt.Run) {
	g.set(log.key(keyRun, run.ID), appendNumbers(nil, run.Parent.Run, run.Parent.Seq, run.Head))
}

func (g *group) stageChunk(log logKey, c chunk) {
	key := log.key(keyChunk, c.Run, c.Last)
	count := binary.AppendUvarint(nil, c.Last-c.First+1)
	op := g.batch.SetDeferred(len(key), len(count)+len(c.records))
	copy(op.Key, key)
	copy(op.Value[copy(op.Value, count):], c.records)
	g.check(op.Finish())
}

// parseChunk reads what stageChunk wrote. The result points into value.
func parseChunk(key, value []byte) (chunk, error) {
	n, width := binary.Uvarint(value)
	last := number(key[len(key)-8:], 0)
	if width <= 0 || n == 0 || n > last {
		return chunk{}, errDamaged
	}
	return chunk{crdt.Span{Run: number(key[len(key)-16:], 0), First: last - n + 1, Last: last}, value[width:]}, nil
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
		c, err := parseChunk(key, value)
		next := span.First + count
		if err != nil || c.First > next {
			return false, err // the records before a gap are still good
		}
		part, n := c.cut(next, span.Last, size-len(records))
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
		log, err := buildLog(runs)
		if err != nil {
			return err
		}
		s.mu.Lock() // a compaction may be running already
		s.logs[sled] = log
		s.mu.Unlock()
	}
	if err := s.loadFloors(); err != nil {
		return err
	}
	s.sortLogs()
	for sled, log := range s.logs {
		for _, span := range log.After(log.Floor(), 0) {
			if err := s.reindex(sled, span); err != nil {
				return err
			}
		}
	}
	return nil
}

// logOf returns a sled's log, which it starts if need be. It is called with s.mu held.
func (s *Store) logOf(sled string) *crdt.Log {
	if s.logs[sled] == nil {
		s.logs[sled] = &crdt.Log{}
	}
	return s.logs[sled]
}

// publishEvents makes a run's new chunks, which are on disk, visible.
func (s *Store) publishEvents(sled string, run crdt.Run, chunks []chunk, own bool) {
	s.mu.Lock()
	log := s.logOf(sled)
	before := len(log.Heads())
	_ = log.Add(run) // it was checked before it was staged
	branched := before > 0 && len(log.Heads()) > before
	if s.inUse[sled] == nil {
		s.sortLogs()
	}
	s.arrivals.note(sled, s.opts.Now())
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

// View calls read with the log of every sled that is not forgotten. It must not keep or change
// them, nor call the store.
func (s *Store) View(read func(logs map[string]*crdt.Log)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	read(s.inUse)
}

// Heads returns marks that cover every event.
func (s *Store) Heads() crdt.Marks { return s.marksAt((*crdt.Log).Heads) }

// marksAt returns marks that cover the forgotten sleds, and the other logs up to some tips.
func (s *Store) marksAt(tipsOf func(*crdt.Log) []crdt.Pos) crdt.Marks {
	s.mu.RLock()
	defer s.mu.RUnlock()
	heads := make(crdt.Marks, len(s.inUse)+1)
	for sled, log := range s.inUse {
		if tips := tipsOf(log); len(tips) > 0 {
			heads[sled] = tips
		}
	}
	if s.past.through != nil {
		heads[forgotten.Key] = s.past.through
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
	return s.past.list.Shorten(a.Merge(b, s.logs), s.logs)
}

// readEvents is readRecords for a sled's log, from memory if they are recent.
func (s *Store) readEvents(sled string, span crdt.Span, size int) (records []byte, count uint64, err error) {
	rules := s.unerased()
	s.mu.RLock()
	records, count = s.tails.bySled[sled].read(span, size)
	s.mu.RUnlock()
	switch {
	case count > 0:
	case size <= pageBytes && rules == nil:
		records, count, err = s.readPaged(sled, span, size)
	default:
		records, count, err = s.readRecords(sledLog(sled), span, size)
	}
	if err != nil {
		return nil, 0, s.explainGap(sled, span, err)
	}
	return rules.events(sled, chunk{span, records}).records, count, nil
}

// emptyCaches drops the events that are held in memory.
func (s *Store) emptyCaches() {
	s.mu.Lock()
	s.tails = tails{}
	s.mu.Unlock()
	for i := range s.pages {
		s.pages[i].Store(nil)
	}
}

// explainGap tells events that have expired from those that are damaged.
func (s *Store) explainGap(sled string, span crdt.Span, err error) error {
	if s.Expired(sled, crdt.Pos{Run: span.Run, Seq: span.First}) {
		return ErrExpired
	}
	return err
}

// Events returns a function that yields the events of spans, which this replica
// holds, and then nil. Each call overwrites the event before, but not its text.
// After ErrExpired it goes on with the next span.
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
			if errors.Is(err, ErrExpired) {
				span.First = span.Last + 1
			}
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

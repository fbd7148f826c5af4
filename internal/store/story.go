package store

import (
	"bytes"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/scope"
)

// storyIndex keeps each story's current event on each sled. It is derived from
// the logs and written behind them, a story once for many events; Open indexes
// again whatever came after the last flush.
type storyIndex struct {
	cached  map[string]*story // by key
	dirty   []*story
	indexed map[sledRun]uint64 // the seqs that the next flush completes
	pending int                // bytes of records since the last flush
	key     []byte
}

type sledRun struct {
	sled string
	run  uint64
}

type story struct {
	key string
	// revision is the highest of the events added; if loaded, of those on disk too.
	revision uint64
	loaded   bool
	fresh    currents
}

// These bound the index's memory, and the work of Open.
const (
	maxPendingBytes  = 8 << 20
	maxCachedStories = 1 << 16
)

func storyKey(b []byte, project, story string) []byte {
	return appendText(appendText(append(b, keyStory), project), story)
}

func (x *storyIndex) of(e *crdt.Event) *story {
	x.key = storyKey(x.key[:0], e.Project, e.Story)
	st := x.cached[string(x.key)]
	if st == nil {
		if x.cached == nil {
			x.cached = map[string]*story{}
		}
		st = &story{key: string(x.key)}
		x.cached[st.key] = st
	}
	return st
}

// withRevision returns e's story, with the highest revision that this node has seen.
func (x *storyIndex) withRevision(s *Store, e *crdt.Event) (*story, error) {
	st := x.of(e)
	if st.loaded {
		return st, nil
	}
	value, err := s.get(x.key)
	if err != nil {
		return nil, err
	}
	var stored currents
	if err := stored.merge(value); err != nil {
		return nil, readError(err)
	}
	for _, c := range stored {
		st.revision = max(st.revision, c.rank.Revision)
	}
	st.loaded = true
	return st, nil
}

func (x *storyIndex) add(sled string, c chunk) {
	c.each(sled, func(e *crdt.Event, record []byte) {
		st := x.of(e)
		st.revision = max(st.revision, e.Revision)
		if len(st.fresh) == 0 {
			x.dirty = append(x.dirty, st)
		}
		st.fresh.offer(e, record)
	})
	if x.indexed == nil {
		x.indexed = map[sledRun]uint64{}
	}
	x.indexed[sledRun{sled, c.Run}] = c.Last
	x.pending += len(c.records)
}

func (x *storyIndex) due() bool {
	return x.pending > maxPendingBytes || len(x.cached) > maxCachedStories
}

// flush stages what was added since the last one.
func (x *storyIndex) flush(g *group) {
	var value []byte
	for _, st := range x.dirty {
		value = st.fresh.encode(value[:0])
		g.check(g.batch.Merge([]byte(st.key), value, nil))
		st.fresh = nil
	}
	for at, seq := range x.indexed {
		g.set(sledLog(at.sled).key(keyIndexed, at.run), appendNumbers(nil, seq))
	}
	x.dirty, x.indexed, x.pending = nil, nil, 0
}

// index adds a group's events, once Pebble shows the group. It need not wait for the
// sync: only later groups read the index, and none follows one that failed. First
// it empties an overgrown cache, if all that was added to it has been flushed.
func (x *storyIndex) index(events []sledChunks) {
	if len(x.cached) > maxCachedStories && len(x.dirty) == 0 {
		x.cached = nil
	}
	for _, e := range events {
		for _, c := range e.chunks {
			x.add(e.sled, c)
		}
	}
}

// reindex adds the events of a run that the last flush did not cover.
func (s *Store) reindex(sled string, run crdt.Run) error {
	span := crdt.Span{Run: run.ID, First: run.Parent.Seq + 1, Last: run.Head}
	if value, err := s.get(sledLog(sled).key(keyIndexed, run.ID)); err != nil {
		return err
	} else if value != nil {
		span.First = number(value, 0) + 1
	}
	for span.First <= span.Last {
		records, n, err := s.readRecords(sledLog(sled), span, 1<<20)
		if err != nil {
			return err
		}
		s.stories.add(sled, chunk{crdt.Span{Run: run.ID, First: span.First, Last: span.First + n - 1}, records})
		span.First += n
	}
	return nil
}

// Stories is the current stories at one moment. Close it after use.
type Stories struct {
	// Heads covers exactly the events that the stories reflect.
	Heads    crdt.Marks
	snapshot *pebble.Snapshot
}

// Stories returns the stories as they are now.
func (s *Store) Stories() (*Stories, error) {
	view := &Stories{}
	err := s.commit(&write{
		essential: true,
		stage: func(g *group) {
			s.stories.flush(g)
			view.Heads = s.Heads()
		},
		publish: func() { view.snapshot = s.db.NewSnapshot() },
	})
	return view, err
}

// Close releases the view.
func (v *Stories) Close() { _ = v.snapshot.Close() } // it fails only if closed twice

// Current returns a function that yields the current event of each story in sc,
// by project and story, and then nil. It starts after the story named.
func (v *Stories) Current(sc scope.Scope, afterProject, afterStory string) func() (*crdt.Event, error) {
	var page []crdt.Event
	next, done := append(storyKey(nil, afterProject, afterStory), 0), false
	return func() (*crdt.Event, error) {
		if len(page) == 0 && !done {
			done = true
			err := scan(v.snapshot, []byte{keyStory}, next, func(key, value []byte) (bool, error) {
				if len(page) == 256 {
					next, done = bytes.Clone(key), false
					return false, nil
				}
				var all currents
				err := all.merge(bytes.Clone(value))
				if e, ok := all.within(sc); ok {
					page = append(page, e)
				}
				return true, err
			})
			if err != nil {
				return nil, err
			}
		}
		if len(page) == 0 {
			return nil, nil
		}
		e := &page[0]
		page = page[1:]
		return e, nil
	}
}

// currents is one story's current event on each sled that has any.
type currents []current

type current struct {
	rank   crdt.Event // without its text
	record []byte
}

func (cs *currents) offer(e *crdt.Event, record []byte) {
	i := slices.IndexFunc(*cs, func(c current) bool { return c.rank.Sled == e.Sled })
	if i < 0 {
		i, *cs = len(*cs), append(*cs, current{})
	} else if !e.Supersedes(&(*cs)[i].rank) {
		return
	}
	(*cs)[i] = current{crdt.Event{Sled: e.Sled, Pos: e.Pos, UnixNano: e.UnixNano, Revision: e.Revision}, record}
}

// within returns the current event among sc's sleds, if it passes sc's filter.
func (cs currents) within(sc scope.Scope) (e crdt.Event, ok bool) {
	var record []byte
	for _, c := range cs {
		if sc.HasSled(c.rank.Sled) && (record == nil || c.rank.Supersedes(&e)) {
			e, record = c.rank, c.record
		}
	}
	ok = record != nil && decodeEvent(record, &e) && sc.Matches(e.Project, e.Story, e.Label)
	return e, ok
}

// encode appends, for each event, its sled and its record, each behind its length, and its run and seq.
func (cs currents) encode(b []byte) []byte {
	for _, c := range cs {
		b = appendNumbers(appendRecord(appendRecord(b, []byte(c.rank.Sled)), c.record), c.rank.Pos.Run, c.rank.Pos.Seq)
	}
	return b
}

// merge offers the events of an encoded value, and keeps pointers into it.
func (cs *currents) merge(b []byte) error {
	for len(b) > 0 {
		sled, rest, _ := nextRecord(b)
		record, rest, ok := nextRecord(rest)
		e := crdt.Event{Sled: string(sled)}
		if !ok || len(rest) < 16 || !decodeEvent(record, &e) {
			return errDamaged
		}
		e.Pos, b = crdt.Pos{Run: number(rest, 0), Seq: number(rest, 1)}, rest[16:]
		cs.offer(&e, record)
	}
	return nil
}

// storyMerger lets a flush write a story without reading it.
var storyMerger = &pebble.Merger{
	Name: "sledmesh.stories",
	Merge: func(_, value []byte) (pebble.ValueMerger, error) {
		cs := &currents{}
		return cs, cs.MergeNewer(value)
	},
}

func (cs *currents) MergeNewer(value []byte) error { return cs.merge(bytes.Clone(value)) }
func (cs *currents) MergeOlder(value []byte) error { return cs.MergeNewer(value) }

func (cs *currents) Finish(bool) ([]byte, io.Closer, error) { return cs.encode(nil), nil, nil }

package store

import (
	"bytes"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/scope"
)

// storyIndex keeps each story's current event on each sled. It is derived from the logs, and
// flushed to disk only now and then, so that many events of one story cost one write. Open
// indexes again whatever was logged after the last flush.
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
	// revision is the highest among the events added. Once loaded is set, it also covers those on disk.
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
	x.dirty = nil
	x.indexed = nil
	x.pending = 0
}

// index adds a group's events. It need not wait for the group's sync, because only later groups
// read the index, and no group follows one that failed. If the cache has grown too large and
// holds nothing unflushed, index empties it first.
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
// by project and story, and then nil. It starts after the story named. It calls step for each
// story that it looks at, in sc or not, and fails if that does.
func (v *Stories) Current(
	sc scope.Scope, afterProject, afterStory string, step func() error,
) func() (*crdt.Event, error) {
	var page []crdt.Event
	next := append(storyKey(nil, afterProject, afterStory), 0)
	done := false
	return func() (*crdt.Event, error) {
		if len(page) == 0 && !done {
			done = true
			err := scan(v.snapshot, []byte{keyStory}, next, func(key, value []byte) (bool, error) {
				if len(page) == 256 {
					next, done = bytes.Clone(key), false
					return false, nil
				}
				if err := step(); err != nil {
					return false, err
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

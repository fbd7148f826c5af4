package store

import "github.com/sledmesh/sledmesh/crdt"

// storyIndex keeps each story's last move and last note on each sled. It is derived from the logs, and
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
	// revision and clock are the highest among the events added. Once loaded is set, they also cover those on disk.
	revision uint64
	clock    int64
	loaded   bool
	fresh    currents
}

func (st *story) see(e *crdt.Event) {
	st.revision = max(st.revision, e.Revision)
	st.clock = max(st.clock, e.Clock)
}

// stamp makes e come after every event of the story that this node has seen.
func (st *story) stamp(e *crdt.Event, now int64) {
	e.Revision, e.Clock = st.revision+1, max(st.clock+1, now)
	st.see(e)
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
	for i := range stored {
		st.see(&stored[i].rank)
	}
	st.loaded = true
	return st, nil
}

func (x *storyIndex) add(sled string, c chunk) {
	c.each(sled, func(e *crdt.Event, record []byte) {
		if e.Mail != nil {
			return
		}
		st := x.of(e)
		st.see(e)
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

// reindex adds the events of a span that the last flush did not cover.
func (s *Store) reindex(sled string, span crdt.Span) error {
	if value, err := s.get(sledLog(sled).key(keyIndexed, span.Run)); err != nil {
		return err
	} else if value != nil {
		span.First = max(span.First, number(value, 0)+1)
	}
	return s.eachChunk(sled, span, func(c chunk) error {
		s.stories.add(sled, c)
		return nil
	})
}

func (s *Store) eachChunk(sled string, span crdt.Span, visit func(chunk) error) error {
	for span.First <= span.Last {
		records, n, err := s.readRecords(sledLog(sled), span, 1<<20)
		if err == nil {
			err = visit(chunk{crdt.Span{Run: span.Run, First: span.First, Last: span.First + n - 1}, records})
		}
		if err != nil {
			return err
		}
		span.First += n
	}
	return nil
}

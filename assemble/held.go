package assemble

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
)

// These limits bound the memory of a digest or snapshot, however long the backlog.
// On passing one, it forgets the half that it is least likely to show.
const (
	maxStories = 1 << 14
	maxEarlier = 1 << 15 // earlier events, of all stories together
)

// heldStories keeps the part of a backlog that a block might show, by story.
type heldStories struct {
	latest map[storyKey]*crdt.Event
	// histories has an entry for each story with more than one event.
	histories map[storyKey]*history
	// notes is nil except in a snapshot. It has each story's event without a stage that follows its move.
	notes     map[storyKey]*crdt.Event
	lastAdded *crdt.Event
	seen      uint64 // how many events were added
	earlier   int    // how many events the histories hold
	// latestBytes and earlierBytes are the memory that those two kinds of event take.
	latestBytes, earlierBytes int
	// budget is the most bytes that one story's earlier events could get in the
	// block. At 0, only each story's latest event is held.
	budget int
}

type storyKey struct{ project, story string }

func keyOf(e *crdt.Event) storyKey { return storyKey{e.Project, e.Story} }

// history is the events of one story that come just before its latest.
type history struct {
	events []*crdt.Event // oldest first
	bytes  int           // the sum of minLineSize over events
	seen   uint64        // how many events were added, including those no longer held
}

func newHeldStories(budget int) *heldStories {
	return &heldStories{latest: map[storyKey]*crdt.Event{}, budget: budget}
}

// reserveStep is how much memory is reserved at a time. The first step is not reserved.
const reserveStep = 32 << 10

// take adds every event of the sources that passes the filter.
func (h *heldStories) take(sources []Source, opts Options) (Block, error) {
	var refusal error
	reserved := reserveStep
	read, err := Take(sources, opts.Keep, func(e *crdt.Event) bool {
		h.add(e)
		if opts.Reserve != nil && h.latestBytes+h.earlierBytes > reserved {
			refusal = opts.Reserve(reserveStep)
			reserved += reserveStep
		}
		return refusal == nil
	})
	return read, cmp.Or(err, refusal)
}

// heldSize is about the memory that a detached event takes, with its entry in a map. It is 0 for nil.
func heldSize(e *crdt.Event) int {
	if e == nil {
		return 0
	}
	return 300 + len(e.Project) + len(e.Story) + len(e.From) + len(e.To) +
		len(e.Label) + len(e.Note) + len(e.Key) + len(e.Session) + len(e.Agent)
}

// add takes the next event of the backlog.
func (h *heldStories) add(e *crdt.Event) {
	previous := h.latest[keyOf(e)]
	if h.notes != nil && e.To == "" && h.lastAdded != nil && keyOf(h.lastAdded) == keyOf(e) {
		if previous != nil { // or its story has just been forgotten
			h.latestBytes += heldSize(e) - heldSize(h.notes[keyOf(e)])
			h.notes[keyOf(e)] = detach(e)
		}
		return
	}
	h.seen++
	if previous == nil || e.Supersedes(previous) {
		e = detach(e)
		h.latest[keyOf(e)], h.lastAdded = e, e
		h.latestBytes += heldSize(e) - heldSize(previous)
		if previous != nil && h.budget > 0 {
			h.addEarlier(previous)
		}
	} else if h.budget > 0 {
		h.addEarlier(detach(e))
	}

	// With more stories than the block has lines, their latest events need all the room.
	if h.budget > 0 && len(h.latest)*emptyLineSize > h.budget {
		h.budget = 0
		h.histories = nil
		h.earlier = 0
		h.earlierBytes = 0
	}
	if h.earlier > maxEarlier {
		h.limitHistories(h.fairShare(maxEarlier / 2))
	}
	if len(h.latest) > maxStories {
		for _, old := range h.newestFirst()[maxStories/2:] {
			h.forgetStory(keyOf(old))
		}
	}
}

// addEarlier puts e in its place in its story's history, and forgets the events
// that lie more than a whole budget behind the latest.
func (h *heldStories) addEarlier(e *crdt.Event) {
	story := h.histories[keyOf(e)]
	if story == nil {
		if h.histories == nil {
			h.histories = map[storyKey]*history{}
		}
		story = &history{}
		h.histories[keyOf(e)] = story
	}
	at := len(story.events)
	if at > 0 && story.events[at-1].Supersedes(e) {
		at = sort.Search(at, func(i int) bool { return story.events[i].Supersedes(e) })
	}
	story.events = slices.Insert(story.events, at, e)
	story.bytes += minLineSize(e)
	story.seen++
	h.earlier++
	h.earlierBytes += heldSize(e)
	// The first event that cannot fit stays. Otherwise an older, shorter one that
	// arrives later could take its place and leave a gap in the story.
	for story.bytes-minLineSize(story.events[0]) > h.budget {
		h.forgetOldest(story)
	}
}

func (h *heldStories) forgetOldest(story *history) {
	story.bytes -= minLineSize(story.events[0])
	h.earlierBytes -= heldSize(story.events[0])
	story.events[0] = nil
	story.events = story.events[1:]
	h.earlier--
}

func (h *heldStories) forgetStory(key storyKey) {
	if story := h.histories[key]; story != nil {
		for len(story.events) > 0 {
			h.forgetOldest(story)
		}
	}
	h.latestBytes -= heldSize(h.latest[key]) + heldSize(h.notes[key])
	delete(h.notes, key)
	delete(h.histories, key)
	delete(h.latest, key)
}

// fairShare returns the highest limit on each story's earlier events that leaves
// at most total of them. Stories below the limit lose nothing.
func (h *heldStories) fairShare(total int) int {
	return sort.Search(total+1, func(limit int) bool {
		left := 0
		for _, story := range h.histories {
			left += min(len(story.events), limit+1)
		}
		return left > total
	})
}

// limitHistories leaves each story at most limit earlier events.
func (h *heldStories) limitHistories(limit int) {
	for _, story := range h.histories {
		for len(story.events) > limit {
			h.forgetOldest(story)
		}
		story.events = slices.Clone(story.events) // frees the longer array
	}
}

// newestFirst returns each story's latest event, the most recent first. In a snapshot the
// finished stories come after all others.
func (h *heldStories) newestFirst() []*crdt.Event {
	events := slices.AppendSeq(make([]*crdt.Event, 0, len(h.latest)), maps.Values(h.latest))
	slices.SortFunc(events, func(a, b *crdt.Event) int {
		if h.notes != nil && model.Finished(a.To) != model.Finished(b.To) {
			if model.Finished(a.To) {
				return 1
			}
			return -1
		}
		if h.notes != nil { // a note makes its story recent
			a, b = cmp.Or(h.notes[keyOf(a)], a), cmp.Or(h.notes[keyOf(b)], b)
		}
		if a.UnixNano != b.UnixNano {
			return cmp.Compare(b.UnixNano, a.UnixNano)
		}
		return cmp.Or(cmp.Compare(b.Sled, a.Sled), b.Pos.Compare(a.Pos))
	})
	return events
}

// detach copies e and its text, which may be part of a much larger buffer.
func detach(e *crdt.Event) *crdt.Event {
	c := *e
	fields := [...]*string{&c.Project, &c.Story, &c.From, &c.To, &c.Label, &c.Note, &c.Key, &c.Session, &c.Agent}
	var parts [len(fields)]string
	for i, f := range fields {
		parts[i] = *f
	}
	text := strings.Join(parts[:], "")
	for _, f := range fields {
		*f, text = text[:len(*f)], text[len(*f):]
	}
	return &c
}

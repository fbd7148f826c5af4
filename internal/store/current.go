package store

import (
	"bytes"
	"cmp"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/scope"
)

// currents is the events of one story that decide its state. A *move* has a stage to go to, and a
// *note* has none. It holds each sled's last move and last note. If a sled's log has branched, the
// branches can expire at different times, so it holds those of each branch.
type currents []current

type current struct {
	rank   crdt.Event // the fields that Supersedes compares
	move   bool
	record []byte
}

// hides reports whether b can never be the last event while a is there. It is transitive, which
// Supersedes is not, so every replica keeps the same events in whatever order they arrive.
func hides(a, b *crdt.Event) bool {
	if a.Clock == b.Clock && a.Revision == b.Revision {
		return !b.Supersedes(a)
	}
	return a.Clock >= b.Clock && a.Revision >= b.Revision
}

// offer keeps e unless an event of the same run and kind hides it, and drops those that it hides.
func (cs *currents) offer(e *crdt.Event, record []byte) {
	move, at := e.To != "", -1
	for i := len(*cs) - 1; i >= 0; i-- {
		switch c := &(*cs)[i]; {
		case c.move != move || c.rank.Pos.Run != e.Pos.Run || c.rank.Sled != e.Sled:
		case hides(&c.rank, e):
			return
		case hides(e, &c.rank):
			if at >= 0 {
				*cs = slices.Delete(*cs, at, at+1)
			}
			at = i
		}
	}
	if at < 0 {
		at, *cs = len(*cs), append(*cs, current{})
	}
	rank := crdt.Event{Sled: e.Sled, Pos: e.Pos, UnixNano: e.UnixNano, Revision: e.Revision, Clock: e.Clock}
	(*cs)[at] = current{rank, move, record}
}

// pruned returns cs without the events that are hidden by one in a later run of the same branch.
func (cs currents) pruned(logs map[string]*crdt.Log) currents {
	hidden := func(c current) bool {
		for i := range cs {
			later := &cs[i].rank
			if later.Pos.Seq > c.rank.Pos.Seq && cs[i].move == c.move && later.Sled == c.rank.Sled &&
				hides(later, &c.rank) && logs[later.Sled].Covers([]crdt.Pos{later.Pos}, c.rank.Pos) {
				return true
			}
		}
		return false
	}
	if !slices.ContainsFunc(cs, hidden) {
		return cs
	}
	return slices.DeleteFunc(slices.Clone(cs), hidden)
}

// last returns the last move, or the last note, on sc's sleds. It is nil if there is none.
//
// An event of the first release has no clock, and may have seen any event of a lower revision. So
// the latest clock wins only among the events that supersede all of that release's.
func (cs currents) last(sc scope.Scope, move bool) *current {
	var withClock, without *current
	for i := range cs {
		if c := &cs[i]; c.move == move && c.rank.Clock == 0 && sc.HasSled(c.rank.Sled) {
			without = later(without, c)
		}
	}
	for i := range cs {
		if c := &cs[i]; c.move == move && c.rank.Clock != 0 && sc.HasSled(c.rank.Sled) && later(without, c) == c {
			withClock = later(withClock, c)
		}
	}
	return cmp.Or(withClock, without)
}

func later(a, b *current) *current {
	if a == nil || b != nil && b.rank.Supersedes(&a.rank) {
		return b
	}
	return a
}

// within returns the story as sc's sleds know it, if it passes sc's filter.
func (cs currents) within(sc scope.Scope) (st Story, ok bool) {
	move := cs.last(sc, true)
	latest := later(move, cs.last(sc, false))
	if latest == nil {
		return st, false
	}
	st.Latest = latest.rank
	ok = decodeEvent(latest.record, &st.Latest) && sc.Matches(st.Latest.Project, st.Latest.Story, st.Latest.Label)
	if ok && move != nil {
		st.Move = move.rank
		ok = decodeEvent(move.record, &st.Move)
	}
	return st, ok
}

// encode appends, for each event, its sled and its record, each behind its length, and its run and seq.
func (cs currents) encode(b []byte) []byte {
	for _, c := range cs {
		b = appendRecord(appendRecord(b, []byte(c.rank.Sled)), c.record)
		b = appendNumbers(b, c.rank.Pos.Run, c.rank.Pos.Seq)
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
		e.Pos = crdt.Pos{Run: number(rest, 0), Seq: number(rest, 1)}
		b = rest[16:]
		cs.offer(&e, record)
	}
	return nil
}

// storyMerger lets a flush write a story without reading it. prune drops what only the logs show to be needless.
func storyMerger(prune func(currents) currents) *pebble.Merger {
	return &pebble.Merger{
		Name: "sledmesh.stories",
		Merge: func(_, value []byte) (pebble.ValueMerger, error) {
			m := &rowMerger{prune: prune}
			return m, m.MergeNewer(value)
		},
	}
}

type rowMerger struct {
	row   currents
	prune func(currents) currents
}

func (m *rowMerger) MergeNewer(value []byte) error { return m.row.merge(bytes.Clone(value)) }
func (m *rowMerger) MergeOlder(value []byte) error { return m.MergeNewer(value) }

func (m *rowMerger) Finish(bool) ([]byte, io.Closer, error) {
	return m.prune(m.row).encode(nil), nil, nil
}

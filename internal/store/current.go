package store

import (
	"bytes"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/scope"
)

// currents is the events of one story that decide its state. A *move* has a stage to go to, and a
// *note* has none. It holds each sled's last move and last note.
//
// Events of the first release have no clock, and are kept apart from those that have one. Supersedes
// is a total order only within each of the two kinds, and every replica must keep the same events.
type currents []current

type current struct {
	rank   crdt.Event // the fields that Supersedes compares
	move   bool
	record []byte
}

// offer keeps e if it supersedes its sled's last event of the same kind.
func (cs *currents) offer(e *crdt.Event, record []byte) {
	move := e.To != ""
	i := slices.IndexFunc(*cs, func(c current) bool {
		return c.rank.Sled == e.Sled && c.move == move && (c.rank.Clock == 0) == (e.Clock == 0)
	})
	if i < 0 {
		i, *cs = len(*cs), append(*cs, current{})
	} else if !e.Supersedes(&(*cs)[i].rank) {
		return
	}
	rank := crdt.Event{Sled: e.Sled, Pos: e.Pos, UnixNano: e.UnixNano, Revision: e.Revision, Clock: e.Clock}
	(*cs)[i] = current{rank, move, record}
}

// last returns the last move, or the last note, on sc's sleds. It is nil if there is none.
func (cs currents) last(sc scope.Scope, move bool) *current {
	var withClock, without *current
	for i := range cs {
		switch c := &cs[i]; {
		case c.move != move || !sc.HasSled(c.rank.Sled):
		case c.rank.Clock != 0:
			withClock = later(withClock, c)
		default:
			without = later(without, c)
		}
	}
	return later(withClock, without)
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

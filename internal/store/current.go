package store

import (
	"bytes"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/scope"
)

// currents is one story's current event on each sled that has any.
type currents []current

type current struct {
	rank   crdt.Event // the fields that Supersedes compares
	record []byte
}

// offer keeps e if it supersedes the current event of its sled.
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

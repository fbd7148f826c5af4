// Package forgotten keeps the sleds that are gone out of marks and cursors.
//
// Once a retired sled's events have all expired, a record says where its log ended. The records
// form a log of their own, and marks hold one position in it, under Key. That position stands for
// the ends of all the sleds in the records up to it. So a reader that is behind can still be told
// how much it has missed, and one that is not needs no mark for any of those sleds.
package forgotten

import (
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Key is the key in marks for the position among the records. No sled's name has a plus sign.
const Key = "+forgotten"

// Record names some sleds that were forgotten together.
type Record struct {
	At, Parent crdt.Pos
	// Heads are the ends of their logs.
	Heads crdt.Marks
}

// List is the records that a member knows. It never changes, and the zero List is empty.
type List struct {
	// Records has each record after its parent.
	Records []*Record
	// Stored is what the list was made from.
	Stored []*wire.Forgotten
	log    crdt.Log
	bySled map[string][]*Record
}

// ID returns the run of a record's position.
func ID(record *wire.Forgotten) uint64 { return max(xxhash.Sum64(wire.Encode(record)), 1) }

// NewList leaves out a record that is malformed, or whose parent is missing.
func NewList(stored []*wire.Forgotten) *List {
	var records []*Record
	for _, record := range stored {
		if heads, err := crdt.DecodeMarks(record.GetHeads()); err == nil {
			parent := wire.FromTip(record.GetParent())
			records = append(records, &Record{crdt.Pos{Run: ID(record), Seq: parent.Seq + 1}, parent, heads})
		}
	}
	slices.SortFunc(records, func(a, b *Record) int { return a.At.Compare(b.At) })
	l := &List{Stored: stored, bySled: map[string][]*Record{}}
	for _, r := range records {
		if l.log.Add(crdt.Run{ID: r.At.Run, Parent: r.Parent, Head: r.At.Seq}) != nil {
			continue
		}
		l.Records = append(l.Records, r)
		for sled := range r.Heads {
			l.bySled[sled] = append(l.bySled[sled], r)
		}
	}
	return l
}

// Next returns the record that forgets some more sleds.
func (l *List) Next(heads crdt.Marks) *wire.Forgotten {
	return &wire.Forgotten{Parent: wire.ToTip(l.log.Longest()), Heads: heads.Encode()}
}

// Run returns the record with an id, as a run of the records' log.
func (l *List) Run(id uint64) (crdt.Run, bool) { return l.log.Run(id) }

// Ends returns where the records say that a sled's log ended. A sled that came back may have several records.
func (l *List) Ends(sled string) (tips []crdt.Pos) {
	for _, r := range l.bySled[sled] {
		tips = append(tips, r.Heads[sled]...)
	}
	return tips
}

// Unread returns the records that marks do not cover.
func (l *List) Unread(marks crdt.Marks) []*Record {
	unread := map[uint64]bool{}
	for _, span := range l.log.After(marks[Key], 0) {
		unread[span.Run] = true
	}
	if len(unread) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(l.Records), func(r *Record) bool { return !unread[r.At.Run] })
}

// Unknown returns the positions in marks whose records have not arrived. Those may stand for any sled.
func (l *List) Unknown(marks crdt.Marks) (tips []crdt.Pos) {
	for _, tip := range marks[Key] {
		if !l.log.Holds(tip) {
			tips = append(tips, tip)
		}
	}
	return tips
}

// Implied returns the positions in a sled's log that the records under marks stand for.
func (l *List) Implied(marks crdt.Marks, sled string) (tips []crdt.Pos) {
	for _, r := range l.bySled[sled] {
		if l.log.Covers(marks[Key], r.At) {
			tips = append(tips, r.Heads[sled]...)
		}
	}
	return tips
}

// Reduce returns positions among the records, without those that another covers.
func (l *List) Reduce(tips []crdt.Pos) []crdt.Pos { return l.log.Reduce(tips) }

// Shorten returns marks without the sleds that its position among the records stands for.
func (l *List) Shorten(marks crdt.Marks, logs map[string]*crdt.Log) crdt.Marks {
	if len(marks[Key]) == 0 {
		return marks
	}
	var needless []string
	for key, tips := range marks {
		sled := crdt.SledOf(key)
		implied := l.Implied(marks, sled)
		goesFurther := func(tip crdt.Pos) bool { return !logs[sled].Covers(implied, tip) }
		if implied != nil && !slices.ContainsFunc(tips, goesFurther) {
			needless = append(needless, key)
		}
	}
	if needless == nil && len(marks[Key]) == 1 {
		return marks
	}
	marks = maps.Clone(marks)
	marks[Key] = l.Reduce(marks[Key])
	for _, key := range needless {
		delete(marks, key)
	}
	return marks
}

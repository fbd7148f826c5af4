// Package entity defines sessions, personas, tables of claims and briefs as replicated values. Two
// copies of one merge to the same result in any order, and however often.
package entity

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/claim"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// MaxReceipts is how many replies a session can repeat.
const MaxReceipts = 8

// State is one entity. A persona uses only Generation, Exists and Doc. A table of claims uses Exists,
// Term, Home and Claims, and a brief uses Exists and Text.
// A State can be copied freely, because what its fields point to is never changed in place.
type State struct {
	// Generation counts deletions. A higher generation replaces everything but Term and Home.
	Generation uint64
	Exists     bool
	// Started says that the point from which the session reads has been fixed.
	Started bool
	// Home is the member that serves the session, and Term counts how often that has changed.
	// The home with the highest term wins. Term is 0 until the session is first served.
	Term uint64
	Home string

	// UsedUnix changes now and then while a session is called, so that one with no news does not look idle.
	UsedUnix int64

	// Marks is how far the session has read.
	Marks crdt.Marks
	// Receipts are the last replies that had a request id, oldest first.
	Receipts []*wire.Receipt
	// Last is the last reply that was not empty.
	Last *wire.Receipt
	// TranscriptTip ends the longest branch known, which this replica may not hold yet.
	TranscriptTip crdt.Pos
	// Doc holds the settings and memory of a session, or the blocks and tools of a persona.
	Doc crdt.Doc

	// Claims is nil, and Text is empty, in every other kind of entity.
	Claims *wire.Claims
	Text   crdt.Text
	// Forgotten is set only under a ForgottenKey, and never changes.
	Forgotten *wire.Forgotten
	// unknown holds the encoded fields that a later version of sledmesh added.
	unknown []byte
}

// MergeMarks merges two sets of marks. That takes knowledge of the logs, which a State lacks.
type MergeMarks func(a, b crdt.Marks) crdt.Marks

// Raise moves the entity to a later generation, which starts empty. It ignores an earlier one.
func (st *State) Raise(generation uint64) {
	if generation > st.Generation {
		*st = State{Generation: generation, Term: st.Term, Home: st.Home}
	}
}

// Delete empties the entity. The deletion wins over every edit that it had not seen.
func (st *State) Delete() { st.Raise(st.Generation + 1) }

// ClashesWith reports whether merging a live entity of another cluster, which has the given
// generation, would erase that entity or this one.
func (st *State) ClashesWith(generation uint64) bool {
	return st.Generation > generation || st.Exists && st.Generation < generation
}

// Merge adds what another copy knows. After an error the state is unchanged.
func (st *State) Merge(other State, mergeMarks MergeMarks) error {
	merged := *st
	if cmp.Or(cmp.Compare(other.Term, st.Term), cmp.Compare(other.Home, st.Home)) > 0 {
		merged.Term, merged.Home = other.Term, other.Home
	}
	merged.Raise(other.Generation)
	if other.Generation == merged.Generation {
		if err := merged.mergeContent(other, mergeMarks); err != nil {
			return err
		}
	}
	*st = merged
	return nil
}

// mergeContent merges the fields that belong to one generation.
func (st *State) mergeContent(other State, mergeMarks MergeMarks) (err error) {
	st.Exists = st.Exists || other.Exists
	st.Started = st.Started || other.Started
	st.UsedUnix = max(st.UsedUnix, other.UsedUnix)
	st.Marks = mergeMarks(st.Marks, other.Marks)
	st.AddReceipts(other.Receipts...)
	if compareReceipts(other.Last, st.Last) > 0 {
		st.Last = other.Last
	}
	if other.TranscriptTip.Compare(st.TranscriptTip) > 0 {
		st.TranscriptTip = other.TranscriptTip
	}
	st.unknown = mergeUnknown(st.unknown, other.unknown)
	st.Forgotten = cmp.Or(st.Forgotten, other.Forgotten)
	st.Claims = claim.Merge(st.Claims, other.Claims)
	st.Text, err = st.Text.Merge(other.Text)
	if err != nil {
		return err
	}
	st.Doc, err = st.Doc.Merge(other.Doc)
	return err
}

// AddReceipts keeps the newest MaxReceipts of the session's receipts and these.
func (st *State) AddReceipts(receipts ...*wire.Receipt) {
	if len(receipts) == 0 {
		return
	}
	all := slices.Concat(st.Receipts, receipts)
	slices.SortFunc(all, compareReceipts)
	all = slices.CompactFunc(all, func(a, b *wire.Receipt) bool { return compareReceipts(a, b) == 0 })
	st.Receipts = all[max(0, len(all)-MaxReceipts):]
}

// compareReceipts is a total order in which a receipt follows those that its writer had seen.
func compareReceipts(a, b *wire.Receipt) int {
	if c := cmp.Compare(a.GetNumber(), b.GetNumber()); c != 0 || a == b {
		return c
	}
	return bytes.Compare(wire.Encode(a), wire.Encode(b))
}

package store

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// MaxReceipts is how many replies a session can repeat.
const MaxReceipts = 8

// State is a session or a persona, which uses only Generation, Exists and Doc.
// It is a CRDT, and is stored, replicated and handed over as one. What its
// fields point to is never changed in place.
type State struct {
	// Generation counts deletions. A higher one replaces all but Term and Home.
	Generation uint64
	Exists     bool
	// Started says that the session's starting point is fixed.
	Started bool
	// Home serves the session, unless Term is 0. The highest term wins.
	Term uint64
	Home string

	Marks    crdt.Marks
	Receipts []*wire.Receipt
	Last     *wire.Receipt
	// TranscriptTip ends the longest branch known, which this replica may not hold yet.
	TranscriptTip crdt.Pos
	Doc           crdt.Doc
}

// Raise moves st to a later generation, which starts empty.
func (st *State) Raise(generation uint64) {
	if generation > st.Generation {
		*st = State{Generation: generation, Term: st.Term, Home: st.Home}
	}
}

func (st *State) merge(other State, mergeMarks func(a, b crdt.Marks) crdt.Marks) error {
	if cmp.Or(cmp.Compare(other.Term, st.Term), cmp.Compare(other.Home, st.Home)) > 0 {
		st.Term, st.Home = other.Term, other.Home
	}
	if st.Raise(other.Generation); other.Generation < st.Generation {
		return nil
	}
	st.Exists, st.Started = st.Exists || other.Exists, st.Started || other.Started
	st.Marks = mergeMarks(st.Marks, other.Marks)
	st.AddReceipts(other.Receipts...)
	if compareReceipts(other.Last, st.Last) > 0 {
		st.Last = other.Last
	}
	if other.TranscriptTip.Compare(st.TranscriptTip) > 0 {
		st.TranscriptTip = other.TranscriptTip
	}
	var err error
	st.Doc, err = st.Doc.Merge(other.Doc)
	return err
}

// AddReceipts keeps the newest MaxReceipts of st's receipts and these.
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
	return bytes.Compare(marshal(a), marshal(b))
}

// marshal cannot fail: it fails only on text that is not UTF-8, and all text has been checked.
func marshal(m proto.Message) []byte {
	b, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return b
}

// checkText refuses a document with a field that no reply could carry. Every field of an entity is text.
func checkText(doc crdt.Doc) error {
	for field, content := range doc.Fields("") {
		if !utf8.ValidString(content) {
			return fmt.Errorf("its field %.80q is not UTF-8", field)
		}
	}
	return nil
}

func (st *State) toWire(heads []crdt.Pos) *wire.SessionState {
	return &wire.SessionState{
		Generation: st.Generation, Exists: st.Exists, Started: st.Started, Term: st.Term, Home: st.Home,
		Marks: st.Marks.Encode(), Receipts: st.Receipts, Last: st.Last,
		TranscriptTip: ToTip(st.TranscriptTip), TranscriptHeads: ToTips(heads), DocHash: st.Doc.Hash(),
	}
}

func stateFromWire(w *wire.SessionState, doc []byte) (st State, err error) {
	st = State{
		Generation: w.GetGeneration(), Exists: w.GetExists(), Started: w.GetStarted(), Term: w.GetTerm(), Home: w.GetHome(),
		Receipts: w.GetReceipts(), Last: w.GetLast(), TranscriptTip: FromTip(w.GetTranscriptTip()),
	}
	if st.Marks, err = crdt.DecodeMarks(w.GetMarks()); err != nil {
		return st, err
	}
	st.Doc, err = crdt.DecodeDoc(doc)
	return st, err
}

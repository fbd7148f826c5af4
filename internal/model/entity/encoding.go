package entity

import (
	"cmp"
	"fmt"
	"unicode/utf8"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/claim"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// ToWire returns the state as it is stored and sent, without its document. transcriptHeads
// are the ends of the transcript's branches that this replica holds.
func (st *State) ToWire(transcriptHeads []crdt.Pos) *wire.SessionState {
	w := &wire.SessionState{
		Generation:      st.Generation,
		Exists:          st.Exists,
		Started:         st.Started,
		Term:            st.Term,
		Home:            st.Home,
		Marks:           st.Marks.Encode(),
		Receipts:        st.Receipts,
		Last:            st.Last,
		TranscriptTip:   wire.ToTip(st.TranscriptTip),
		TranscriptHeads: wire.ToTips(transcriptHeads),
		DocHash:         st.Doc.Hash(),
		Claims:          st.Claims,
		Text:            st.Text.Encode(),
		UsedUnix:        st.UsedUnix,
		Forgotten:       st.Forgotten,
	}
	if st.unknown != nil {
		w.ProtoReflect().SetUnknown(st.unknown)
	}
	return w
}

// FromWire reverses ToWire. doc is the encoded document, if there is one.
func FromWire(w *wire.SessionState, doc []byte) (st State, err error) {
	st = State{
		Generation:    w.GetGeneration(),
		Exists:        w.GetExists(),
		Started:       w.GetStarted(),
		Term:          w.GetTerm(),
		Home:          w.GetHome(),
		Receipts:      w.GetReceipts(),
		Last:          w.GetLast(),
		TranscriptTip: wire.FromTip(w.GetTranscriptTip()),
		Claims:        w.GetClaims(),
		UsedUnix:      w.GetUsedUnix(),
		Forgotten:     w.GetForgotten(),
		unknown:       mergeUnknown(nil, w.ProtoReflect().GetUnknown()), // in the order of their numbers
	}
	st.Marks, err = crdt.DecodeMarks(w.GetMarks())
	if err != nil {
		return st, err
	}
	st.Text, err = crdt.DecodeText(w.GetText())
	if err != nil {
		return st, err
	}
	st.Doc, err = crdt.DecodeDoc(doc)
	return st, err
}

// MergeCopy checks a peer's copy and merges it. If the copy is refused, the state is unchanged
// and the error wraps wire.ErrMalformed.
func (st *State) MergeCopy(in *wire.Entity, mergeMarks MergeMarks) error {
	other, err := FromWire(in.GetSession(), in.GetDoc())
	if err == nil {
		err = cmp.Or(checkText(other.Doc), claim.Check(other.Claims))
	}
	if err == nil {
		err = st.Merge(other, mergeMarks)
	}
	if err != nil {
		return fmt.Errorf("%w entity %.80q: %w", wire.ErrMalformed, in.GetKey(), err)
	}
	return nil
}

// checkText refuses a document with a field that is not text, since no reply could carry it.
func checkText(doc crdt.Doc) error {
	for field, content := range doc.Fields("") {
		if !utf8.ValidString(content) {
			return fmt.Errorf("its field %.80q is not UTF-8", field)
		}
	}
	return nil
}

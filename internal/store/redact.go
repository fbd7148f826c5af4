package store

import (
	"bytes"
	"slices"
	"sync"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// A redaction applies to every write from the moment at which the store hears of it. Until Tidy has
// rewritten what was stored before, it applies to every read too. So no answer waits for the disk.

// Redactor replaces the texts that must not be stored. Given its own result, it changes nothing.
type Redactor interface {
	Holds(text string) bool
	Text(string) string
	// Name is Text for a name, which Event keeps within its limit in the same way.
	Name(string) string
	Event(*crdt.Event) (changed bool)
	// Record takes a record of a transcript.
	Record([]byte) (redacted []byte, changed bool)
	State(*entity.State) (changed bool, err error)
}

// rules is the cluster's redactions. It never changes, and a nil one redacts nothing.
type rules struct {
	Redactor
	digest uint64
	// erased is the digest of the last redactions whose text has left the files.
	erased uint64
	// stale has the keys of the entities that these rules have changed on reading.
	stale *sync.Map
}

// SetRedactions gives the store the cluster's redactions, and a digest of them, which is 0 if there are none.
func (s *Store) SetRedactions(r Redactor, digest uint64) {
	s.changeRules(func(next *rules) { next.Redactor, next.digest, next.stale = r, digest, &sync.Map{} })
	s.tidySoon()
}

func (s *Store) changeRules(change func(*rules)) {
	for {
		old := s.rules.Load()
		next := *old
		change(&next)
		if s.rules.CompareAndSwap(old, &next) {
			return
		}
	}
}

func (s *Store) loadRules() error {
	erased, err := s.get([]byte{keyErased})
	r := &rules{}
	if len(erased) == 8 {
		r.erased = number(erased, 0)
	}
	s.rules.Store(r)
	return err
}

// Erased returns the digest of the last redactions whose text has left this replica's files.
func (s *Store) Erased() uint64 { return s.rules.Load().erased }

// redactions returns the rules for a write, or nil. Take a Hold first, and keep it until the write is on disk.
func (s *Store) redactions() *rules {
	if r := s.rules.Load(); r.digest != 0 {
		return r
	}
	return nil
}

// unerased returns the rules for a read, or nil. Call it before the read.
func (s *Store) unerased() *rules {
	if r := s.rules.Load(); r.digest != 0 && r.digest != r.erased {
		return r
	}
	return nil
}

func (r *rules) text(text string) string {
	if r == nil {
		return text
	}
	return r.Text(text)
}

// redactPacked returns packed with each record replaced by what redact returns, unless that is nil.
// If nothing changes it returns packed itself.
func redactPacked(packed []byte, redact func(record []byte) []byte) []byte {
	var out []byte
	copied := 0
	for rest := packed; ; {
		record, after, ok := nextRecord(rest)
		if !ok {
			break
		}
		if redacted := redact(record); redacted != nil {
			out = appendRecord(append(out, packed[copied:len(packed)-len(rest)]...), redacted)
			copied = len(packed) - len(after)
		}
		rest = after
	}
	if out == nil {
		return packed
	}
	return slices.Clip(append(out, packed[copied:]...))
}

// events redacts a chunk of a sled's log.
func (r *rules) events(sled string, c chunk) chunk {
	if r != nil {
		c.records = r.countEvents(sled, c, &Found{})
	}
	return c
}

func (r *rules) countEvents(sled string, c chunk, found *Found) []byte {
	e := crdt.Event{Sled: sled, Pos: crdt.Pos{Run: c.Run, Seq: c.First - 1}}
	return redactPacked(c.records, func(record []byte) []byte {
		e.Pos.Seq++
		if !decodeEvent(record, &e) || !r.Event(&e) {
			return nil
		}
		if e.Mail != nil {
			found.Mail++
		} else {
			found.Events++
		}
		return encodeEvent(nil, &e)
	})
}

// transcript redacts packed records of a transcript.
func (r *rules) transcript(packed []byte) []byte {
	if r == nil {
		return packed
	}
	return redactPacked(packed, func(record []byte) []byte {
		if redacted, changed := r.Record(record); changed {
			return redacted
		}
		return nil
	})
}

// row redacts a story's state. If nothing changes it returns cs itself.
func (r *rules) row(cs currents) currents {
	redacted := cs
	for i := 0; r != nil && i < len(cs); i++ {
		if e := cs[i].rank; decodeEvent(cs[i].record, &e) && r.Event(&e) {
			redacted = slices.Clone(redacted)
			redacted[i].record = encodeEvent(nil, &e)
		}
	}
	return redacted
}

// batch redacts an append.
func (r *rules) batch(a *Append) {
	if r == nil {
		return
	}
	a.RequestID = r.Text(a.RequestID)
	for i := range a.Events {
		if e := a.Events[i]; r.Event(&e) {
			if a.asGiven == nil {
				a.asGiven = slices.Clone(a.Events)
			}
			a.Events[i] = e
		}
	}
}

// version returns an entity as it is on disk, redacted.
func (r *rules) version(key entity.Key, v *version) (*version, error) {
	if v.checked == r.digest {
		return v, nil
	}
	next := *v
	changed, err := r.State(&next.State)
	if err != nil {
		return nil, err
	}
	if changed {
		r.stale.Store(key, nil)
		next.wire, next.stale = next.ToWire(wire.FromTips(v.wire.GetTranscriptHeads())), true
	}
	next.checked = r.digest
	return &next, nil
}

// redactChanges redacts what x is about to write. It spares the parts that are known to be clean,
// because looking through a document's history is slow.
func (x *Entity) redactChanges(r *rules) error {
	if r == nil {
		return nil
	}
	x.fresh.records = r.transcript(x.fresh.records)
	st, base := x.State, x.base
	clean := base.checked == r.digest
	sameDoc := clean && st.Doc.Hash() == base.wire.GetDocHash()
	sameText := clean && bytes.Equal(st.Text.Encode(), base.Text.Encode())
	if sameDoc {
		st.Doc = crdt.Doc{}
	}
	if sameText {
		st.Text = crdt.Text{}
	}
	changed, err := r.State(&st)
	if err != nil || !changed {
		return err
	}
	if sameDoc {
		st.Doc = x.Doc
	}
	if sameText {
		st.Text = x.Text
	}
	x.State, x.redacted = st, !sameDoc
	return nil
}

// MergeCopy is entity.State.MergeCopy for a copy whose member may not have heard of a redaction.
func (x *Entity) MergeCopy(in *wire.Entity, mergeMarks entity.MergeMarks) error {
	r := x.store.redactions()
	if r != nil && x.Key().Redacted(r.Name) != x.Key() {
		return nil // the member will move it to the redacted key
	}
	err := x.State.MergeCopy(in, mergeMarks)
	if err == nil && r != nil && len(in.GetDoc()) > 0 { // the document's hash would not show that the text is back
		_, err = r.State(&x.State)
	}
	return err
}

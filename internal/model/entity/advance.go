package entity

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Base is the marks and receipts of one copy of a session. Two members that have the same Base can send a
// later copy as an advance, whose size does not depend on how many sleds the session has read from.
type Base struct {
	digest, generation uint64

	marks    []byte
	receipts []uint64 // their hashes
}

// BaseOf returns the Base of a copy.
func BaseOf(w *wire.SessionState) Base {
	b := Base{generation: w.GetGeneration(), marks: w.GetMarks()}
	sums := binary.BigEndian.AppendUint64(nil, b.generation)
	sums = binary.BigEndian.AppendUint64(sums, xxhash.Sum64(b.marks))
	for _, r := range w.GetReceipts() {
		hash := receiptHash(r)
		b.receipts, sums = append(b.receipts, hash), binary.BigEndian.AppendUint64(sums, hash)
	}
	b.digest = xxhash.Sum64(sums)
	return b
}

func receiptHash(r *wire.Receipt) uint64 { return xxhash.Sum64(wire.Encode(r)) }

// Abridge returns a copy as an advance from b. It returns nil if the copy is of another generation, or
// its marks lack a log of b's.
func (b Base) Abridge(whole *wire.Entity) *wire.Advance {
	if whole.GetSession() == nil || whole.GetSession().GetGeneration() != b.generation {
		return nil
	}
	session := proto.CloneOf(whole)
	session.Session.Receipts = slices.DeleteFunc(session.Session.GetReceipts(), func(r *wire.Receipt) bool {
		return slices.Contains(b.receipts, receiptHash(r))
	})
	if !b.rewriteMarks(session.GetSession(), dropShared) {
		return nil
	}
	return &wire.Advance{Base: b.digest, Session: session}
}

// Expand returns a copy that merges into b's as the whole one would. It returns nil if the advance
// is from another Base, or is malformed.
func (b Base) Expand(advance *wire.Advance) *wire.Entity {
	session := proto.CloneOf(advance.GetSession())
	if advance.GetBase() != b.digest || session.GetSession() == nil || !b.rewriteMarks(session.Session, addShared) {
		return nil
	}
	return session
}

// rewriteMarks changes the marks of w and of its receipts, and reports whether that has worked for all.
func (b Base) rewriteMarks(w *wire.SessionState, change func(marks, base crdt.Marks) bool) bool {
	base, err := crdt.DecodeMarks(b.marks)
	if err != nil {
		return false
	}
	fields := []*[]byte{&w.Marks}
	for _, r := range w.GetReceipts() {
		fields = append(fields, &r.Marks)
	}
	for _, field := range fields {
		marks, err := crdt.DecodeMarks(*field)
		if err != nil || !change(marks, base) {
			return false
		}
		*field = marks.Encode()
	}
	return true
}

func dropShared(marks, base crdt.Marks) bool {
	for key, tips := range base {
		if marks[key] == nil {
			return false
		}
		if slices.Equal(marks[key], tips) {
			delete(marks, key)
		}
	}
	return true
}

func addShared(marks, base crdt.Marks) bool {
	changed := maps.Clone(marks)
	maps.Copy(marks, base)
	maps.Copy(marks, changed)
	return true
}

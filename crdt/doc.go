package crdt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"hash/fnv"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/model/redact"
)

// Doc is an Automerge document of named fields. Concurrent edits of different
// fields all survive. When two edits change the same field, the one made with
// knowledge of the other wins. If they were concurrent, every replica picks the same one.
//
// Automerge keeps history for ever, and each edit takes time in proportion to it.
// So when a Doc's history outgrows its content, the content is copied into a new
// Automerge document, which starts the next epoch. Each value carries a logical
// stamp, so that edits made in different epochs can still be compared.
//
// A Doc is immutable and the zero Doc is empty. Reading one never calls Automerge.
type Doc struct {
	epoch  uint64
	fields map[string]value
	saved  []byte
}

// Get returns a field's content.
func (d Doc) Get(field string) (string, bool) { return d.fields[field].content() }

// Fields yields, in order, the fields that start with prefix, without the prefix.
func (d Doc) Fields(prefix string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		var matching []string
		for field := range d.fields {
			if strings.HasPrefix(field, prefix) {
				matching = append(matching, field)
			}
		}
		slices.Sort(matching)
		for _, field := range matching {
			if content, live := d.Get(field); live && !yield(field[len(prefix):], content) {
				return
			}
		}
	}
}

// Deleted yields the deleted fields whose names the document still holds, in no order.
func (d Doc) Deleted() iter.Seq[string] {
	return func(yield func(string) bool) {
		for field, v := range d.fields {
			if v.is(tombstone) && !yield(field) {
				return
			}
		}
	}
}

// Set returns d with some fields changed, as one Automerge change. A nil value
// deletes its field, whose name the document then holds for ever. Writing what is
// already there is not an edit.
func (d Doc) Set(edits map[string][]byte) (Doc, error) {
	return d.edit(edits, func(fields map[string]value, field string, content []byte) {
		fields[field] = fields[field].next(content)
	})
}

// SetAs is Set, except that a field which only SetAs has written leaves nothing behind when it is
// deleted. The document instead holds one small record for each writer.
//
// A writer is a random number, such as one for each process. It must make each edit to a document
// that holds all its earlier edits. Every replica needs a version of this package that has SetAs.
func (d Doc) SetAs(writer uint64, edits map[string][]byte) (Doc, error) {
	var counter uint64 // of the latest prunable edit, so that this one wins over all that it has seen
	for _, v := range d.fields {
		if v.is(clock) {
			counter = max(counter, v.counter())
		}
	}
	return d.edit(edits, func(fields map[string]value, field string, content []byte) {
		switch old := fields[field]; {
		case old != "" && !old.is(prunable):
			fields[field] = old.next(content)
		case content == nil:
			delete(fields, field)
		default:
			fields[field] = newValue(counter+1, writer, prunable, content)
			fields[clockField(writer)] = newValue(counter+1, writer, clock, nil)
		}
	})
}

// edit calls change with a copy of d's fields, for each edit that makes a difference.
func (d Doc) edit(edits map[string][]byte, change func(map[string]value, string, []byte)) (Doc, error) {
	var fields map[string]value
	for field, content := range edits {
		if old, live := d.Get(field); live == (content != nil) && old == string(content) {
			continue
		}
		if fields == nil {
			fields = make(map[string]value, len(d.fields)+len(edits))
			maps.Copy(fields, d.fields)
		}
		change(fields, field, content)
	}
	if fields == nil {
		return d, nil
	}
	return d.apply(nil, fields)
}

// Merge returns the document with the edits of both d and other. It checks
// other, which may come from the network; d is trusted.
func (d Doc) Merge(other Doc) (Doc, error) {
	if len(other.fields) == 0 {
		return d, nil
	}
	fields := make(map[string]value, max(len(d.fields), len(other.fields)))
	for _, side := range [][2]Doc{{d, other}, {other, d}} {
		for field, v := range side[0].fields {
			if !side[1].hasDropped(field, v) || side[1].hasRenamed(side[0], field, v) {
				fields[field] = winner(fields[field], v)
			}
		}
	}
	if maps.Equal(fields, d.fields) {
		return d, nil
	}
	if err := other.verify(); err != nil {
		return d, err
	}
	switch {
	case maps.Equal(fields, other.fields):
		return other, nil
	case d.epoch < other.epoch:
		return other.apply(nil, fields)
	case d.epoch > other.epoch:
		return d.apply(nil, fields)
	default:
		return d.apply(other.saved, fields)
	}
}

// hasDropped reports whether d has seen a prunable value, and has since deleted or replaced it.
func (d Doc) hasDropped(field string, v value) bool {
	return v.is(prunable) && d.fields[field].stamp() != v.stamp() &&
		d.fields[clockField(v.author())].counter() >= v.counter()
}

// hasRenamed reports whether d holds a value of other's under the name that it had before a redaction.
func (d Doc) hasRenamed(other Doc, field string, v value) bool {
	if strings.Contains(field, redact.Mark) {
		for name, own := range d.fields {
			if own.stamp() == v.stamp() && other.fields[name] == "" {
				return true
			}
		}
	}
	return false
}

// Hash is equal for documents that hold the same edits, and 0 for an empty one.
func (d Doc) Hash() (sum uint64) {
	for field, v := range d.fields {
		h := fnv.New64a()
		h.Write([]byte(field))
		h.Write([]byte(v.stamp()))
		sum += h.Sum64()
	}
	return sum
}

// Encode returns the bytes that DecodeDoc reads: the epoch, the saved Automerge
// document, its fields, and a checksum. An empty Doc has none.
func (d Doc) Encode() []byte {
	if len(d.fields) == 0 {
		return nil
	}
	b := binary.AppendUvarint(nil, d.epoch)
	b = append(binary.AppendUvarint(b, uint64(len(d.saved))), d.saved...)
	for _, field := range slices.Sorted(maps.Keys(d.fields)) {
		for _, s := range []string{field, string(d.fields[field])} {
			b = append(binary.AppendUvarint(b, uint64(len(s))), s...)
		}
	}
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

var errDoc = errors.New("the document is damaged")

// DecodeDoc reads what Encode wrote.
func DecodeDoc(b []byte) (Doc, error) {
	if len(b) == 0 {
		return Doc{}, nil
	}
	end := len(b) - 4
	if end < 0 || crc32.ChecksumIEEE(b[:end]) != binary.BigEndian.Uint32(b[end:]) {
		return Doc{}, errDoc
	}
	epoch, n := binary.Uvarint(b[:end])
	if n <= 0 {
		return Doc{}, errDoc
	}
	var parts [][]byte
	for b = b[n:end]; len(b) > 0; {
		size, n := binary.Uvarint(b)
		if n <= 0 || size > uint64(len(b)-n) {
			return Doc{}, errDoc
		}
		parts = append(parts, b[n:n+int(size)])
		b = b[n+int(size):]
	}
	if len(parts)%2 != 1 {
		return Doc{}, errDoc
	}
	d := Doc{epoch: epoch, saved: bytes.Clone(parts[0]), fields: make(map[string]value, len(parts)/2)}
	for pair := range slices.Chunk(parts[1:], 2) {
		if len(pair[1]) < stampSize {
			return Doc{}, errDoc
		}
		d.fields[string(pair[0])] = value(pair[1])
	}
	return d, nil
}

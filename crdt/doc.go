package crdt

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"hash/fnv"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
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

// value is a stamp followed by a field's content. The stamp is a counter (8 bytes), a random
// number (8 bytes), and 1, or 0 if the field is deleted. The greater string wins.
type value string

const stampSize = 17

func (v value) content() (string, bool) {
	if len(v) < stampSize || v[stampSize-1] == 0 {
		return "", false
	}
	return string(v[stampSize:]), true
}

// next returns a value that wins over v. Nil content marks the field as deleted.
func (v value) next(content []byte) value {
	var counter uint64
	if v != "" {
		counter = binary.BigEndian.Uint64([]byte(v[:8]))
	}
	b := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, counter+1), rand.Uint64())
	if content == nil {
		return value(append(b, 0))
	}
	return value(append(append(b, 1), content...))
}

// Get returns a field's content.
func (d Doc) Get(field string) (string, bool) { return d.fields[field].content() }

// Fields yields, in order, the fields that start with prefix, without the prefix.
func (d Doc) Fields(prefix string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for _, field := range slices.Sorted(maps.Keys(d.fields)) {
			name, match := strings.CutPrefix(field, prefix)
			if content, live := d.Get(field); match && live && !yield(name, content) {
				return
			}
		}
	}
}

// Deleted yields the fields that have been deleted, in no order.
func (d Doc) Deleted() iter.Seq[string] {
	return func(yield func(string) bool) {
		for field, v := range d.fields {
			if _, live := v.content(); !live && !yield(field) {
				return
			}
		}
	}
}

// Set returns d with some fields changed, as one Automerge change. A nil value
// deletes its field. Writing what is already there is not an edit.
func (d Doc) Set(edits map[string][]byte) (Doc, error) {
	changed := map[string]value{}
	for field, content := range edits {
		if old, live := d.Get(field); live != (content != nil) || old != string(content) {
			changed[field] = d.fields[field].next(content)
		}
	}
	if len(changed) == 0 {
		return d, nil
	}
	return d.apply(nil, changed)
}

// Merge returns the document with the edits of both d and other. It checks
// other, which may come from the network; d is trusted.
func (d Doc) Merge(other Doc) (Doc, error) {
	theirs := other.newerThan(d)
	if len(theirs) == 0 {
		return d, nil
	}
	if err := other.verify(); err != nil {
		return d, err
	}
	switch ours := d.newerThan(other); {
	case len(ours) == 0:
		return other, nil
	case d.epoch < other.epoch:
		return other.apply(nil, ours)
	case d.epoch > other.epoch:
		return d.apply(nil, theirs)
	default:
		return d.apply(other.saved, theirs)
	}
}

func (d Doc) newerThan(other Doc) map[string]value {
	newer := map[string]value{}
	for field, v := range d.fields {
		if cmp.Less(other.fields[field], v) {
			newer[field] = v
		}
	}
	return newer
}

// Hash is equal for documents that hold the same edits, and 0 for an empty one.
func (d Doc) Hash() (sum uint64) {
	for field, v := range d.fields {
		h := fnv.New64a()
		h.Write([]byte(field))
		h.Write([]byte(v[:stampSize]))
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

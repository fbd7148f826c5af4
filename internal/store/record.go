package store

import (
	"encoding/binary"
	"unicode/utf8"
	"unsafe"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
)

// Records are packed one after another, each behind its length as a varint.
// They keep that form on disk, in memory and between peers. Once packed they
// are never changed, which is what lets decoded text point into them.

// nextRecord splits the first record off packed.
func nextRecord(packed []byte) (record, rest []byte, ok bool) {
	if len(packed) > 0 && packed[0] < 0x80 && int(packed[0]) < len(packed) {
		return packed[1 : 1+packed[0]], packed[1+packed[0]:], true
	}
	size, n := binary.Uvarint(packed)
	if n <= 0 || size > uint64(len(packed)-n) {
		return nil, nil, false
	}
	return packed[n : n+int(size)], packed[n+int(size):], true
}

func appendRecord(packed, record []byte) []byte {
	return append(binary.AppendUvarint(packed, uint64(len(record))), record...)
}

// cutRecords splits packed after count records, or after the one that reaches size bytes.
func cutRecords(packed []byte, count uint64, size int) (head, rest []byte, n uint64) {
	for rest = packed; n < count && len(packed)-len(rest) < size; n++ {
		_, after, ok := nextRecord(rest)
		if !ok {
			break
		}
		rest = after
	}
	end := len(packed) - len(rest)
	return packed[:end:end], rest, n
}

func eventText(e *crdt.Event) [8]*string {
	return [...]*string{&e.Project, &e.Story, &e.From, &e.To, &e.Label, &e.Note, &e.Key, &e.Session}
}

// encodeEvent appends an event's record: time, revision, and each text behind
// its length. Readers ignore what follows, so a later version can add fields.
func encodeEvent(b []byte, e *crdt.Event) []byte {
	b = binary.AppendUvarint(binary.AppendVarint(b, e.UnixNano), e.Revision)
	for _, text := range eventText(e) {
		b = append(binary.AppendUvarint(b, uint64(len(*text))), *text...)
	}
	return b
}

// recordRoom is at least the bytes that e takes among packed records.
func recordRoom(e *crdt.Event) int {
	const numbers, lengths = 2 * binary.MaxVarintLen64, 9 * 2
	room := numbers + lengths
	for _, text := range eventText(e) {
		room += len(*text)
	}
	return room
}

// decodeEvent sets all of e but its sled and position. Its text points into record.
func decodeEvent(record []byte, e *crdt.Event) bool {
	var n, m int
	e.UnixNano, n = binary.Varint(record)
	if n <= 0 {
		return false
	}
	e.Revision, m = binary.Uvarint(record[n:])
	if m <= 0 {
		return false
	}
	record = record[n+m:]
	for _, text := range eventText(e) {
		field, rest, ok := nextRecord(record)
		if !ok {
			return false
		}
		*text, record = "", rest
		if len(field) > 0 {
			*text = unsafe.String(&field[0], len(field))
		}
	}
	return true
}

// validEvent reports whether the API would have accepted the event in a peer's record.
func validEvent(record []byte) bool {
	var e crdt.Event
	if len(record) > 4*model.MaxNote || !decodeEvent(record, &e) || e.Story == "" || e.Revision > 1<<62 {
		return false
	}
	for _, text := range eventText(&e) {
		limit := model.MaxField
		if text == &e.Note {
			limit = model.MaxNote
		}
		if len(*text) > limit || !utf8.ValidString(*text) {
			return false
		}
	}
	return true
}

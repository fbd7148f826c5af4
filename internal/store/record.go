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
// are never changed in place, which is what lets decoded text point into them.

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

// encodeEvent appends an event's record: time, revision, and each text behind its length. The first
// release reads no further. Then come the clock's distance from the time, the agent and, behind its
// length, what only mail has. Readers ignore what follows, so a later version can add fields.
func encodeEvent(b []byte, e *crdt.Event) []byte {
	b = binary.AppendUvarint(binary.AppendVarint(b, e.UnixNano), e.Revision)
	for _, text := range eventText(e) {
		b = appendString(b, *text)
	}
	b = appendString(binary.AppendVarint(b, e.Clock-e.UnixNano), e.Agent)
	return appendRecord(b, encodeMail(e.Mail))
}

func appendString(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// encodeMail returns the three texts behind their lengths, and then twice the depth, plus one for
// NoWake, and the generation.
func encodeMail(m *crdt.Mail) []byte {
	if m == nil {
		return nil
	}
	flags := 2 * uint64(m.Depth)
	if m.NoWake {
		flags++
	}
	texts := appendString(appendString(appendString(nil, m.To), m.ToAgent), m.ReplyTo)
	return binary.AppendUvarint(binary.AppendUvarint(texts, flags), m.ToGeneration)
}

func decodeMail(b []byte) (m *crdt.Mail, ok bool) {
	m = &crdt.Mail{}
	for _, text := range []*string{&m.To, &m.ToAgent, &m.ReplyTo} {
		var field []byte
		field, b, ok = nextRecord(b)
		if !ok {
			return nil, false
		}
		*text = string(field)
	}
	flags, n := binary.Uvarint(b)
	m.Depth, m.NoWake = uint32(flags/2), flags%2 == 1
	m.ToGeneration, _ = binary.Uvarint(b[max(n, 0):])
	return m, n > 0
}

// recordRoom is at least the bytes that e takes among packed records.
func recordRoom(e *crdt.Event) int {
	const numbers, lengths = 3 * binary.MaxVarintLen64, 11 * 2
	room := numbers + lengths + len(e.Agent) + len(encodeMail(e.Mail))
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
		*text, record = textIn(field), rest
	}
	e.Clock, e.Agent, e.Mail = 0, "", nil
	return len(record) == 0 || decodeLaterFields(record, e)
}

// decodeLaterFields reads the part of a record that the first release does not write.
func decodeLaterFields(b []byte, e *crdt.Event) bool {
	distance, n := binary.Varint(b)
	if n <= 0 {
		return false
	}
	agent, rest, _ := nextRecord(b[n:])
	mail, _, ok := nextRecord(rest)
	e.Clock, e.Agent = e.UnixNano+distance, textIn(agent)
	if len(mail) > 0 {
		e.Mail, ok = decodeMail(mail)
	}
	return ok
}

// textIn returns field as text, without copying it.
func textIn(field []byte) string {
	if len(field) == 0 {
		return ""
	}
	return unsafe.String(&field[0], len(field))
}

// validEvent decodes a peer's record into e, and reports whether the API would have accepted it.
func validEvent(record []byte, e *crdt.Event) bool {
	if len(record) > 4*model.MaxNote || !decodeEvent(record, e) || e.Revision > 1<<62 || !validField(e.Agent) {
		return false
	}
	if m := e.Mail; m != nil && (m.To == "" || !validField(m.To) || !validField(m.ToAgent) || !validField(m.ReplyTo)) {
		return false
	}
	for _, text := range eventText(e) {
		limit := model.MaxField
		if text == &e.Note {
			limit = model.MaxNote
		}
		if len(*text) > limit || !utf8.ValidString(*text) {
			return false
		}
	}
	return (e.Story == "") == (e.Mail != nil)
}

func validField(text string) bool { return len(text) <= model.MaxField && utf8.ValidString(text) }

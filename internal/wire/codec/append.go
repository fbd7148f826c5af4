package codec

import (
	"unicode/utf8"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Decode is proto.Unmarshal, except that m's text may point into b, which must
// never change. It reads the usual forms of an append and its outcome itself, with a
// few allocations for all the events, and leaves all else to the library: any
// other message, any field that it does not know, and every error.
func Decode(b []byte, m proto.Message) error {
	done := false
	switch m := m.(type) {
	case *pb.StreamAppendEventsRequest:
		m.Reset()
		done = decodeFrame(b, m)
	case *pb.AppendEventsRequest:
		m.Reset()
		done = decodeAppend(b, m, &slab[pb.Event]{})
	case *pb.AppendOutcome:
		m.Reset()
		done = decodeOutcome(b, m)
	}
	if done {
		return nil
	}
	return proto.Unmarshal(b, m)
}

// A tag is a field's number, below 16, and its wire type, in one byte.
const (
	asNumber = byte(protowire.VarintType)
	asBytes  = byte(protowire.BytesType)
)

// fields reads a message. Once bad is set it reads no more.
type fields struct {
	rest []byte
	bad  bool

	// The field that next has read.
	tag    byte
	number uint64
	bytes  []byte
}

func (f *fields) next() bool {
	if f.bad || len(f.rest) == 0 {
		return false
	}
	f.tag = f.rest[0]
	n := 1
	if len(f.rest) > 1 && f.rest[1] < 0x80 {
		f.number = uint64(f.rest[1])
	} else {
		f.number, n = protowire.ConsumeVarint(f.rest[1:])
	}
	f.rest = f.rest[1+max(n, 0):]
	switch kind := f.tag & 7; {
	case n < 0 || f.tag >= 0x80:
		f.bad = true
	case kind == asBytes && f.number <= uint64(len(f.rest)):
		f.bytes, f.rest = f.rest[:f.number], f.rest[f.number:]
	default:
		f.bad = kind != asNumber
	}
	return !f.bad
}

func (f *fields) text() string {
	f.bad = !utf8.Valid(f.bytes)
	if len(f.bytes) == 0 {
		return ""
	}
	return unsafe.String(&f.bytes[0], len(f.bytes))
}

func count(b []byte, tag byte) (n int) {
	for f := (fields{rest: b}); f.next(); {
		if f.tag == tag {
			n++
		}
	}
	return n
}

// slab hands out zero messages from arrays of at least least.
type slab[T any] struct {
	least int
	free  []T
	links []*T
}

func (s *slab[T]) take(n int) []*T {
	if n > len(s.free) {
		s.free, s.links = make([]T, max(n, s.least)), make([]*T, max(n, s.least))
	}
	taken := s.links[:n:n]
	for i := range taken {
		taken[i] = &s.free[i]
	}
	s.free, s.links = s.free[n:], s.links[n:]
	return taken
}

func decodeFrame(b []byte, m *pb.StreamAppendEventsRequest) bool {
	const call = 1<<3 | asBytes
	m.Calls = (&slab[pb.AppendEventsRequest]{}).take(count(b, call))
	f, events := fields{rest: b}, slab[pb.Event]{least: len(m.Calls)}
	for i := 0; f.next(); i++ {
		f.bad = f.tag != call || !decodeAppend(f.bytes, m.Calls[i], &events)
	}
	return !f.bad
}

func decodeAppend(b []byte, m *pb.AppendEventsRequest, events *slab[pb.Event]) bool {
	const event = 1<<3 | asBytes
	m.Events = events.take(count(b, event))
	f := fields{rest: b}
	for i := 0; f.next(); {
		switch f.tag {
		case event:
			f.bad = !decodeEvent(f.bytes, m.Events[i]) && proto.Unmarshal(f.bytes, m.Events[i]) != nil
			i++
		case 2<<3 | asBytes:
			m.Sled = f.text()
		case 3<<3 | asBytes:
			m.RequestId = f.text()
		case 4<<3 | asNumber:
			m.Copies = uint32(f.number)
		default:
			f.bad = true
		}
	}
	return !f.bad
}

func decodeEvent(b []byte, e *pb.Event) bool {
	const first = 5 // the number of project; the other text fields follow
	texts := [...]*string{&e.Project, &e.Story, &e.FromStage, &e.ToStage, &e.Label, &e.Note, &e.IdempotencyKey, &e.Session}
	f := fields{rest: b}
	for f.next() {
		if i := int(f.tag>>3) - first; f.tag&7 == asBytes && i >= 0 && i < len(texts) {
			*texts[i] = f.text()
		} else {
			f.bad = true
		}
	}
	return !f.bad
}

func decodeOutcome(b []byte, m *pb.AppendOutcome) bool {
	const response, result = 1<<3 | asBytes, 2<<3 | asBytes
	outer := fields{rest: b}
	if !outer.next() || outer.tag != response || len(outer.rest) > 0 {
		return false
	}
	m.Response = &pb.AppendEventsResponse{Results: (&slab[pb.AppendResult]{}).take(count(outer.bytes, result))}
	f := fields{rest: outer.bytes}
	for i := 0; f.next(); {
		switch f.tag {
		case 1<<3 | asBytes:
			m.Response.Sled = f.text()
		case result:
			f.bad = !decodeResult(f.bytes, m.Response.Results[i])
			i++
		default:
			f.bad = true
		}
	}
	return !f.bad
}

func decodeResult(b []byte, r *pb.AppendResult) bool {
	f := fields{rest: b}
	for f.next() {
		switch f.tag {
		case 1<<3 | asBytes:
			r.Run = f.text()
		case 2<<3 | asNumber:
			r.Seq = f.number
		case 3<<3 | asNumber:
			r.Duplicate = f.number != 0
		default:
			f.bad = true
		}
	}
	return !f.bad
}

package codec

import (
	"encoding/binary"
	"slices"
	"unicode/utf8"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The protobuf library allocates each message and each text by itself, which is a fifth of the time of
// an append. So the usual shape of an append and of its outcome is read and written here. Any other shape
// goes to the library, and a test compares the two.

// Decode is proto.Unmarshal into an empty message. A request's text may point into b, which must then not change.
func Decode(b []byte, m proto.Message) error {
	switch m := m.(type) {
	case *pb.StreamAppendEventsRequest:
		if decodeAppends(b, m) {
			return nil
		}
	case *pb.AppendOutcome:
		if decodeOutcome(b, m) {
			return nil
		}
	}
	return proto.Unmarshal(b, m)
}

// field is one field of an encoded message. number is its value if it is a varint, and bytes otherwise.
type field struct {
	tag    byte
	number uint64
	bytes  []byte
}

// The tag of field n is n<<3, plus one of these.
const (
	varint  = byte(protowire.VarintType)
	counted = byte(protowire.BytesType)
)

// cut takes the first field off b. It gives the tag 0, which no field has, for one that it cannot read.
func (f *field) cut(b []byte) (rest []byte) {
	number, n := binary.Uvarint(b[1:])
	f.tag, f.number, rest = b[0], number, b[1+max(n, 0):]
	switch {
	case n <= 0 || f.tag&7 == counted && number > uint64(len(rest)):
		f.tag = 0
		return nil
	case f.tag&7 == counted:
		f.bytes = rest[:number]
		return rest[number:]
	}
	return rest
}

func (f *field) textInto(text *string) bool {
	*text = unsafe.String(unsafe.SliceData(f.bytes), len(f.bytes))
	return utf8.ValidString(*text)
}

// count returns how many fields of a message have a tag.
func count(b []byte, tag byte) (n int) {
	for f := (field{}); len(b) > 0; {
		b = f.cut(b)
		if f.tag == tag {
			n++
		}
	}
	return n
}

// list returns n new messages, in two allocations.
func list[M any](n int) []*M {
	messages, pointers := make([]M, n), make([]*M, n)
	for i := range messages {
		pointers[i] = &messages[i]
	}
	return pointers
}

// inputText returns the text that a caller gives in an event, by field number.
func inputText(e *pb.Event) [15]*string {
	return [...]*string{
		5: &e.Project, 6: &e.Story, 7: &e.FromStage, 8: &e.ToStage, 9: &e.Label, 10: &e.Note,
		11: &e.IdempotencyKey, 12: &e.Session, 14: &e.Agent,
	}
}

func decodeAppends(frame []byte, m *pb.StreamAppendEventsRequest) bool {
	var f field
	calls, events := 0, 0
	for b := frame; len(b) > 0; calls++ {
		b = f.cut(b)
		if f.tag != 1<<3|counted {
			return false
		}
		events += count(f.bytes, 1<<3|counted)
	}
	m.Calls = list[pb.AppendEventsRequest](calls)
	spare := list[pb.Event](events)
	for _, call := range m.Calls {
		frame = f.cut(frame)
		if !decodeAppend(f.bytes, call, spare) {
			return false
		}
		spare = spare[len(call.Events):]
	}
	return true
}

// decodeAppend takes the call's events from the start of spare.
func decodeAppend(b []byte, call *pb.AppendEventsRequest, spare []*pb.Event) (ok bool) {
	var f field
	for ok = true; ok && len(b) > 0; {
		b = f.cut(b)
		switch n := len(call.Events); f.tag {
		case 1<<3 | counted:
			call.Events, ok = spare[:n+1:n+1], decodeEvent(f.bytes, spare[n])
		case 2<<3 | counted:
			ok = f.textInto(&call.Sled)
		case 3<<3 | counted:
			ok = f.textInto(&call.RequestId)
		default:
			ok = false
		}
	}
	return ok
}

func decodeEvent(b []byte, e *pb.Event) bool {
	texts := inputText(e)
	for f := (field{}); len(b) > 0; {
		b = f.cut(b)
		if n := int(f.tag >> 3); f.tag&7 != counted || n >= len(texts) || texts[n] == nil || !f.textInto(texts[n]) {
			return false
		}
	}
	return true
}

// decodeOutcome copies its text, since a caller may keep that for long.
func decodeOutcome(b []byte, m *pb.AppendOutcome) (ok bool) {
	var f field
	if len(b) == 0 || len(f.cut(b)) > 0 || f.tag != 1<<3|counted {
		return false
	}
	b = append([]byte(nil), f.bytes...)
	m.Response = &pb.AppendEventsResponse{Results: list[pb.AppendResult](count(b, 2<<3|counted))}
	ok = true
	for results := m.Response.Results; ok && len(b) > 0; {
		b = f.cut(b)
		if f.tag == 2<<3|counted {
			ok, results = decodeResult(f.bytes, results[0]), results[1:]
		} else {
			ok = f.tag == 1<<3|counted && f.textInto(&m.Response.Sled)
		}
	}
	return ok
}

func decodeResult(b []byte, r *pb.AppendResult) bool {
	for f := (field{}); len(b) > 0; {
		b = f.cut(b)
		if f.tag == 2<<3|varint {
			r.Seq = f.number
		} else if f.tag != 1<<3|counted || !f.textInto(&r.Run) {
			return false
		}
	}
	return true
}

// EncodeAppend is proto.Marshal into a buffer. It may leave out the fields of an event that only replies have.
func EncodeAppend(buffer []byte, call *pb.AppendEventsRequest) ([]byte, error) {
	size := textSize(call.Sled) + textSize(call.RequestId)
	usual := call.Copies == 0 && utf8.ValidString(call.Sled) && utf8.ValidString(call.RequestId)
	for _, e := range call.Events {
		if e == nil || e.Time != nil {
			return proto.Marshal(call)
		}
		size += 1 + protowire.SizeBytes(eventSize(e))
	}
	b := slices.Grow(buffer[:0], size)
	for _, e := range call.Events {
		b = binary.AppendUvarint(append(b, 1<<3|counted), uint64(eventSize(e)))
		for number, text := range inputText(e) {
			if text != nil && *text != "" {
				b, usual = appendText(b, number, *text), usual && utf8.ValidString(*text)
			}
		}
	}
	if !usual {
		return proto.Marshal(call)
	}
	return appendText(appendText(b, 2, call.Sled), 3, call.RequestId), nil
}

func eventSize(e *pb.Event) (size int) {
	for _, text := range inputText(e) {
		if text != nil && *text != "" {
			size += textSize(*text)
		}
	}
	return size
}

func textSize(text string) int { return 1 + protowire.SizeBytes(len(text)) }

func appendText(b []byte, number int, text string) []byte {
	return append(binary.AppendUvarint(append(b, byte(number)<<3|counted), uint64(len(text))), text...)
}

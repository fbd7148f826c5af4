package api

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// maxFields limits the memory that a decoded request can take. Two bytes on the wire decode to an
// empty event of about 250 bytes, so maxRequest alone would allow gigabytes. The largest valid
// batch has 200,000 fields as JSON. In protobuf only the items of lists and maps count.
const maxFields = 250_000

var errTooManyFields = fault.New(codes.InvalidArgument,
	"the request holds more than %d fields and list items: send it in parts", maxFields)

// shape says where a type of message has lists and maps. It is indexed by field number, and is
// empty for a type that has none at any depth.
type shape []struct {
	repeated bool
	inner    shape
}

// shapeOf returns the shape of a message. No request's type contains itself.
func shapeOf(message protoreflect.MessageDescriptor) (s shape) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		var inner shape
		if field.Message() != nil {
			inner = shapeOf(field.Message())
		}
		repeated := field.Cardinality() == protoreflect.Repeated
		if number := int(field.Number()); repeated || len(inner) > 0 {
			s = append(s, make(shape, max(number+1-len(s), 0))...)
			s[number].repeated = repeated
			s[number].inner = inner
		}
	}
	return s
}

// items counts the items of the lists and maps in an encoded message. It stops at malformed bytes,
// which the decoder will report, and once it has passed maxFields.
func (s shape) items(b []byte) (n int) {
	for len(s) > 0 && len(b) > 0 && n <= maxFields {
		number, kind, tagSize := protowire.ConsumeTag(b)
		if tagSize < 0 {
			break
		}
		b = b[tagSize:]
		var value []byte
		var size int
		if kind == protowire.BytesType {
			value, size = protowire.ConsumeBytes(b)
		} else {
			size = protowire.ConsumeFieldValue(number, kind, b)
		}
		if size < 0 {
			break
		}
		b = b[size:]
		if int(number) < len(s) {
			n += s[number].inner.items(value)
			if s[number].repeated {
				n++
			}
		}
	}
	return n
}

// jsonCounter measures a sequence of JSON objects as it arrives.
type jsonCounter struct {
	// mostBytes and mostFields are the most that any one object has had so far.
	mostBytes, mostFields int
	// ended counts the objects that are complete.
	ended int

	bytes, fields, depth int
	quoted, escaped      bool
}

func (j *jsonCounter) count(p []byte) {
	for _, c := range p {
		j.bytes++
		switch {
		case j.escaped:
			j.escaped = false
		case j.quoted:
			j.escaped = c == '\\'
			j.quoted = c != '"'
		case c == '"':
			j.quoted = true
		case c == ',':
			j.fields++
		case c == '{' || c == '[':
			j.depth++
		case c == '}' || c == ']':
			j.depth--
			if j.depth == 0 {
				j.noteMost()
				j.bytes, j.fields = 0, 0
				j.ended++
			}
		}
	}
	j.noteMost()
}

func (j *jsonCounter) noteMost() {
	j.mostBytes = max(j.mostBytes, j.bytes)
	j.mostFields = max(j.mostFields, j.fields)
}

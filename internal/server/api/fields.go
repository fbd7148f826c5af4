package api

import (
	"bytes"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// maxFields limits the memory that a decoded request can take. Two bytes on the wire decode to an
// empty event of about 250 bytes, so maxRequest alone would allow gigabytes. The largest valid
// batch has 200,000 fields.
const maxFields = 250_000

var errTooManyFields = fault.New(codes.InvalidArgument,
	"the request holds more than %d fields and list items: send it in parts", maxFields)

// undecoded is an unknown field that marks a request with too many fields. The codec cannot
// return an error for such a request, because gRPC would report it as INTERNAL.
var undecoded = protowire.AppendVarint(protowire.AppendTag(nil, protowire.MaxValidNumber, protowire.VarintType), 1)

// checkDecoded refuses a request that fieldLimiter left undecoded.
func (s *Server) checkDecoded(req any) error {
	if !bytes.Equal(req.(proto.Message).ProtoReflect().GetUnknown(), undecoded) {
		return nil
	}
	s.metrics.refuse(tooLarge)
	return errTooManyFields
}

// fieldLimiter is the protobuf codec, but it counts a large request's fields first.
type fieldLimiter struct{ codec.Codec }

func (c fieldLimiter) Unmarshal(data mem.BufferSlice, v any) error {
	if data.Len() <= 2*maxFields {
		return c.Codec.Unmarshal(data, v)
	}
	b := data.Materialize()
	m := v.(proto.Message)
	if fieldsLeft(b, m.ProtoReflect().Descriptor(), maxFields) < 0 {
		m.ProtoReflect().SetUnknown(undecoded)
		return nil
	}
	return codec.Decode(b, m)
}

// fieldsLeft subtracts the number of fields in b, nested ones included, from budget. It stops at
// malformed bytes, which the decoder will report.
func fieldsLeft(b []byte, message protoreflect.MessageDescriptor, budget int) int {
	for fields := message.Fields(); len(b) > 0 && budget >= 0; budget-- {
		number, kind, size := protowire.ConsumeField(b)
		if size < 0 {
			break
		}
		if f := fields.ByNumber(number); kind == protowire.BytesType && f != nil && f.Message() != nil {
			_, _, tag := protowire.ConsumeTag(b)
			inner, _ := protowire.ConsumeBytes(b[tag:])
			budget = fieldsLeft(inner, f.Message(), budget)
		}
		b = b[size:]
	}
	return budget
}

// jsonLimiter is a request's body, which fails once one JSON value in it has too many fields.
type jsonLimiter struct {
	io.ReadCloser
	metrics         metrics
	depth, fields   int
	quoted, escaped bool
}

func (j *jsonLimiter) Read(p []byte) (int, error) {
	n, err := j.ReadCloser.Read(p)
	for _, c := range p[:n] {
		switch {
		case j.escaped:
			j.escaped = false
		case j.quoted:
			j.escaped = c == '\\'
			j.quoted = c != '"'
		case c == '"':
			j.quoted = true
		case c == '{' || c == '[':
			j.depth++
		case c == '}' || c == ']':
			j.depth--
			if j.depth == 0 {
				j.fields = 0
			}
		case c == ',':
			j.fields++
			if j.fields > maxFields {
				j.metrics.refuse(tooLarge)
				return 0, errTooManyFields
			}
		}
	}
	return n, err
}

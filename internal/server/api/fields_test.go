package api

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// itemsIn counts the items of a decoded message's lists and maps.
func itemsIn(m protoreflect.Message) (n int) {
	for field, value := range m.Range {
		switch {
		case field.IsMap():
			n += value.Map().Len()
		case field.IsList():
			for i := range value.List().Len() {
				n++
				if field.Message() != nil {
					n += itemsIn(value.List().Get(i).Message())
				}
			}
		case field.Message() != nil:
			n += itemsIn(value.Message())
		}
	}
	return n
}

// Each input is read as the request of every RPC. Decoding must cost no more than was charged for it.
func FuzzRequest(f *testing.F) {
	f.Add([]byte("\x0a\x0a\x0a\x03\x32\x01s\x0a\x00\x12\x01a"), uint16(1))
	for _, item := range []string{"\x0a\x00", "\x0a\x02\x0a\x00", "\x12\x00", "\x1a\x00", "\x12\x02\x0a\x00"} {
		f.Add([]byte(item), uint16(20_000))
	}
	f.Fuzz(func(t *testing.T, part []byte, times uint16) {
		encoded := bytes.Repeat(part, min(int(times), (128<<10)/max(len(part), 1)))
		for _, name := range slices.Sorted(maps.Keys(rpcRules)) {
			kind, err := protoregistry.GlobalTypes.FindMessageByName(requestType(name).FullName())
			if err != nil {
				t.Fatal(err)
			}
			request := shapeOf(kind.Descriptor())
			items := request.items(encoded)
			var m proto.Message
			// Twice the charge, because lists and unknown fields leave garbage as they grow.
			alloctest.Bound(t, requestCopies*len(encoded)+itemCost*items, 2+garbageOf(kind.Descriptor()), func() {
				m = kind.New().Interface()
				err = decodeRequest(encoded, m)
			})
			if decoded := itemsIn(m.ProtoReflect()); err == nil && decoded > items {
				t.Fatalf("%s: %d items were counted, and %d decoded", name, items, decoded)
			}
		}
	})
}

// garbageOf allows for a oneof or an optional field, which is allocated anew each time that it is repeated.
func garbageOf(message protoreflect.MessageDescriptor) int { return 8 * min(message.Oneofs().Len(), 1) }

func FuzzJSONRequest(f *testing.F) {
	f.Add(`{"story":"a,\"}"}`, uint16(3), uint8(5))
	f.Add(`{}`, uint16(20_000), uint8(200))
	f.Fuzz(func(t *testing.T, event string, times uint16, step uint8) {
		events := slices.Repeat([]string{event}, min(int(times), (128<<10)/(len(event)+1)))
		text := []byte(`{"events":[` + strings.Join(events, ",") + "]}")
		var whole, inSteps jsonCounter
		alloctest.Bound(t, 0, 0, func() {
			whole = jsonCounter{}
			whole.count(text)
		})
		for piece := range slices.Chunk(text, int(step)+1) {
			inSteps.count(piece)
		}
		if whole != inSteps {
			t.Fatalf("read whole it gives %+v, and in pieces %+v", whole, inSteps)
		}
		if !json.Valid(text) {
			return
		}
		m := &pb.AppendEventsRequest{}
		alloctest.Bound(t, requestCopies*whole.mostBytes+fieldCost*whole.mostFields, 3, func() {
			_ = protojson.Unmarshal(text, m) // a failure must be as cheap
		})
		if whole.ended != 1 || whole.mostBytes != len(text) || len(m.GetEvents()) > whole.mostFields+1 {
			t.Fatalf("%d bytes with %d events gave %+v", len(text), len(m.GetEvents()), whole)
		}
	})
}

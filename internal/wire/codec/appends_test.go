package codec

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// scatter sets some of m's fields, whatever they are, so that one added later is tested too.
func scatter(r *rand.Rand, m protoreflect.Message) {
	for i, all := 0, m.Descriptor().Fields(); i < all.Len(); i++ {
		switch f := all.Get(i); {
		case r.IntN(2) == 0 || f.Kind() != protoreflect.StringKind && !f.IsList() && r.IntN(2) == 0:
		case f.IsMap():
			m.Mutable(f).Map().Set(protoreflect.ValueOfString("key").MapKey(), protoreflect.ValueOfString("value"))
		case f.IsList():
			for range r.IntN(4) {
				scatter(r, m.Mutable(f).List().AppendMutable().Message())
			}
		case f.Kind() == protoreflect.MessageKind:
			scatter(r, m.Mutable(f).Message())
		case f.Kind() == protoreflect.StringKind:
			m.Set(f, protoreflect.ValueOfString(string(f.Name())+strings.Repeat("é", r.IntN(2)*r.IntN(200))))
		case f.Kind() == protoreflect.BoolKind:
			m.Set(f, protoreflect.ValueOfBool(true))
		case f.Kind() == protoreflect.Uint32Kind:
			m.Set(f, protoreflect.ValueOfUint32(r.Uint32()>>r.IntN(32)))
		case f.Kind() == protoreflect.Uint64Kind:
			m.Set(f, protoreflect.ValueOfUint64(r.Uint64()>>r.IntN(64)))
		}
	}
}

func TestDecodeAgreesWithTheLibraryOnGoodAndDamagedBytes(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, kind := range []proto.Message{&pb.StreamAppendEventsRequest{}, &pb.AppendOutcome{}} {
		for range 20_000 {
			m := kind.ProtoReflect().New()
			scatter(r, m)
			b, err := proto.Marshal(m.Interface())
			if err != nil {
				t.Fatal(err)
			}
			if len(b) > 0 {
				switch at := r.IntN(len(b)); r.IntN(6) {
				case 0:
					b = b[:at]
				case 1:
					b[at] = byte(r.Uint32())
				case 2:
					b[at%min(len(b), 8)] ^= 1 << r.IntN(8)
				case 3:
					b = slices.Concat(b, b)
				}
			}
			got, want := m.New().Interface(), m.New().Interface()
			err, wantErr := Decode(bytes.Clone(b), got), proto.Unmarshal(b, want)
			if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got, want) {
				t.Fatalf("%x\ngot  %v, %v\nwant %v, %v", b, got, err, want, wantErr)
			}
		}
	}
}

func TestAnEncodedAppendKeepsAllButWhatOnlyRepliesHave(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	asInput := func(call *pb.AppendEventsRequest) *pb.AppendEventsRequest {
		for _, e := range call.Events {
			e.Sled, e.Run, e.Seq, e.Revision, e.MailId, e.StageTime = "", "", 0, 0, "", nil
		}
		return call
	}
	for range 20_000 {
		sent, got := &pb.AppendEventsRequest{}, &pb.AppendEventsRequest{}
		scatter(r, sent.ProtoReflect())
		b, err := EncodeAppend(nil, sent)
		if err != nil || proto.Unmarshal(b, got) != nil || !proto.Equal(asInput(got), asInput(sent)) {
			t.Fatalf("%v became %v: %v", sent, got, err)
		}
	}
	for _, bad := range []*pb.AppendEventsRequest{{Sled: "\xff"}, {RequestId: "\xff"}, {Events: []*pb.Event{{Note: "\xff"}}}} {
		if _, err := EncodeAppend(nil, bad); err == nil {
			t.Errorf("%v was encoded", bad)
		}
	}
}

func TestTheUsualAppendTakesAFewAllocations(t *testing.T) {
	event := &pb.Event{Project: "p", Story: "s", FromStage: "a", ToStage: "b", Label: "l", Note: "n", IdempotencyKey: "k", Session: "x", Agent: "y"}
	call := &pb.AppendEventsRequest{Events: slices.Repeat([]*pb.Event{event}, 256), Sled: "alpha", RequestId: "r"}
	results := slices.Repeat([]*pb.AppendResult{{Run: "r", Seq: 1}}, 256)
	for _, sent := range []proto.Message{
		&pb.StreamAppendEventsRequest{Calls: []*pb.AppendEventsRequest{call, call}},
		&pb.AppendOutcome{Response: &pb.AppendEventsResponse{Sled: "alpha", Results: results}},
	} {
		b, err := proto.Marshal(sent)
		var got proto.Message
		allocations := testing.AllocsPerRun(10, func() {
			got = sent.ProtoReflect().New().Interface()
			err = Decode(b, got)
		})
		if err != nil || allocations > 8 || !proto.Equal(got, sent) {
			t.Errorf("%v allocations gave %.200v, %v", allocations, got, err)
		}
	}
}

// An empty event is two bytes on the wire and about 250 decoded, which is why the API counts items.
func FuzzDecode(f *testing.F) {
	f.Add([]byte("\x0a\x0a\x0a\x03\x32\x01s\x0a\x00\x12\x01a"))
	f.Add(bytes.Repeat([]byte("\x0a\x00"), 20_000))
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, got := range []proto.Message{&pb.StreamAppendEventsRequest{}, &pb.AppendOutcome{}} {
			var err error
			alloctest.Bound(t, len(b), 400, func() { err = Decode(b, got) })
			want := got.ProtoReflect().New().Interface()
			if wantErr := proto.Unmarshal(b, want); (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got, want) {
				t.Fatalf("%x\ngot  %v, %v\nwant %v, %v", b, got, err, want, wantErr)
			}
		}
	})
}

package codec

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestAMessageOfAnySizeArrivesWholeAndOutlivesItsBuffer(t *testing.T) {
	for _, size := range []int{1, smallestPooled, largestPooled, largestPooled + 1} {
		sent, got := &pb.Event{Note: strings.Repeat("n", size)}, &pb.Event{}
		data, err := Codec{}.Marshal(sent)
		if err != nil {
			t.Fatal(err)
		}
		err = Codec{}.Unmarshal(data, got)
		clear(data[0].ReadOnlyData()) // as when gRPC uses the buffer again
		if err != nil || !proto.Equal(got, sent) {
			t.Errorf("a note of %d bytes became %.40v, %v", size, got, err)
		}
	}
}

func TestFreeingAnEncodedMessageIsReportedOnce(t *testing.T) {
	for _, size := range []int{1, smallestPooled, largestPooled + 1} {
		m, freed := &pb.Event{Note: strings.Repeat("n", size)}, 0
		buf, err := EncodeSized(m, proto.Size(m), func() { freed++ })
		if err != nil || buf.Len() != proto.Size(m) || freed != 0 {
			t.Fatalf("a note of %d bytes: %v, freed %d times", size, err, freed)
		}
		buf.Free()
		if freed != 1 {
			t.Errorf("a note of %d bytes was freed %d times", size, freed)
		}
	}
}

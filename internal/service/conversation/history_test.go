package conversation_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestAnyNodeListsTheVerdictsAndCompactionsNewestFirst(t *testing.T) {
	cluster := nodetest.New(t, "a", "b")
	a, b := on(t, cluster.Node("a")), on(t, cluster.Node("b"))
	a.add(say("user", "go"))
	var want []*pb.UsageEntry
	for _, tokens := range [][2]int{{0, 5000}, {5000, 100}, {0, 5200}, {5200, 100}} {
		a.add(work(20))
		a.build()
		want = append(want, &pb.UsageEntry{Model: "gpt-4o", Report: must(a.ReportUsage(t.Context(), usage(tokens[0], tokens[1])))(t)})
	}
	if len(want[2].GetReport().GetWarnings()) != 1 {
		t.Fatalf("the third response is no collapse: %v", want[2])
	}
	compacted := must(a.Compact(t.Context(), &pb.CompactRequest{Session: id, Summary: proto.String("so far"), Through: 41}))(t)
	want = append(want, &pb.UsageEntry{Compaction: compacted.GetCompaction()})
	slices.Reverse(want)
	cluster.Converge()

	for _, size := range []int32{0, 1, 2} {
		var got []*pb.UsageEntry
		for req := (&pb.ListUsageRequest{Session: id, PageSize: size}); ; {
			page := must(b.ListUsage(t.Context(), req))(t)
			got = append(got, page.GetEntries()...)
			req.PageToken = page.GetNextPageToken()
			if req.GetPageToken() == "" {
				break
			}
		}
		if diff := cmp.Diff(want, got, protocmp.Transform(), protocmp.IgnoreFields(&pb.UsageEntry{}, "time")); diff != "" {
			t.Errorf("in pages of %d: %s", size, diff)
		}
	}
	_, err := b.ListUsage(t.Context(), &pb.ListUsageRequest{Session: "nobody"})
	refused(t, err, codes.NotFound, "nobody")
	_, err = b.ListUsage(t.Context(), &pb.ListUsageRequest{Session: id, PageToken: "x"})
	refused(t, err, codes.InvalidArgument, "page_token")
}

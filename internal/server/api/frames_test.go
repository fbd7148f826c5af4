package api_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type contextCall = pb.AssemblePromptContextRequest

func contextFrame(ctx context.Context, n *nodetest.Node, calls ...*contextCall) (*pb.StreamAssemblePromptContextResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := sure(n.SessionClient.StreamAssemblePromptContext(ctx))
	_ = stream.Send(&pb.StreamAssemblePromptContextRequest{Calls: calls}) // Recv has the reason
	return stream.Recv()
}

func TestAFrameOfContextCallsIsOnDiskAndEachHasItsOwnOutcome(t *testing.T) {
	n := nodetest.New(t).Add("alpha")
	n.Log("one", "two", "three")
	got := sure(contextFrame(t.Context(), n,
		&contextCall{Session: "a", MaxEvents: 2}, &contextCall{}, &contextCall{Session: "b"},
		&contextCall{Session: "a"}, &contextCall{Session: "c", Peek: true})).GetOutcomes()
	if len(got[0].GetResponse().GetLines()) != 2 || got[1].GetError().GetField() != "session" || len(got[2].GetResponse().GetLines()) != 3 ||
		!got[3].GetDeclined() || len(got[4].GetResponse().GetLines()) != 3 {
		t.Errorf("got %v", got)
	}
	n.Stop()
	n.Start()
	for session, left := range map[string]int{"a": 1, "b": 0, "c": 3} {
		if resp := sure(n.SessionClient.AssemblePromptContext(t.Context(), &contextCall{Session: session})); len(resp.GetLines()) != left {
			t.Errorf("after a restart %s is told %q; want %d events", session, resp.GetLines(), left)
		}
	}
	wantCode(t, failure(contextFrame(t.Context(), n, slices.Repeat([]*contextCall{{Session: "a"}}, 257)...)), codes.InvalidArgument, "the limit is 256")
}

func TestACallThatWouldHoldUpItsFrameIsDeclinedAndChangesNothing(t *testing.T) {
	c := nodetest.New(t, "alpha", "beta")
	alpha, beta := c.Node("alpha"), c.Node("beta")
	alpha.Log(append(slices.Repeat([]string{"hay"}, 2000), "needle")...)
	c.Converge()
	for name, tc := range map[string]struct {
		at   *nodetest.Node
		call *contextCall
	}{
		"waits":       {alpha, &contextCall{Wait: durationpb.New(time.Minute)}},
		"reads far":   {alpha, &contextCall{Scope: "all; story:needle"}},
		"digests":     {alpha, &contextCall{Digest: true}},
		"snapshots":   {alpha, &contextCall{Start: pb.Start_START_SNAPSHOT}},
		"is not home": {beta, &contextCall{}},
	} {
		tc.call.Session = name
		if got := sure(contextFrame(t.Context(), tc.at, tc.call)).GetOutcomes()[0]; !proto.Equal(got, &pb.ContextOutcome{Declined: true}) {
			t.Errorf("a call that %s: %.200v", name, got)
		}
		wantCode(t, failure(tc.at.SessionClient.GetSession(t.Context(), &pb.GetSessionRequest{Session: name})), codes.NotFound, name)
	}
}

func TestAFrameOfLargeBlocksFitsADefaultClient(t *testing.T) {
	n := nodetest.New(t).Add("alpha")
	n.Log(slices.Repeat([]string{strings.Repeat("s", 256)}, 900)...)
	var calls []*contextCall
	for i := range 32 {
		calls = append(calls, &contextCall{Session: fmt.Sprint(i), MaxBytes: 256 << 10})
	}
	resp := sure(contextFrame(t.Context(), n, calls...))
	if got := resp.GetOutcomes(); proto.Size(resp) > 4<<20 || got[0].GetResponse().GetText() == "" || !got[31].GetDeclined() {
		t.Errorf("%d bytes; the first outcome is %.100v and the last %.100v", proto.Size(resp), got[0], got[31])
	}
}

func TestAFrameKeepsALimitedTokenToItsSleds(t *testing.T) {
	n, _ := clusterWithSecret(t)
	admin := mint(n, adminRole)
	got := sure(contextFrame(as(t, mint(n, writeRole, "alpha")), n, &contextCall{Session: "told"}, &contextCall{Session: "new"})).GetOutcomes()
	if lines := got[1].GetResponse().GetLines(); codes.Code(got[0].GetError().GetCode()) != codes.PermissionDenied || len(lines) != 1 || !strings.Contains(lines[0], "alphas-story") {
		t.Errorf("got %v", got)
	}
	if scope := sure(n.SessionClient.GetSession(as(t, admin), &pb.GetSessionRequest{Session: "new"})).GetSession().GetSettings().GetScope(); scope != "sleds:alpha" {
		t.Errorf("the new session's scope is %q", scope)
	}
}

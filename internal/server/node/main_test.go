package node_test

import (
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// No goroutine outlives a node.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	ask   = pb.AssemblePromptContextRequest
	reply = pb.AssemblePromptContextResponse
)

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func storiesOf(events []*pb.Event) (stories []string) {
	for _, e := range events {
		stories = append(stories, e.GetStory())
	}
	return stories
}

// told makes a context call, and checks that it gives these stories, in this order.
func told(t *testing.T, n *nodetest.Node, req *ask, want ...string) *reply {
	t.Helper()
	resp := must(n.SessionClient.AssemblePromptContext(t.Context(), req))(t)
	if got := storiesOf(resp.GetEvents()); !slices.Equal(got, want) || (resp.GetText() == "") != (len(want) == 0) {
		t.Fatalf("%s told %q of %q, in %q; want %q", n.Name, req.GetSession(), got, resp.GetText(), want)
	}
	return resp
}

func configure(t *testing.T, n *nodetest.Node, session string, settings *pb.SessionSettings) *pb.UpdateSessionResponse {
	t.Helper()
	return must(n.SessionClient.UpdateSession(t.Context(), &pb.UpdateSessionRequest{Session: session, Settings: settings}))(t)
}

func appendTo(t *testing.T, n *nodetest.Node, events ...*pb.Event) {
	t.Helper()
	must(n.EventClient.AppendEvents(t.Context(), &pb.AppendEventsRequest{Events: events}))(t)
}

func refused(t *testing.T, err error, code codes.Code, message string) {
	t.Helper()
	if s := status.Convert(err); s.Code() != code || !strings.Contains(s.Message(), message) {
		t.Errorf("got %v; want %v with %q", err, code, message)
	}
}

func trio(t *testing.T) (c *nodetest.Cluster, gateway, alpha, beta *nodetest.Node) {
	t.Parallel()
	c = nodetest.New(t, "gateway", "alpha", "beta")
	return c, c.Node("gateway"), c.Node("alpha"), c.Node("beta")
}

func single(t *testing.T) *nodetest.Node {
	t.Parallel()
	return nodetest.New(t, "alpha").Node("alpha")
}

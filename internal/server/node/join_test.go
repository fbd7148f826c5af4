package node_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func remove(t *testing.T, n *nodetest.Node, session string) {
	t.Helper()
	must(n.SessionClient.DeleteSession(t.Context(), &pb.DeleteSessionRequest{Session: session}))(t)
}

func wantPersona(t *testing.T, n *nodetest.Node, session, want string) {
	t.Helper()
	got := must(n.SessionClient.GetSession(t.Context(), &pb.GetSessionRequest{Session: session}))(t).GetSession().GetSettings().GetPersona()
	if got != want {
		t.Errorf("on %s, %q has the persona %q, want %q", n.Name, session, got, want)
	}
}

func TestAJoinersDeletionsAndCursorsEraseNothingInTheCluster(t *testing.T) {
	t.Parallel()
	c := nodetest.New(t, "hub")
	hub, late := c.Node("hub"), c.Alone("late")
	configure(t, hub, "planner", &pb.SessionSettings{Persona: "hub's"})
	told(t, late, &ask{Session: "planner"})
	remove(t, late, "planner")
	cursor := told(t, late, &ask{Session: "planner"}).GetCursor()
	remove(t, late, "planner")

	must(late.ClusterClient.JoinCluster(t.Context(), &pb.JoinClusterRequest{Token: hub.Invite()}))(t)
	c.Converge()
	_, err := hub.SessionClient.AssemblePromptContext(t.Context(), &ask{Session: "planner", Cursor: cursor})
	refused(t, err, codes.InvalidArgument, "deleted")
	wantPersona(t, hub, "planner", "hub's")
	wantPersona(t, late, "planner", "hub's")
}

func TestAJoinThatWouldEraseASessionIsRefusedUntilThatIsDeleted(t *testing.T) {
	t.Parallel()
	c := nodetest.New(t, "hub")
	hub, late := c.Node("hub"), c.Alone("late")
	for i := range 300 { // more than one trial holds
		told(t, late, &ask{Session: fmt.Sprint(i, strings.Repeat("x", 250))})
	}
	for session, deleter := range map[string]*nodetest.Node{"theirs": hub, "ours": late} {
		told(t, deleter, &ask{Session: session})
		remove(t, deleter, session)
		configure(t, hub, session, &pb.SessionSettings{Persona: "hub's"})
		configure(t, late, session, &pb.SessionSettings{Persona: "late's"})
	}
	join := &pb.JoinClusterRequest{Token: hub.Invite()}
	_, err := late.ClusterClient.JoinCluster(t.Context(), join)
	refused(t, err, codes.FailedPrecondition, `session "ours", session "theirs"`)
	if peers := hub.Roster.View().Peers(); len(peers) > 0 {
		t.Errorf("the refused join left %v", peers)
	}
	for _, session := range []string{"ours", "theirs"} {
		wantPersona(t, late, session, "late's")
		remove(t, late, session)
	}

	must(late.ClusterClient.JoinCluster(t.Context(), join))(t)
	c.Converge()
	wantPersona(t, late, "ours", "hub's")
	wantPersona(t, late, "theirs", "hub's")
}

// noEvents is a transport that, while it is on, carries hellos and no events.
type noEvents struct {
	replicate.Transport
	on *atomic.Bool
}

func (n noEvents) Call(ctx context.Context, to roster.Member, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	if n.on.Load() && (req.GetFetch() != nil || req.GetPush() != nil) {
		return nil, errors.New("too slow")
	}
	return n.Transport.Call(ctx, to, req)
}

func TestARunningSledIsNotRetiredBeforeItsEventsAreCopied(t *testing.T) {
	t.Parallel()
	var stalled atomic.Bool
	stall := func(config *node.Config) {
		config.Intercept = func(inner replicate.Transport) replicate.Transport { return noEvents{inner, &stalled} }
	}
	c := nodetest.New(t)
	hub, gamma := c.Add("hub", stall), c.Add("gamma", stall)
	c.Converge()
	stalled.Store(true)
	gamma.Log("only here")
	_, err := hub.ClusterClient.RetireSled(t.Context(), &pb.RetireSledRequest{Name: "gamma"})
	refused(t, err, codes.Unavailable, "is not retired")

	stalled.Store(false)
	must(hub.ClusterClient.RetireSled(t.Context(), &pb.RetireSledRequest{Name: "gamma"}))(t)
	told(t, hub, &ask{Session: "s"}, "only here")
}

package node_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestAScopeChoosesSledsAndChangingItKeepsTheMarks(t *testing.T) {
	c, gateway, alpha, beta := trio(t)
	alpha.Log("a")
	beta.Log("b")
	c.Converge()
	told(t, gateway, &ask{Session: "all"}, "a", "b")
	configure(t, gateway, "one", &pb.SessionSettings{Scope: "sleds:alpha"})
	told(t, gateway, &ask{Session: "one"}, "a")

	configure(t, gateway, "one", &pb.SessionSettings{Persona: "qa"})
	told(t, gateway, &ask{Session: "one"})
	configure(t, gateway, "one", &pb.SessionSettings{Scope: "all"})
	told(t, gateway, &ask{Session: "one"}, "b")
}

func TestAGatewayForwardsAnAppendAndAnswersForASledThatIsDown(t *testing.T) {
	c, gateway, alpha, _ := trio(t)
	req := &pb.AppendEventsRequest{Sled: "Alpha", Events: []*pb.Event{{Story: "a"}}}
	if got := must(gateway.EventClient.AppendEvents(t.Context(), req))(t); got.GetSled() != "alpha" {
		t.Errorf("got %v", got)
	}
	c.Converge()
	alpha.Stop()
	nodetest.Eventually(t, "alpha is down", func() bool {
		return must(gateway.ClusterClient.ListSleds(t.Context(), &pb.ListSledsRequest{}))(t).GetSleds()[0].GetState() == pb.SledState_SLED_STATE_DOWN
	})
	if got := told(t, gateway, &ask{Session: "s"}, "a"); got.GetEvents()[0].GetSled() != "alpha" || !slices.Contains(got.GetCoverage().GetDown(), "alpha") {
		t.Errorf("got %v", got)
	}
	if got := told(t, gateway, &ask{Session: "s", Scope: "sleds:gateway"}); len(got.GetCoverage().GetDown()) > 0 {
		t.Errorf("got %v", got)
	}
	_, err := gateway.EventClient.AppendEvents(t.Context(), req)
	refused(t, err, codes.Unavailable, `sled "alpha" did not answer`)
}

func watch(t *testing.T, n *nodetest.Node, req *pb.WatchEventsRequest) (expect func(stories ...string) (cursor string)) {
	stream := must(n.EventClient.WatchEvents(t.Context(), req))(t)
	return func(want ...string) (cursor string) {
		t.Helper()
		var got []string
		for cursor == "" || len(got) < len(want) {
			resp := must(stream.Recv())(t)
			got, cursor = append(got, storiesOf(resp.GetEvents())...), resp.GetCursor()
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the watch gave %q, want %q", got, want)
		}
		return cursor
	}
}

func TestASledAdoptedLiveShowsUpInSessionsAndWatches(t *testing.T) {
	c, gateway, alpha, beta := trio(t)
	alpha.Log("older", "old")
	c.Converge()
	told(t, gateway, &ask{Session: "s"}, "older", "old")
	expect := watch(t, gateway, &pb.WatchEventsRequest{Tail: proto.Uint32(1)})
	expect("old")

	c.Add("gamma").Log("new")
	cursor := expect("new")
	told(t, gateway, &ask{Session: "s"}, "new")

	alpha.Log("later")
	watch(t, beta, &pb.WatchEventsRequest{Cursor: cursor})("later")
}

func TestARunningSledJoinsWithItsHistorySessionsAndCursors(t *testing.T) {
	c, gateway, alpha, _ := trio(t)
	alpha.Log("cluster's")
	late := c.Alone("late")
	late.Log("told")
	configure(t, late, "s", &pb.SessionSettings{Persona: "qa"})
	cursor := told(t, late, &ask{Session: "s"}, "told").GetCursor()
	late.Log("untold")

	joined := must(late.ClusterClient.JoinCluster(t.Context(), &pb.JoinClusterRequest{Token: alpha.Invite()}))(t)
	if len(joined.GetSleds()) != 4 {
		t.Errorf("got %v", joined)
	}
	c.Converge()
	told(t, gateway, &ask{Session: "s"}, "cluster's", "untold")
	told(t, alpha, &ask{Session: "s", Cursor: cursor}, "cluster's", "untold")

	_, err := late.ClusterClient.JoinCluster(t.Context(), &pb.JoinClusterRequest{Token: c.Alone("other").Invite()})
	refused(t, err, codes.FailedPrecondition, "already in a cluster")
}

func TestSettingsChangedOnBothSidesOfAPartitionSurviveAndARestartRepeatsNothing(t *testing.T) {
	c, gateway, alpha, beta := trio(t)
	everywhere := func(want *pb.SessionSettings) {
		t.Helper()
		c.Converge()
		for _, n := range []*nodetest.Node{gateway, alpha, beta} {
			if got := must(n.SessionClient.GetSession(t.Context(), &pb.GetSessionRequest{Session: "s"}))(t).GetSession(); !proto.Equal(got.GetSettings(), want) {
				t.Errorf("%s has %v, want %v", n.Name, got, want)
			}
		}
	}
	configure(t, alpha, "s", &pb.SessionSettings{Persona: "coder", Scope: "sleds:beta"})
	everywhere(&pb.SessionSettings{Persona: "coder", Scope: "sleds:beta"})

	c.Cut("beta")
	configure(t, alpha, "s", &pb.SessionSettings{Persona: "qa"})
	configure(t, beta, "s", &pb.SessionSettings{Scope: "sleds:alpha"})
	alpha.Log("a")
	c.Heal()
	everywhere(&pb.SessionSettings{Persona: "qa", Scope: "sleds:alpha"})

	told(t, beta, &ask{Session: "s"}, "a")
	for _, n := range []*nodetest.Node{beta, alpha, gateway} {
		n.Stop()
	}
	for _, n := range []*nodetest.Node{beta, alpha, gateway} {
		n.Start()
	}
	alpha.Log("b")
	c.Converge()
	told(t, gateway, &ask{Session: "s"}, "b")
}

func TestOneSessionReadThroughEveryNodeAtOnceGetsEachEventOnce(t *testing.T) {
	c, gateway, alpha, beta := trio(t)
	const events = 150
	for i := range events {
		alpha.Log(fmt.Sprint(i))
	}
	c.Converge()
	var mu sync.Mutex
	var wg sync.WaitGroup
	times := map[string]int{}
	for _, n := range []*nodetest.Node{gateway, gateway, alpha, beta} {
		wg.Go(func() {
			// On a loaded machine a home can be slow; strict then fails, and the call is made again.
			for start := time.Now(); time.Since(start) < time.Minute; {
				resp, err := n.SessionClient.AssemblePromptContext(t.Context(), &ask{Session: "s", MaxEvents: 2, Strict: true})
				mu.Lock()
				for _, story := range storiesOf(resp.GetEvents()) {
					times[story]++
				}
				mu.Unlock()
				if err == nil && resp.GetText() == "" {
					return
				}
			}
		})
	}
	wg.Wait()
	for i := range events {
		if n := times[fmt.Sprint(i)]; n != 1 {
			t.Errorf("event %d was told %d times", i, n)
		}
	}
}

func TestWithoutItsHomeASessionIsServedFlaggedOrRefusedIfStrict(t *testing.T) {
	c, gateway, alpha, beta := trio(t)
	told(t, alpha, &ask{Session: "s"})
	beta.Log("b")
	c.Converge()
	c.Cut("alpha")
	if got := told(t, alpha, &ask{Session: "s"}, "b"); got.GetMayRepeat() {
		t.Error("the home's reply is flagged")
	}
	_, err := beta.SessionClient.AssemblePromptContext(t.Context(), &ask{Session: "s", Strict: true})
	refused(t, err, codes.Unavailable, `home is "alpha"`)
	if got := told(t, beta, &ask{Session: "s"}, "b"); !got.GetMayRepeat() {
		t.Error("a repeat is not flagged")
	}

	must(gateway.ClusterClient.RetireSled(t.Context(), &pb.RetireSledRequest{Name: "alpha"}))(t)
	beta.Log("c")
	c.Converge()
	told(t, gateway, &ask{Session: "s", Strict: true}, "c")
}

func TestAnAppendWaitsForItsCopies(t *testing.T) {
	c, gateway, alpha, _ := trio(t)
	c.Cut("beta")
	req := &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "a"}}, Copies: 2}
	must(alpha.EventClient.AppendEvents(t.Context(), req))(t)
	told(t, gateway, &ask{Session: "s"}, "a")

	req = &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "b"}}, Copies: 3, RequestId: "r"}
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := alpha.EventClient.AppendEvents(ctx, req)
	refused(t, err, codes.DeadlineExceeded, "")
	c.Heal()
	must(alpha.EventClient.AppendEvents(t.Context(), req))(t)
	told(t, c.Node("beta"), &ask{Session: "fresh", Cursor: "start"}, "a", "b")
}

func TestAForwardedAppendSaysWhichCopiesAreMissing(t *testing.T) {
	c, gateway, _, _ := trio(t)
	c.Cut("beta")
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	_, err := gateway.EventClient.AppendEvents(ctx, &pb.AppendEventsRequest{Sled: "alpha", Events: []*pb.Event{{Story: "a"}}, Copies: 3})
	refused(t, err, codes.DeadlineExceeded, `logged on "alpha", but only 2 of 3 copies`)
}

func TestSixteenNodesConverge(t *testing.T) {
	c := nodetest.New(t)
	var nodes []*nodetest.Node
	var want []string
	for i := range 16 {
		nodes = append(nodes, c.Add(fmt.Sprint("n", i)))
	}
	for _, n := range nodes[8:] {
		c.Cut(n.Name)
	}
	for _, n := range nodes {
		n.Log(n.Name)
		configure(t, n, n.Name, &pb.SessionSettings{Persona: n.Name})
		want = append(want, n.Name)
	}
	c.Heal()
	c.Converge()
	for _, n := range nodes {
		got := storiesOf(must(n.EventClient.ListEvents(t.Context(), &pb.ListEventsRequest{}))(t).GetEvents())
		if sessions := must(n.SessionClient.ListSessions(t.Context(), &pb.ListSessionsRequest{}))(t).GetSessions(); !slices.Equal(got, want) || len(sessions) != 16 {
			t.Errorf("%s has %q, and %d sessions", n.Name, got, len(sessions))
		}
	}
}

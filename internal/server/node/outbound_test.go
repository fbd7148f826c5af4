package node_test

import (
	"crypto/ed25519"
	"fmt"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/mesh/peer"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func laptops(t *testing.T) (c *nodetest.Cluster, hub, ann, bob *nodetest.Node) {
	c = nodetest.New(t, "hub")
	ann, bob = c.Add("ann", nodetest.OutboundOnly), c.Add("bob", nodetest.OutboundOnly)
	c.Converge()
	return c, c.Node("hub"), ann, bob
}

func sledState(t *testing.T, n *nodetest.Node, name string) pb.SledState {
	for _, sled := range must(n.ClusterClient.ListSleds(t.Context(), &pb.ListSledsRequest{}))(t).GetSleds() {
		if sled.GetName() == name {
			return sled.GetState()
		}
	}
	return 0
}

func TestABatchOfManyWindowsGoesFromOneTunnelToAnother(t *testing.T) {
	c, _, ann, bob := laptops(t)
	req := &pb.AppendEventsRequest{Sled: "bob", Copies: 3}
	for i := range 2000 {
		req.Events = append(req.Events, &pb.Event{Story: fmt.Sprint(i), Note: strings.Repeat("n", 1000)})
	}
	if resp := must(ann.Events.Append(t.Context(), req))(t); resp.GetSled() != "bob" || len(resp.GetResults()) != 2000 {
		t.Errorf("%s logged %d events", resp.GetSled(), len(resp.GetResults()))
	}
	if !ann.Store.Holds("bob", bob.Store.OwnHead()) {
		t.Error("the third copy is missing")
	}
	c.Converge()
}

func TestAnOutboundOnlyMemberIsAwayUntilItOrItsHubIsBack(t *testing.T) {
	c, hub, ann, bob := laptops(t)
	ann.Stop()
	nodetest.Eventually(t, "bob misses ann", func() bool { return sledState(t, bob, "ann") == pb.SledState_SLED_STATE_AWAY })
	hub.Stop()
	nodetest.Eventually(t, "bob misses its hub", func() bool { return sledState(t, bob, "bob") == pb.SledState_SLED_STATE_AWAY })
	if state := sledState(t, bob, "hub"); state != pb.SledState_SLED_STATE_DOWN {
		t.Errorf("the hub is %v", state)
	}

	ann.Config.OutboundOnly, ann.Config.Advertise = nil, "ann.example"
	if _, err := node.Start(t.Context(), ann.Config); err == nil || !strings.Contains(err.Error(), "--no-outbound-only") {
		t.Errorf("with an address to advertise: %v", err)
	}
	ann.Config.Advertise = ""
	ann.Start()
	ann.Log("offline")
	hub.Start()
	c.Converge()
	told(t, bob, &ask{Session: "s"}, "offline")
	if !ann.Roster.View().Self.OutboundOnly() {
		t.Error("without the flag, ann became a hub")
	}
}

func TestATunnelGivesNothingToAStrangerOrARetiredMember(t *testing.T) {
	_, hub, ann, bob := laptops(t)
	if err := hub.Peers.Retire(t.Context(), "ann"); err != nil {
		t.Fatal(err)
	}
	nodetest.Eventually(t, "ann hears", func() bool { return !ann.Roster.View().Self.Active() })

	_, strangerKey, _ := ed25519.GenerateKey(nil)
	for want, key := range map[string]ed25519.PrivateKey{"does not know this node": strangerKey, "is retired": ann.Roster.Key()} {
		client := must(peer.NewClient(key))(t)
		client.Bind(bob.Peers, true)
		hello := &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Hello{Hello: &wire.Status{}}}
		resp := must(client.Call(t.Context(), hub.Roster.View().Self, hello))(t)
		client.Close()
		if resp.GetHello() != nil || !strings.Contains(string(resp.GetError()), want) {
			t.Errorf("got %v; want %q", resp, want)
		}
	}
}

package api_test

import (
	"testing"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestARetiredNodeSaysSo(t *testing.T) {
	c := nodetest.New(t, "alpha", "beta")
	retired := func(name string) bool {
		return sure(c.Node(name).ClusterClient.GetNode(t.Context(), &pb.GetNodeRequest{})).GetRetired()
	}
	sure(c.Node("alpha").ClusterClient.RetireSled(t.Context(), &pb.RetireSledRequest{Name: "beta"}))
	nodetest.Eventually(t, "beta says that it is retired", func() bool { return retired("beta") })
	if retired("alpha") {
		t.Error("alpha says so too")
	}
}

func TestTheListOfSledsSaysWhetherItIsLimited(t *testing.T) {
	n := nodetest.New(t).Alone("alpha")
	admin := mint(n, adminRole)
	for token, want := range map[string]bool{admin: false, mint(n, readRole, "alpha"): true} {
		if got := sure(n.ClusterClient.ListSleds(as(t, token), &pb.ListSledsRequest{})).GetLimited(); got != want {
			t.Errorf("limited is %v, want %v", got, want)
		}
	}
}

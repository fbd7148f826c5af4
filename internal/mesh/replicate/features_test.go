package replicate_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

const novelty = "novelty"

func newer(c *node.EngineConfig) { c.Features = []feature.Name{novelty} }
func older(c *node.EngineConfig) { c.Features = []feature.Name{} }

func restartAs(m *enginetest.Member, version func(*node.EngineConfig)) error {
	m.Stop()
	version(&m.Config)
	return m.Start()
}

func wantUpgradeOf(t *testing.T, err error, members string) {
	t.Helper()
	if err == nil {
		t.Fatalf("it worked, though %s must be upgraded", members)
	}
	e := fault.From(err)
	named := strings.Contains(e.Message, strings.ReplaceAll(members, ",", ", ")) && e.Metadata["members"] == members
	if e.Code != codes.FailedPrecondition || e.Reason != fault.UpgradeNeeded || !named {
		t.Errorf("got %+v; want to be told to upgrade %s", e, members)
	}
}

func wantFormatRaised(t *testing.T, want bool, members ...*enginetest.Member) {
	t.Helper()
	for _, m := range members {
		if m.Store.FormatRaised() != want {
			t.Errorf("the format of %s is raised: %v; want %v", m.Name, !want, want)
		}
	}
}

func TestAFeatureIsUsableOnceEveryActiveMemberSupportsIt(t *testing.T) {
	enginetest.Run(t, nil, func(t *testing.T, c *enginetest.Cluster) {
		a, beta, gamma := c.Add("a", newer), c.Add("beta", older), c.Add("gamma", older)
		c.Settle()
		wantUpgradeOf(t, a.Peers.UseFeature(t.Context(), novelty), "beta,gamma")

		check(t, restartAs(beta, newer))
		gamma.Stop() // a member that is down still counts
		c.Settle()
		wantUpgradeOf(t, a.Peers.UseFeature(t.Context(), novelty), "gamma")

		check(t, a.Peers.Retire(t.Context(), "gamma"))
		wantFormatRaised(t, false, a, beta)
		check(t, a.Peers.UseFeature(t.Context(), novelty))
		wantFormatRaised(t, true, a, beta)
	})
}

func TestAnUpgradeCanBeUndoneUntilAFeatureIsUsed(t *testing.T) {
	enginetest.Run(t, nil, func(t *testing.T, c *enginetest.Cluster) {
		a, beta := c.Add("a", newer), c.Add("beta", newer)
		c.Settle()
		check(t, restartAs(beta, older))
		wantUpgradeOf(t, a.Peers.UseFeature(t.Context(), novelty), "beta")

		check(t, restartAs(beta, newer))
		c.Settle()
		check(t, a.Peers.UseFeature(t.Context(), novelty))
		wantUpgradeOf(t, restartAs(beta, older), "beta")
		check(t, restartAs(beta, newer))
	})
}

func TestAJoinerThatLacksAFeatureInUseIsRefused(t *testing.T) {
	enginetest.Run(t, nil, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Add("a", newer)
		check(t, a.Peers.UseFeature(t.Context(), novelty))
		old := c.Alone("old", older)
		wantUpgradeOf(t, old.Join(a), "old")
		if peers := a.Roster.View().Peers(); len(peers) > 0 {
			t.Errorf("a has adopted %v", peers)
		}
		wantFormatRaised(t, false, old)
		wantFormatRaised(t, true, c.Add("new", newer))
	})
}

func TestAJoinerBringsItsFeaturesInUseOnlyToAClusterThatSupportsThem(t *testing.T) {
	enginetest.Run(t, nil, func(t *testing.T, c *enginetest.Cluster) {
		a, beta, joiner := c.Add("a", newer), c.Add("beta", older), c.Alone("joiner", newer)
		check(t, joiner.Peers.UseFeature(t.Context(), novelty))
		wantUpgradeOf(t, joiner.Join(a), "beta")
		wantFormatRaised(t, false, a, beta)

		check(t, restartAs(beta, newer))
		c.Settle()
		check(t, joiner.Join(a))
		c.Settle()
		wantFormatRaised(t, true, a, beta)
	})
}

func TestAMemberDowngradedInAPartitionGetsNoDataUntilItIsUpgraded(t *testing.T) {
	enginetest.Run(t, nil, func(t *testing.T, c *enginetest.Cluster) {
		a, beta := c.Add("a", newer), c.Add("beta", newer)
		c.Settle()
		c.Cut("beta")
		check(t, restartAs(beta, older))
		c.Settle()
		check(t, a.Peers.UseFeature(t.Context(), novelty))
		a.Log("x")
		c.SetFilter(nil)
		c.Settle()
		wantStories(t, beta)
		wantFormatRaised(t, false, beta)
		if status := a.Peers.Status(beta.Roster.View().Self); status.Up || !strings.Contains(status.Problem, "upgrade it") {
			t.Errorf("a sees beta as %+v", status)
		}

		check(t, restartAs(beta, newer))
		c.Settle()
		wantStories(t, beta, "x")
		wantFormatRaised(t, true, beta)
	})
}

package operate

import (
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/e2e/internal/load"
)

func TestARollingRestartUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	nodes := harness.Cluster(t, "gateway", "alpha", "beta")
	clients := load.Start(t, nodes)
	for _, node := range nodes {
		node.Restart()
		clients.Flow()
	}
	clients.Finish()
}

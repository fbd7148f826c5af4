package harness_test

import (
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

func TestANodeComesBackOnItsPortsAfterEachWayOfStopping(t *testing.T) {
	nodes := harness.Cluster(t, "gateway", "alpha")
	gateway, alpha := nodes[0], nodes[1]
	address := alpha.GRPC
	alpha.Ctl("log", "42_login", "--to", "coding")

	alpha.Pause()
	if r := alpha.Sledctl("--timeout", "200ms", "sleds").Run(); r.Status != 1 {
		t.Errorf("a call to a paused node ended with status %d: %s", r.Status, r.Stdout)
	}
	alpha.Resume()
	alpha.Kill()
	alpha.Start()
	alpha.Restart()
	harness.Converge(t, nodes...)
	if got := gateway.Ctl("context", "s"); !strings.Contains(got, "alpha 42_login") || alpha.GRPC != address {
		t.Errorf("alpha moved from %s to %s, and the gateway told %q", address, alpha.GRPC, got)
	}
}

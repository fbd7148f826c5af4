// Package compat runs the programs of the baseline release beside today's. "make test-compat" builds
// them from git history, and passes their directory in SLEDMESH_TEST_BASELINE.
package compat

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// A release is a directory of programs, as harness.Options.BinDir takes it.

// baseline returns the old release, or skips the test if it has not been built.
func baseline(t *testing.T) string { return harness.Require(t, "SLEDMESH_TEST_BASELINE") }

// today returns the programs of the checkout.
func today(t *testing.T) string { return harness.BinDir(t) }

// startOld starts a node of the baseline release, whose Ctl is the old sledctl. It joins the cluster
// of inviter, unless that is nil. Names that begin "gateway" are gateways.
func startOld(t *testing.T, name string, inviter *harness.Node) *harness.Node {
	t.Helper()
	return start(t, baseline(t), name, inviter)
}

// start is startOld for either release.
func start(t *testing.T, release, name string, inviter *harness.Node) *harness.Node {
	t.Helper()
	options := harness.Options{
		Name: name, Gateway: strings.HasPrefix(name, "gateway"), Port: harness.FreePort(t), BinDir: release,
	}
	if inviter != nil {
		options.Join = inviter.Invite()
	}
	return harness.Start(t, options)
}

// oldCluster starts an old node of each name, and waits until they all see each other.
func oldCluster(t *testing.T, names ...string) []*harness.Node {
	t.Helper()
	nodes := []*harness.Node{startOld(t, names[0], nil)}
	for _, name := range names[1:] {
		nodes = append(nodes, startOld(t, name, nodes[0]))
	}
	harness.Converge(t, nodes...)
	return nodes
}

// restartAs restarts a node on the same data and ports with another release, and checks that its version changed.
func restartAs(t *testing.T, n *harness.Node, release string) {
	t.Helper()
	before := version(t, n)
	n.BinDir = release
	n.Restart()
	if version(t, n) == before {
		t.Fatalf("%s still runs version %s", n.Name, before)
	}
}

func version(t *testing.T, n *harness.Node) string {
	t.Helper()
	var reply pb.ListSledsResponse
	n.CtlJSON(&reply, "sleds")
	for _, sled := range reply.GetSleds() {
		if sled.GetName() == n.Name {
			return sled.GetVersion()
		}
	}
	t.Fatalf("%s does not list itself", n.Name)
	return ""
}

// sledctl returns a command that calls the node with the sledctl of a release.
func sledctl(release string, n *harness.Node, args ...string) harness.Command {
	command := n.Sledctl(args...)
	command.Args[0] = filepath.Join(release, "sledctl")
	return command
}

//go:build unix

package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/disktest"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestDoctorFailsOnEveryNodeWhileADiskIsFull(t *testing.T) {
	newHome(t)
	cluster, disk := nodetest.New(t, "gw"), disktest.New(64<<20)
	beta := cluster.Add("beta", func(c *node.Config) { c.FS = disk })
	cluster.Converge()
	disk.Fill(0)
	has(t, on(t, beta).troubles(), `fail peers: beta: the disk of "beta" is full: it has 0 MiB free`)
	gw := on(t, cluster.Node("gw"))
	nodetest.Eventually(t, "gw reports it", func() bool { return strings.Contains(gw.troubles(), "fail peers: beta: its disk is full") })
	has(t, gw.try("doctor").out, "free some space on beta")
	disk.Clear()
	nodetest.Eventually(t, "gw reports room", func() bool { return strings.Contains(gw.try("doctor").out, "all 2 members are up") })
}

func TestDoctorFailsWhenAMemberCannotDialTheNode(t *testing.T) {
	got := checkSleds("alpha", 0, &pb.ListSledsResponse{Sleds: []*pb.Sled{
		{Name: "beta", State: pb.SledState_SLED_STATE_UP, CannotDial: true, Notices: []string{"it cannot dial alpha"}},
	}})[0]
	has(t, got.Status+" "+got.Detail+": "+got.Remedy, "fail beta: it cannot dial alpha: open the peer port of alpha to beta")
}

func TestTheNoticeOfAReplacedKeyNamesItsOwnerAndCanBeDismissed(t *testing.T) {
	cluster := nodetest.New(t, "hub", "alpha")
	hub := on(t, cluster.Node("hub"))
	for range 2 { // a dismissal does not cover the next replacement
		cluster.Node("alpha").Stop()
		alpha := on(t, cluster.Add("alpha"))
		for _, c := range []ctl{hub, alpha} {
			notices := c.try("sleds").err
			has(t, notices, "alpha's earlier key", "was replaced through hub", `"sledctl dismiss alpha"`)
			equal(t, strings.Count(notices, "earlier key"), 1)
		}
		has(t, hub.ok("dismiss", "hub"), "has no notice")
		has(t, hub.ok("dismiss", "alpha"), "1 earlier key")
		nodetest.Eventually(t, "no list has it", func() bool { return hub.try("sleds").err+alpha.try("sleds").err == "" })
	}
	has(t, hub.fails("dismiss", "alfa"), "not in this cluster")
}

// Go reads the proxy's variables once, so each command needs a process of its own.
func TestAProxyThatRefusesIsNamed(t *testing.T) {
	forbidding := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusForbidden)
	}))
	defer forbidding.Close()
	for _, proxy := range []string{deadAddr, forbidding.Listener.Addr().String()} {
		for _, args := range [][]string{{"sleds"}, {"--tls", "sleds"}, {"doctor"}, {"--tls", "doctor"}} {
			// Loopback never goes through a proxy. Only the proxy would look this name up.
			cmd := ctl{t: t, addr: "node.invalid:7400"}.process(args...)
			cmd.Env = append(cmd.Env, "HTTPS_PROXY=http://user:hunter2@"+proxy, "NO_PROXY=", "no_proxy=")
			out, err := cmd.CombinedOutput()
			if err == nil {
				t.Fatalf("%q succeeded: %s", args, out)
			}
			has(t, string(out), "through the proxy "+proxy, "NO_PROXY")
			lacks(t, string(out), "--tls")
			lacks(t, string(out), "hunter2")
		}
	}
}

package node_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire"
)

func TestANodeIsToldThatItsPeersCannotDialIt(t *testing.T) {
	enginetest.Run(t, []string{"a", "b"}, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		c.SetFilter(func(_ context.Context, _, to string, _ *wire.ExchangeRequest) error {
			if to == "a" {
				return enginetest.ErrRefused
			}
			return nil
		})
		time.Sleep(30 * time.Second)
		if got := statusOf(b, a); !got.Up || !strings.Contains(got.DialError, "refused") {
			t.Fatalf("behind a firewall, a sees %+v", got)
		}
		c.SetFilter(nil)
		time.Sleep(2 * time.Second)
		if got := statusOf(b, a); got.DialError != "" {
			t.Fatalf("without it, a sees %+v", got)
		}
	})
}

func TestAMemberThatIsSlowToDialBackRaisesNoAlarm(t *testing.T) {
	enginetest.Run(t, []string{"a", "b"}, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		a.Stop()
		c.Settle()
		open := time.Now().Add(3 * time.Second)
		c.SetFilter(func(_ context.Context, _, to string, _ *wire.ExchangeRequest) error {
			if to == "a" && time.Now().Before(open) {
				return enginetest.ErrRefused
			}
			return nil
		})
		must(0, a.Start())(t)
		for range 200 {
			time.Sleep(100 * time.Millisecond)
			if got := statusOf(b, a); got.DialError != "" {
				t.Fatalf("after its restart, a sees %+v", got)
			}
		}
	})
}

func TestAnIPv6HostMayComeInBrackets(t *testing.T) {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skipf("this machine has no IPv6 loopback: %v", err)
	}
	probe.Close()
	c := nodetest.New(t)
	for name, host := range map[string]string{"bare": "::1", "bracketed": "[::1]"} {
		n := c.Add(name, func(config *node.Config) { config.APIHost, config.ClusterHost = host, host })
		self := n.Roster.View().Self
		for _, address := range []string{n.GRPCAddress, n.HTTPAddress, self.PeerAddress, self.GossipAddress} {
			if !strings.HasPrefix(address, "[::1]:") {
				t.Errorf("%s gives the address %s", host, address)
			}
		}
	}
	c.Converge()
}

// Package partition cuts real links between real processes. Each node runs in a network namespace
// of its own, with a virtual cable to a switch in another. Laptops have a router that does NAT in between.
// SLEDMESH_TEST_NAMESPACES=1 switches it on.
package partition

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// The switch's two bridges. Nothing passes from one to the other.
const (
	mainBridge = "main"
	sideBridge = "side"
)

// hostNames are the names that a host can have. All of them resolve on every host from its start.
var hostNames = []string{"gateway", "first", "alpha", "beta", "gamma", "delta"}

// network is a switch and its hosts.
type network struct {
	t        *testing.T
	switchNS *harness.Namespace
	hosts    []*host
	// routers counts the addresses that routers have had.
	routers int
}

// host is a node on a machine of its own.
type host struct {
	*harness.Node
	network *network
	ip      string
	// port is the switch's end of the host's cable.
	port string
}

// newCluster starts a node of each name on the main bridge, and joins the others to the first.
func newCluster(t *testing.T, names ...string) (*network, []*host) {
	harness.Require(t, "SLEDMESH_TEST_NAMESPACES")
	t.Parallel()
	n := &network{t: t, switchNS: harness.NewNamespace(t)}
	for _, bridge := range []string{mainBridge, sideBridge} {
		n.switchNS.IP("link", "add", "name", bridge, "up", "type", "bridge")
	}
	for _, name := range names {
		n.adopt(name)
	}
	converge(t, n.hosts...)
	return n, n.hosts
}

// adopt cables a new host to the main bridge, and starts its node. As in a container,
// the node listens on every interface and advertises its name.
func (n *network) adopt(name string) *host {
	n.t.Helper()
	options := harness.Options{
		Name:      name,
		Gateway:   name == "gateway",
		Port:      7400,
		Namespace: harness.NewNamespace(n.t),
		Args:      []string{"--cluster-host", "0.0.0.0", "--advertise", name, "--log-level", "debug"},
	}
	if len(n.hosts) > 0 {
		options.Join = n.hosts[0].Invite()
	}
	h := &host{Node: harness.New(n.t, options), network: n, port: fmt.Sprint("port", len(n.hosts))}
	n.hosts = append(n.hosts, h)
	n.switchNS.IP("link", "add", "name", h.port, "up", "type", "veth", "peer", "name", "eth0", "netns", h.Namespace.ID())
	h.Namespace.IP("link", "set", "eth0", "up")
	h.plugInto(mainBridge)
	h.moveToSubnet(1)
	h.Start()
	return h
}

// plugInto moves the host's cable to a bridge. Its link stays up, so what it sends to the other bridge just vanishes.
func (h *host) plugInto(bridge string) {
	h.network.switchNS.IP("link", "set", h.port, "master", bridge)
}

// moveToSubnet gives the host its address in 10.SUBNET.0.0/24, and has it look for the others there.
func (h *host) moveToSubnet(subnet int) {
	addresses := map[string]string{}
	for i, name := range hostNames {
		addresses[name] = fmt.Sprintf("10.%d.0.%d", subnet, i+1)
	}
	h.Namespace.SetHosts(addresses)
	h.ip = addresses[h.Name]
	h.Namespace.IP("address", "flush", "dev", "eth0")
	h.Namespace.IP("address", "add", h.ip+"/24", "dev", "eth0")
}

func converge(t *testing.T, hosts ...*host) {
	t.Helper()
	var nodes []*harness.Node
	for _, h := range hosts {
		nodes = append(nodes, h.Node)
	}
	harness.Converge(t, nodes...)
}

// logsOf returns a function that gives what the hosts have logged since this call.
func logsOf(hosts ...*host) func() string {
	var written []int
	for _, h := range hosts {
		written = append(written, len(h.Logs()))
	}
	return func() string {
		var logs strings.Builder
		for i, h := range hosts {
			logs.WriteString(h.Logs()[written[i]:])
		}
		return logs.String()
	}
}

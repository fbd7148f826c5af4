package partition

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// Every laptop has the same private address, behind a router of its own.
const (
	routerIP = "192.168.1.1"
	laptopIP = "192.168.1.2"
)

// natRules let connections out, under the router's address, and none in.
const natRules = `
table ip home {
	chain out { type nat hook postrouting priority srcnat; oifname "wan" masquerade; }
	chain through { type filter hook forward priority filter; policy drop; iifname "lan" accept; ct state established accept; }
}`

// laptop is a node behind a router that does NAT.
type laptop struct {
	*harness.Node
	network *network
	router  *harness.Namespace
}

// newLaptop returns a laptop that has neither a line to its router nor a running node.
func (n *network) newLaptop(name string) *laptop {
	n.t.Helper()
	l := &laptop{network: n, router: harness.NewNamespace(n.t), Node: harness.New(n.t, harness.Options{
		Name: name, Port: 7400, Namespace: harness.NewNamespace(n.t), Join: n.hosts[0].Invite(),
		Env: []string{"HTTPS_PROXY=", "https_proxy=", "NO_PROXY=", "no_proxy="},
	})}
	port := "to-" + name
	n.switchNS.IP("link", "add", "name", port, "up", "master", mainBridge, "type", "veth", "peer", "name", "wan", "netns", l.router.ID())
	l.router.IP("link", "set", "wan", "up")
	l.changePublicAddress()
	harness.Command{Args: []string{"nft", "-f", "-"}, Stdin: natRules, Namespace: l.router}.Must(n.t)
	l.setForwarding(true)
	l.Namespace.SetHosts(n.addresses())
	return l
}

// addLaptop cables a laptop to its router, and joins it.
func (n *network) addLaptop(name string) *laptop {
	n.t.Helper()
	l := n.newLaptop(name)
	l.cable()
	l.join()
	return l
}

func (n *network) addresses() map[string]string {
	addresses := map[string]string{}
	for _, h := range n.hosts {
		addresses[h.Name] = h.ip
	}
	return addresses
}

// join starts the node with the line that a user pastes. Later starts have neither flag.
func (l *laptop) join() {
	l.Args = []string{"--outbound-only"}
	l.Start()
	l.Args = nil
}

func (l *laptop) setForwarding(on bool) {
	value := map[bool]string{true: "1", false: "0"}[on]
	set := []string{"sh", "-c", `echo "$0" >/proc/sys/net/ipv4/ip_forward`, value}
	harness.Command{Args: set, Namespace: l.router}.Must(l.network.t)
}

// changePublicAddress gives the router an address that no router has had. Its connections are then forgotten.
func (l *laptop) changePublicAddress() {
	l.network.routers++
	l.router.IP("address", "flush", "dev", "wan")
	l.router.IP("address", "add", fmt.Sprintf("10.1.0.%d/24", 100+l.network.routers), "dev", "wan")
}

func (l *laptop) cable() {
	l.router.IP("link", "add", "name", "lan", "type", "veth", "peer", "name", "eth0", "netns", l.Namespace.ID())
	l.configureLine()
}

func (l *laptop) configureLine() {
	l.router.IP("link", "set", "lan", "up")
	l.router.IP("address", "add", routerIP+"/24", "dev", "lan")
	l.Namespace.IP("link", "set", "eth0", "up")
	l.takeAddress(laptopIP)
}

func (l *laptop) takeAddress(ip string) {
	l.Namespace.IP("address", "flush", "dev", "eth0")
	l.Namespace.IP("address", "add", ip+"/24", "dev", "eth0")
	l.Namespace.IP("route", "add", "default", "via", routerIP)
}

// cableBadly joins the laptop to its router by a line that delays each packet, and loses one in a
// hundred. It returns the count of those. The test carries the packets itself, since not every kernel has netem.
func (l *laptop) cableBadly(delay time.Duration) *atomic.Int64 {
	near, far := l.Namespace.Tun("eth0"), l.router.Tun("lan")
	lost := &atomic.Int64{}
	go carry(near, far, delay, rand.New(rand.NewPCG(1, 1)), lost)
	go carry(far, near, delay, rand.New(rand.NewPCG(2, 2)), lost)
	l.configureLine()
	return lost
}

// carry copies packets until from is closed.
func carry(from, to *os.File, delay time.Duration, rng *rand.Rand, lost *atomic.Int64) {
	type packet struct {
		data []byte
		due  time.Time
	}
	onTheirWay := make(chan packet, 4096)
	defer close(onTheirWay)
	go func() {
		for p := range onTheirWay {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // that is one more loss
		}
	}()
	for {
		data := make([]byte, 2048)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		if rng.IntN(100) == 0 {
			lost.Add(1)
			continue
		}
		onTheirWay <- packet{data[:n], time.Now().Add(delay)}
	}
}

// startProxy runs an HTTP CONNECT proxy on the router, which reaches only the network's hosts. It returns its URL.
func (l *laptop) startProxy() string {
	listener, addresses := l.router.ListenAt(routerIP+":3128"), l.network.addresses()
	connect := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, port, _ := net.SplitHostPort(r.Host)
		if r.Method != http.MethodConnect || addresses[name] == "" {
			http.Error(w, "only CONNECT to a known host", http.StatusForbidden)
			return
		}
		far, err := l.router.Dial(net.JoinHostPort(addresses[name], port))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(far, buffered)
			far.Close()
		}()
		_, _ = io.Copy(near, far) // an error only ends the connection
	})
	go func() { _ = http.Serve(listener, connect) }() // until the test closes the listener
	return "http://" + listener.Addr().String()
}

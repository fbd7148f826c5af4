package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

const loopback = "127.0.0.1"

// The offsets of a node's ports from Config.Port.
const (
	grpcPort = iota
	httpPort
	peerPort
	gossipPort
)

type listeners struct{ grpc, http, socket, peer net.Listener }

// listen opens the node's ports, and returns the two that it advertises. Those are empty if it is outbound-only.
func (n *Node) listen(ctx context.Context) (peerAddress, gossipAddress string, err error) {
	c := &n.config
	if c.Port < 0 || c.Port+gossipPort > 65535 {
		return "", "", fmt.Errorf("--port %d is out of range: use 0 to %d", c.Port, 65535-gossipPort)
	}
	switch {
	case !n.outboundOnly():
		peerAddress, gossipAddress, err = n.listenForCluster(ctx)
	case c.Advertise != "":
		err = errors.New("--advertise is for a node that others dial, and this one is outbound-only: " +
			"drop it, or make the node a hub with --no-outbound-only")
	}
	if err != nil {
		return "", "", err
	}
	if err := n.bind("gRPC", grpcPort, "", listenTCP(ctx, &n.listeners.grpc, BareHost(c.APIHost))); err != nil {
		return "", "", err
	}
	err = n.bind("HTTP", httpPort, "", listenTCP(ctx, &n.listeners.http, BareHost(c.APIHost)))
	return peerAddress, gossipAddress, err
}

// outboundOnly reads Config.OutboundOnly. A laptop that is started without the flag must not become a hub
// that nobody can dial.
func (n *Node) outboundOnly() bool {
	if wanted := n.config.OutboundOnly; wanted != nil {
		return *wanted
	}
	v := n.Roster.View()
	return len(v.Members) > 1 && v.Self.OutboundOnly()
}

// listenForCluster opens the peer and gossip ports, and returns their advertised addresses.
func (n *Node) listenForCluster(ctx context.Context) (peerAddress, gossipAddress string, err error) {
	c := &n.config
	clusterHost := BareHost(c.ClusterHost)
	host, base, err := advertised(c.Advertise, clusterHost)
	if err != nil {
		return "", "", err
	}
	// With --port 0, the ports of the last start are tried first: peers remember them.
	last := n.Roster.View().Self
	err = n.bind("peers", peerPort, last.PeerAddress, listenTCP(ctx, &n.listeners.peer, clusterHost))
	if err != nil {
		return "", "", err
	}
	n.meshAt = meshAddress{host: clusterHost, advertiseHost: host}
	if base != 0 {
		n.meshAt.advertisePort = base + gossipPort
	}
	if err := n.bind("gossip", gossipPort, last.GossipAddress, func(port int) error {
		n.meshAt.port = port
		return n.followCluster(ctx)
	}); err != nil {
		return "", "", err
	}
	port := portOf(n.listeners.peer.Addr().String())
	if base != 0 {
		port = base + peerPort
	}
	n.meshAt.port = cmp.Or(n.meshAt.port, n.mesh.Port())
	return net.JoinHostPort(host, strconv.Itoa(port)), net.JoinHostPort(host, strconv.Itoa(n.mesh.Port())), nil
}

// BareHost returns the value of a host flag as the net package takes it. An IPv6 address may come
// in brackets, as in a URL, and no value means loopback.
func BareHost(host string) string {
	if inner, ok := strings.CutPrefix(host, "["); ok && len(inner) > 1 && strings.HasSuffix(inner, "]") {
		return strings.TrimSuffix(inner, "]")
	}
	return cmp.Or(host, loopback)
}

// bind calls try with the port at an offset from --port. With --port 0 it tries the port of the
// remembered address first, and then any free one.
func (n *Node) bind(what string, offset int, remembered string, try func(port int) error) error {
	if n.config.Port == 0 {
		if port := portOf(remembered); port != 0 && try(port) == nil {
			return nil
		}
		return try(0)
	}
	if err := try(n.config.Port + offset); err != nil {
		return fmt.Errorf("cannot listen for %s (%w): a node takes four ports from --port on; "+
			"choose others with --port, or check --api-host and --cluster-host", what, err)
	}
	return nil
}

func listenTCP(ctx context.Context, into *net.Listener, host string) func(port int) error {
	return func(port int) (err error) {
		*into, err = (&net.ListenConfig{}).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		return err
	}
}

func portOf(address string) int {
	_, port, _ := net.SplitHostPort(address)
	n, _ := strconv.Atoi(port)
	return n
}

// advertised reads Config.Advertise. base is 0 if the ports are those bound.
func advertised(advertise, clusterHost string) (host string, base int, err error) {
	isWildcard := func(host string) bool {
		ip, err := netip.ParseAddr(host)
		return err == nil && ip.IsUnspecified()
	}
	if advertise == "" && isWildcard(clusterHost) {
		host, err = os.Hostname()
		return host, 0, err
	}
	if advertise == "" {
		return clusterHost, 0, nil
	}
	host, _, err = net.SplitHostPort(advertise)
	base = portOf(advertise)
	if err != nil {
		host = strings.Trim(advertise, "[]")
	} else if base < 1 || base+gossipPort > 65535 {
		host = ""
	}
	if host == "" || isWildcard(host) {
		return "", 0, fmt.Errorf("--advertise %q is no address that a peer can dial: "+
			"give this machine's name or IP address, as HOST or HOST:PORT", advertise)
	}
	return host, base, nil
}

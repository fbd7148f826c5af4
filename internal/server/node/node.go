// Package node wires a member together, starts it and stops it. A sled and a
// gateway are the same node under two roles.
package node

import (
	"context"
	"crypto/ed25519"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"google.golang.org/grpc"

	"github.com/sledmesh/sledmesh/gossip"
	"github.com/sledmesh/sledmesh/internal/mesh/peer"
	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/server/api"
	"github.com/sledmesh/sledmesh/internal/server/connlimit"
	"github.com/sledmesh/sledmesh/internal/wire/socket"
)

// Config describes a node.
type Config struct {
	EngineConfig
	// Port is for gRPC. HTTP, peers and gossip take the next three. 0 picks free ones.
	Port int
	// APIHost and ClusterHost are where to listen. They default to loopback.
	APIHost, ClusterHost string
	// Advertise is HOST, or HOST:PORT with the Port that others see. It defaults
	// to ClusterHost, or to the host's name if that is every interface.
	Advertise string
	// OutboundOnly says whether the node listens on no cluster port, and only dials hubs. If it is nil, a
	// member of a cluster stays as it was, and any other node is a hub.
	OutboundOnly *bool
	// Join is an invite, and JoinFile a file that holds one or soon will. A member ignores both.
	Join, JoinFile string
	// InviteFile is where to keep a reusable invite.
	InviteFile string
	API        api.Config
	// AdminTokenFile is where to keep an admin's API token.
	AdminTokenFile string
	// Insecure lets an API that is not on loopback do without tokens and TLS.
	Insecure bool
	// Intercept, if set, wraps the network. Tests cut links with it.
	Intercept func(replicate.Transport) replicate.Transport
}

// Node is a running member.
type Node struct {
	*Engine
	// The addresses that the API listens on.
	GRPCAddress, HTTPAddress string

	config     Config
	listeners  listeners
	peerClient *peer.Client
	peerServer *grpc.Server
	api        *api.Server

	joining sync.Mutex
	// Once tendGossip runs, only it touches these.
	mesh    *gossip.Mesh
	meshFor uint64 // the cluster that mesh is labelled with
	meshAt  meshAddress
	// stopGossip ends tendGossip, for which gossiper waits. It is nil if that never ran.
	stopGossip context.CancelFunc
	gossiper   sync.WaitGroup

	stop    context.CancelFunc
	wg      sync.WaitGroup
	closing sync.Once
}

// Start returns once the node answers calls, as a member of the cluster that it was told to join.
// ctx bounds only the start.
func Start(ctx context.Context, c Config) (*Node, error) {
	n := &Node{config: c}
	invite, err := parseInvite("--join", c.Join)
	if err != nil {
		return nil, err
	}
	n.Engine, err = OpenEngine(c.EngineConfig, n.connect)
	if err != nil {
		return nil, err
	}
	n.Metrics.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if err := n.servePeers(ctx); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	if err := n.joinAtStart(ctx, invite); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	if err := n.checkEphemeral(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	if err := n.serveAPI(ctx); err != nil {
		return nil, errors.Join(err, n.leave(), n.Close())
	}
	return n, nil
}

// connect makes the transport through which the node calls other members.
func (n *Node) connect(key ed25519.PrivateKey) (_ replicate.Transport, err error) {
	n.peerClient, err = peer.NewClient(key)
	if n.config.Intercept != nil {
		return n.config.Intercept(n.peerClient), err
	}
	return n.peerClient, err
}

// servePeers opens the ports, and starts replication and gossip.
func (n *Node) servePeers(ctx context.Context) error {
	running, stop := context.WithCancel(context.Background())
	n.stop = stop
	peerAddress, gossipAddress, err := n.listen(ctx)
	if err != nil {
		return err
	}
	if err := n.checkTLS(); err != nil {
		return err
	}
	n.peerClient.Bind(n.Peers, peerAddress == "")
	if err := n.Start(peerAddress, gossipAddress); err != nil || peerAddress == "" {
		return err
	}
	n.peerServer = peer.NewServer(n.peerClient)
	n.listeners.peer = connlimit.Listen(n.listeners.peer, peer.MaxConnections, "peer", n.Metrics)
	n.wg.Go(func() {
		if err := n.peerServer.Serve(n.listeners.peer); err != nil && running.Err() == nil {
			n.logger.Error("the peer port has stopped listening", "error", err)
		}
	})
	gossiping, stopGossip := context.WithCancel(running)
	n.stopGossip = stopGossip
	n.gossiper.Go(func() { n.tendGossip(gossiping) })
	return nil
}

// serveAPI starts to answer callers. It comes after the join, which brings the cluster's tokens.
func (n *Node) serveAPI(ctx context.Context) (err error) {
	if err := n.checkTokens(ctx); err != nil {
		return err
	}
	if err := n.writeInviteFile(); err != nil {
		return err
	}
	n.GRPCAddress = n.listeners.grpc.Addr().String()
	n.HTTPAddress = n.listeners.http.Addr().String()
	n.listeners.socket, err = socket.Listen(ctx, n.GRPCAddress)
	if err != nil && !errors.Is(err, socket.ErrRemote) {
		n.logger.Warn("this node has no local socket, so its hooks and Go clients use gRPC", "error", err)
	}
	n.api, err = api.Serve(api.Options{
		Config: n.config.API,
		Store:  n.Store, Roster: n.Roster, Peers: n.Peers,
		Events: n.Events, Sessions: n.Sessions, Conversations: n.Conversations, Work: n.Work, Retention: n.Retention,
		Memory: n.config.Memory, Join: n.Join, Notices: n.Notices, Now: n.Now,
		GRPC: n.listeners.grpc, HTTP: n.listeners.http, Socket: n.listeners.socket,
		Metrics: n.Metrics, Logger: n.logger,
	})
	return err
}

// closeGossip says goodbye to the mesh, if this node is in one. It can be called again.
func (n *Node) closeGossip() error {
	if n.stopGossip != nil {
		n.stopGossip()
		n.gossiper.Wait()
	}
	if n.mesh == nil {
		return nil
	}
	return n.mesh.Close()
}

// drainTime is how long a stopping node waits for its peers to fetch its last writes.
const drainTime = time.Second

// Close finishes the calls in flight, hands its last writes to the members that
// are up, and stops. An ephemeral node also has itself retired. No goroutine of the node outlives it.
func (n *Node) Close() (err error) {
	n.closing.Do(func() {
		if n.api != nil {
			n.api.Close()
			ctx, cancel := context.WithTimeout(context.Background(), drainTime)
			n.Peers.Drain(ctx)
			cancel()
			err = n.leave()
		}
		n.stop()
		n.Peers.Close()
		if n.peerServer != nil {
			n.peerServer.Stop()
		}
		n.wg.Wait()
		err = errors.Join(err, n.closeGossip())
		n.peerClient.Close()
		for _, l := range []net.Listener{n.listeners.socket, n.listeners.grpc, n.listeners.http, n.listeners.peer} {
			if l != nil {
				_ = l.Close() // its server may have closed it
			}
		}
		err = errors.Join(err, n.Engine.Close())
	})
	return err
}

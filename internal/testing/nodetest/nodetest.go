// Package nodetest runs real nodes inside a test, on loopback, with links that the test can cut.
package nodetest

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sledmesh/sledmesh/internal/agent/hook"
	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Cluster is a test's nodes. They stop when the test ends. Set SLEDMESH_TEST_LOG to see their logs.
type Cluster struct {
	t testing.TB

	mu    sync.Mutex
	nodes []*Node
	cut   map[string]bool
}

// Node is a running node, and clients of its gRPC port.
type Node struct {
	*node.Node
	Name   string
	Config node.Config
	Conn   *grpc.ClientConn

	EventClient   pb.EventServiceClient
	SessionClient pb.SessionServiceClient
	ClusterClient pb.ClusterServiceClient

	cluster *Cluster
	stopped bool
}

// New starts a node for each name, and returns once they all reach each other.
// The first is a gateway, and adopts the others.
func New(t testing.TB, names ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, cut: map[string]bool{}}
	for _, name := range names {
		c.Add(name)
	}
	c.Converge()
	return c
}

// Add starts a node that the first one adopts.
func (c *Cluster) Add(name string, configure ...func(*node.Config)) *Node {
	c.t.Helper()
	running := c.running()
	return c.Alone(name, append([]func(*node.Config){func(config *node.Config) {
		config.Gateway = len(running) == 0
		if len(running) > 0 {
			config.Join = running[0].Invite()
		}
	}}, configure...)...)
}

// OutboundOnly configures a node that listens on no cluster port.
func OutboundOnly(config *node.Config) { config.OutboundOnly = new(true) }

// Alone starts a node in a cluster of its own.
func (c *Cluster) Alone(name string, configure ...func(*node.Config)) *Node {
	c.t.Helper()
	n := &Node{Name: name, cluster: c, stopped: true}
	n.Config.Name = name
	n.Config.Dir = c.t.TempDir()
	n.Config.API.Hook = hook.Serve
	n.Config.Intercept = func(t replicate.Transport) replicate.Transport { return cuttable{t, c, name} }
	if os.Getenv("SLEDMESH_TEST_LOG") != "" {
		n.Config.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil)).With("node", name)
	}
	for _, f := range configure {
		f(&n.Config)
	}
	n.Start()
	c.t.Cleanup(n.Stop)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes = append(c.nodes, n)
	return n
}

// Node returns the last node started under a name.
func (c *Cluster) Node(name string) (found *Node) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		if n.Name == name {
			found = n
		}
	}
	if found == nil {
		c.t.Fatalf("no node %q", name)
	}
	return found
}

func (c *Cluster) running() (nodes []*Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		if !n.stopped {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// Cut separates the named nodes from the others, until Heal.
func (c *Cluster) Cut(names ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		c.cut[name] = true
	}
}

// Heal undoes Cut.
func (c *Cluster) Heal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.cut)
}

// cuttable is a node's transport, which fails every call across a Cut.
type cuttable struct {
	replicate.Transport
	cluster *Cluster
	name    string
}

func (t cuttable) Call(
	ctx context.Context, to roster.Member, req *wire.ExchangeRequest,
) (*wire.ExchangeResponse, error) {
	t.cluster.mu.Lock()
	cut := t.cluster.cut[t.name] != t.cluster.cut[to.Name]
	t.cluster.mu.Unlock()
	if cut {
		return nil, errors.New("the link is cut")
	}
	return t.Transport.Call(ctx, to, req)
}

// Converge waits until the running members of each cluster see each other up, and hold the same data.
func (c *Cluster) Converge() {
	c.t.Helper()
	Eventually(c.t, "the nodes converge", func() bool {
		all := c.running()
		// Leave out every node that any other knows to be retired. It may not know so itself yet.
		nodes := slices.DeleteFunc(slices.Clone(all), func(n *Node) bool {
			return slices.ContainsFunc(all, func(other *Node) bool {
				m, known := other.Roster.View().WithKey(n.Roster.View().Self.Key)
				return known && m.ID == n.Roster.View().Self.ID && !m.Active()
			})
		})
		for _, a := range nodes {
			for _, b := range nodes {
				va, vb := a.Roster.View(), b.Roster.View()
				if a == b || va.Cluster != vb.Cluster {
					continue
				}
				if !enginetest.Agree(a.Engine, b.Engine) || !a.Peers.Status(vb.Self).Up {
					return false
				}
			}
		}
		return true
	})
}

// Eventually waits for a condition, and fails the test if it does not come within a minute.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for start, pause := time.Now(), time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("still waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// Start starts a stopped node again, from its Config. Its API gets new ports.
func (n *Node) Start() {
	t := n.cluster.t
	t.Helper()
	var err error
	n.Node, err = node.Start(t.Context(), n.Config)
	if err != nil {
		t.Fatalf("start %s: %v", n.Name, err)
	}
	n.Conn, err = grpc.NewClient(n.GRPCAddress, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	n.EventClient = pb.NewEventServiceClient(n.Conn)
	n.SessionClient = pb.NewSessionServiceClient(n.Conn)
	n.ClusterClient = pb.NewClusterServiceClient(n.Conn)
	n.stopped = false
}

// Stop stops the node cleanly, if it is running. To imitate a crash, Cut it first, so that it
// cannot hand its sessions over.
func (n *Node) Stop() {
	if n.stopped {
		return
	}
	n.stopped = true
	if err := errors.Join(n.Conn.Close(), n.Close()); err != nil {
		n.cluster.t.Errorf("stop %s: %v", n.Name, err)
	}
}

// Invite returns a token for one sled.
func (n *Node) Invite() string {
	t := n.cluster.t
	t.Helper()
	token, _, err := n.Roster.Invite(time.Hour, 1)
	if err != nil {
		t.Fatalf("invite: %v", err)
	}
	return token.Encode()
}

// Log logs, for each story, its move from backlog to coding.
func (n *Node) Log(stories ...string) {
	t := n.cluster.t
	t.Helper()
	req := &pb.AppendEventsRequest{}
	for _, story := range stories {
		req.Events = append(req.Events, &pb.Event{
			Story: story, FromStage: "backlog", ToStage: "coding", Label: "DepsMet",
		})
	}
	if _, err := n.Events.Append(t.Context(), req); err != nil {
		t.Fatalf("log on %s: %v", n.Name, err)
	}
}

// Package enginetest runs members without sockets, on disks in memory and on the clock of
// testing/synctest. A test can therefore wait for a minute, or until everything is idle, at no cost.
package enginetest

import (
	"crypto/ed25519"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/server/node"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Cluster is a test's members, and the network between them.
type Cluster struct {
	t *testing.T

	mu      sync.Mutex
	members []*Member
	filter  Filter
}

// Member is one member. Its Engine is replaced at each Start.
type Member struct {
	*node.Engine
	Name   string
	Config node.EngineConfig
	// OutboundOnly gives it no address at its next Start.
	OutboundOnly bool

	cluster *Cluster
	running bool           // guarded by cluster.mu
	serving sync.WaitGroup // the calls from other members
	// tunnels names the hubs that can call it while it is outbound-only. cluster.mu guards it.
	tunnels map[string]bool
}

// Run runs test with a settled cluster of these members. The first is the first home.
func Run(t *testing.T, names []string, test func(*testing.T, *Cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &Cluster{t: t}
		for _, name := range names {
			c.Add(name)
		}
		c.Settle()
		test(t, c)
	})
}

// Add starts a member, which the first member adopts.
func (c *Cluster) Add(name string, configure ...func(*node.EngineConfig)) *Member {
	c.t.Helper()
	return c.adopt(c.Alone(name, configure...))
}

// AddOutboundOnly is Add for a member that cannot be dialled.
func (c *Cluster) AddOutboundOnly(name string, configure ...func(*node.EngineConfig)) *Member {
	c.t.Helper()
	return c.adopt(c.start(&Member{Name: name, OutboundOnly: true}, configure))
}

func (c *Cluster) adopt(m *Member) *Member {
	c.t.Helper()
	if err := m.Join(c.members[0]); err != nil {
		c.t.Fatalf("join %s: %v", m.Name, err)
	}
	return m
}

// Alone starts a member in a cluster of its own.
func (c *Cluster) Alone(name string, configure ...func(*node.EngineConfig)) *Member {
	c.t.Helper()
	return c.start(&Member{Name: name}, configure)
}

func (c *Cluster) start(m *Member, configure []func(*node.EngineConfig)) *Member {
	c.t.Helper()
	m.cluster, m.Config = c, node.EngineConfig{Dir: "/data", Name: m.Name, FS: vfs.NewMem()}
	for _, f := range configure {
		f(&m.Config)
	}
	if err := m.Start(); err != nil {
		c.t.Fatalf("start %s: %v", m.Name, err)
	}
	c.t.Cleanup(m.Stop)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members = append(c.members, m)
	return m
}

// Member returns the member with a name.
func (c *Cluster) Member(name string) *Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.members {
		if m.Name == name {
			return m
		}
	}
	panic("no member is named " + name)
}

// Settle lets enough time pass for every link to compare and repair.
func (c *Cluster) Settle() {
	time.Sleep(15 * time.Second)
	synctest.Wait()
}

// Start opens the member's data directory, as its Config says.
func (m *Member) Start() error {
	engine, err := node.OpenEngine(m.Config, func(key ed25519.PrivateKey) (replicate.Transport, error) {
		return transport{m, key.Public().(ed25519.PublicKey)}, nil
	})
	if err != nil {
		return err
	}
	m.cluster.mu.Lock()
	m.Engine, m.tunnels = engine, map[string]bool{}
	m.cluster.mu.Unlock()
	if err := engine.Start(m.address(), ""); err != nil {
		return errors.Join(err, engine.Close())
	}
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	m.running = true
	return nil
}

func (m *Member) address() string {
	if m.OutboundOnly {
		return ""
	}
	return m.Name + ":1"
}

// Stop closes the member, if it is running. It hands nothing over first.
func (m *Member) Stop() {
	m.cluster.mu.Lock()
	wasRunning := m.running
	m.running = false
	m.cluster.mu.Unlock()
	if !wasRunning {
		return
	}
	m.serving.Wait()
	if err := m.Close(); err != nil {
		m.cluster.t.Errorf("stop %s: %v", m.Name, err)
	}
}

// Join has inviter adopt the member.
func (m *Member) Join(inviter *Member) error {
	if m == inviter {
		return nil
	}
	invite, _, err := inviter.Roster.Invite(time.Hour, 1)
	if err != nil {
		return err
	}
	return m.Peers.Join(m.cluster.t.Context(), invite)
}

// Log logs one batch, with an event for each story.
func (m *Member) Log(stories ...string) {
	t := m.cluster.t
	t.Helper()
	req := &pb.AppendEventsRequest{}
	for _, story := range stories {
		req.Events = append(req.Events, &pb.Event{Story: story, ToStage: "coding"})
	}
	if _, err := m.Events.Append(t.Context(), req); err != nil {
		t.Fatalf("log on %s: %v", m.Name, err)
	}
}

// Stories names the story of each event, in order.
func Stories(events []*pb.Event) []string {
	var stories []string
	for _, e := range events {
		stories = append(stories, e.GetStory())
	}
	return stories
}

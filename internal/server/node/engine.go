package node

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/service/conversation"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/presence"
	"github.com/sledmesh/sledmesh/internal/service/retention"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/service/work"
	"github.com/sledmesh/sledmesh/internal/store"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// EngineConfig is the part of a Config that has nothing to do with sockets.
type EngineConfig struct {
	Dir string
	// Name may be empty. If the data directory has a name, the two must agree. DefaultName is
	// used if neither gives one.
	Name, DefaultName string
	Gateway           bool
	// Ephemeral makes the node an ephemeral member of the cluster that it joins: see Replicator.Leave.
	Ephemeral bool
	// MinFree is the free disk space, in bytes, below which writes are refused.
	MinFree uint64
	// Seeds are peer addresses to try while members are down.
	Seeds   []string
	Prompts conversation.Config
	// Memory is shared by calls and caches. Nil means no limit.
	Memory *budget.Budget

	// Features defaults to feature.Supported. Tests set it to stand in for other versions.
	Features []feature.Name

	// These default to the real disk, the real clock and no log.
	FS     vfs.FS
	Now    func() time.Time
	Logger *slog.Logger
}

// Engine is a member without its sockets: all that a Node decides, over any disk, clock and network.
type Engine struct {
	Store  *store.Store
	Roster *roster.Roster
	Peers  *replicate.Replicator

	Events        *feed.Feed
	Sessions      *session.Service
	Conversations *conversation.Service
	Agents        *presence.Registry
	Work          *work.Service
	Retention     *retention.Service

	Now     func() time.Time
	Metrics *prometheus.Registry

	logger *slog.Logger
	memory *budget.Budget
	rules  retention.Follower
	// members is the caller that the appends which other members forward count against.
	members budget.Caller
	// contested is when another process last took this node's address in the roster, in Unix nanoseconds.
	contested atomic.Int64
}

// OpenEngine opens the data directory. connect makes the network for the node's key.
func OpenEngine(c EngineConfig, connect func(ed25519.PrivateKey) (replicate.Transport, error)) (_ *Engine, err error) {
	e := &Engine{Now: c.Now, Metrics: prometheus.NewRegistry(), logger: cmp.Or(c.Logger, slog.New(slog.DiscardHandler))}
	e.memory = c.Memory
	if e.Now == nil {
		e.Now = time.Now
	}
	if c.Features == nil {
		c.Features = feature.Supported
	}
	e.Store, err = store.Open(store.Options{
		Dir: c.Dir, Name: cmp.Or(c.Name, c.DefaultName), MinFree: c.MinFree,
		FS: c.FS, Now: e.Now, Logger: e.logger, Metrics: e.Metrics,
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, e.Store.Close())
		}
	}()
	if c.Name != "" && c.Name != e.Store.Name() {
		return nil, fmt.Errorf(
			"data directory %s belongs to %q, not %q: drop --name, or choose another directory with --data",
			c.Dir, e.Store.Name(), c.Name)
	}
	e.rules.Store = e.Store
	e.Roster, err = roster.Open(roster.Options{
		BeforeView: e.rules.Follow,
		Store:      e.Store, Gateway: c.Gateway, Ephemeral: c.Ephemeral, Features: c.Features,
		Now: e.Now, Logger: e.logger,
	})
	if err != nil {
		return nil, err
	}
	transport, err := connect(e.Roster.Key())
	if err != nil {
		return nil, err
	}
	e.Peers = replicate.New(replicate.Options{
		Store: e.Store, Roster: e.Roster, Transport: transport, Seeds: c.Seeds,
		Now: e.Now, Logger: e.logger, Metrics: e.Metrics,
	})
	return e, e.openServices(c)
}

func (e *Engine) openServices(c EngineConfig) (err error) {
	e.Agents, err = presence.Open(e.Store, e.Now)
	if err != nil {
		return err
	}
	e.Agents.Redactions = e.rules.Redactions
	e.Events = feed.New(e.Store, e.Roster, e.Peers, e.Now)
	e.Events.AgentName = e.Agents.NameOf
	replica := e.Peers.Replica()
	e.Sessions = session.New(session.Options{
		Store: replica, Events: e.Events, Roster: e.Roster, Peers: e.Peers, Now: e.Now, Metrics: e.Metrics,
	})
	e.Conversations = conversation.New(conversation.Options{
		Config: c.Prompts, Store: replica, Sessions: e.Sessions, Roster: e.Roster, Editor: e.Peers,
		Features: e.Peers, Now: e.Now, Logger: e.logger, Metrics: e.Metrics, Memory: c.Memory,
		Redactions: e.rules.Redactions,
	})
	e.Retention = retention.New(retention.Options{
		Store: e.Store, Roster: e.Roster, Peers: e.Peers, Sessions: e.Sessions, Agents: e.Agents,
		Now: e.Now, Logger: e.logger, Metrics: e.Metrics,
	})
	e.Work, err = work.New(work.Options{
		Store: replica, Events: e.Events, Homes: e.Sessions, Agents: e.Agents, Roster: e.Roster, Features: e.Peers,
		Now: e.Now, Logger: e.logger, Metrics: e.Metrics, Redactions: e.rules.Redactions,
	})
	return err
}

// Start advertises the node's addresses and begins to replicate. With no addresses the node is
// outbound-only. Nothing may call Peers.Serve before it.
func (e *Engine) Start(peerAddress, gossipAddress string) error {
	if err := e.Roster.CheckRole(peerAddress); err != nil {
		return err
	}
	if err := e.Roster.SetAddress(peerAddress, gossipAddress); err != nil {
		return err
	}
	e.Peers.Start(replicate.Handlers{
		HandOver: e.Sessions.HandOver, Append: e.appendForPeer, Agents: e.Agents,
		Snapshot: e.Sessions.LendSnapshot, PauseFirstHome: e.Sessions.PauseFirstHome, Pass: e.Retention.ServePass,
	})
	e.Peers.Go(e.Events.Run)
	e.Peers.Go(e.Conversations.Run)
	e.Peers.Go(e.Work.Run)
	e.Peers.Go(e.Retention.Run)
	e.Peers.Go(func(stop <-chan struct{}) { e.keepAddress(stop, peerAddress, gossipAddress) })
	return nil
}

// appendForPeer logs a batch that another member has forwarded, if there is memory for it. Each
// member's own budget limits what it forwards, but not what all of them forward to one sled.
func (e *Engine) appendForPeer(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
	const copies = 4 // as it arrived, decoded, encoded for the store, and in the store's batch
	account := e.memory.Open(&e.members)
	defer account.Close()
	if err := account.TakeNow(copies * proto.Size(req)); err != nil { // it would stay in memory during a wait
		return nil, fmt.Errorf("sled %q: %w", e.Store.Name(), err)
	}
	return e.Events.Append(ctx, req)
}

// keepAddress puts this node's address and features back when a merge replaces them. That happens
// once after a restore. If the address is replaced again, a copy of this node is running.
func (e *Engine) keepAddress(stop <-chan struct{}, peerAddress, gossipAddress string) {
	timesMoved := 0
	for {
		changed := e.Roster.Changed()
		self := e.Roster.View().Self
		moved := self.Active() && self.PeerAddress != peerAddress
		if moved {
			timesMoved++
		}
		if moved && timesMoved > 1 {
			e.contested.Store(time.Now().UnixNano())
			e.logger.Error("another process uses this sled's identity: stop the one with the copied data directory",
				"its_address", self.PeerAddress)
			select { // leave the other one reachable for a while, so that its events spread too
			case <-time.After(3 * time.Second):
			case <-stop:
				return
			}
		}
		if moved || self.Active() && !slices.Equal(self.Features, e.Roster.Supported()) {
			if err := e.Roster.SetAddress(peerAddress, gossipAddress); err != nil {
				e.logger.Error("cannot advertise this node's address", "error", err)
			}
		}
		select {
		case <-changed:
		case <-stop:
			return
		}
	}
}

// Notices returns what an operator should know about this node.
func (e *Engine) Notices() (notices []string) {
	if at := e.contested.Load(); at != 0 && time.Since(time.Unix(0, at)) < time.Minute || e.Peers.Conflicted() {
		notices = append(notices,
			"conflict: another process uses this sled's identity; stop the one with the copied data directory")
	}
	for _, err := range []error{e.Store.Err(), e.Store.Full(), e.Store.Damage()} {
		if err != nil {
			notices = append(notices, err.Error())
		}
	}
	return notices
}

// Close stops replication and closes the data directory. No call may be in flight.
func (e *Engine) Close() error {
	e.Peers.Close()
	return e.Store.Close()
}

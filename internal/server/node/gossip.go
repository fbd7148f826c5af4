package node

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/gossip"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
)

// meshAddress is where gossip listens, and where others reach it.
type meshAddress struct {
	host, advertiseHost string
	port, advertisePort int
}

// followCluster gives the mesh the roster's key. When the node has joined
// another cluster it starts the mesh anew, since a label cannot change.
func (n *Node) followCluster(ctx context.Context) (err error) {
	v := n.Roster.View()
	if n.mesh != nil && n.meshFor == v.Cluster {
		return n.mesh.SetKey(v.GossipKey())
	}
	if n.mesh != nil {
		if err := n.mesh.Close(); err != nil {
			return err
		}
	}
	n.meshFor = v.Cluster
	n.mesh, err = gossip.Start(ctx, gossip.Config{
		Name: v.Self.Name, Cluster: roster.ClusterName(v.Cluster), Key: v.GossipKey(),
		Host: n.meshAt.host, Port: n.meshAt.port,
		AdvertiseHost: n.meshAt.advertiseHost, AdvertisePort: n.meshAt.advertisePort,
		Observer: n.Peers, Logger: n.logger,
	})
	return err
}

// tendGossip keeps the mesh in step with the roster. Once a second it joins one
// member that answers calls and that gossip has forgotten, or never knew.
func (n *Node) tendGossip(ctx context.Context) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		changed := n.Roster.Changed()
		if err := n.followCluster(ctx); err != nil && ctx.Err() == nil {
			n.logger.Error("gossip is down; replication goes on without it", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
			continue
		case <-tick.C:
		}
		missing := slices.DeleteFunc(n.Roster.View().Peers(), func(m roster.Member) bool {
			return n.mesh == nil || m.OutboundOnly() || n.mesh.Alive(m.Name) || !n.Peers.Status(m).Up
		})
		if len(missing) > 0 {
			m := missing[rand.N(len(missing))]
			if err := n.mesh.Join(m.GossipAddress); err != nil {
				n.logger.Debug("gossip join failed", "sled", m.Name, "error", err)
			}
		}
	}
}

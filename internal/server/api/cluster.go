package api

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/platform/version"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

const (
	defaultInviteTTL   = time.Hour
	watchSledsInterval = 500 * time.Millisecond
)

type clusterService struct {
	pb.UnimplementedClusterServiceServer
	*Server
}

func (s *clusterService) GetNode(context.Context, *pb.GetNodeRequest) (*pb.GetNodeResponse, error) {
	v := s.opts.Roster.View()
	return &pb.GetNodeResponse{
		Name: v.Self.Name, Role: roleOf(v.Self), Cluster: roster.ClusterName(v.Cluster), Version: version.String(),
		Time: timestamppb.New(s.opts.Now()), HttpAddress: s.opts.HTTP.Addr().String(), Retired: !v.Self.Active(),
	}, nil
}

func (s *clusterService) ListSleds(ctx context.Context, _ *pb.ListSledsRequest) (*pb.ListSledsResponse, error) {
	s.opts.Peers.Refresh(ctx)
	limit := grant.LimitOf(ctx)
	return &pb.ListSledsResponse{Sleds: visibleSleds(limit, s.sleds()), Limited: limit != nil}, nil
}

func (s *clusterService) WatchSleds(_ *pb.WatchSledsRequest, stream pb.ClusterService_WatchSledsServer) error {
	ctx, cancel := s.untilStop(stream.Context())
	defer cancel()
	for {
		peersChanged := s.opts.Peers.Changed()
		storeChanged := s.opts.Store.Changed()
		sleds := visibleSleds(grant.LimitOf(ctx), s.sleds())
		if err := stream.Send(&pb.WatchSledsResponse{Sleds: sleds}); err != nil {
			return err
		}
		intervalOver := time.After(watchSledsInterval)
		select {
		case <-peersChanged:
		case <-storeChanged:
		case <-ctx.Done():
		}
		select {
		case <-intervalOver:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *clusterService) CreateInvite(
	ctx context.Context, req *pb.CreateInviteRequest,
) (*pb.CreateInviteResponse, error) {
	ttl := defaultInviteTTL
	if req.GetTtl() != nil {
		ttl = req.GetTtl().AsDuration()
	}
	if ttl <= 0 || ttl > roster.MaxInviteTTL {
		return nil, fault.Invalid("ttl", "is %v; use more than 0, and at most %v", ttl, roster.MaxInviteTTL)
	}
	if req.GetUses() < 0 {
		return nil, fault.Invalid("uses", "is negative")
	}
	token, expires, err := s.opts.Roster.Invite(ttl, uint32(cmp.Or(req.GetUses(), 1)))
	if err != nil {
		return nil, err
	}
	s.opts.Logger.Info("invite created", "id", token.ID(), "expires", expires)
	s.opts.Peers.SpreadRoster(ctx) // so that any member can revoke it
	return &pb.CreateInviteResponse{Token: token.Encode(), Id: token.ID(), ExpireTime: timestamppb.New(expires)}, nil
}

func (s *clusterService) JoinCluster(ctx context.Context, req *pb.JoinClusterRequest) (*pb.JoinClusterResponse, error) {
	if err := s.opts.Join(ctx, req.GetToken()); err != nil {
		return nil, err
	}
	s.opts.Peers.Refresh(ctx)
	return &pb.JoinClusterResponse{Cluster: roster.ClusterName(s.opts.Roster.View().Cluster), Sleds: s.sleds()}, nil
}

func (s *clusterService) RetireSled(ctx context.Context, req *pb.RetireSledRequest) (*pb.RetireSledResponse, error) {
	name, err := scope.SledName(req.GetName())
	if err != nil {
		return nil, fault.Invalid("name", "%v", err)
	}
	if err := s.opts.Peers.Retire(ctx, name); err != nil {
		return nil, err
	}
	v := s.opts.Roster.View()
	// It is not listed if its adoption was lost, or if it was ephemeral and has just been forgotten.
	sled := &pb.Sled{Name: name, State: pb.SledState_SLED_STATE_RETIRED}
	s.opts.Store.View(func(logs map[string]*crdt.Log) { sled.Events = logs[name].Len() })
	if retired, listed := v.Named(name); listed {
		sled = s.describe(v, retired)
	}
	reusable := slices.DeleteFunc(s.invites(), func(invite *pb.Invite) bool {
		return invite.GetState() != pb.InviteState_INVITE_STATE_OPEN || invite.GetUses() == 1
	})
	return &pb.RetireSledResponse{Sled: sled, ReusableInvites: reusable}, nil
}

func (s *clusterService) Backup(_ *pb.BackupRequest, stream pb.ClusterService_BackupServer) error {
	account := budget.From(stream.Context()).Sibling()
	defer account.Close()
	if err := account.Take(stream.Context(), backupCost); err != nil {
		return err
	}
	w := bufio.NewWriterSize(backupWriter{stream}, 256<<10)
	if err := s.opts.Store.Backup(w); err != nil {
		return err
	}
	return w.Flush()
}

type backupWriter struct {
	stream pb.ClusterService_BackupServer
}

func (w backupWriter) Write(p []byte) (int, error) {
	return len(p), w.stream.Send(&pb.BackupResponse{Data: bytes.Clone(p)})
}

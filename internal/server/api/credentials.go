package api

import (
	"context"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func (s *clusterService) CreateToken(ctx context.Context, req *pb.CreateTokenRequest) (*pb.CreateTokenResponse, error) {
	resp, err := access.Create(s.opts.Roster, req, s.opts.Now())
	if err != nil {
		return nil, err
	}
	t := resp.GetInfo()
	s.opts.Logger.Info("token created",
		"id", t.GetId(), "name", t.GetName(), "role", grant.RoleName(t.GetRole()), "sleds", t.GetSleds())
	s.opts.Peers.SpreadRoster(ctx)
	return resp, nil
}

func (s *clusterService) ListTokens(context.Context, *pb.ListTokensRequest) (*pb.ListTokensResponse, error) {
	return &pb.ListTokensResponse{Tokens: access.List(s.opts.Roster.View())}, nil
}

func (s *clusterService) RevokeToken(ctx context.Context, req *pb.RevokeTokenRequest) (*pb.RevokeTokenResponse, error) {
	t, err := access.Revoke(s.opts.Roster, req.GetId())
	if err != nil {
		return nil, err
	}
	s.opts.Logger.Info("token revoked", "id", t.GetId(), "name", t.GetName())
	return &pb.RevokeTokenResponse{Info: t, Unreached: s.opts.Peers.SpreadRoster(ctx)}, nil
}

func (s *clusterService) ListInvites(context.Context, *pb.ListInvitesRequest) (*pb.ListInvitesResponse, error) {
	return &pb.ListInvitesResponse{Invites: s.invites()}, nil
}

func (s *clusterService) RevokeInvite(
	ctx context.Context, req *pb.RevokeInviteRequest,
) (*pb.RevokeInviteResponse, error) {
	id, err := s.opts.Roster.RevokeInvite(req.GetId())
	if err != nil {
		return nil, err
	}
	s.opts.Logger.Info("invite revoked", "id", id)
	resp := &pb.RevokeInviteResponse{}
	invites := s.invites()
	if i := slices.IndexFunc(invites, func(invite *pb.Invite) bool { return invite.GetId() == id }); i >= 0 {
		resp.Invite = invites[i]
	}
	resp.Unreached = s.opts.Peers.SpreadRoster(ctx)
	return resp, nil
}

func (s *Server) invites() (invites []*pb.Invite) {
	for _, in := range s.opts.Roster.View().Invites(s.opts.Now()) {
		invites = append(invites, &pb.Invite{
			Id: in.ID, Inviter: in.Inviter, Uses: in.Uses, Used: in.Used,
			ExpireTime: timestamppb.New(in.Expires), State: inviteStates[in.State],
		})
	}
	return invites
}

var inviteStates = map[roster.InviteState]pb.InviteState{
	roster.InviteOpen:    pb.InviteState_INVITE_STATE_OPEN,
	roster.InviteUsedUp:  pb.InviteState_INVITE_STATE_USED_UP,
	roster.InviteExpired: pb.InviteState_INVITE_STATE_EXPIRED,
	roster.InviteRevoked: pb.InviteState_INVITE_STATE_REVOKED,
}

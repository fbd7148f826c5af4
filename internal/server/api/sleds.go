package api

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/platform/version"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

func roleOf(m roster.Member) pb.Role {
	if m.Gateway {
		return pb.Role_ROLE_GATEWAY
	}
	return pb.Role_ROLE_SLED
}

// sleds describes the members, sorted by name. Of several with one name, it takes the one that holds the name.
// It leaves out those that are retired and whose events have all expired.
func (s *Server) sleds() (sleds []*pb.Sled) {
	v := s.opts.Roster.View()
	for _, m := range v.Members {
		expired := !m.Active() && m.ID != v.Self.ID && s.opts.Store.Forgotten(m.Name)
		if holder, _ := v.Named(m.Name); holder.ID == m.ID && !expired {
			sleds = append(sleds, s.describe(v, m))
		}
	}
	slices.SortFunc(sleds, func(a, b *pb.Sled) int { return strings.Compare(a.GetName(), b.GetName()) })
	return sleds
}

func (s *Server) describe(v *roster.View, m roster.Member) *pb.Sled {
	node := &s.opts
	sled := &pb.Sled{
		Name: m.Name, Role: roleOf(m), State: pb.SledState_SLED_STATE_UP, Local: m.ID == v.Self.ID,
		PeerAddress: m.PeerAddress, AdoptTime: timestamppb.New(m.Adopted), Fingerprint: roster.Fingerprint(m.Key),
		FirstHome: m.Name == v.FirstHome(), Ephemeral: m.Ephemeral,
	}
	sled.OutboundOnly = m.OutboundOnly()
	switch {
	case !m.Active():
		sled.State = pb.SledState_SLED_STATE_RETIRED
	case sled.GetLocal():
		sled.LastContactTime = timestamppb.New(node.Now())
		sled.Version = version.String()
		sled.DiskFull = node.Store.Full() != nil
		sled.Notices = node.Notices()
		if node.Peers.Away() {
			sled.State = pb.SledState_SLED_STATE_AWAY
		}
		sled.CatchUp = describeCatchUp(node.Peers.CatchingUp())
	default:
		describeLink(sled, node.Peers.Status(m), v.Self)
	}
	node.Store.View(func(logs map[string]*crdt.Log) {
		sled.Events = logs[m.Name].Len()
		if branches := len(logs[m.Name].Heads()); branches > 1 {
			notice(sled, "its log has %d branches, from a restored, copied or wiped data directory; all are kept",
				branches)
		}
	})
	describeKeys(sled, v, m)
	return sled
}

func notice(sled *pb.Sled, format string, args ...any) {
	sled.Notices = append(sled.Notices, strings.ToValidUTF8(fmt.Sprintf(format, args...), "?"))
}

// describeLink adds what this node's link knows of another member.
func describeLink(sled *pb.Sled, status replicate.PeerStatus, self roster.Member) {
	sled.Lag = status.Lag
	sled.Ahead = status.Ahead
	sled.Version = status.Version
	sled.CatchUp = describeCatchUp(status.CatchingUp)
	sled.DiskFull = status.DiskFull
	sled.CannotDial = status.DialError != ""
	if !status.Contact.IsZero() {
		sled.LastContactTime = timestamppb.New(status.Contact)
		sled.ClockSkew = durationpb.New(status.Skew)
	}
	if !status.Up {
		sled.State = pb.SledState_SLED_STATE_DOWN
	}
	if !status.Up && sled.GetOutboundOnly() {
		sled.State = pb.SledState_SLED_STATE_AWAY
	}
	if status.Problem != "" {
		notice(sled, "%s", status.Problem)
	}
	if status.DiskFull {
		notice(sled, "its disk is full, and it stores nothing new")
	}
	if status.DialError != "" {
		notice(sled, "it cannot dial %s at %s (%s)", self.Name, self.PeerAddress, status.DialError)
	}
	if status.Conflict {
		notice(sled, "conflict: two processes use this sled's identity; stop the one with the copied data directory")
	}
}

func describeCatchUp(p *wire.Progress) *pb.CatchUp {
	if p == nil {
		return nil
	}
	return &pb.CatchUp{Events: p.GetEvents(), TotalEvents: p.GetTotalEvents()}
}

// describeKeys adds a notice for each other key that has, or had, the member's name.
func describeKeys(sled *pb.Sled, v *roster.View, m roster.Member) {
	for _, other := range v.Members {
		if other.Name == m.Name && other.Active() && !other.Key.Equal(m.Key) {
			notice(sled, "conflict: %s also adopted the key %s under this name; "+
				"retire the name, and join the right node again", other.Inviter, roster.Fingerprint(other.Key))
		}
	}
	for _, old := range v.EarlierKeys(m) {
		how := "retired"
		if old.Retirement.GetReplaced() {
			how = "replaced"
		}
		notice(sled, `%s's earlier key, %s, was %s through %s; if you expected that, run "sledctl dismiss %[1]s"`,
			m.Name, roster.Fingerprint(old.Key), how, old.Retirement.GetBy())
	}
}

type adminService struct {
	pb.UnimplementedAdminServiceServer
	*Server
}

func (s *adminService) DismissNotices(
	ctx context.Context, req *pb.DismissNoticesRequest,
) (*pb.DismissNoticesResponse, error) {
	name, err := scope.SledName(req.GetName())
	if err != nil {
		return nil, fault.Invalid("name", "%v", err)
	}
	earlier, err := s.opts.Roster.Dismiss(name)
	if err != nil {
		return nil, err
	}
	s.opts.Peers.SpreadRoster(ctx)
	resp := &pb.DismissNoticesResponse{}
	for _, old := range earlier {
		resp.Fingerprints = append(resp.Fingerprints, roster.Fingerprint(old.Key))
	}
	return resp, nil
}

func (s *adminService) MoveFirstHome(
	ctx context.Context, req *pb.MoveFirstHomeRequest,
) (*pb.MoveFirstHomeResponse, error) {
	name, err := scope.SledName(req.GetName())
	if err != nil {
		return nil, fault.Invalid("name", "%v", err)
	}
	former, err := s.opts.Peers.MoveFirstHome(ctx, name, req.GetForce())
	if err != nil {
		return nil, err
	}
	if former != name {
		s.opts.Logger.Info("first home moved", "from", former, "to", name)
	}
	return &pb.MoveFirstHomeResponse{Name: name, Former: former, Unreached: s.opts.Peers.SpreadRoster(ctx)}, nil
}

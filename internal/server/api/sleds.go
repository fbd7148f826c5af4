package api

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/platform/version"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func roleOf(m roster.Member) pb.Role {
	if m.Gateway {
		return pb.Role_ROLE_GATEWAY
	}
	return pb.Role_ROLE_SLED
}

// sleds describes the members, sorted by name. Of several with one name, it takes the one that holds the name.
func (s *Server) sleds() (sleds []*pb.Sled) {
	v := s.opts.Roster.View()
	for _, m := range v.Members {
		if holder, _ := v.Named(m.Name); holder.ID == m.ID {
			sleds = append(sleds, s.describe(v, m))
		}
	}
	slices.SortFunc(sleds, func(a, b *pb.Sled) int { return strings.Compare(a.GetName(), b.GetName()) })
	return sleds
}

func (s *Server) describe(v *roster.View, m roster.Member) *pb.Sled {
	sled := &pb.Sled{
		Name: m.Name, Role: roleOf(m), State: pb.SledState_SLED_STATE_UP, Local: m.ID == v.Self.ID,
		PeerAddress: m.PeerAddress, AdoptTime: timestamppb.New(m.Adopted), Fingerprint: roster.Fingerprint(m.Key),
	}
	notice := func(format string, args ...any) {
		sled.Notices = append(sled.Notices, strings.ToValidUTF8(fmt.Sprintf(format, args...), "?"))
	}
	switch {
	case !m.Active():
		sled.State = pb.SledState_SLED_STATE_RETIRED
	case sled.GetLocal():
		sled.LastContactTime = timestamppb.New(s.opts.Now())
		sled.Version = version.String()
		sled.Notices = s.opts.Notices()
	default:
		status := s.opts.Peers.Status(m)
		sled.Lag = status.Lag
		sled.Ahead = status.Ahead
		sled.Version = status.Version
		if !status.Contact.IsZero() {
			sled.LastContactTime = timestamppb.New(status.Contact)
			sled.ClockSkew = durationpb.New(status.Skew)
		}
		if !status.Up {
			sled.State = pb.SledState_SLED_STATE_DOWN
		}
		if status.Problem != "" {
			notice("%s", status.Problem)
		}
		if status.Conflict {
			notice("conflict: two processes use this sled's identity; stop the one with the copied data directory")
		}
	}
	s.opts.Store.View(func(logs map[string]*crdt.Log) {
		sled.Events = logs[m.Name].Len()
		if branches := len(logs[m.Name].Heads()); branches > 1 {
			notice("its log has %d branches, from a restored, copied or wiped data directory; all are kept", branches)
		}
	})
	for _, other := range v.Members {
		switch {
		case other.Name != m.Name || other.Key.Equal(m.Key):
		case other.Active():
			notice("conflict: %s also adopted the key %s under this name; "+
				"retire the name, and join the right node again", other.Inviter, roster.Fingerprint(other.Key))
		case other.Retirement.GetReplaced():
			notice("%s replaced its earlier key, %s", other.Retirement.GetBy(), roster.Fingerprint(other.Key))
		default:
			notice("%s retired its earlier key, %s", other.Retirement.GetBy(), roster.Fingerprint(other.Key))
		}
	}
	return sled
}

package retention

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Apply answers ApplyRetention.
func (s *Service) Apply(ctx context.Context) (*pb.ApplyRetentionResponse, error) {
	v := s.Roster.View()
	var removed *pb.Removal
	err := v.CheckActive()
	switch {
	case err != nil:
	case isEmpty(v.Policy()):
		removed = &pb.Removal{Notices: []string{"The cluster has no retention policy, so it keeps everything."}}
	case v.Self.OutboundOnly():
		removed, err = s.Peers.AskForPass(ctx, &wire.Pass{})
	default:
		removed, err = s.pass(ctx)
	}
	if err != nil {
		return nil, err
	}
	s.Peers.Refresh(ctx) // a hello shows who is behind
	return &pb.ApplyRetentionResponse{Removed: removed}, nil
}

// ServePass answers an outbound-only member, which lacks most sessions, and has its own events long
// before anybody else.
func (s *Service) ServePass(ctx context.Context, ask *wire.Pass) (*pb.Removal, error) {
	if s.Roster.View().Self.OutboundOnly() {
		return nil, fault.New(codes.FailedPrecondition, "only a hub makes passes")
	}
	if ask.GetPolicy() != nil {
		return s.preview(ctx, ask.GetPolicy())
	}
	return s.pass(ctx)
}

// tidy frees the disk. It also drops the mail for a session that has not come to exist, once
// that has waited as long as an idle session is kept, and no agent by that session is left.
func (s *Service) tidy(ctx context.Context) error {
	policy := s.Roster.View().Policy()
	if policy.GetSessionsNanos() == 0 {
		return s.Store.Tidy(ctx)
	}
	sentBy := s.Now().Add(-s.Peers.ClockAhead()).UnixNano() - policy.GetEventsNanos() - policy.GetSessionsNanos()
	return s.Store.DropMail(ctx, func(e *crdt.Event) bool {
		st, err := s.Store.Peek(entity.SessionKey(e.Mail.To))
		return err == nil && !st.Exists && e.Clock < sentBy && s.Agents.OfSession(e.Mail.To) == nil
	})
}

// pass removes what is due, and returns once it has left this node's disk.
func (s *Service) pass(ctx context.Context) (*pb.Removal, error) {
	if err := s.planning.take(ctx); err != nil {
		return nil, err
	}
	defer s.planning.give()
	s.Peers.Refresh(ctx)
	policy := s.Roster.View().Policy()
	if s.tooLarge(policy) {
		if err := s.Store.Tidy(ctx); err != nil { // what is deleted already must not count against the rest
			return nil, err
		}
	}
	p, err := s.plan(ctx, policy)
	if err != nil {
		return nil, err
	}
	if !proto.Equal(policy, s.Roster.View().Policy()) {
		return nil, fault.New(codes.Aborted, "the policy has changed during the pass, so nothing was removed")
	}
	if s.Peers.OutOfTouch() {
		return p.removal(), nil
	}
	if err := s.Store.Expire(logs{s.Store.ViewAll}.ends(p.events), p.storyFloors); err != nil {
		return nil, err
	}
	if err := s.deleteIdle(ctx, p); err != nil {
		return nil, err
	}
	removal := p.removal()
	s.countRemoved(removal)
	if err := s.tidy(ctx); err != nil {
		return nil, err
	}
	return removal, s.forgetSleds()
}

// forgetSleds records the retired sleds of whose logs nothing is left to tell, so that marks can drop them.
func (s *Service) forgetSleds() error {
	heads := crdt.Marks{}
	s.Store.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			if log.After(log.Floor(), 0) == nil {
				heads[sled] = log.Heads()
			}
		}
	})
	v := s.Roster.View()
	maps.DeleteFunc(heads, func(sled string, _ []crdt.Pos) bool { return !v.Gone(sled) })
	if len(heads) == 0 {
		return nil
	}
	hasMail, err := s.Store.SledsWithExpiredMail()
	if err != nil {
		return err
	}
	list := s.Store.ForgottenSleds()
	maps.DeleteFunc(heads, func(sled string, tips []crdt.Pos) bool {
		isNew := func(tip crdt.Pos) bool { return !slices.Contains(list.Ends(sled), tip) }
		return hasMail[sled] || !slices.ContainsFunc(tips, isNew)
	})
	if len(heads) == 0 {
		return nil
	}
	record := list.Next(heads)
	x, err := s.Store.TryLock(entity.ForgottenKey(forgotten.ID(record)))
	if x == nil { // then the same record is arriving from another member
		return err
	}
	defer x.Unlock()
	x.Exists, x.Forgotten = true, record
	if err := x.Commit(); !fault.Is(err, fault.DiskFull) { // it can wait for a later pass
		return err
	}
	return nil
}

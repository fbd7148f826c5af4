package session

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Get describes a session as this replica holds it.
func (s *Service) Get(ctx context.Context, id string) (*pb.Session, error) {
	if err := CheckID(id); err != nil {
		return nil, err
	}
	st, err := s.store.Peek(entity.SessionKey(id))
	if err != nil {
		return nil, err
	}
	if !st.Exists {
		return nil, NotFound(id)
	}
	session := s.describe(id, &st)
	block, _, err := s.rebuild(ctx, st.Last)
	if err != nil && fault.From(err).Code != codes.Unavailable {
		return nil, err
	}
	session.LastToldLines = block.Lines
	if hookScopesOf(&st) == nil {
		return session, nil
	}
	session.Waiting, err = s.countForHooks(ctx, id, &st, new(uint64(countedEvents)))
	return session, err
}

// pageBytes is about the most that a page of sessions holds. Most gRPC clients refuse a reply of over 4 MiB.
const pageBytes = 1 << 20

// List returns a page of sessions.
func (s *Service) List(ctx context.Context, req *pb.ListSessionsRequest) (*pb.ListSessionsResponse, error) {
	size, err := paging.Size(req.GetPageSize(), 1000)
	if err != nil {
		return nil, err
	}
	after, err := paging.ParseToken(req.GetPageToken(), 1)
	if err != nil {
		return nil, err
	}
	resp := &pb.ListSessionsResponse{}
	limit := grant.LimitOf(ctx)
	bytes := 0
	err = s.store.Each(ctx, entity.SessionKey(after[0]), func(key entity.Key, st entity.State) bool {
		if !within(limit, &st) {
			return true
		}
		session := s.describe(key.ID(), &st)
		more := proto.Size(session)
		bytes += more
		n := len(resp.Sessions)
		if n > 0 && (n == size || bytes > pageBytes || !budget.From(ctx).Grow(4*more+512)) {
			resp.NextPageToken = paging.Token(resp.Sessions[n-1].GetId())
			return false
		}
		resp.Sessions = append(resp.Sessions, session)
		return true
	})
	if err != nil {
		return nil, err
	}
	return resp, s.countEachForHooks(ctx, resp.GetSessions())
}

// countEachForHooks corrects Waiting in the sessions that have hooks. It reads each of them again,
// because the documents of a whole page can take gigabytes.
func (s *Service) countEachForHooks(ctx context.Context, sessions []*pb.Session) error {
	left := uint64(countedEvents)
	for _, session := range sessions {
		if session.GetSettings().GetHookScopes() == nil {
			continue
		}
		st, err := s.store.Peek(entity.SessionKey(session.GetId()))
		if err == nil && st.Exists && within(grant.LimitOf(ctx), &st) {
			session.Waiting, err = s.countForHooks(ctx, session.GetId(), &st, &left)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) describe(id string, st *entity.State) *pb.Session {
	sc := scopeOf(st)
	session := &pb.Session{
		Id: id, Generation: st.Generation, Home: s.homeOf(st),
		Waiting: saturate(s.events.Unread(sc, st.Marks)),
		Settings: &pb.SessionSettings{
			Persona: Persona(st), Scope: sc.String(), IncludeOwnEvents: includesOwnEvents(st),
			HookScopes: hookScopesOf(st),
		},
	}
	if st.Last != nil {
		session.LastToldTime = timestamppb.New(time.Unix(0, st.Last.GetUnixNanos()))
	}
	marks, _ := splitMarks(st.Marks)
	delete(marks, forgotten.Key)
	for _, sled := range slices.Sorted(maps.Keys(marks)) {
		for _, tip := range marks[sled] {
			session.Marks = append(session.Marks, &pb.Mark{Sled: sled, Run: feed.RunName(tip.Run), Seq: tip.Seq})
		}
	}
	return session
}

// Waiting returns the lines that the session's hooks, or else a plain call, would get next from this
// replica's marks, and how many events would remain. It takes no lock and changes nothing.
func (s *Service) Waiting(ctx context.Context, id string) (lines []string, remaining uint32, err error) {
	st, err := s.store.Peek(entity.SessionKey(id))
	if err != nil {
		return nil, 0, err
	}
	w, err := wantedBy(grant.LimitOf(ctx), id, &st)
	if err != nil {
		return nil, 0, err
	}
	backlog := s.events.Backlog(ctx, w.sleds, st.Marks)
	defer backlog.Close()
	if err := s.events.AddMail(ctx, backlog, id, st.Marks); err != nil {
		return nil, 0, err
	}
	opts := assemble.Options{MaxBytes: defaultBytes, Keep: w.keep, Mail: backlog.Mail}
	block, err := assemble.Page(backlog.Sources, opts)
	return block.WithExpired(backlog.Expired).Lines, saturate(remainingAfter(backlog, &block)), err
}

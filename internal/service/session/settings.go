package session

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// The settings' fields in a session's document have the names that the API gives them.
const (
	fieldPersona   = "persona"
	fieldScope     = "scope"
	fieldOwnEvents = "include_own_events" // present or not
)

// Persona returns the name of a session's persona, or "".
func Persona(st *store.State) string {
	name, _ := st.Doc.Get(fieldPersona)
	return name
}

func scopeOf(st *store.State) scope.Scope {
	text, _ := st.Doc.Get(fieldScope)
	sc, _ := scope.Parse(text) // one that only a later version can read is "all": in doubt, never skip
	return sc
}

// editsOf checks an update, and returns it as changes to the document.
func editsOf(req *pb.UpdateSessionRequest) (map[string][]byte, error) {
	in := req.GetSettings()
	if err := fault.Text("settings.persona", in.GetPersona(), store.MaxField); err != nil {
		return nil, err
	}
	sc, err := feed.ParseScope("settings.scope", in.GetScope())
	if err != nil {
		return nil, err
	}
	all := map[string][]byte{fieldPersona: nil, fieldScope: nil, fieldOwnEvents: nil}
	if in.GetPersona() != "" {
		all[fieldPersona] = []byte(in.GetPersona())
	}
	if in.GetScope() != "" {
		all[fieldScope] = []byte(sc.String())
	}
	if in.GetIncludeOwnEvents() {
		all[fieldOwnEvents] = []byte{}
	}
	paths := req.GetUpdateMask().GetPaths()
	for _, path := range paths {
		if _, known := all[path]; !known && path != "*" {
			return nil, fault.Invalid("update_mask", "%.80q is not a setting (known: %v)", path, slices.Sorted(maps.Keys(all)))
		}
	}
	maps.DeleteFunc(all, func(field string, value []byte) bool {
		if len(paths) == 0 {
			return value == nil
		}
		return !slices.Contains(paths, field) && !slices.Contains(paths, "*")
	})
	return all, nil
}

// Update changes a session's settings. It is made at the session's home if that
// can be reached, so that the next call sees it wherever it is made.
func (s *Service) Update(ctx context.Context, req *pb.UpdateSessionRequest) (*pb.UpdateSessionResponse, error) {
	edits, err := editsOf(req)
	if err != nil {
		return nil, err
	}
	t, err := s.openToEdit(ctx, req.GetSession())
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	if t.Doc, err = t.Doc.Set(edits); err != nil {
		return nil, err
	}
	t.Exists = true
	if err := t.Commit(); err != nil {
		return nil, err
	}
	return &pb.UpdateSessionResponse{Session: s.describe(t.id, &t.State), Coverage: s.feed.Coverage(scopeOf(&t.State), nil)}, nil
}

func (s *Service) openToEdit(ctx context.Context, id string) (*Turn, error) {
	if err := s.feed.Roster.View().CheckActive(); err != nil {
		return nil, err
	}
	return s.Open(ctx, id)
}

// Delete raises a session's generation, which frees all that it holds.
func (s *Service) Delete(ctx context.Context, id string) error {
	t, err := s.openToEdit(ctx, id)
	if err != nil {
		return err
	}
	defer t.Unlock()
	if !t.Exists {
		return notFound(id)
	}
	t.Raise(t.Generation + 1)
	return t.Commit()
}

func notFound(id string) error { return fault.New(codes.NotFound, "there is no session %q", id) }

// Get describes a session as this replica holds it.
func (s *Service) Get(ctx context.Context, id string) (*pb.Session, error) {
	if err := CheckID(id); err != nil {
		return nil, err
	}
	st, err := s.feed.Store.Peek(store.SessionKey(id))
	if err != nil {
		return nil, err
	}
	if !st.Exists {
		return nil, notFound(id)
	}
	session := s.describe(id, &st)
	block, err := s.rebuild(ctx, st.Last)
	if err != nil && fault.From(err).Code != codes.Unavailable {
		return nil, err
	}
	session.LastToldLines = block.Lines
	return session, nil
}

// List returns a page of sessions.
func (s *Service) List(ctx context.Context, req *pb.ListSessionsRequest) (*pb.ListSessionsResponse, error) {
	size, err := feed.PageSize(req.GetPageSize(), 1000)
	if err != nil {
		return nil, err
	}
	after, err := feed.ParsePageToken(req.GetPageToken(), 1)
	if err != nil {
		return nil, err
	}
	resp, limit := &pb.ListSessionsResponse{}, grant.LimitOf(ctx)
	err = s.feed.Store.Each(store.SessionKey(after[0]), func(key store.Key, st store.State) bool {
		if !within(limit, &st) {
			return true
		}
		if len(resp.Sessions) == size {
			resp.NextPageToken = feed.PageToken(resp.Sessions[size-1].GetId())
			return false
		}
		resp.Sessions = append(resp.Sessions, s.describe(key.ID(), &st))
		return true
	})
	return resp, err
}

func (s *Service) describe(id string, st *store.State) *pb.Session {
	sc := scopeOf(st)
	_, own := st.Doc.Get(fieldOwnEvents)
	session := &pb.Session{
		Id: id, Generation: st.Generation, Home: s.homeOf(st),
		Settings: &pb.SessionSettings{Persona: Persona(st), Scope: sc.String(), IncludeOwnEvents: own},
	}
	if st.Last != nil {
		session.LastToldTime = timestamppb.New(time.Unix(0, st.Last.GetUnixNanos()))
	}
	for _, sled := range slices.Sorted(maps.Keys(st.Marks)) {
		for _, tip := range st.Marks[sled] {
			session.Marks = append(session.Marks, &pb.Mark{Sled: sled, Run: feed.RunName(tip.Run), Seq: tip.Seq})
		}
	}
	var waiting uint64
	s.feed.Store.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			if sc.HasSled(sled) {
				waiting += feed.Count(log.After(st.Marks[sled], 0))
			}
		}
	})
	session.Waiting = saturate(waiting)
	return session
}

package session

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// The settings' fields in a session's document have the names that the API gives them.
const (
	fieldPersona    = "persona"
	fieldScope      = "scope"
	fieldOwnEvents  = "include_own_events" // present or not
	fieldHookScopes = "hook_scopes"        // a JSON list
)

// Persona returns the name of a session's persona, or "".
func Persona(st *entity.State) string {
	name, _ := st.Doc.Get(fieldPersona)
	return name
}

func includesOwnEvents(st *entity.State) bool {
	_, present := st.Doc.Get(fieldOwnEvents)
	return present
}

func scopeOf(st *entity.State) scope.Scope {
	text, _ := st.Doc.Get(fieldScope)
	sc, _ := scope.Parse(text) // a scope that only a later version can read counts as "all", so nothing is skipped
	return sc
}

// editsOf checks an update, and returns it as changes to the document.
func editsOf(req *pb.UpdateSessionRequest) (map[string][]byte, error) {
	in := req.GetSettings()
	if err := fault.Text("settings.persona", in.GetPersona(), model.MaxField); err != nil {
		return nil, err
	}
	sc, err := feed.ParseScope("settings.scope", in.GetScope())
	if err != nil {
		return nil, err
	}
	hookScopes, err := encodeHookScopes(in.GetHookScopes())
	if err != nil {
		return nil, err
	}
	all := map[string][]byte{fieldPersona: nil, fieldScope: nil, fieldOwnEvents: nil, fieldHookScopes: hookScopes}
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
			return nil, fault.Invalid("update_mask",
				"%.80q is not a setting (known: %v)", path, slices.Sorted(maps.Keys(all)))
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
	t, err := s.OpenToEdit(startsHere(ctx, req.GetNewSession()), req.GetSession())
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	if err := t.ChargeEdit(ctx, proto.Size(req)); err != nil {
		return nil, err
	}
	t.Doc, err = t.Doc.Set(edits)
	if err != nil {
		return nil, err
	}
	t.Exists = true
	if err := t.Commit(); err != nil {
		return nil, err
	}
	return &pb.UpdateSessionResponse{
		Session:  s.describe(t.id, &t.State),
		Coverage: s.events.Coverage(scopeOf(&t.State), nil),
	}, nil
}

// Delete raises a session's generation, which frees all that it holds.
func (s *Service) Delete(ctx context.Context, id string) error {
	if err := s.roster.View().CheckActive(); err != nil {
		return err
	}
	t, err := s.lock(ctx, id)
	if err != nil {
		return err
	}
	defer t.Unlock()
	t.deleting = true
	if err := t.comeHome(IfExists(ctx)); err != nil {
		return err
	}
	if !t.Exists {
		return NotFound(id)
	}
	t.Delete()
	return t.Commit()
}

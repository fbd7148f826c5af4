package session

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/scope"
)

// A coding agent's hooks bring a scope with each call, in place of the session's own. They record
// those scopes in the session, so that a report can show what they would get. No call reads by them.

const (
	maxHookScopes = 8
	// countedEvents is how many events one call reads to count what hooks would get. Past that, it gives upper bounds.
	countedEvents = 50_000
)

// encodeHookScopes checks a list of scopes, and returns it as a field of the document.
func encodeHookScopes(texts []string) ([]byte, error) {
	if len(texts) == 0 {
		return nil, nil
	}
	if len(texts) > maxHookScopes {
		return nil, fault.Invalid("settings.hook_scopes", "has %d scopes; the limit is %d", len(texts), maxHookScopes)
	}
	for _, text := range texts {
		if _, err := feed.ParseScope("settings.hook_scopes", text); err != nil {
			return nil, err
		}
	}
	return json.Marshal(texts)
}

func hookScopesOf(st *entity.State) (texts []string) {
	if field, present := st.Doc.Get(fieldHookScopes); present {
		_ = json.Unmarshal([]byte(field), &texts)
	}
	return texts
}

// wanted is the events that a session's readers would get.
type wanted struct {
	// sleds covers every sled that has such events, and has no filter.
	sleds scope.Scope
	keep  func(*crdt.Event) bool
}

// wantedBy joins the scopes of a session's hooks, or without any takes the session's own. It leaves
// out a hook's scope that the caller may not see.
func wantedBy(limit grant.Limit, id string, st *entity.State) (wanted, error) {
	own, err := limit.Narrow(scopeOf(st))
	if err != nil {
		return wanted{}, err
	}
	var scopes []scope.Scope
	for _, text := range hookScopesOf(st) {
		sc, err := scope.Parse(text)
		if text == "" || err != nil {
			sc = own
		}
		if sc, err := limit.Narrow(sc); err == nil {
			scopes = append(scopes, sc)
		}
	}
	if len(scopes) == 0 {
		scopes = append(scopes, own)
	}
	sleds, err := limit.Narrow(sledsOf(scopes))
	fromOthers := filterOf(id, st, scope.Scope{})
	return wanted{sleds, func(e *crdt.Event) bool {
		return fromOthers.Keeps(e) && slices.ContainsFunc(scopes, func(sc scope.Scope) bool {
			return sc.HasSled(e.Sled) && sc.Matches(e.Project, e.Story, e.Label)
		})
	}}, err
}

func sledsOf(scopes []scope.Scope) scope.Scope {
	var names []string
	for _, sc := range scopes {
		if sc.Sleds() == nil {
			return scope.Scope{}
		}
		names = append(names, sc.Sleds()...)
	}
	joined, _ := scope.Parse("sleds:" + strings.Join(names, ",")) // If the list is too long, this is "all".
	return joined
}

// countForHooks returns how many events a session's hooks would get, and takes the events that it
// read from budget. If the budget is too small, it returns an upper bound.
func (s *Service) countForHooks(ctx context.Context, id string, st *entity.State, budget *uint64) (uint32, error) {
	w, err := wantedBy(grant.LimitOf(ctx), id, st)
	if err != nil {
		return 0, err
	}
	unread := s.events.Unread(w.sleds, st.Marks)
	if unread > *budget || !s.events.KnowsRuns(st.Marks) {
		return saturate(unread), nil
	}
	*budget -= unread
	backlog := s.events.Backlog(ctx, w.sleds, st.Marks)
	defer backlog.Close()
	var count uint32
	_, err = assemble.Take(backlog.Sources, w.keep, func(*crdt.Event) bool {
		count++
		return true
	})
	return count, err
}

package feed

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// maxClues is the most values that a clause may have if the bytes on disk are to be searched for
// each. With more it is quicker to decode every event.
const maxClues = 4

// query says which events a list or a watch wants.
type query struct {
	scope  scope.Scope
	since  int64 // in Unix nanoseconds
	search search
}

func everythingIn(sc scope.Scope) *query { return &query{scope: sc, since: math.MinInt64} }

func (f *Feed) parseQuery(req *pb.ListEventsRequest) (*query, error) {
	sc, err := f.readScope(req.GetScope())
	if err != nil {
		return nil, err
	}
	q := everythingIn(sc)
	if since := req.GetSince(); since != nil {
		if !since.IsValid() {
			return nil, fault.Invalid("since", "is not a time in the years 1 to 9999")
		}
		q.since = int64(since.AsTime().Sub(time.Unix(0, 0))) // unlike UnixNano, Sub does not overflow
	}
	q.search, err = parseSearch(req.GetSearch())
	return q, err
}

func (q *query) keeps(e *crdt.Event) bool {
	return e.UnixNano >= q.since && Filter{Scope: q.scope}.Keeps(e) && q.search.finds(e)
}

// sieve returns q as the store applies it, or nil if q wants every event of its sleds.
func (q *query) sieve() *store.Sieve {
	clauses := [][]string{q.scope.Stories(), q.scope.Labels(), q.scope.Projects()}
	if q.since == math.MinInt64 && q.search.phrase == nil && len(slices.Concat(clauses...)) == 0 {
		return nil
	}
	var needed [][]phrase // a wanted event has one phrase of each list
	if q.search.phrase != nil {
		needed = append(needed, clues([][]string{{q.search.text}}))
	}
	for _, values := range clauses {
		var texts [][]string
		for _, value := range values {
			texts = append(texts, literals(value, true))
		}
		needed = append(needed, clues(texts))
	}
	needed = slices.DeleteFunc(needed, func(choices []phrase) bool { return choices == nil })
	return &store.Sieve{Keeps: q.keeps, MayHold: func(records string) bool {
		for _, choices := range needed {
			if !slices.ContainsFunc(choices, func(p phrase) bool { return p.in(records) }) {
				return false
			}
		}
		return true
	}}
}

// clues takes the texts that each of some alternatives needs. It returns a phrase for each that must
// then be in one field, or nil if it has none to give. A slash may lie between a project and a story.
func clues(alternatives [][]string) (found []phrase) {
	for _, texts := range alternatives {
		parts := strings.Split(strings.Join(texts, "/"), "/")
		slices.Reverse(parts) // of two that are equally long, a story says more than a project
		longest := slices.MaxFunc(parts, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
		if longest == "" || len(found) == maxClues {
			return nil
		}
		found = append(found, newPhrase(longest))
	}
	return found
}

// search is a request's search text. The zero search finds every event.
type search struct {
	*phrase
	hasSlash bool
}

func parseSearch(text string) (search, error) {
	if err := fault.Text("search", text, model.MaxNote); err != nil || text == "" {
		return search{}, err
	}
	return search{new(newPhrase(text)), strings.Contains(text, "/")}, nil
}

// finds reports whether the text is in e's printed name, stages, label, note or agent.
func (s search) finds(e *crdt.Event) bool {
	if s.phrase == nil {
		return true
	}
	return s.in(e.Note) || s.in(e.Story) || s.in(e.Project) || s.in(e.From) || s.in(e.To) || s.in(e.Label) ||
		s.in(e.Agent) || s.hasSlash && s.in(model.PrintedName(e.Project, e.Story))
}

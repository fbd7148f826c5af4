package feed

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/search"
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
	text   string
	search search.Text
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
	q.text = req.GetSearch()
	q.search, err = parseSearch(q.text)
	return q, err
}

func (q *query) keeps(e *crdt.Event) bool {
	return e.UnixNano >= q.since && Filter{Scope: q.scope}.Keeps(e) && found(&q.search, e)
}

// sieve returns q as the store applies it, or nil if q wants every event of its sleds.
func (q *query) sieve() *store.Sieve {
	clauses := [][]string{q.scope.Stories(), q.scope.Labels(), q.scope.Projects()}
	if q.since == math.MinInt64 && q.text == "" && len(slices.Concat(clauses...)) == 0 {
		return nil
	}
	needed := [][]search.Text{clues([][]string{{q.text}})} // a wanted event has one text of each list
	for _, values := range clauses {
		var texts [][]string
		for _, value := range values {
			texts = append(texts, literals(value, true))
		}
		needed = append(needed, clues(texts))
	}
	needed = slices.DeleteFunc(needed, func(choices []search.Text) bool { return choices == nil })
	return &store.Sieve{Keeps: q.keeps, MayHold: func(records string) bool {
		for _, choices := range needed {
			if !slices.ContainsFunc(choices, func(t search.Text) bool { return t.In(records) }) {
				return false
			}
		}
		return true
	}}
}

// clues takes the texts that each of some alternatives needs. It returns for each a part that must
// then be in one field, or nil if it has none to give. A slash may lie between a project and a story.
func clues(alternatives [][]string) (parts []search.Text) {
	for _, texts := range alternatives {
		pieces := strings.Split(strings.Join(texts, "/"), "/")
		slices.Reverse(pieces) // of two that are equally long, a story says more than a project
		longest := slices.MaxFunc(pieces, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
		if longest == "" || len(parts) == maxClues {
			return nil
		}
		parts = append(parts, search.For(longest))
	}
	return parts
}

func parseSearch(text string) (search.Text, error) {
	return search.For(text), fault.Text("search", text, model.MaxNote)
}

// found reports whether a text is in e's printed name, stages, label, note or agent.
func found(text *search.Text, e *crdt.Event) bool {
	return text.InEvent(e.Project, e.Story, e.Note, e.From, e.To, e.Label, e.Agent)
}

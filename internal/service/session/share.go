package session

import (
	"slices"
	"sync"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
)

// sharedPages holds the pages that the calls of one frame have rendered. Sessions that have read equally
// far, as those that keep up with the log have, are then given one page between them. All calls of a frame
// arrived before any was answered, so none gets an older page than it could have read itself.
type sharedPages struct {
	mu    sync.Mutex
	pages []sharedPage
}

type sharedPage struct {
	plan  readPlan
	block assemble.Block
	// authors has the sessions whose events were read. Those may leave out their own, and so cannot share.
	authors []string
}

// maxSharedPages bounds the search, for frames in which every call differs.
const maxSharedPages = 8

// page is assemble.Page for a reading. A nil sharedPages shares nothing.
func (s *sharedPages) page(r *reading, opts assemble.Options) (assemble.Block, error) {
	if s == nil || len(opts.Mail) > 0 || r.backlog.Expired > 0 || len(r.backlog.Sources) == 0 {
		return assemble.Page(r.backlog.Sources, opts)
	}
	s.mu.Lock()
	pages := s.pages
	s.mu.Unlock()
	for i := range pages {
		if pages[i].suits(r.readPlan) {
			return pages[i].block, nil
		}
	}
	var authors []string
	opts.Keep = func(e *crdt.Event) bool {
		if e.Session != "" {
			authors = append(authors, e.Session)
		}
		return r.filter.Keeps(e)
	}
	block, err := assemble.Page(r.backlog.Sources, opts)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && len(s.pages) < maxSharedPages && !slices.Contains(authors, r.filter.NotBy) {
		s.pages = append(s.pages, sharedPage{r.readPlan, block, authors})
	}
	return block, err
}

func (p *sharedPage) suits(plan readPlan) bool {
	reader := plan.filter.NotBy
	plan.filter.NotBy, plan.filter.generation = p.plan.filter.NotBy, p.plan.filter.generation
	return p.plan.equal(&plan) && !slices.Contains(p.authors, reader)
}

package session

import (
	"context"
	"math"
	"time"

	"github.com/sledmesh/sledmesh/internal/model/entity"
)

// A session that is new, or whose home was retired, has no home of its own, and the first home takes
// it or gives it away. A call that does so holds one unit of Service.firstHome until the session is
// on disk. A move of the first home holds all of them.
const firstHomeUnits = math.MaxInt32

// newSessionWait is how long a session that is said to be new waits for the first home. It does not
// need the answer. But a first home that is near then knows of the session before its first reply, and
// can correct a caller that was wrong.
const newSessionWait = 40 * time.Millisecond

type startsHereKey struct{}

// startsHere marks a call whose caller says that the session is new, and starts on this node.
func startsHere(ctx context.Context, saysSo bool) context.Context {
	if !saysSo {
		return ctx
	}
	return context.WithValue(ctx, startsHereKey{}, true)
}

// mayStartHere reports whether the caller says that the session is new, and nothing shows otherwise.
func (t *Turn) mayStartHere(ctx context.Context) bool {
	return t.Term == 0 && ctx.Value(startsHereKey{}) != nil
}

// startHere makes this node the home of a new session, unless the first home soon names another.
// If the first home agrees too late, it records the same home and term as this node does.
func (t *Turn) startHere(ctx context.Context) {
	brief, cancel := context.WithTimeout(ctx, newSessionWait)
	defer cancel()
	if t.fetchFromHome(brief) != nil && t.Term == 0 {
		t.MoveHome(t.service.self())
	}
}

// isFirstHomeOf reports whether this node serves a session only because it is the first home.
func (s *Service) isFirstHomeOf(st *entity.State) bool {
	return st.Home != s.self() && s.homeOf(st) == s.self()
}

// PauseFirstHome waits for the calls that are giving sessions their first home here, and holds
// back further ones until resume is called.
func (s *Service) PauseFirstHome(ctx context.Context) (resume func(), err error) {
	for {
		// A call that has one table of claims may be waiting behind this pause for its second. So
		// let the waiting calls through now and then.
		attempt, cancel := context.WithTimeout(ctx, busyAfter)
		err := s.firstHome.Acquire(attempt, firstHomeUnits)
		cancel()
		if err == nil {
			return func() { s.firstHome.Release(firstHomeUnits) }, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

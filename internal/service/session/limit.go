package session

import (
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/scope"
)

// A session's receipts, transcript and summaries all repeat what it was told, and
// its marks cover all that it was told. So a caller that is limited to some sleds
// may use only a session whose marks, and whose scope, name no others.

func within(limit grant.Limit, st *store.State) bool {
	if limit == nil || !st.Exists {
		return true
	}
	sc := scopeOf(st)
	_, err := limit.Narrow(sc)
	return err == nil && sc.Sleds() != nil && limit.Covers(st.Marks)
}

func checkWithin(limit grant.Limit, id string, st *store.State) error {
	if within(limit, st) {
		return nil
	}
	return limit.Refuse("the session %q covers others, or has read them: use another session id", id)
}

// ReadWithin runs read, which reads a session without a Turn, and fails unless
// the session was within limit all the while.
func (s *Service) ReadWithin(limit grant.Limit, id string, read func() error) error {
	peek := func() (uint64, error) {
		st, err := s.feed.Store.Peek(store.SessionKey(id))
		if err != nil {
			return 0, err
		}
		return st.Generation, checkWithin(limit, id, &st)
	}
	if err := CheckID(id); err != nil {
		return err
	}
	before, err := peek()
	if err == nil {
		err = read()
	}
	if err != nil {
		return err
	}
	after, err := peek()
	if err == nil && after != before { // only a deletion takes marks away
		return fault.New(codes.Aborted, "the session %q was deleted during this call", id)
	}
	return err
}

// Commit writes the session.
func (t *Turn) Commit() error {
	if err := t.confine(); err != nil {
		return err
	}
	if err := t.Entity.Commit(); err != nil {
		return err
	}
	t.count()
	return nil
}

// confine gives a session that a limited caller makes that caller's sleds as its scope.
func (t *Turn) confine() error {
	if t.limit == nil || !t.Exists {
		return nil
	}
	sc, err := t.limit.Narrow(scopeOf(&t.State))
	if err != nil {
		return err
	}
	return t.setScope(sc)
}

func (t *Turn) setScope(sc scope.Scope) (err error) {
	t.Doc, err = t.Doc.Set(map[string][]byte{fieldScope: []byte(sc.String())})
	return err
}

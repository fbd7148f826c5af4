package session

import (
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/scope"
)

// within reports whether a caller that is limited to some sleds may use a session. The session's
// receipts, transcript and summaries repeat what it was told, and its marks cover all of that.
// So neither its marks nor its scope may name any other sled.

func within(limit grant.Limit, st *entity.State) bool {
	if limit == nil || !st.Exists {
		return true
	}
	sc := scopeOf(st)
	_, err := limit.Narrow(sc)
	return err == nil && sc.Sleds() != nil && limit.Covers(st.Marks)
}

func checkWithin(limit grant.Limit, id string, st *entity.State) error {
	if within(limit, st) {
		return nil
	}
	return limit.Refuse("the session %q covers others, or has read them: use another session id", id)
}

// ReadWithin runs read, which reads a session without a Turn, and fails unless
// the session was within limit all the while.
func (s *Service) ReadWithin(limit grant.Limit, id string, read func() error) error {
	peek := func() (uint64, error) {
		st, err := s.store.Peek(entity.SessionKey(id))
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
	if err == nil && after != before { // a deletion clears the marks, which could hide what read saw
		return fault.New(codes.Aborted, "the session %q was deleted during this call", id)
	}
	return err
}

// confine narrows the session's scope to the sleds of a limited caller, so that it stays within the limit.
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

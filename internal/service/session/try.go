package session

import (
	"context"
	"errors"
)

// A call may find, with the session locked, that it needs something which should not be done under
// that lock. It then fails and changes nothing. Try does what was needed, and runs the call again.

// maxLongReads is how often a call reads without the lock. If the session has moved on each time,
// the call keeps the lock for its next read, so that it ends.
const maxLongReads = 2

// errLeftAtHome ends a call that would create a session which it did not bring to this node.
var errLeftAtHome = errors.New("the session must be brought here before it is created")

type (
	ifExistsKey  struct{}
	longReadsKey struct{}
)

// longReads is what one call has read without the lock, or wants to.
type longReads struct {
	wanted readPlan
	done   *reading
	count  int
}

// IfExists marks a call that may well write nothing. A session that does not exist then stays with
// its home. Moving it would leave a record on every member that nobody could list or delete.
// Only under Try can such a call create the session.
func IfExists(ctx context.Context) context.Context {
	return context.WithValue(ctx, ifExistsKey{}, true)
}

func onlyIfExists(ctx context.Context) bool { return ctx.Value(ifExistsKey{}) == true }

// Try runs call, which opens the session with the context that it is given, and unlocks it again.
// It runs it again after a long read, or if it must create a session that IfExists had left at home.
func (s *Service) Try(ctx context.Context, id string, call func(context.Context) error) error {
	reads := &longReads{}
	ctx = context.WithValue(ctx, longReadsKey{}, reads)
	isReader, hasWaited := false, false
	for {
		err := call(ctx)
		if errors.Is(err, errLeftAtHome) {
			ctx = context.WithValue(ctx, ifExistsKey{}, false)
			continue
		}
		if !errors.Is(err, errLongRead) {
			return err
		}
		if !isReader {
			// One call at a time reads for a session, since it probably leaves little for the others.
			done := make(chan struct{})
			isReader, err = s.becomeReader(ctx, id, done, hasWaited)
			if err != nil {
				return err
			}
			if isReader {
				defer close(done)
				defer s.longReaders.Delete(id)
			}
			if !isReader || hasWaited {
				hasWaited = true
				continue // the session may have moved meanwhile
			}
		}
		if err := s.readLong(ctx, reads); err != nil {
			return err
		}
	}
}

// becomeReader makes a call the session's long reader, which must close done at its end. If there is
// one already, it waits for that one and reports false. With insist it waits for as many as it takes.
func (s *Service) becomeReader(ctx context.Context, id string, done chan struct{}, insist bool) (bool, error) {
	for {
		other, taken := s.longReaders.LoadOrStore(id, done)
		if !taken {
			return true, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return false, ctx.Err()
		}
		if !insist {
			return false, nil
		}
	}
}

func (s *Service) readLong(ctx context.Context, reads *longReads) error {
	reads.count++
	reads.done = &reading{readPlan: reads.wanted}
	return s.read(ctx, reads.done, unlimited)
}

// readLocked is read for a call that holds the session's lock.
func (s *Service) readLocked(ctx context.Context, q *Query, r *reading) error {
	if q.inFrame {
		r.shared = q.shared
		err := s.read(ctx, r, frameReads)
		if errors.Is(err, errLongRead) {
			return ErrDeclined
		}
		return err
	}
	reads, underTry := ctx.Value(longReadsKey{}).(*longReads)
	switch {
	case underTry && reads.done != nil && reads.done.equal(&r.readPlan):
		*r = *reads.done
		return nil
	case underTry && reads.count < maxLongReads:
		reads.wanted = r.readPlan
		return s.read(ctx, r, lockedReads)
	default:
		return s.read(ctx, r, unlimited)
	}
}

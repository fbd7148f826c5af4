package session

import (
	"context"
	"errors"
	"fmt"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

const (
	// maxHops bounds how often one call follows a session that others keep asking for too.
	maxHops = 256
	// handOverWait is how long a home waits for a session's lock. By then the asker has given up.
	handOverWait = 2 * replicate.HomeTimeout
)

// homeOf names the member that serves a session, as far as this node knows.
func (s *Service) homeOf(st *entity.State) string { return st.HomeAmong(s.roster.View()) }

func (s *Service) self() string { return s.roster.View().Self.Name }

// comeHome tries to make this node the session's home, and sets HomeErr if that fails.
// It returns an error only if the call cannot go on.
func (t *Turn) comeHome(ctx context.Context) error {
	t.HomeErr = t.fetchFromHome(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	// The home may have known of more sleds that the session has read.
	if err := checkWithin(t.limit, t.id, &t.State); err != nil {
		return errors.Join(t.Entity.Commit(), err)
	}
	return nil
}

// fetchFromHome asks the home for the session. A former home names its successor, which is asked next.
func (t *Turn) fetchFromHome(ctx context.Context) error {
	s := t.service
	if err := s.roster.View().CheckActive(); err != nil {
		return err
	}
	self := s.self()
	for range maxHops {
		home := s.homeOf(&t.State)
		if home == self {
			if t.Home != self { // the session is new, or its home was retired
				t.MoveHome(self)
			}
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err := t.ask(ctx, home); err != nil {
			return fmt.Errorf("the session's home is %q, and %w", home, err)
		}
		t.formerHome = home
		if t.Home == self {
			t.handedOver = t.State
		}
	}
	return fmt.Errorf("the session has moved %d times during this call", maxHops)
}

// ask asks one member for the session, and merges its answer.
func (t *Turn) ask(ctx context.Context, home string) error {
	s, term := t.service, t.Term
	// Once asked, the home gives the session away. So wait for its answer even if the caller has gone.
	theirs, err := s.peers.HandOver(context.WithoutCancel(ctx), home, t.Export(false))
	if err != nil {
		return err
	}
	if err := t.MergeCopy(theirs, s.store.MergeMarks); err != nil {
		return err
	}
	if t.Term == term && s.homeOf(&t.State) == home {
		return errors.New("its roster says otherwise")
	}
	return nil
}

// HandOver answers another member's request for a session. If this node is the home, it writes
// down that the asker is the home from now on. If not, the answer names the home that it knows of.
func (s *Service) HandOver(ctx context.Context, asker string, theirs *wire.Entity) (*wire.Entity, error) {
	key, err := entity.ParseKey(theirs.GetKey())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handOverWait)
	defer cancel()
	t, err := s.lock(ctx, key.ID())
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	if err := t.MergeCopy(theirs, s.store.MergeMarks); err != nil {
		return nil, err
	}
	giving := s.homeOf(&t.State) == s.self()
	if giving {
		t.MoveHome(asker)
	}
	if err := t.Commit(); err != nil {
		return nil, err
	}
	if giving {
		s.handedOver.Inc()
	}
	return t.Export(t.Doc.Hash() != theirs.GetSession().GetDocHash()), nil
}

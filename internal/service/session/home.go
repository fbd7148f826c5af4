package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

const (
	// maxHops bounds how often one call follows a session that others keep asking for too.
	maxHops = 256
	// busyAfter is how long a home waits for a session's lock before it answers that it is busy.
	// An asker of the first release takes a longer wait for silence.
	busyAfter = replicate.HomeTimeout - 50*time.Millisecond
	// maxBusy is how long a call waits for a busy home. One whose disk hangs stays busy for ever.
	maxBusy = 10 * time.Second
)

var errRostersDiffer = errors.New("its roster says otherwise")

// homeOf names the member that serves a session, as far as this node knows.
func (s *Service) homeOf(st *entity.State) string { return st.HomeAmong(s.roster.View()) }

func (s *Service) self() string { return s.roster.View().Self.Name }

// comeHome tries to make this node the session's home, and sets HomeErr if that fails.
// It returns an error only if the call cannot go on.
func (t *Turn) comeHome(ctx context.Context) error {
	// A node with a full disk could not serve the session, so it leaves the session where it is.
	if s := t.service; !t.deleting && s.homeOf(&t.State) != s.self() {
		if err := s.store.Full(); err != nil {
			return err
		}
	}
	t.HomeErr = t.service.roster.View().CheckActive()
	if t.HomeErr == nil && t.mayStartHere(ctx) {
		t.startHere(ctx)
	}
	if t.HomeErr == nil {
		t.HomeErr = t.fetchFromHome(ctx)
	}
	self := t.service.roster.View().Self
	if t.HomeErr != nil && self.OutboundOnly() && self.Active() && ctx.Err() == nil {
		home := t.service.homeOf(&t.State)
		// Hubs hear of changes first. One may have later marks, or know that the home has passed the session on.
		if err := t.copyFromHub(); err != nil {
			return err
		}
		if t.service.homeOf(&t.State) != home {
			t.HomeErr = t.fetchFromHome(ctx)
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	// The home may have known of more sleds that the session has read.
	if err := checkWithin(t.limit, t.id, &t.State); err != nil {
		return errors.Join(t.CommitHome(), err)
	}
	return nil
}

// onlyAtHubs reports whether this node is outbound-only, and knows nothing of the session.
func (t *Turn) onlyAtHubs() bool {
	return t.service.roster.View().Self.OutboundOnly() && t.Key().IsSession() && t.Blank()
}

// copyFromHub merges a hub's copy of the session, if one answers.
func (t *Turn) copyFromHub() error {
	theirs := t.service.peers.HubsCopy(t.Key())
	if theirs == nil {
		return nil
	}
	return t.MergeCopy(theirs, t.service.store.MergeMarks)
}

// fetchFromHome asks the home for the session. A former home names its successor, which is asked next.
// A home that is busy is asked again, for up to maxBusy.
func (t *Turn) fetchFromHome(ctx context.Context) error {
	s := t.service
	self, begun, kind := s.self(), time.Now(), t.Key().Kind()
	sameRosterAs := ""
	for hops := 0; hops < maxHops; {
		home := s.homeOf(&t.State)
		switch {
		case home != self:
		case t.Home == self:
			return nil
		case t.holdsFirstHome: // the session is new, or its home was retired
			t.MoveHome(self)
			return nil
		default:
			if err := s.firstHome.Acquire(ctx, 1); err != nil {
				return err
			}
			t.holdsFirstHome = true
			continue // the first home may have moved meanwhile
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		kept, err := t.ask(ctx, home)
		if errors.Is(err, errRostersDiffer) && home != sameRosterAs {
			// One of the two has yet to hear that the first home has moved, or that a member was retired.
			sameRosterAs, err = home, s.peers.ExchangeRosters(ctx, home)
		}
		if err != nil {
			return fmt.Errorf("the %s's home is %q, and %w", kind, home, err)
		}
		t.formerHome = home
		if t.Home == self {
			t.handedOver = t.State
		}
		if kept == wire.Kept_KEPT_ABSENT {
			t.leftAtHome = true
			return nil
		}
		if kept != wire.Kept_KEPT_BUSY {
			hops++
		} else if time.Since(begun) >= maxBusy {
			return fmt.Errorf("the %s's home is %q, and it has been busy for %v", kind, home, maxBusy)
		}
	}
	return fmt.Errorf("the %s has moved %d times during this call", kind, maxHops)
}

// ask asks one member for the session, and merges its answer.
func (t *Turn) ask(ctx context.Context, home string) (wire.Kept, error) {
	s, term := t.service, t.Term
	ask := &wire.HandOver{Session: t.Export(false), OnlyIfExists: !t.Exists && onlyIfExists(ctx)}
	if !t.mayStartHere(ctx) {
		// Once asked, the home gives the session away. So wait for its answer even if the caller has gone.
		ctx = context.WithoutCancel(ctx)
	}
	theirs, kept, err := s.peers.HandOver(ctx, home, ask)
	if err != nil || theirs == nil {
		return kept, err
	}
	if err := t.MergeCopy(theirs, s.store.MergeMarks); err != nil {
		return kept, err
	}
	if kept == wire.Kept_KEPT_UNSPECIFIED && t.Term == term && s.homeOf(&t.State) == home {
		return kept, errRostersDiffer
	}
	return kept, nil
}

// HandOver answers another member's request for a session. If this node is the home, it writes
// down that the asker is the home from now on. If not, the answer names the home that it knows of.
func (s *Service) HandOver(ctx context.Context, asker string, ask *wire.HandOver) (*wire.Entity, wire.Kept, error) {
	theirs := ask.GetSession()
	key, err := entity.ParseKey(theirs.GetKey())
	if err != nil {
		return nil, 0, err
	}
	waiting, cancel := context.WithTimeout(ctx, busyAfter)
	defer cancel()
	x, err := s.store.LockForPeer(waiting, key)
	if errors.Is(err, context.DeadlineExceeded) {
		// The lock's holder may itself be asking the asker, if an earlier answer was lost. The stored
		// session then tells the asker that it is the home already.
		stored, err := s.store.Export(key, true)
		return stored, wire.Kept_KEPT_BUSY, err
	}
	if err != nil {
		return nil, 0, err
	}
	defer x.Unlock()
	if err := x.MergeCopy(theirs, s.store.MergeMarks); err != nil {
		return nil, 0, err
	}
	giving := s.homeOf(&x.State) == s.self()
	if giving && x.Home != s.self() {
		if s.firstHome.Acquire(waiting, 1) != nil {
			stored, err := s.store.Export(key, true)
			return stored, wire.Kept_KEPT_BUSY, err
		}
		defer s.firstHome.Release(1)
		giving = s.homeOf(&x.State) == s.self() // the first home may have moved meanwhile
	}
	if giving && ask.GetOnlyIfExists() && !x.Exists {
		return x.Export(false), wire.Kept_KEPT_ABSENT, nil
	}
	if giving {
		x.MoveHome(asker)
	}
	if err := x.CommitHome(); err != nil {
		return nil, 0, err
	}
	if giving {
		s.handedOver.Inc()
	}
	return x.Export(x.Doc.Hash() != theirs.GetSession().GetDocHash()), 0, nil
}

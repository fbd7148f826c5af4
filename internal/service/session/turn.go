package session

import (
	"cmp"
	"context"
	"time"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
)

// Turn is one call's hold on a locked session. Changes last only if they are committed, and
// every Turn must be unlocked.
type Turn struct {
	*store.Entity
	// HomeErr says why the session could not be brought to this node. It is nil at the home.
	HomeErr error

	service *Service
	id      string
	limit   grant.Limit // the caller's
	// formerHome is the member that was last asked for the session in this turn, if any.
	formerHome string
	// handedOver is the session as it arrived from there.
	handedOver entity.State
	// leftAtHome says that the session does not exist, and that its home has therefore kept it.
	leftAtHome bool
	// holdsFirstHome says that the turn holds a unit of Service.firstHome.
	holdsFirstHome bool
	// deleting says that the call deletes the session, which even a full disk allows.
	deleting bool
	// told and flagged count events, and blocks with may_repeat, until the turn is committed.
	told, flagged int
}

// lock waits for a session's lock.
func (s *Service) lock(ctx context.Context, id string) (*Turn, error) {
	if err := CheckID(id); err != nil {
		return nil, err
	}
	x, err := s.store.Lock(ctx, entity.SessionKey(id))
	if err != nil {
		return nil, err
	}
	return s.begin(ctx, x)
}

// tryLock is lock, but fails with ErrDeclined if it would have to wait.
func (s *Service) tryLock(ctx context.Context, id string) (*Turn, error) {
	x, err := s.store.TryLock(entity.SessionKey(id))
	if err != nil {
		return nil, err
	}
	if x == nil {
		return nil, ErrDeclined
	}
	return s.begin(ctx, x)
}

// begin starts a turn on a locked session. If the caller may not use the session, or there is no
// memory for it, it unlocks it.
func (s *Service) begin(ctx context.Context, x *store.Entity) (*Turn, error) {
	t := &Turn{Entity: x, service: s, id: x.Key().ID(), limit: grant.LimitOf(ctx)}
	if err := cmp.Or(checkWithin(t.limit, t.id, &t.State), x.Charge(ctx)); err != nil {
		t.Unlock()
		return nil, err
	}
	return t, nil
}

// Open locks a session and makes this node its home, if its present home can be reached.
func (s *Service) Open(ctx context.Context, id string) (*Turn, error) {
	t, err := s.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := t.comeHome(ctx); err != nil {
		t.Unlock()
		return nil, err
	}
	return t, nil
}

// OpenClaims is OpenToEdit for a table of claims, which has a home just as a session has.
func (s *Service) OpenClaims(ctx context.Context, key entity.Key) (*Turn, error) {
	if err := s.roster.View().CheckActive(); err != nil {
		return nil, err
	}
	x, err := s.store.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	t := &Turn{Entity: x, service: s}
	if err := t.comeHome(ctx); err != nil {
		t.Unlock()
		return nil, err
	}
	return t, nil
}

// OpenToEdit is Open, but fails on a retired node, whose edits would reach nobody.
func (s *Service) OpenToEdit(ctx context.Context, id string) (*Turn, error) {
	if err := s.roster.View().CheckActive(); err != nil {
		return nil, err
	}
	return s.Open(ctx, id)
}

// OpenTranscript is OpenToEdit, and also fetches what this replica lacks of the session's
// transcript. If no member that is up has it, Behind stays true.
func (s *Service) OpenTranscript(ctx context.Context, id string) (*Turn, error) {
	const maxPulls = 2
	for pulls := 0; ; pulls++ {
		t, err := s.OpenToEdit(ctx, id)
		if err != nil || !t.Behind() || pulls == maxPulls {
			return t, err
		}
		err = t.Commit()
		t.Unlock()
		if err != nil {
			return nil, err
		}
		s.peers.PullTranscript(ctx, id, t.formerHome)
	}
}

// Behind reports whether some node has written more of the transcript than this one holds.
func (t *Turn) Behind() bool {
	if branches := t.Branches(); len(branches) > 0 {
		return branches[0].Compare(t.TranscriptTip) < 0
	}
	return t.TranscriptTip.Seq > 0
}

// Commit writes the session.
func (t *Turn) Commit() error {
	if err := t.beforeCommit(); err != nil {
		return err
	}
	if err := t.Entity.Commit(); err != nil {
		return err
	}
	t.countDelivered()
	return nil
}

// beforeCommit makes the session fit to be written, or says why it may not be.
func (t *Turn) beforeCommit() error {
	switch {
	case !t.Exists && t.Generation == t.Stored().Generation:
		t.Reset(t.Stored()) // a home alone is not worth a record; Unlock saves one that another member gave
		return nil
	case t.leftAtHome && t.Exists:
		return errLeftAtHome
	default:
		t.noteUse()
		return t.confine()
	}
}

// noteUse changes a session now and then while it is called. The member that runs the retention
// passes sees only changes, and a call that has no news makes no other.
func (t *Turn) noteUse() {
	pace := t.service.usePace()
	if !t.Exists || t.id == "" || pace == 0 {
		return
	}
	now := t.service.now()
	if now.Sub(time.Unix(t.UsedUnix, 0)).Abs() >= pace && t.service.store.Full() == nil {
		t.UsedUnix = max(now.Unix(), t.UsedUnix+1)
	}
}

// usePace is how often noteUse must change a session, or 0 if no policy removes sessions.
func (s *Service) usePace() (pace time.Duration) {
	policy := s.roster.View().Policy()
	if policy.GetMaxBytes() > 0 {
		pace = time.Minute
	}
	if age := time.Duration(policy.GetSessionsNanos()); age > 0 {
		pace = min(age/8, cmp.Or(pace, time.Hour))
	}
	return pace
}

// countDelivered adds the turn's blocks to the metrics. Call it once they are committed.
func (t *Turn) countDelivered() {
	t.service.delivered.Add(float64(t.told))
	t.service.flagged.Add(float64(t.flagged))
	t.told, t.flagged = 0, 0
}

// Unlock ends the turn.
func (t *Turn) Unlock() {
	// Save the new home even if the call fails. Otherwise each node thinks that the other has
	// the session. If this write fails too, repair brings the new term from the former home.
	if t.handedOver.Term > t.Stored().Term {
		t.Reset(t.handedOver)
		_ = t.CommitHome()
	}
	t.Entity.Unlock()
	if t.holdsFirstHome {
		t.service.firstHome.Release(1)
	}
}

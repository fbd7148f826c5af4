package work

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

const sweepInterval = time.Second

// Run tidies the tables whose home this node is, until stop is closed. It ends the claims that have
// lapsed or have lost to another, and agrees to the provisional ones that are left.
func (s *Service) Run(stop <-chan struct{}) {
	for {
		var tick <-chan time.Time
		for _, t := range s.tables.all() {
			tick = time.After(sweepInterval)
			if now := time.Now(); slices.ContainsFunc(t.entries, func(e *entry) bool { return e.unsettled(now) }) ||
				len(t.rivals) > 0 {
				if err := s.sweep(t.key); err != nil {
					s.opts.Logger.Debug("cannot tidy claims", "table", t.key.ID(), "error", err)
				}
			}
		}
		select {
		case <-tick:
		case <-s.tables.sweepDue:
		case <-stop:
			return
		}
	}
}

func (e *entry) unsettled(now time.Time) bool {
	if e.ended() {
		return e.tooOld(now)
	}
	return !e.live(now) || e.GetCertainty() != wire.Certainty_CERTAINTY_UNSPECIFIED
}

func (s *Service) sweep(key entity.Key) error {
	st, err := s.opts.Store.Peek(key)
	if v := s.opts.Roster.View(); err != nil || st.HomeAmong(v) != v.Self.Name {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), sweepInterval)
	defer cancel()
	x, err := s.open(ctx, key)
	if err != nil {
		return err
	}
	defer x.unlock()
	if x.away() {
		return x.turn.HomeErr
	}
	losers := x.losers(x.now)
	for _, e := range x.entries {
		if losers[e] != nil || e.unsettled(x.now) {
			s.settle(x, e, losers[e])
		}
	}
	return s.commit(x)
}

// settle ends a claim, removes it, or agrees to it. lostTo is the claim that wins over it, if any.
func (s *Service) settle(x *edit, e, lostTo *entry) {
	switch {
	case e.ended():
		x.removed = append(x.removed, e)
	case lostTo != nil && e.duplicates(lostTo):
		// Both sides of a partition renewed it. The other version stays, and must last as long as this one would.
		x.removed = append(x.removed, e)
		if !slices.Contains(x.removed, lostTo) {
			x.replace(lostTo).Renewal = e.GetRenewal() ^ lostTo.GetRenewal() ^ s.writer
		}
	case lostTo != nil:
		// The mail comes first, so that a crash cannot lose it. Its key keeps it from being logged twice.
		const text = "Stop working on %s. It was also claimed while the network was split, and %s holds it."
		if s.tellHolder(e, true, text, describe(e.Claim), holder(lostTo.Claim)) {
			x.replace(e).End = wire.ClaimEnd_CLAIM_END_LOST
			s.metrics.lost.Inc()
		}
	case slices.Contains(x.removed, e):
	case e.live(x.now):
		x.setStanding(x.replace(e), e)
	case slices.ContainsFunc(x.entries, func(v *entry) bool { return e.duplicates(v) && v.live(x.now) }):
		x.removed = append(x.removed, e)
	case x.taken(e):
		if s.tellHolder(e, false, "Your claim on %s lapsed, and another session has claimed it.", describe(e.Claim)) {
			x.removed = append(x.removed, e)
		}
	default:
		x.replace(e).End = wire.ClaimEnd_CLAIM_END_LAPSED
		s.metrics.lapsed.Inc()
	}
}

// tellHolder mails the session of a claim that it has lost it, once, and reports whether that is on disk.
func (s *Service) tellHolder(e *entry, wake bool, format string, args ...any) bool {
	part := xxhash.Sum64String(strings.Join(e.GetPaths(), "\n"))
	key := fmt.Sprintf("sledmesh/claim/%s/%d/%x", claimID(e.Claim), e.GetFence(), part)
	err := s.notify(e.GetSession(), key, fmt.Sprintf(format, args...), wake)
	if err != nil {
		s.opts.Logger.Warn("cannot tell a session that it has lost a claim", "session", e.GetSession(), "error", err)
	}
	return err == nil
}

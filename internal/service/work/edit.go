package work

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model/claim"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
)

const (
	// A table keeps its last maxEnded claims that ended in each way. Lapsed and lost ones are kept
	// for people to see. Released ones are kept only until their story's events have spread.
	maxEnded     = 64
	keepEnded    = 24 * time.Hour
	keepReleased = time.Minute
)

// edit is a locked table, and the changes that wait for commit. It must be unlocked.
type edit struct {
	*table
	turn    *session.Turn
	now     time.Time
	holds   func(*entry) bool
	removed []*entry
	added   []*wire.Claim
}

// open locks a table, and makes this node its home if it can.
func (s *Service) open(ctx context.Context, key entity.Key) (*edit, error) {
	turn, err := s.opts.Homes.OpenClaims(ctx, key)
	if err != nil {
		return nil, err
	}
	if turn.Claims != turn.Stored().Claims { // the former home knew more, and s.tables must have that too
		if err := turn.CommitHome(); err != nil {
			turn.Unlock()
			return nil, err
		}
	}
	x := &edit{table: s.tables.get(key), turn: turn, now: time.Now()}
	x.holds = x.holding(x.now)
	return x, nil
}

func (x *edit) unlock() {
	if x != nil {
		x.turn.Unlock()
	}
}

// away reports whether the table's home could not be reached.
func (x *edit) away() bool { return x != nil && x.turn.HomeErr != nil }

// find returns the entries that pass a test. A nil edit has none.
func (x *edit) find(test func(*entry) bool) (found []*entry) {
	if x != nil {
		for _, e := range x.entries {
			if test(e) {
				found = append(found, e)
			}
		}
	}
	return found
}

// replace removes e, and returns a copy that takes its place, for the caller to change.
func (x *edit) replace(e *entry) *wire.Claim {
	next := proto.CloneOf(e.Claim)
	x.removed, x.added = append(x.removed, e), append(x.added, next)
	return next
}

// removeOldEnded removes the ended claims that are no longer worth keeping.
func (x *edit) removeOldEnded() {
	ended := x.find((*entry).ended)
	slices.SortStableFunc(ended, func(a, b *entry) int { return b.seen.Compare(a.seen) })
	kept := map[wire.ClaimEnd]int{}
	x.added = slices.DeleteFunc(x.added, func(c *wire.Claim) bool {
		kept[c.GetEnd()]++
		return c.GetEnd() != wire.ClaimEnd_CLAIM_END_UNSPECIFIED && kept[c.GetEnd()] > maxEnded
	})
	for _, e := range ended {
		kept[e.GetEnd()]++
		if kept[e.GetEnd()] > maxEnded || e.tooOld(x.now) {
			x.removed = append(x.removed, e)
		}
	}
}

// tooOld reports whether an ended claim has been kept for long enough.
func (e *entry) tooOld(now time.Time) bool {
	if e.GetEnd() == wire.ClaimEnd_CLAIM_END_RELEASED {
		return now.Sub(e.seen) >= keepReleased
	}
	return e.ended() && now.Sub(e.seen) >= keepEnded
}

// commit writes the changes to some tables as one. It skips those that are nil.
func (s *Service) commit(edits ...*edit) error {
	var changed []*store.Entity
	for _, x := range edits {
		if x == nil || len(x.removed)+len(x.added) == 0 {
			continue
		}
		x.removeOldEnded()
		removed := make([]*wire.Claim, len(x.removed))
		for i, e := range x.removed {
			removed[i] = e.Claim
		}
		x.turn.Claims = claim.Edit(x.turn.Claims, s.writer, removed, x.added)
		x.turn.Exists = true
		changed = append(changed, x.turn.Entity)
	}
	return s.opts.Store.CommitAll(changed...)
}

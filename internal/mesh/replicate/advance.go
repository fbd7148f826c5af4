package replicate

import (
	"context"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// A session's marks name every sled that it has read from, and each of its receipts repeats them.
// So a link remembers what it last pushed of such a session, and then pushes only an advance: see
// entity.Base. A member that holds anything else asks for the whole session.

const (
	// longMarks is the size from which marks are worth remembering. That is about eight sleds.
	longMarks = 128
	// maxBases is how many sessions a link remembers.
	maxBases = 256
)

// bases is what a member was last sent of some sessions, by key.
type bases = *lru.Cache[string, entity.Base]

func newBases() bases {
	cache, _ := lru.New[string, entity.Base](maxBases) // fails only for a size below 1
	return cache
}

// pushBatch sends entities, as advances where it can.
func (l *link) pushBatch(ctx context.Context, batch []*wire.Entity, sent bases) error {
	push := &wire.Push{}
	var abridged []*wire.Entity
	for _, e := range batch {
		var advance *wire.Advance
		if base, ok := sent.Get(e.GetKey()); ok {
			advance = base.Abridge(e)
		}
		if advance == nil {
			push.Entities = append(push.Entities, e)
		} else {
			push.Advances, abridged = append(push.Advances, advance), append(abridged, e)
		}
	}
	pushed, err := l.push(ctx, push)
	if err != nil {
		return err
	}
	refused := slices.DeleteFunc(abridged, func(e *wire.Entity) bool {
		return pushed.GetTakesAdvances() && !slices.Contains(pushed.GetNeedsWhole(), e.GetKey())
	})
	for _, e := range batch {
		if pushed.GetTakesAdvances() && len(e.GetSession().GetMarks()) >= longMarks {
			sent.Add(e.GetKey(), entity.BaseOf(e.GetSession()))
		} else {
			sent.Remove(e.GetKey())
		}
	}
	if len(refused) > 0 {
		_, err = l.push(ctx, &wire.Push{Entities: refused})
	}
	return err
}

// expandAdvances returns the sessions that advances stand for, and the keys of those that must come whole.
func (r *Replicator) expandAdvances(advances []*wire.Advance) (sessions []*wire.Entity, needsWhole []string) {
	for _, advance := range advances {
		name := advance.GetSession().GetKey()
		var session *wire.Entity
		if own, err := r.export(name, false); err == nil { // the whole session meets any error again
			session = entity.BaseOf(own.GetSession()).Expand(advance)
		}
		if session == nil {
			needsWhole = append(needsWhole, name)
		} else {
			sessions = append(sessions, session)
		}
	}
	return sessions, needsWhole
}

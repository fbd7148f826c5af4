package replicate

import (
	"cmp"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/entity"
)

const (
	// tidyInterval is how often the first home looks after ephemeral members. It forgets none that has been
	// retired for less, so that the member itself has time to hear of that.
	tidyInterval = 10 * time.Second
	// abandonedAfter is how long an ephemeral member may be down before it is retired.
	abandonedAfter = time.Hour
	// maxDeparted is how many retired ephemeral members stay on the roster while their events do.
	maxDeparted = 16
)

// tidyLoop keeps ephemeral members from piling up, while this node is the first home.
func (r *Replicator) tidyLoop() {
	var downSince map[string]time.Time // by adoption id
	var departed map[string]bool       // at the last pass
	for sleep(r.ctx, tidyInterval, nil) {
		if v := r.Roster.View(); v.FirstHome() != v.Self.Name {
			downSince, departed = nil, nil
			continue
		}
		downSince = r.retireAbandoned(downSince)
		departed = r.forgetDeparted(departed)
	}
}

// retireAbandoned retires the ephemeral members that were killed. It returns since when the others have been down.
func (r *Replicator) retireAbandoned(before map[string]time.Time) (downSince map[string]time.Time) {
	downSince = map[string]time.Time{}
	for _, l := range r.allLinks() {
		m := l.peer()
		if !m.Ephemeral || l.isUp() {
			continue
		}
		downSince[m.ID] = cmp.Or(before[m.ID], time.Now())
		if time.Since(downSince[m.ID]) >= abandonedAfter {
			r.Logger.Warn("retiring an ephemeral sled that has stayed down", "sled", m.Name, "for", abandonedAfter)
			r.leaveToRepair(l, r.Retire(r.ctx, m.Name))
		}
	}
	return downSince
}

// forgetDeparted deletes retired ephemeral members from the roster, if they were retired at the last pass too.
// It returns those that are retired now.
func (r *Replicator) forgetDeparted(before map[string]bool) (now map[string]bool) {
	departed := r.Roster.View().Departed()
	now = map[string]bool{}
	var due []roster.Member
	for i, m := range departed {
		now[m.ID] = true
		if before[m.ID] && (i < len(departed)-maxDeparted || !r.hasEvents(m.Name)) {
			due = append(due, m)
		}
	}
	if len(due) == 0 {
		return now
	}
	var workers errgroup.Group
	workers.SetLimit(mergeWorkers)
	for _, m := range due {
		workers.Go(func() error { return r.noteLeft(m.Name) })
	}
	err := workers.Wait()
	if err == nil {
		err = r.Roster.Forget(due)
	}
	if err != nil && r.ctx.Err() == nil {
		r.Logger.Debug("cannot forget retired ephemeral sleds", "error", err)
	}
	return now
}

func (r *Replicator) hasEvents(sled string) (has bool) {
	r.Store.View(func(logs map[string]*crdt.Log) { has = logs[sled].Len() > 0 })
	return has
}

// noteLeft records that a name stays gone when the roster no longer lists it.
func (r *Replicator) noteLeft(name string) error {
	x, err := r.Store.Lock(r.ctx, entity.LeftKey(name))
	if err != nil {
		return err
	}
	defer x.Unlock()
	x.Exists = true
	return x.Commit()
}

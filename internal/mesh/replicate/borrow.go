package replicate

import (
	"slices"
	"strings"
	"sync"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// A table of claims is decided at its home, and everyone on its project needs it. If it stayed
// with a laptop that was then closed, every claim would be provisional until the laptop returned.
// So a spoke only borrows a table. It makes a hub the home again as soon as the call has ended.

// borrowed is the tables of claims whose home a spoke may be.
type borrowed struct {
	mu   sync.Mutex
	keys map[entity.Key]bool
	due  chan struct{}
}

func (r *Replicator) noteBorrowed(key entity.Key) {
	if !strings.HasPrefix(string(key), string(entity.AllClaims)) {
		return
	}
	r.borrowed.mu.Lock()
	defer r.borrowed.mu.Unlock()
	r.borrowed.keys[key] = true
	signal(r.borrowed.due)
}

// homedAt returns the stored entities that name a sled as their home.
func (r *Replicator) homedAt(name string) (keys []entity.Key, err error) {
	err = r.Store.EachRecord(func(key entity.Key, record *wire.SessionState) {
		if record.GetHome() == name {
			keys = append(keys, key)
		}
	})
	return keys, err
}

// returnClaims gives back each borrowed table, whenever a hub is there to take it.
func (r *Replicator) returnClaims() {
	served, err := r.homedAt(r.Store.Name())
	for _, key := range served {
		r.noteBorrowed(key)
	}
	if err != nil {
		r.Logger.Warn("cannot look for tables of claims to give back to a hub", "error", err)
	}
	for r.ctx.Err() == nil {
		peersChanged, hubs := r.Changed(), r.hubs()
		if i := slices.IndexFunc(hubs, (*link).takesData); i >= 0 {
			r.borrowed.mu.Lock()
			keys := r.borrowed.keys
			r.borrowed.keys = map[entity.Key]bool{}
			r.borrowed.mu.Unlock()
			for key := range keys {
				r.leaveToRepair(hubs[i], r.giveBack(key, hubs[i].peer().Name))
			}
		}
		await(r.ctx, peersChanged, r.borrowed.due)
	}
}

// giveBack makes a hub the home of a table or session, if this node is its home. The push of that change tells the hub.
func (r *Replicator) giveBack(key entity.Key, hub string) error {
	x, err := r.Store.LockForPeer(r.ctx, key)
	if err != nil {
		return err
	}
	defer x.Unlock()
	if x.Home != r.Store.Name() {
		return nil
	}
	x.MoveHome(hub)
	return x.CommitHome()
}

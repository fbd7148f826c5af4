package replicate

import (
	"context"
	"sync/atomic"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// searches tracks the runs that some marks have named and this replica lacks. r.mu guards it.
type searches struct {
	running map[sledRun]chan struct{} // closed when the members have answered
	lost    map[sledRun]bool
	roster  uint64 // the hash of the roster for which lost holds
}

type sledRun struct {
	sled string
	run  uint64
}

const (
	maxSearches = 64
	maxLost     = 4096
)

// RunLost reports whether every hub, and the sled that logged a run, has said that it lacks the run. If that
// is not known yet, it starts a search and waits for it until ctx ends. The search then goes on in the background.
func (r *Replicator) RunLost(ctx context.Context, sled string, run uint64) bool {
	key := sledRun{sled, run}
	s := &r.searches
	v := r.Roster.View()
	if !v.Self.Active() {
		return false // no member would answer it
	}
	r.mu.Lock()
	if s.roster != v.Hash {
		s.roster = v.Hash
		clear(s.lost)
	}
	if s.lost[key] || s.running[key] != nil || len(s.running) >= maxSearches || r.ctx.Err() != nil {
		defer r.mu.Unlock()
		return s.lost[key]
	}
	if s.running == nil {
		s.running = map[sledRun]chan struct{}{}
		s.lost = map[sledRun]bool{}
	}
	done := make(chan struct{})
	s.running[key] = done
	r.wg.Go(func() { r.search(key, v.Hash, done) })
	r.mu.Unlock()

	sleep(ctx, helloTimeout, done)
	r.mu.Lock()
	defer r.mu.Unlock()
	return s.lost[key]
}

// search asks for a run, and repairs from any member that has it. It does not ask the spokes of other
// sleds, since one of those is nearly always away.
func (r *Replicator) search(key sledRun, rosterHash uint64, done chan struct{}) {
	var mayExist atomic.Bool
	log := &wire.Log{Sled: key.sled}
	r.followRoster()
	r.eachLink(func(l *link) {
		if m := l.peer(); m.OutboundOnly() && m.Name != key.sled {
			return
		}
		seg, err := l.fetch(r.ctx, log, key.run, 0)
		if seg != nil {
			l.helloSoon()
		}
		if seg == nil && err == nil {
			err = l.greet(r.ctx) // it may know of a member that this node does not
		}
		if seg != nil || err != nil {
			mayExist.Store(true)
		}
	})
	s := &r.searches
	if !mayExist.Load() && r.Roster.View().Hash == rosterHash {
		r.mu.Lock()
		if len(s.lost) >= maxLost {
			clear(s.lost)
		}
		s.lost[key] = true
		r.mu.Unlock()
		r.changed.Fire()
	}
	close(done)
	sleep(r.ctx, busyInterval/4, nil) // however many calls name the run, ask no more often than this
	r.mu.Lock()
	delete(s.running, key)
	r.mu.Unlock()
}

package replicate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
)

// These methods say what the other members have, for a caller that is about to remove data.

// Reaches reports whether a name belongs to another member that is up.
func (r *Replicator) Reaches(name string) bool {
	l := r.linkNamed(name)
	return l != nil && l.isUp()
}

// Copies returns marks that cover the events which some other active member last said that it holds.
func (r *Replicator) Copies() crdt.Marks {
	furthest := map[sledRun]uint64{}
	note := func(sled string, tip crdt.Pos) {
		furthest[sledRun{sled, tip.Run}] = max(furthest[sledRun{sled, tip.Run}], tip.Seq)
	}
	for _, l := range r.allLinks() {
		l.mu.Lock()
		logs, acked := l.report.logs, l.acked
		l.mu.Unlock()
		note(r.Store.Name(), acked)
		for sled, h := range logs {
			for _, tip := range h.tips {
				note(sled, tip)
			}
		}
	}
	marks := crdt.Marks{}
	for at, seq := range furthest {
		if seq > 0 {
			marks[at.sled] = append(marks[at.sled], crdt.Pos{Run: at.run, Seq: seq})
		}
	}
	return marks
}

// ClockAhead is how far this node's clock is ahead of the clocks of all the members that are up.
func (r *Replicator) ClockAhead() time.Duration {
	var leads []time.Duration
	for _, l := range r.allLinks() {
		if status := l.connectionStatus(); status.Up {
			leads = append(leads, -status.Skew)
		}
	}
	if leads == nil {
		return 0
	}
	return max(slices.Min(leads), 0)
}

// PullLatest merges the copies of some entities that the hubs and some other members have. It names
// those that have answered.
func (r *Replicator) PullLatest(ctx context.Context, keys []entity.Key, others []string) (answered []string) {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = string(key)
	}
	var mu sync.Mutex
	r.eachLink(func(l *link) {
		m := l.peer()
		if m.OutboundOnly() && !slices.Contains(others, m.Name) || l.cutOff() || l.pullKeys(ctx, names) != nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		answered = append(answered, m.Name)
	})
	return answered
}

// Unerased names the members that are not known to have erased the text of the redactions with a digest.
func (r *Replicator) Unerased(digest uint64) (up, others []string) {
	for _, l := range r.allLinks() {
		switch status := l.withHearsay(l.connectionStatus()); {
		case status.Erased == digest:
		case status.Up:
			up = append(up, l.peer().Name)
		default:
			others = append(others, l.peer().Name)
		}
	}
	return up, others
}

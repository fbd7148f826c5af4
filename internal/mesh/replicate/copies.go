package replicate

import (
	"context"

	"github.com/sledmesh/sledmesh/crdt"
)

// WaitCopies waits until n members, this node included, hold its log up to each of tips, or until
// ctx ends. It returns how many do. Only the progress of a member that lacks the events wakes it.
func (r *Replicator) WaitCopies(ctx context.Context, tips []crdt.Pos, n int) int {
	progress := make(chan struct{}, 1)
	defer func() {
		for _, l := range *r.links.Load() {
			l.setCopyWaiter(progress, false)
		}
	}()
	for asked := false; ; asked = true {
		linksChanged, copies := r.changed.Next(), 1
		for _, l := range *r.links.Load() {
			l.setCopyWaiter(progress, true)
			switch {
			case l.holds(tips):
				l.setCopyWaiter(progress, false)
				copies++
			case asked:
			case l.willPush(tips):
				signal(l.hurry)
			default:
				l.helloSoon()
			}
		}
		if copies >= n {
			return copies
		}
		select {
		case <-progress:
		case <-linksChanged:
		case <-ctx.Done():
			return copies
		case <-r.ctx.Done():
			return copies
		}
	}
}

func (l *link) setCopyWaiter(progress chan struct{}, waits bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if waits {
		l.copyWaiters[progress] = true
	} else {
		delete(l.copyWaiters, progress)
	}
}

// signalCopyWaiters is called with l.mu held.
func (l *link) signalCopyWaiters() {
	for progress := range l.copyWaiters {
		signal(progress)
	}
}

func (l *link) noteAcked(head crdt.Pos) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.acked = head
	l.signalCopyWaiters()
}

// willPush reports whether pushes alone will bring the member these events.
func (l *link) willPush(tips []crdt.Pos) bool {
	return len(tips) == 1 && tips[0].Run == l.r.Store.OwnHead().Run
}

// holds reports whether the member is known to hold these events of this node's log.
func (l *link) holds(events []crdt.Pos) bool {
	sled := l.r.Store.Name()
	l.mu.Lock()
	tips := append([]crdt.Pos{l.acked}, l.report.logs[sled].tips...)
	if l.acked.Seq == 0 {
		tips = tips[1:]
	}
	l.mu.Unlock()
	all := true
	l.r.Store.View(func(logs map[string]*crdt.Log) {
		for _, at := range events {
			all = all && logs[sled].Covers(tips, at)
		}
	})
	return all
}

package replicate

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// copyPatience is how long WaitCopies counts on the members that it has asked, before it asks more.
const copyPatience = 250 * time.Millisecond

// WaitCopies waits until n members, this node included, hold its log up to each of tips, or until
// ctx ends. It returns how many do. Only the progress of a member that lacks the events wakes it.
func (r *Replicator) WaitCopies(ctx context.Context, tips []crdt.Pos, n int) int {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w := &copyWait{r: r, tips: tips, progress: make(chan struct{}, 1)}
	defer func() {
		for _, l := range r.hubs() {
			l.setCopyWaiter(w.progress, false)
		}
	}()
	var overdue <-chan time.Time
	if r.spoke || r.hasSpokes() {
		overdue = time.Tick(copyPatience)
	}
	for asked := false; ; asked = true {
		linksChanged := r.changed.Next()
		copies, coming := w.count(!asked)
		if copies >= n {
			return copies
		}
		w.pollOthers(ctx, n-copies-coming)
		select {
		case <-w.progress:
		case <-linksChanged:
		case <-overdue:
			w.pollOthers(ctx, n-copies)
		case <-ctx.Done():
			return copies
		case <-r.ctx.Done():
			return copies
		}
	}
}

// copyWait is one call of WaitCopies.
type copyWait struct {
	r        *Replicator
	tips     []crdt.Pos
	progress chan struct{}
	// polled has the members that this node does not push to and has begun to ask, and whether they have the events.
	polled map[*link]*atomic.Bool
}

// count returns how many members hold the events, and how many more should soon. With prompt it hurries the hubs.
func (w *copyWait) count(prompt bool) (copies, coming int) {
	copies = 1
	for _, l := range w.r.hubs() {
		if w.polled[l] != nil {
			continue
		}
		l.setCopyWaiter(w.progress, true)
		if l.holds(w.tips) {
			l.setCopyWaiter(w.progress, false)
			copies++
			continue
		}
		if l.takesData() {
			coming++
		}
		if prompt && l.willPush(w.tips) {
			signal(l.hurry)
		} else if prompt {
			l.helloSoon()
		}
	}
	for l, holds := range w.polled {
		if holds.Load() {
			copies++
		} else if l.mayGetRelay() {
			coming++
		}
	}
	return copies, coming
}

// pollOthers begins to ask up to wanted more members, of those that get the events through a relay.
func (w *copyWait) pollOthers(ctx context.Context, wanted int) {
	for _, l := range *w.r.links.Load() {
		if wanted <= 0 {
			return
		}
		pushedTo := l.kind == hubToHub || l.kind == spokeToHub && (!l.is(down) || l.holds(w.tips))
		if pushedTo || w.polled[l] != nil || !l.mayGetRelay() {
			continue
		}
		if w.polled == nil {
			w.polled = map[*link]*atomic.Bool{}
		}
		holds := &atomic.Bool{}
		w.polled[l] = holds
		wanted--
		w.r.spawn(func() {
			holds.Store(l.poll(ctx, w.tips))
			signal(w.progress)
		})
	}
}

func (l *link) mayGetRelay() bool {
	status := l.withHearsay(l.connectionStatus())
	return status.Up && !status.DiskFull
}

// poll asks the member for events of this node's log until it has them all, and reports false if ctx ends first.
func (l *link) poll(ctx context.Context, events []crdt.Pos) bool {
	var retry backoff
	for len(events) > 0 {
		seg, _ := l.fetch(ctx, &wire.Log{Sled: l.r.Store.Name()}, events[0].Run, events[0].Seq)
		if len(seg.GetRecords()) > 0 {
			events = events[1:]
		} else if !sleep(ctx, retry.next(), nil) {
			return false
		}
	}
	return true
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

package feed

import (
	"sync"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/platform/wake"
	"github.com/sledmesh/sledmesh/scope"
)

// waiters is the callers of Wait that are blocked. It is safe for concurrent use.
type waiters struct {
	firstAdded wake.Signal

	mu sync.Mutex
	// dispatched covers the events that have been checked against the waiters.
	dispatched crdt.Marks
	groups     map[string]*group // by the text of their scope
	index      scopeIndex[*group]
}

// group is the waiters that have the same scope.
type group struct {
	scopeText string
	scope     scope.Scope
	keys      []indexKey
	members   map[*waiter]struct{}
}

type waiter struct {
	filter Filter
	woken  chan struct{}
	// group is nil once the waiter is out of the index. skipped then covers events that were not for it.
	group   *group
	skipped crdt.Marks
}

func newWaiters() *waiters { return &waiters{groups: map[string]*group{}} }

func (ws *waiters) empty() bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return len(ws.groups) == 0
}

// add returns a waiter that is woken by the first event for it which is dispatched from now on.
// The caller must itself look at all the events that the logs hold when add returns.
func (ws *waiters) add(filter Filter, heads func() crdt.Marks) *waiter {
	text := filter.Scope.String()
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if len(ws.groups) == 0 { // nothing is dispatched while nobody waits
		ws.dispatched = heads()
		ws.firstAdded.Fire()
	}
	g := ws.groups[text]
	if g == nil {
		g = &group{scopeText: text, scope: filter.Scope, members: map[*waiter]struct{}{}}
		g.keys = ws.index.add(filter.Scope, g)
		ws.groups[text] = g
	}
	w := &waiter{filter: filter, woken: make(chan struct{}), group: g}
	g.members[w] = struct{}{}
	return w
}

// remove ends a wait, and returns marks that cover no event for the waiter since it was added. w may be nil.
func (ws *waiters) remove(w *waiter) (skipped crdt.Marks) {
	if w == nil {
		return nil
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w.group != nil {
		ws.wake(w)
	}
	return w.skipped
}

func (ws *waiters) wake(w *waiter) {
	g := w.group
	w.group, w.skipped = nil, ws.dispatched
	close(w.woken)
	delete(g.members, w)
	if len(g.members) == 0 {
		delete(ws.groups, g.scopeText)
		ws.index.remove(g.keys, g)
	}
}

// dispatch has readBatch read some new events, and wakes the waiters that they are for. If the
// events cannot be read it wakes them all, so that each meets the error if it concerns its sleds.
func (ws *waiters) dispatch(
	readBatch func(after crdt.Marks, visit func(*crdt.Event)) (crdt.Marks, error),
) (events, woken int) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	end, err := readBatch(ws.dispatched, func(e *crdt.Event) {
		events++
		if e.Mail != nil {
			return
		}
		ws.index.each(e, func(g *group) {
			if !g.scope.HasSled(e.Sled) || !g.scope.Matches(e.Project, e.Story, e.Label) {
				return
			}
			for w := range g.members {
				if !w.filter.isOwn(e) {
					ws.wake(w)
					woken++
				}
			}
		})
	})
	if err != nil {
		for _, g := range ws.groups {
			for w := range g.members {
				ws.wake(w)
			}
		}
	}
	ws.dispatched = end
	return events, woken
}

package sim

import (
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
)

// A caller with a cursor may be given a flagged repeat in only one case: it has read from a run that no member on the
// answering node's roster holds. This file decides that from the simulated disks, not from what the node believes.

// lossRecord is the last time that a node needed a run, and no member on its roster held it.
type lossRecord struct {
	tick       int
	rosterHash uint64
}

// noteIfLost records which of runs no member on p's roster holds now. w.mu is held.
func (w *world) noteIfLost(p *process, runs ...runID) {
	if !p.ready || p.dead {
		return
	}
	view := p.Roster.View()
	if !view.Self.Active() {
		return // a retired node has no members to ask, and must wait
	}
	for _, run := range runs {
		if !w.holds(p.machine, run) && !w.peerHolds(view, run) {
			p.lostRuns[run] = lossRecord{tick: w.history.tick(), rosterHash: view.Hash}
		}
	}
}

func (w *world) holds(m *machine, run runID) bool {
	if m.disk.held[run] == 0 {
		w.observe(m.process)
	}
	return m.disk.held[run] > 0
}

// peerHolds reports whether one of the other active members in view holds a run, whether it is up or down.
// Of the outbound-only members only the one that logged the run counts.
// A copied disk gives two machines one key. The member is then the one at the host that view lists.
func (w *world) peerHolds(view *roster.View, run runID) bool {
	for _, peer := range view.Peers() {
		if peer.OutboundOnly() && w.ownerHolds(peer, run) {
			return true
		}
		host, err := hostOf(peer.PeerAddress)
		if err != nil {
			continue
		}
		if m := w.machines[host]; peer.Key.Equal(m.disk.key) && w.holds(m, run) {
			return true
		}
	}
	return false
}

// watchLostRuns is called when a call begins, with the runs that its marks name. Call the function that it
// returns when the call ends, with any further runs. It gives those that the node was entitled to take for lost.
//
// A node remembers that a run is lost until its roster changes. So a run also counts if it was
// lost when the node needed it earlier, under the same roster, and the node has not got it since.
// docs/guarantees.md lists this among the limits.
func (w *world) watchLostRuns(p *process, runs []runID) func(more []runID) map[runID]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	began := w.history.tick()
	w.noteIfLost(p, runs...)
	lost := map[runID]bool{}
	for run, record := range p.lostRuns {
		if record.rosterHash == p.Roster.View().Hash && !w.holds(p.machine, run) {
			lost[run] = true
		}
	}
	return func(more []runID) map[runID]bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.noteIfLost(p, runs...)
		w.noteIfLost(p, more...)
		for run, record := range p.lostRuns {
			if record.tick > began {
				lost[run] = true
			}
		}
		return lost
	}
}

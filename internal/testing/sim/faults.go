package sim

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/sledmesh/sledmesh/internal/store"
)

// class says which row of the promises in docs/guarantees.md a fault falls under.
type class int

const (
	harmless class = iota // every promise holds
	outage                // a partition or a crash: repeats are flagged
	dataLoss              // the cluster may forget what a disk held: repeats may be unflagged
	recovery              // not a fault, but the end of an outage
)

type fault struct {
	name   string
	class  class
	weight int
	// apply returns what it did, or "" if there was no machine to do it to.
	apply func(*world, step) string
}

var faults = []*fault{
	{"clock", harmless, 3, (*world).jumpClock},
	{"adopt", harmless, 1, (*world).adopt},
	{"partition", outage, 4, (*world).partition},
	{"one-way", outage, 2, (*world).cutOneWay},
	{"lossy", outage, 2, (*world).loseMessages},
	{"slow", outage, 2, (*world).delayMessages},
	{"crash", outage, 2, (*world).crash},
	{"crash-at-step", outage, 3, func(w *world, s step) string { return w.setDiskFault(s, false) }},
	{"blackout", outage, 1, (*world).blackout},
	{"disk-error", outage, 2, func(w *world, s step) string { return w.setDiskFault(s, true) }},
	{"disk-full", outage, 1, (*world).fillDisk},
	{"move", outage, 1, (*world).move},
	{"restore", dataLoss, 4, (*world).restore},
	{"copy", dataLoss, 2, (*world).copyDisk},
	{"wipe", dataLoss, 2, (*world).wipe},
	{"retire", dataLoss, 1, (*world).retire},
	{"reconnect", recovery, 3, (*world).reconnect},
	{"restart", recovery, 5, (*world).restart},
}

func (w *world) apply(s step) {
	if did := s.fault.apply(w, s); did != "" {
		w.logf("-- %s: %s", s.fault.name, did)
		w.count(s.fault.name)
	}
}

// trustedMember returns a running hub other than m that an operator can trust to change the roster.
func (w *world) trustedMember(n int, m *machine) *machine {
	return w.pick(n, func(e *machine) bool {
		return e != m && e.serving() && !e.everRetired && e.twin == nil && !e.ephemeral && !e.outboundOnly
	})
}

func (s step) cut() cut { return []cut{silent, refused}[s.strength%2] }

// unsyncedPercent is how much unsynced data survives a crash: none or part in a power cut, all after kill -9.
func (s step) unsyncedPercent() int { return []int{0, 0, 50, 100}[s.variant%4] }

func (w *world) jumpClock(s step) string {
	m := w.machines[s.target%len(w.machines)]
	by := []time.Duration{0, time.Minute, -time.Hour, 365 * 24 * time.Hour}[s.strength%4]
	m.skew.Store(int64(by))
	return fmt.Sprintf("%v is off by %v", m, by)
}

func (w *world) partition(s step) string {
	side := 1 + s.target%(1<<len(w.machines)-2)
	w.split(side, s.cut())
	return fmt.Sprintf("hosts %05b from the rest, %v", side, s.cut())
}

func (w *world) cutOneWay(s step) string { return w.spoilLink(s, condition{cut: s.cut()}) }

func (w *world) loseMessages(s step) string {
	return w.spoilLink(s, condition{lossPercent: 20 + s.strength})
}

func (w *world) delayMessages(s step) string {
	return w.spoilLink(s, condition{delay: time.Duration(s.strength+1) * 10 * time.Millisecond})
}

// spoilLink sets the condition of one direction between two machines.
func (w *world) spoilLink(s step, c condition) string {
	from := w.machines[s.target%len(w.machines)]
	to := w.pick(s.variant, func(m *machine) bool { return m != from })
	w.setLink(from.host, to.host, c)
	return fmt.Sprintf("%v to %v %+v", from, to, c)
}

func (w *world) reconnect(step) string {
	w.split(0, open)
	return "every link works"
}

func (w *world) crash(s step) string {
	m := w.pick(s.target, (*machine).running)
	if m == nil {
		return ""
	}
	w.kill(m, s.unsyncedPercent())
	return m.String()
}

func (w *world) blackout(s step) string {
	for _, m := range w.machines {
		w.kill(m, s.unsyncedPercent())
	}
	time.Sleep(beat)
	return w.restart(s)
}

// setDiskFault has a later write or sync crash the machine, or return an error.
func (w *world) setDiskFault(s step, returnsError bool) string {
	m := w.pick(s.target, (*machine).running)
	if m == nil {
		return ""
	}
	operations := 1 + s.strength%12
	f := crashAfter(operations, s.unsyncedPercent())
	f.returnsError = returnsError
	m.process.diskFault.Store(f)
	return fmt.Sprintf("%v, in %d operations", m, operations)
}

func (w *world) fillDisk(s step) string {
	m := w.machines[s.target%len(w.machines)]
	m.disk.full.Store(true)
	return m.String()
}

// restart does what a supervisor and an operator would: it starts what is down,
// frees disks, and tries the joins again. Some starts crash part-way through
// recovery, and sometimes the retired sleds are brought back.
func (w *world) restart(s step) string {
	for _, m := range w.machines {
		m.disk.full.Store(false)
		if s.strength%3 == 0 {
			w.start(m, crashAfter(1+s.variant, s.target%2*50))
		}
		w.start(m, nil)
	}
	for _, m := range w.machines {
		if m.retired && !m.gone && s.strength%4 == 1 {
			w.rosterChanges++
			w.locked(func() { m.retired, m.joined = false, false })
		}
		if !m.joined {
			w.tryJoin(m, s.variant)
		}
	}
	return "all run"
}

// move restarts a machine at a new address.
func (w *world) move(s step) string {
	m := w.machines[s.target%len(w.machines)]
	if w.copyMachine() != nil {
		w.rosterChanges++ // a copy may be the only one to learn the new address
	}
	w.kill(m, 100)
	w.locked(func() { m.port++ })
	w.start(m, nil)
	w.followHub(m)
	return m.String() + " " + m.address()
}

// tryJoin has m join through the n-th trusted member. Only in the storm may that fail.
func (w *world) tryJoin(m *machine, n int) {
	via := w.trustedMember(n, m)
	if via == nil {
		return
	}
	if err := w.join(m, via); w.phase != storm {
		w.must("join", err)
	}
}

// adopt adds a sled that has a history of its own.
func (w *world) adopt(s step) string {
	if len(w.machines) == maxMachines {
		return ""
	}
	if w.phase == storm {
		w.rosterChanges++
	}
	m := w.addMachine(sledName(len(w.machines)), w.newDisk())
	w.start(m, nil)
	w.writeBurst(m, s)
	w.tryJoin(m, s.variant)
	return m.String()
}

// loseData applies a change after which the cluster may lack something that m had.
func (w *world) loseData(m *machine, change func()) {
	w.rosterChanges++
	w.locked(func() {
		if _, ok := w.history.dataLossAt[m.name]; !ok {
			w.history.dataLossAt[m.name] = w.history.tick()
		}
		change()
	})
}

// backup is a machine's backup, and the events that it must hold.
type backup struct {
	data []byte
	held holdings
}

// restore takes a machine back to its backup. If no machine has one yet, it makes one.
func (w *world) restore(s step) string {
	m := w.pick(s.target, func(m *machine) bool { return m.backup != nil })
	if m == nil {
		return w.backUp(s)
	}
	w.kill(m, 100)
	d := w.newDisk()
	if !w.must("restore", store.Restore(d.fs, dataDir, bytes.NewReader(m.backup.data))) {
		return ""
	}
	w.loseData(m, func() {
		d.key = m.disk.key
		d.held.add(m.backup.held)
		m.disk = d
	})
	if s.variant%3 > 0 {
		w.split(1<<m.host, s.cut())
	}
	w.start(m, nil)
	w.writeBurst(m, s)
	return m.String()
}

func (w *world) backUp(s step) string {
	m := w.pick(s.target, (*machine).serving)
	if m == nil {
		return ""
	}
	var data bytes.Buffer
	var held holdings
	out := w.call(m, longTimeout, func(_ context.Context, p *process) error {
		w.locked(func() { held = holdingsOf(p.Store, w.history.parents) })
		return p.Store.Backup(&data)
	})
	if !out.answered() {
		return ""
	}
	m.backup = &backup{data: data.Bytes(), held: held}
	// Start a new run, so that a restore loses a whole run.
	w.kill(m, 100)
	w.start(m, nil)
	w.writeBurst(m, s)
	return "backed up " + m.String()
}

// copyDisk runs a copy of a member's disk on a new machine, beside the member. It does so once in a simulation.
func (w *world) copyDisk(s step) string {
	m := w.pick(s.target, func(m *machine) bool { return m.serving() && !m.everRetired })
	if m == nil || len(w.machines) == maxMachines || w.copyMachine() != nil || w.trustedMember(0, m) == nil {
		return ""
	}
	d := w.newDisk()
	twin := w.addMachine(m.name, d)
	w.loseData(m, func() {
		w.observe(m.process)
		d.fs = w.afterCrash(m.disk.fs, 100)
		d.key = m.disk.key
		d.held.add(m.disk.held)
		m.twin, twin.twin = twin, m
		twin.isCopy, twin.joined, twin.outboundOnly = true, true, m.outboundOnly
	})
	if s.variant%2 > 0 {
		w.split(1<<twin.host, s.cut())
	}
	w.start(twin, nil)
	w.writeBurst(twin, s)
	return twin.String()
}

// copyMachine returns the machine that copyDisk added, or nil.
func (w *world) copyMachine() *machine { return w.pick(0, func(m *machine) bool { return m.isCopy }) }

func (w *world) wipe(s step) string {
	m := w.pick(s.target, func(m *machine) bool { return m.twin == nil && !m.retired })
	if m == nil || w.trustedMember(0, m) == nil {
		return ""
	}
	w.kill(m, 100)
	d := w.newDisk()
	w.loseData(m, func() {
		m.disk = d
		m.backup = nil
		m.joined = false
	})
	w.start(m, nil)
	w.writeBurst(m, s)
	w.tryJoin(m, s.variant)
	return m.String()
}

func (w *world) retire(s step) string {
	m := w.pick(s.target, func(m *machine) bool { return m.twin == nil && m.joined && !m.retired })
	via := w.trustedMember(s.variant, m)
	if m == nil || via == nil {
		return ""
	}
	if spoke := w.pick(s.variant, func(e *machine) bool {
		return e != m && e.outboundOnly && e.serving() && !e.everRetired && e.twin == nil && !e.ephemeral
	}); spoke != nil && s.strength%2 == 0 {
		via = spoke
	}
	w.loseData(m, func() { m.retired, m.everRetired = true, true })
	out := w.retireThrough(via, m.name)
	if !out.answered() {
		w.rosterChanges++ // the operator will have to do it again
	}
	return fmt.Sprintf("%v by %v: %v", m, via, out.err)
}

func (w *world) retireThrough(via *machine, name string) outcome {
	return w.call(via, longTimeout, func(ctx context.Context, p *process) error { return p.Peers.Retire(ctx, name) })
}

package sim

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/internal/store"
)

// class is the row of the promises that a fault falls under.
type class int

const (
	harmless class = iota // every promise holds
	outage                // a partition or a crash: repeats are flagged
	amnesia               // the cluster may forget what a disk held: repeats may be unflagged
	relief                // ends an outage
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
	{"one-way", outage, 2, func(w *world, s step) string { return w.spoilLink(s, condition{cut: s.cut()}) }},
	{"lossy", outage, 2, func(w *world, s step) string { return w.spoilLink(s, condition{lossPercent: 20 + s.n}) }},
	{"slow", outage, 2, func(w *world, s step) string {
		return w.spoilLink(s, condition{delay: time.Duration(s.n+1) * 10 * time.Millisecond})
	}},
	{"crash", outage, 2, (*world).crash},
	{"crash-at-step", outage, 3, func(w *world, s step) string { return w.arm(s, false) }},
	{"blackout", outage, 1, (*world).blackout},
	{"disk-error", outage, 2, func(w *world, s step) string { return w.arm(s, true) }},
	{"disk-full", outage, 1, (*world).fillDisk},
	{"move", outage, 1, (*world).move},
	{"restore", amnesia, 4, (*world).restore},
	{"copy", amnesia, 2, (*world).copyDisk},
	{"wipe", amnesia, 2, (*world).wipe},
	{"retire", amnesia, 1, (*world).retire},
	{"reconnect", relief, 3, (*world).reconnect},
	{"restart", relief, 5, (*world).restart},
}

const maxMachines = 5

func (w *world) apply(s step) {
	if did := s.fault.apply(w, s); did != "" {
		w.logf("-- %s: %s", s.fault.name, did)
		w.locked(func() { w.seen[s.fault.name]++ })
	}
}

// pick returns the n-th of the machines that qualify, or nil.
func (w *world) pick(n int, qualifies func(*machine) bool) *machine {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return !qualifies(m) })
	if len(found) == 0 {
		return nil
	}
	return found[n%len(found)]
}

// elder returns a running member other than m that an operator can trust to change the roster.
func (w *world) elder(n int, m *machine) *machine {
	return w.pick(n, func(e *machine) bool { return e != m && w.serving(e) && !e.everRetired && e.twin == nil })
}

func (s step) cut() cut { return []cut{silent, refused}[s.n%2] }

// unsynced is how much of what was not synced survives a crash: none or part in a power cut, all after kill -9.
func (s step) unsynced() int { return []int{0, 0, 50, 100}[s.b%4] }

func (w *world) jumpClock(s step) string {
	m, by := w.machines[s.a%len(w.machines)], []time.Duration{0, time.Minute, -time.Hour, 365 * 24 * time.Hour}[s.n%4]
	m.skew.Store(int64(by))
	return fmt.Sprintf("%v is off by %v", m, by)
}

func (w *world) partition(s step) string {
	side := 1 + s.a%(1<<len(w.machines)-2)
	w.split(side, s.cut())
	return fmt.Sprintf("hosts %05b from the rest, %v", side, s.cut())
}

func (w *world) spoilLink(s step, c condition) string {
	from := w.machines[s.a%len(w.machines)]
	to := w.pick(s.b, func(m *machine) bool { return m != from })
	w.setLink(from.host, to.host, c)
	return fmt.Sprintf("%v to %v %+v", from, to, c)
}

func (w *world) reconnect(step) string {
	w.split(0, open)
	return "every link works"
}

func (w *world) crash(s step) string {
	m := w.pick(s.a, (*machine).running)
	if m == nil {
		return ""
	}
	w.kill(m, s.unsynced())
	return m.String()
}

func (w *world) blackout(s step) string {
	for _, m := range w.machines {
		w.kill(m, s.unsynced())
	}
	time.Sleep(beat)
	return w.restart(s)
}

// arm has a later write or sync crash the machine, or fail.
func (w *world) arm(s step, fails bool) string {
	m := w.pick(s.a, (*machine).running)
	if m == nil {
		return ""
	}
	m.process.trap.Store(newTrap(1+s.n%12, fails, s.unsynced()))
	return fmt.Sprintf("%v, in %d operations", m, 1+s.n%12)
}

func (w *world) fillDisk(s step) string {
	m := w.machines[s.a%len(w.machines)]
	m.disk.full.Store(true)
	return m.String()
}

// restart does what a supervisor and an operator would: it starts what is down,
// frees disks, and tries the joins again. Some starts crash part-way through recovery.
func (w *world) restart(s step) string {
	for _, m := range w.machines {
		m.disk.full.Store(false)
		if s.n%3 == 0 {
			w.start(m, newTrap(1+s.b, false, s.a%2*50))
		}
		w.start(m, nil)
	}
	for _, m := range w.machines {
		if m.retired && s.n%4 == 1 {
			w.reshapes++
			w.locked(func() { m.retired, m.joined = false, false })
		}
		if !m.joined {
			w.tryJoin(m, s.b)
		}
	}
	return "all run"
}

func (w *world) move(s step) string {
	m := w.machines[s.a%len(w.machines)]
	if w.pick(0, func(m *machine) bool { return m.copied }) != nil {
		w.reshapes++ // a copy may be the only one to learn the new address
	}
	w.kill(m, 100)
	w.locked(func() { m.port++ })
	w.start(m, nil)
	return m.address()
}

func (w *world) tryJoin(m *machine, n int) {
	via := w.elder(n, m)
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
		w.reshapes++
	}
	m := w.addMachine(sledName(len(w.machines)), w.newDisk())
	w.start(m, nil)
	w.logBurst(m, s)
	w.tryJoin(m, s.b)
	return m.String()
}

// forget notes that the cluster may from now on lack something that it had.
func (w *world) forget(change func()) {
	w.reshapes++
	w.locked(func() {
		if w.history.amnesia == 0 {
			w.history.amnesia = w.history.tick()
		}
		change()
		w.noteLostRuns()
	})
}

// restore takes a machine's backup if it has none, and otherwise goes back to it.
func (w *world) restore(s step) string {
	m := w.pick(s.a, func(m *machine) bool { return m.backup != nil })
	if m == nil {
		return w.backUp(s)
	}
	w.kill(m, 100)
	d := w.newDisk()
	if !w.must("restore", store.Restore(d.fs, dataDir, bytes.NewReader(m.backup))) {
		return ""
	}
	w.forget(func() { m.disk = d })
	if s.b%3 > 0 {
		w.split(1<<m.host, s.cut())
	}
	w.start(m, nil)
	w.logBurst(m, s)
	return m.String()
}

func (w *world) backUp(s step) string {
	m := w.pick(s.a, w.serving)
	if m == nil {
		return ""
	}
	var backup bytes.Buffer
	if out := w.call(m, patience, func(_ context.Context, p *process) error { return p.Store.Backup(&backup) }); out.err != nil || out.crashed {
		return ""
	}
	m.backup = backup.Bytes()
	// What the restore is to take back is in a run of its own.
	w.kill(m, 100)
	w.start(m, nil)
	w.logBurst(m, s)
	return "backed up " + m.String()
}

func (w *world) copyDisk(s step) string {
	m := w.pick(s.a, func(m *machine) bool { return w.serving(m) && !m.everRetired })
	if m == nil || len(w.machines) == maxMachines || w.pick(0, func(m *machine) bool { return m.twin != nil }) != nil || w.elder(0, m) == nil {
		return ""
	}
	d := w.newDisk()
	twin := w.addMachine(m.name, d)
	w.forget(func() {
		d.fs = w.afterCrash(m.disk.fs, 100)
		m.twin, twin.twin, twin.copied, twin.joined = twin, m, true, true
	})
	if s.b%2 > 0 {
		w.split(1<<twin.host, s.cut())
	}
	w.start(twin, nil)
	w.logBurst(twin, s)
	return twin.String()
}

func (w *world) wipe(s step) string {
	m := w.pick(s.a, func(m *machine) bool { return m.twin == nil && !m.retired })
	if m == nil || w.elder(0, m) == nil {
		return ""
	}
	w.kill(m, 100)
	d := w.newDisk()
	w.forget(func() { m.disk, m.backup, m.joined = d, nil, false })
	w.start(m, nil)
	w.logBurst(m, s)
	w.tryJoin(m, s.b)
	return m.String()
}

func (w *world) retire(s step) string {
	m := w.pick(s.a, func(m *machine) bool { return m.twin == nil && m.joined && !m.retired })
	via := w.elder(s.b, m)
	if m == nil || via == nil {
		return ""
	}
	w.forget(func() { m.retired, m.everRetired = true, true })
	out := w.call(via, patience, func(ctx context.Context, p *process) error { return p.Peers.Retire(ctx, m.name) })
	if out.err != nil || out.crashed {
		w.reshapes++ // the operator will have to do it again
	}
	return fmt.Sprintf("%v by %v: %v", m, via, out.err)
}

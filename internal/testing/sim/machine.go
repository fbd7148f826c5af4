package sim

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/server/node"
)

const (
	dataDir = "/data"
	// patience is the deadline of a call that is meant to be answered.
	patience = 10 * time.Second
)

// machine is a host. Only the goroutine that applies the schedule changes it.
type machine struct {
	name       string
	host, port int
	skew       atomic.Int64
	disk       *disk
	backup     []byte
	process    *process // the last one started

	// What the operator knows: its join has returned; it is meant to be retired, or once was.
	joined, retired, everRetired bool
	// twin has the same identity, and copied says which of the two is the copy.
	twin   *machine
	copied bool
}

func (m *machine) String() string {
	if m.copied {
		return m.name + "'"
	}
	return m.name
}

func (m *machine) address() string { return fmt.Sprintf("%d:%d", m.host, m.port) }

func (m *machine) running() bool { return m.process != nil && m.process.ready && !m.process.dead }

// serving reports whether m is a member that runs. w.mu is held.
func (w *world) serving(m *machine) bool { return m.running() && m.joined && !m.retired }

// disk outlives processes, until it is wiped or restored over.
type disk struct {
	fs   *vfs.MemFS
	full atomic.Bool
	// shown is all that a process on it has been seen to hold.
	shown holdings
}

func (w *world) newDisk() *disk {
	d := &disk{fs: vfs.NewCrashableMem(), shown: holdings{}}
	w.locked(func() { w.disks = append(w.disks, d) })
	return d
}

func (w *world) addMachine(name string, d *disk) *machine {
	m := &machine{name: name, host: len(w.machines), disk: d, joined: len(w.machines) == 0}
	w.locked(func() { w.machines = append(w.machines, m) })
	return m
}

// afterCrash is called with w.mu held.
func (w *world) afterCrash(fs *vfs.MemFS, unsyncedPercent int) *vfs.MemFS {
	return fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: unsyncedPercent, RNG: w.rng})
}

// process is one start of a machine. Once dead it still runs to its end, on a
// disk that nobody will read, and nothing that it says gets out.
type process struct {
	*node.Engine
	machine *machine
	disk    *disk
	address string
	ctx     context.Context
	cancel  context.CancelFunc
	calls   sync.WaitGroup
	trap    atomic.Pointer[trap]

	ready, dead bool // guarded by world.mu
}

// trap springs at a later change to the disk.
type trap struct {
	left atomic.Int64
	// fails makes that operation return an error; otherwise the machine crashes just before it.
	fails           bool
	unsyncedPercent int
}

func newTrap(operations int, fails bool, unsyncedPercent int) *trap {
	t := &trap{fails: fails, unsyncedPercent: unsyncedPercent}
	t.left.Store(int64(operations))
	return t
}

func (w *world) beforeDiskOperation(p *process, op errorfs.Op) error {
	if op.Kind.ReadOrWrite() == errorfs.OpIsRead {
		return nil
	}
	runtime.Gosched() // a chance for others to see what is not on disk yet
	t := p.trap.Load()
	// Pebble answers a failed write to its manifest by ending the process, which is the crash.
	if t == nil || t.fails && !strings.HasSuffix(op.Path, ".log") && !strings.HasSuffix(op.Path, ".sst") || t.left.Add(-1) != 0 {
		return nil
	}
	if t.fails {
		w.logf("   %v: a write to %s fails", p.machine, op.Path)
		return errorfs.ErrInjected
	}
	w.end(p, t.unsyncedPercent)
	return nil
}

type sizedFS struct {
	vfs.FS
	disk *disk
}

func (fs sizedFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if fs.disk.full.Load() {
		return vfs.DiskUsage{}, nil
	}
	return vfs.DiskUsage{AvailBytes: 1 << 40}, nil
}

// start starts m, unless it runs. It reports whether m got through its start, which t may end.
func (w *world) start(m *machine, t *trap) bool {
	p := &process{machine: m, disk: m.disk, address: m.address()}
	config := node.EngineConfig{
		Dir: dataDir, Name: m.name, MinFree: 1 << 20, Logger: w.logger(m),
		Now: func() time.Time { return time.Now().Add(time.Duration(m.skew.Load())) },
	}
	w.mu.Lock()
	if m.running() {
		w.mu.Unlock()
		return true
	}
	m.process = p
	config.FS = errorfs.Wrap(sizedFS{m.disk.fs, m.disk}, errorfs.InjectorFunc(func(op errorfs.Op) error { return w.beforeDiskOperation(p, op) }))
	for _, other := range w.machines {
		if w.plan.moves && other != m {
			config.Seeds = append(config.Seeds, other.address())
		}
	}
	w.mu.Unlock()
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.trap.Store(t)

	engine, err := node.OpenEngine(config, func(key ed25519.PrivateKey) (replicate.Transport, error) {
		return &transport{w: w, from: p, key: key.Public().(ed25519.PublicKey), conns: map[string]*conn{}}, nil
	})
	if !w.must("start "+m.String(), err) {
		w.end(p, 100)
		return false
	}
	w.must("start "+m.String(), engine.Start(p.address, ""))
	w.wg.Go(func() { w.supervise(p, engine) })

	w.mu.Lock()
	defer w.mu.Unlock()
	if p.dead {
		return false
	}
	p.Engine, p.ready = engine, true
	if lost, ok := p.disk.shown.beyond(holdingsOf(engine.Store, w.history.parents)); ok {
		w.fail(checkDurable, "%v held %v before it stopped, and has started without it", m, lost)
	}
	w.observe(p)
	return true
}

// supervise ends a process whose disk has failed, as the daemon does, and closes a dead one.
func (w *world) supervise(p *process, engine *node.Engine) {
	select {
	case <-engine.Store.Failed():
		time.Sleep(beat / 2)
		w.locked(func() { w.seen["a write failed"]++ })
		w.end(p, p.trap.Load().survivors())
	case <-p.ctx.Done():
	}
	p.calls.Wait()
	if err := engine.Close(); engine.Store.Err() == nil && !errors.Is(err, errorfs.ErrInjected) {
		w.must("close "+p.machine.String(), err)
	}
}

func (t *trap) survivors() int {
	if t == nil {
		return 100
	}
	return t.unsyncedPercent
}

func (w *world) kill(m *machine, unsyncedPercent int) {
	if m.process != nil {
		w.end(m.process, unsyncedPercent)
	}
}

func (w *world) end(p *process, unsyncedPercent int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.dead {
		return
	}
	w.observe(p)
	p.dead = true
	p.disk.fs = w.afterCrash(p.disk.fs, unsyncedPercent)
	p.cancel()
	w.logf("   %v is down, with %d%% of its unsynced writes", p.machine, unsyncedPercent)
}

// observe records what a process shows to its callers and peers. w.mu is held.
func (w *world) observe(p *process) {
	if p != nil && p.ready && !p.dead {
		p.disk.shown.add(holdingsOf(p.Store, w.history.parents))
	}
}

func (w *world) observeAll() {
	for _, m := range w.machines {
		w.observe(m.process)
	}
}

// noteLostRuns records the runs that no member holds. Of two machines with one
// identity, the others can ask only one, so neither counts. w.mu is held.
func (w *world) noteLostRuns() {
	w.observeAll()
	for run := range w.history.parents {
		held := false
		for _, m := range w.machines {
			held = held || m.joined && !m.retired && m.twin == nil && m.disk.shown[run] > 0
		}
		if !held {
			w.history.lostRuns[run] = true
		}
	}
}

// strangersTo returns the members that m's roster lacks. w.mu is held.
func (w *world) strangersTo(m *machine) (strangers []*machine) {
	for _, other := range w.machines {
		if m.process.ready && other.joined && !other.retired {
			if listed, ok := m.process.Roster.View().Named(other.name); !ok || !listed.Active() {
				strangers = append(strangers, other)
			}
		}
	}
	return strangers
}

// outcome is how a call on a machine went.
type outcome struct {
	err error
	// start and end are ticks of the history.
	start, end int
	phase      phase
	// crashed says that the process was dead before it could answer.
	crashed bool
	// The troubles of the node that excuse an error.
	diskFailed, diskFull, retired bool
	// abandoned says that the caller gave up early.
	abandoned bool
}

var errDown = errors.New("connection refused")

// call runs f on m's process, as its API server would.
func (w *world) call(m *machine, timeout time.Duration, f func(context.Context, *process) error) (out outcome) {
	w.mu.Lock()
	p := m.process
	out = outcome{start: w.history.tick(), phase: w.phase, diskFull: m.disk.full.Load()}
	if !m.running() {
		w.mu.Unlock()
		out.err, out.crashed, out.end = errDown, true, out.start
		return out
	}
	p.calls.Add(1)
	defer p.calls.Done()
	w.mu.Unlock()

	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	out.err = f(ctx, p)
	out.abandoned = timeout < patience && ctx.Err() != nil
	out.diskFailed, out.diskFull, out.retired = p.Store.Err() != nil, out.diskFull || p.disk.full.Load(), !p.Roster.View().Self.Active()
	w.locked(func() { out.end, out.crashed = w.history.tick(), p.dead })
	return out
}

// join has m adopted, with a new invite from via.
func (w *world) join(m, via *machine) error {
	var token roster.Token
	out := w.call(via, patience, func(_ context.Context, p *process) (err error) {
		token, _, err = p.Roster.Invite(time.Hour, 1)
		return err
	})
	if out.err == nil && !out.crashed {
		out = w.call(m, 4*time.Second, func(ctx context.Context, p *process) error { return p.Peers.Join(ctx, token) })
	}
	if out.crashed {
		out.err = errDown
	}
	w.logf("   %v joins through %v: %v", m, via, out.err)
	if out.err == nil {
		w.locked(func() { m.joined = true })
	}
	return out.err
}

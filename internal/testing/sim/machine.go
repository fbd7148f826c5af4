package sim

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/server/node"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	dataDir     = "/data"
	maxMachines = 5
)

// machine is a host. Only the goroutine that applies the schedule changes it.
type machine struct {
	name         string
	host, port   int
	skew         atomic.Int64
	outboundOnly bool
	disk         *disk
	backup       *backup
	process      *process // the last one started

	// These are what the operator believes, which the nodes' rosters may not show yet.
	joined, retired, everRetired bool
	joinedAt                     time.Time
	// twin is set on a machine whose disk was copied, and on the machine that runs the copy. Each names the other.
	twin   *machine
	isCopy bool
	// An ephemeral machine is stopping from shortly before it leaves, so that no new write counts on it.
	// After that it is gone, and never starts again.
	ephemeral, stopping, gone bool
}

func (m *machine) String() string {
	if m.isCopy {
		return m.name + "'"
	}
	return m.name
}

func (m *machine) address() string {
	if m.outboundOnly {
		return ""
	}
	return fmt.Sprintf("%d:%d", m.host, m.port)
}

// running reports whether m answers calls. w.mu is held.
func (m *machine) running() bool { return m.process != nil && m.process.ready && !m.process.dead }

// serving reports whether m is a member that runs. w.mu is held.
func (m *machine) serving() bool { return m.running() && m.joined && !m.retired }

// isNewMember reports whether m joined so recently that the cluster's claims and briefs may still be on their way.
func (w *world) isNewMember(m *machine) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !m.joined || time.Since(m.joinedAt) < beat/2
}

func (w *world) addMachine(name string, d *disk) *machine {
	m := &machine{name: name, host: len(w.machines), disk: d, joined: len(w.machines) == 0}
	m.outboundOnly = w.plan.outboundOnly[m.host]
	w.locked(func() { w.machines = append(w.machines, m) })
	return m
}

// pick returns the n-th of the machines that qualify, counting round and round, or nil if none does.
func (w *world) pick(n int, qualifies func(*machine) bool) *machine {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return !qualifies(m) })
	if len(found) == 0 {
		return nil
	}
	return found[n%len(found)]
}

// process is one start of a machine. Once it is dead its goroutines still run to their
// end, but they write to a disk that nobody will read, and none of their messages is sent.
type process struct {
	*node.Engine
	machine   *machine
	disk      *disk
	address   string
	transport *transport
	ctx       context.Context
	cancel    context.CancelFunc
	calls     sync.WaitGroup
	apiCalls  sync.WaitGroup // those of the calls that are not from members
	diskFault atomic.Pointer[diskFault]

	contextFrames frames[*pb.AssemblePromptContextRequest, *pb.AssemblePromptContextResponse]
	appendFrames  frames[*pb.AppendEventsRequest, *pb.AppendEventsResponse]

	// world.mu guards these.
	ready, dead bool
	leaving     bool // it answers members, and no callers
	lostRuns    map[runID]lossRecord
}

// start starts m, unless it runs. It reports whether m got through its start, which f may cut short.
func (w *world) start(m *machine, f *diskFault) bool {
	p := &process{machine: m, disk: m.disk, address: m.address(), lostRuns: map[runID]lossRecord{}}
	w.mu.Lock()
	if m.running() || m.gone {
		w.mu.Unlock()
		return !m.gone
	}
	m.process = p
	config := w.configOf(p)
	w.mu.Unlock()
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.diskFault.Store(f)

	engine, err := node.OpenEngine(config, func(key ed25519.PrivateKey) (replicate.Transport, error) {
		p.transport = &transport{w: w, from: p, key: key.Public().(ed25519.PublicKey), conns: map[string]*conn{}}
		return p.transport, nil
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
	p.disk.key = engine.Roster.View().Self.Key
	if lost, ok := p.disk.held.missingFrom(holdingsOf(engine.Store, w.history.parents)); ok {
		w.fail(checkDurable, "%v held %v before it stopped, and has started without it", m, lost)
	}
	w.observe(p)
	return true
}

// configOf returns the configuration of p's engine. w.mu is held.
func (w *world) configOf(p *process) node.EngineConfig {
	m := p.machine
	config := node.EngineConfig{
		Dir: dataDir, Name: m.name, MinFree: 1 << 20, FS: w.filesOf(p), Logger: w.logger(m), Ephemeral: m.ephemeral,
		Now: func() time.Time { return time.Now().Add(time.Duration(m.skew.Load())) },
	}
	for _, other := range w.machines {
		if w.plan.moves && other != m && !other.outboundOnly {
			config.Seeds = append(config.Seeds, other.address())
		}
	}
	return config
}

// supervise ends a process whose disk has failed, as the daemon does, and closes the engine of a dead one.
func (w *world) supervise(p *process, engine *node.Engine) {
	select {
	case <-engine.Store.Failed():
		time.Sleep(beat / 2)
		w.count("a write failed")
		unsyncedPercent := 100
		if f := p.diskFault.Load(); f != nil {
			unsyncedPercent = f.unsyncedPercent
		}
		w.end(p, unsyncedPercent)
	case <-p.ctx.Done():
	}
	p.calls.Wait()
	if err := engine.Close(); engine.Store.Err() == nil && !errors.Is(err, errorfs.ErrInjected) {
		w.must("close "+p.machine.String(), err)
	}
}

// kill ends m's process. unsyncedPercent is how much of what it had not synced stays on its disk.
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

// observe records the events that a process would serve now. Its disk must keep them from then on. w.mu is held.
func (w *world) observe(p *process) {
	if p != nil && p.ready && !p.dead {
		p.disk.held.add(holdingsOf(p.Store, w.history.parents))
	}
}

func (w *world) observeAll() {
	for _, m := range w.machines {
		w.observe(m.process)
	}
}

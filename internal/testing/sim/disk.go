package sim

import (
	"crypto/ed25519"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// disk is a data directory. It outlives processes, until it is wiped or restored over.
type disk struct {
	fs   *vfs.MemFS
	full atomic.Bool
	// key is the identity of the node that it holds.
	key ed25519.PublicKey
	// held is all the events that it is known to hold.
	held holdings
	// survived says that it is a member's disk when the simulation ends.
	survived bool
}

func (w *world) newDisk() *disk {
	d := &disk{fs: vfs.NewCrashableMem(), held: holdings{}}
	w.locked(func() { w.disks = append(w.disks, d) })
	return d
}

// afterCrash returns what a crash would leave of fs. w.mu is held.
func (w *world) afterCrash(fs *vfs.MemFS, unsyncedPercent int) *vfs.MemFS {
	return fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: unsyncedPercent, RNG: w.rng})
}

// diskFault is a crash or an error that is set to happen at a later change to the disk.
type diskFault struct {
	operationsLeft atomic.Int64
	// returnsError makes that operation fail. Otherwise the machine crashes just before it.
	returnsError bool
	// unsyncedPercent is how much of what was not synced is on the disk once the process has ended.
	unsyncedPercent int
}

func crashAfter(operations, unsyncedPercent int) *diskFault {
	f := &diskFault{unsyncedPercent: unsyncedPercent}
	f.operationsLeft.Store(int64(operations))
	return f
}

// filesOf returns p's view of its disk, which can be full and can fail. w.mu is held.
func (w *world) filesOf(p *process) vfs.FS {
	inject := func(op errorfs.Op) error { return w.beforeDiskOperation(p, op) }
	return errorfs.Wrap(fillableFS{p.disk.fs, p.disk}, errorfs.InjectorFunc(inject))
}

func (w *world) beforeDiskOperation(p *process, op errorfs.Op) error {
	if op.Kind.ReadOrWrite() == errorfs.OpIsRead {
		return nil
	}
	runtime.Gosched() // gives other goroutines a chance to see what is not on disk yet
	f := p.diskFault.Load()
	if f == nil {
		return nil
	}
	// Only logs and tables get errors. Pebble answers an error in its manifest by ending the real process.
	if f.returnsError && !strings.HasSuffix(op.Path, ".log") && !strings.HasSuffix(op.Path, ".sst") {
		return nil
	}
	if f.operationsLeft.Add(-1) != 0 {
		return nil
	}
	if f.returnsError {
		w.logf("   %v: a write to %s fails", p.machine, op.Path)
		return errorfs.ErrInjected
	}
	w.end(p, f.unsyncedPercent)
	return nil
}

// fillableFS reports no free space while its disk is full.
type fillableFS struct {
	vfs.FS
	disk *disk
}

func (fs fillableFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if fs.disk.full.Load() {
		return vfs.DiskUsage{}, nil
	}
	return vfs.DiskUsage{AvailBytes: 1 << 40}, nil
}

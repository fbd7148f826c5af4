package store

import (
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// disk wraps the file system that Pebble uses.
//
// If a write to a log or a manifest fails, Pebble may end the process, and no recover can stop it.
// So disk hides the failure from Pebble, and remembers it. From then on it leaves the directory as
// a crash would have: it drops writes, renames and removals, and keeps new tables in memory. The
// store checks for a failure before it acknowledges anything.
type disk struct {
	vfs.FS
	reserve reserve

	failure atomic.Pointer[error]
	// failed is closed at the first failure, and closing when the store is about to close.
	failed, closing chan struct{}
	memory          *vfs.MemFS
	// unlisted holds the paths of the tables made since the last write to a manifest.
	unlisted sync.Map

	// log is the write-ahead log that Pebble opened last.
	log atomic.Pointer[logFile]
	// spoiled holds the paths of the logs that must not be used again, because they hold deleted data.
	spoiled sync.Map
	// recycling is full while a log is recycled or the logs are spoiled, so that none escapes under a new name.
	recycling chan struct{}

	flushes, compactions job
	// reclaiming says that compactions are freeing the space of deleted data.
	reclaiming atomic.Bool
	// sweptTo is how far a sweep of request ids has come. Tables end there. One with both the sweep's
	// deletions and the newest ids would overlap all the ids in between, and have them rewritten.
	sweptTo atomic.Pointer[[]byte]
}

// newDisk returns a disk on which a failed flush is a failure, as it must be while Pebble opens.
func newDisk(fs vfs.FS) *disk {
	d := &disk{FS: fs, memory: vfs.NewMem(), failed: make(chan struct{}), closing: make(chan struct{})}
	d.recycling = make(chan struct{}, 1)
	d.flushes.pause = time.Second
	d.compactions.pause = 10 * time.Second
	d.flushes.awaited.Store(true)
	return d
}

func (d *disk) Unwrap() vfs.FS { return d.FS }

// spending returns the file system, with the use of all but keep pieces of the reserve.
func (d *disk) spending(keep int) vfs.FS { return spendingFS{d.FS, &d.reserve, keep} }

func (d *disk) err() error {
	if err := d.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (d *disk) fail(err error) {
	if d.failure.CompareAndSwap(nil, &err) {
		close(d.failed)
	}
}

// try runs an operation unless one has failed, and hides its failure.
func (d *disk) try(operation func() error) error {
	if d.err() == nil {
		if err := operation(); err != nil {
			d.fail(err)
		}
	}
	return nil
}

func isLog(name string) bool { return strings.HasSuffix(name, ".log") }

// isLargeLog reports whether a file is a log that one large write has stretched.
func isLargeLog(fs vfs.FS, path string) bool {
	if !isLog(path) {
		return false
	}
	info, err := fs.Stat(path)
	return err == nil && info.Size() > memTableSize*5/4
}

func (d *disk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if isTable(name) {
		return d.createTable(name, category)
	}
	return d.openVital(name, func() (vfs.File, error) {
		// Pebble makes a manifest, and then the marker that names it, before it syncs
		// their directory. A power cut could keep the marker alone.
		if strings.HasPrefix(d.PathBase(name), "marker.manifest.") {
			if err := syncDir(d.FS, d.PathDir(name)); err != nil {
				return nil, err
			}
		}
		return d.spending(0).Create(name, category)
	}), nil
}

// ReuseForWrite is how Pebble recycles a log.
func (d *disk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	d.recycling <- struct{}{}
	defer func() { <-d.recycling }()
	return d.openVital(name, func() (vfs.File, error) {
		if _, spoiled := d.spoiled.LoadAndDelete(old); !spoiled && !isLargeLog(d.FS, old) {
			return d.spending(0).ReuseForWrite(old, name, category)
		}
		if err := d.removeLogs([]string{old}); err != nil {
			return nil, err
		}
		return d.spending(0).Create(name, category)
	}), nil
}

// spoilLogs keeps the logs that list finds from being recycled, and returns them.
func (d *disk) spoilLogs(list func() []string) []string {
	d.recycling <- struct{}{}
	defer func() { <-d.recycling }()
	paths := list()
	for _, path := range paths {
		d.spoiled.Store(path, nil)
	}
	return paths
}

// removeLogs removes logs that Pebble no longer needs, if it has not itself.
func (d *disk) removeLogs(paths []string) error {
	for _, path := range paths {
		if d.err() != nil {
			return d.err()
		}
		if err := d.FS.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (d *disk) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	if d.err() != nil {
		if f, err := d.memory.Open(d.PathBase(name)); err == nil {
			return f, nil
		}
	}
	return d.FS.Open(name, opts...)
}

func (d *disk) Remove(name string) error {
	if d.err() != nil {
		return nil
	}
	d.unlisted.Delete(name)
	d.spoiled.Delete(name)
	return d.FS.Remove(name)
}

func (d *disk) Rename(old, name string) error {
	return d.try(func() error { return d.FS.Rename(old, name) })
}

func (d *disk) openVital(name string, open func() (vfs.File, error)) vfs.File {
	file := &vitalFile{File: vfs.NewMemFile(nil), disk: d, log: isLog(name)}
	var size int64
	_ = d.try(func() error {
		f, err := open()
		if err != nil {
			return err
		}
		file.File = f
		info, err := f.Stat()
		if err == nil {
			size = info.Size()
		}
		return err
	})
	if !file.log {
		return file
	}
	log := &logFile{vitalFile: file, turn: make(chan struct{}, 1), size: size}
	d.log.Store(log)
	return log
}

// vitalFile is any file but a table: a log, a manifest, or one of Pebble's small files.
type vitalFile struct {
	vfs.File
	disk *disk
	log  bool
}

func (f *vitalFile) Write(p []byte) (int, error) {
	return len(p), f.disk.try(func() error {
		if !f.log {
			f.disk.unlisted.Clear() // this write may list them
		}
		_, err := f.File.Write(p)
		return err
	})
}

func (f *vitalFile) Sync() error     { return f.disk.try(f.File.Sync) }
func (f *vitalFile) SyncData() error { return f.disk.try(f.File.SyncData) }

func (f *vitalFile) Close() error {
	err := f.File.Close()
	return f.disk.try(func() error { return err })
}

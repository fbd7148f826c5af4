package store

import (
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// disk wraps the file system that Pebble uses.
//
// If a write-ahead log fails while Pebble changes to a new one, Pebble ends the process, and no
// recover can stop it. So disk hides a log's failure from Pebble. It remembers the failure and
// drops all later writes to logs. The store checks for it before it acknowledges anything.
type disk struct {
	vfs.FS
	failure atomic.Pointer[error]
}

func (d *disk) Unwrap() vfs.FS { return d.FS }

func (d *disk) err() error {
	if err := d.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// try runs an operation on a log, unless one has failed.
func (d *disk) try(operation func() error) error {
	if d.err() == nil {
		if err := operation(); err != nil {
			d.failure.CompareAndSwap(nil, &err)
		}
	}
	return nil
}

func isLog(name string) bool { return strings.HasSuffix(name, ".log") }

func (d *disk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if isLog(name) {
		return d.openLog(func() (vfs.File, error) { return d.FS.Create(name, category) }), nil
	}
	// Pebble makes a manifest, and then the marker that names it, before it syncs
	// their directory. A power cut could keep the marker alone.
	if strings.HasPrefix(d.PathBase(name), "marker.manifest.") {
		if err := syncDir(d.FS, d.PathDir(name)); err != nil {
			return nil, err
		}
	}
	return d.FS.Create(name, category)
}

// ReuseForWrite is how Pebble recycles a log.
func (d *disk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.openLog(func() (vfs.File, error) { return d.FS.ReuseForWrite(old, name, category) }), nil
}

func (d *disk) openLog(open func() (vfs.File, error)) vfs.File {
	log := &logFile{File: vfs.NewMemFile(nil), disk: d}
	_ = d.try(func() error {
		f, err := open()
		if err != nil {
			return err
		}
		log.File = f
		info, err := f.Stat()
		if err == nil {
			log.size = info.Size()
		}
		return err
	})
	return log
}

type logFile struct {
	vfs.File
	disk *disk
	// written is where the next write goes. A recycled log starts with its old size.
	written, synced, size int64
}

// A sync that has to record a file's new size takes half as long again. So a log
// grows by zeros, ahead of its small writes. Pebble reads past zeros as it does past
// the old contents of a recycled log. Large writes gain less than the zeros cost.
var zeros [256 << 10]byte

const smallWrite = 64 << 10

func (f *logFile) Write(p []byte) (int, error) {
	return len(p), f.disk.try(func() error {
		if _, err := f.File.Write(p); err != nil {
			return err
		}
		f.written += int64(len(p))
		return nil
	})
}

func (f *logFile) Sync() error { return f.disk.try(f.File.Sync) }

func (f *logFile) SyncData() error {
	return f.disk.try(func() error {
		if f.written > f.size && f.written-f.synced <= smallWrite {
			n, _ := f.WriteAt(zeros[:], f.written) // no room for the zeros is no reason to fail the write
			f.size = f.written + int64(n)
		}
		f.synced = f.written
		return f.File.SyncData()
	})
}

func (f *logFile) Close() error {
	err := f.File.Close()
	return f.disk.try(func() error { return err })
}

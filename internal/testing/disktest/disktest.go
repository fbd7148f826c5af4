// Package disktest is a disk in memory that has a size, so that a test can fill it.
package disktest

import (
	"io/fs"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Disk is a file system whose writes fail with ENOSPC, part-way, once it is full.
type Disk struct {
	*vfs.MemFS
	size int64

	mu    sync.Mutex
	files map[string]*allocation
	// used is what the files take, and others what other programs do.
	used, others int64
}

type allocation struct {
	bytes   int64
	removed bool
}

// New returns an empty disk of size bytes.
func New(size int64) *Disk {
	return &Disk{MemFS: vfs.NewCrashableMem(), size: size, files: map[string]*allocation{}}
}

// Fill has another program take all but free bytes.
func (d *Disk) Fill(free int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.others = d.size - d.used - free
}

// Clear has the other program give its space back.
func (d *Disk) Clear() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.others = 0
}

// Used is how many bytes the files take.
func (d *Disk) Used() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used
}

// GetDiskUsage implements vfs.FS.
func (d *Disk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	used := d.used + d.others
	return vfs.DiskUsage{TotalBytes: uint64(d.size), UsedBytes: uint64(used), AvailBytes: uint64(d.size - used)}, nil
}

// Create implements vfs.FS.
func (d *Disk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	d.move(name, "")
	f, err := d.MemFS.Create(name, category)
	return d.wrap(name, f), err
}

// OpenReadWrite implements vfs.FS.
func (d *Disk) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	f, err := d.MemFS.OpenReadWrite(name, category, opts...)
	return d.wrap(name, f), err
}

// ReuseForWrite implements vfs.FS.
func (d *Disk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	d.move(old, name)
	f, err := d.MemFS.ReuseForWrite(old, name, category)
	return d.wrap(name, f), err
}

// Rename implements vfs.FS.
func (d *Disk) Rename(old, name string) error {
	d.move(name, "")
	d.move(old, name)
	return d.MemFS.Rename(old, name)
}

// Remove implements vfs.FS.
func (d *Disk) Remove(name string) error {
	d.move(name, "")
	return d.MemFS.Remove(name)
}

// move gives a file's space to another name, or frees it if that is "".
func (d *Disk) move(old, name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	a := d.files[old]
	delete(d.files, old)
	switch {
	case a == nil:
	case name == "":
		d.used -= a.bytes
		a.removed = true
	default:
		d.files[name] = a
	}
}

func (d *Disk) wrap(name string, f vfs.File) vfs.File {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.files[name] == nil {
		d.files[name] = &allocation{}
	}
	return &file{File: f, disk: d, name: name, space: d.files[name]}
}

type file struct {
	vfs.File
	disk   *Disk
	name   string
	space  *allocation
	offset int64
}

// claim allocates length bytes at offset, and returns how many of them fit.
func (f *file) claim(offset, length int64) (int64, error) {
	d := f.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if f.space.removed {
		return length, nil
	}
	more := min(max(offset+length-f.space.bytes, 0), d.size-d.used-d.others)
	f.space.bytes += more
	d.used += more
	if f.space.bytes < offset+length {
		return max(f.space.bytes-offset, 0), &fs.PathError{Op: "write", Path: f.name, Err: syscall.ENOSPC}
	}
	return length, nil
}

func (f *file) Write(p []byte) (int, error) {
	fits, full := f.claim(f.offset, int64(len(p)))
	n, err := f.File.Write(p[:fits])
	f.offset += int64(n)
	if err != nil {
		return n, err
	}
	return n, full
}

func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	fits, full := f.claim(offset, int64(len(p)))
	n, err := f.File.WriteAt(p[:fits], offset)
	if err != nil {
		return n, err
	}
	return n, full
}

func (f *file) Preallocate(offset, length int64) error {
	_, err := f.claim(offset, length)
	return err
}

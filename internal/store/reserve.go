package store

import (
	"errors"
	"strconv"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	reserveDir    = "reserve"
	reservePieces = 16
	// maxReserve holds two flushed memtables, and what a compaction writes before it frees anything.
	maxReserve = 32 << 20
)

// reserve is disk space that the store has set aside, in files that hold nothing. When another
// program fills the disk to its last byte, the store deletes one of them for each write that would
// fail. That lets it finish what it has begun, and go on with the few writes that must not stop.
//
// The zero value holds nothing.
type reserve struct {
	mu    sync.Mutex
	fs    vfs.FS
	dir   string
	piece int64 // the size of each file; 0 if there is no reserve
	held  int
}

func isNoSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// open sizes the reserve for the disk, and takes over the pieces that an earlier start left.
func (r *reserve) open(fs vfs.FS, dataDir string) {
	usage, err := fs.GetDiskUsage(dataDir)
	if err != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fs, r.dir = fs, fs.PathJoin(dataDir, reserveDir)
	r.piece = int64(min(maxReserve, usage.TotalBytes/8) / reservePieces)
	left, _ := fs.List(r.dir) // a new directory has none
	r.grow(min(len(left), reservePieces))
}

func (r *reserve) path(piece int) string { return r.fs.PathJoin(r.dir, strconv.Itoa(piece)) }

// size returns how many bytes the reserve holds, and how many it lacks.
func (r *reserve) size() (held, missing int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return int64(r.held) * r.piece, int64(reservePieces-r.held) * r.piece
}

// refill takes back the missing pieces, as far as there is room.
func (r *reserve) refill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.grow(reservePieces)
}

// grow counts a piece as held unless there is no room for it. So on a file system that cannot
// set space aside the reserve is empty, and the disk is not taken for full.
func (r *reserve) grow(pieces int) {
	for ; r.piece > 0 && r.held < pieces; r.held++ {
		if isNoSpace(allocate(r.fs, r.path(r.held), r.piece)) {
			_ = r.fs.Remove(r.path(r.held)) // it may hold a part of its space
			return
		}
	}
}

// allocate makes an empty file that holds size bytes of the disk.
func allocate(fs vfs.FS, path string, size int64) error {
	if err := fs.MkdirAll(fs.PathDir(path), 0o700); err != nil {
		return err
	}
	f, err := fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return errors.Join(f.Preallocate(0, size), f.Close())
}

// release frees one piece, unless only keep are left.
func (r *reserve) release(keep int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held <= keep {
		return false
	}
	r.held--
	_ = r.fs.Remove(r.path(r.held)) // if that frees nothing, the caller comes back for the next
	return true
}

// spend runs an operation, and runs it again with one more piece freed for as long as it lacks space.
func (r *reserve) spend(keep int, operation func() error) error {
	for {
		if err := operation(); !isNoSpace(err) || !r.release(keep) {
			return err
		}
	}
}

// spendingFS is a file system whose writes may use a reserve, down to keep pieces.
type spendingFS struct {
	vfs.FS
	reserve *reserve
	keep    int
}

func (fs spendingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.openFile(func() (vfs.File, error) { return fs.FS.Create(name, category) })
}

func (fs spendingFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.openFile(func() (vfs.File, error) { return fs.FS.ReuseForWrite(old, name, category) })
}

func (fs spendingFS) openFile(open func() (vfs.File, error)) (vfs.File, error) {
	f := &spendingFile{fs: fs}
	err := fs.reserve.spend(fs.keep, func() (err error) {
		f.File, err = open()
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// spendingFile repeats writes, and never a sync: what a failed sync has dropped is unknown.
type spendingFile struct {
	vfs.File
	fs spendingFS
}

func (f *spendingFile) Write(p []byte) (written int, err error) {
	err = f.fs.reserve.spend(f.fs.keep, func() error {
		n, err := f.File.Write(p[written:])
		written += n
		return err
	})
	return written, err
}

// Preallocate does nothing while the reserve is in use, when other files need the space more.
func (f *spendingFile) Preallocate(offset, length int64) error {
	if _, missing := f.fs.reserve.size(); missing > 0 {
		return nil
	}
	return f.File.Preallocate(offset, length)
}

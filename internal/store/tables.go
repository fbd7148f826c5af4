package store

import (
	"bufio"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/internal/platform/wake"
)

// Pebble writes tables in the background: a flush turns the log into tables, and a compaction merges
// tables. When either fails, nothing is lost, and Pebble tries again at once and for ever. So disk
// makes each try wait, and gives up if a caller cannot go on without it.

// flushCategory is how Pebble labels the tables of a flush.
const flushCategory = "pebble-memtable-flush"

// How many pieces of the reserve a table leaves for the log. A compaction takes none unless it frees space.
const (
	keptByFlush   = reservePieces / 8
	keptByReclaim = reservePieces / 4
)

// job is one kind of background work: flushes, or compactions.
type job struct {
	// pause is the time from a failure to the next try.
	pause time.Duration
	// awaited says that a start or a write waits for the job.
	awaited atomic.Bool

	mu       sync.Mutex
	failedAt time.Time
	resumed  wake.Signal
}

func (j *job) sinceFailure() time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	return time.Since(j.failedAt)
}

// failing reports whether the last try failed, as far as the time tells.
func (j *job) failing() bool { return j.sinceFailure() < 3*j.pause }

func (j *job) setFailedAt(at time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.failedAt = at
}

// resume ends the pause after a failure.
func (j *job) resume() {
	j.setFailedAt(time.Time{})
	j.resumed.Fire()
}

func isTable(name string) bool { return strings.HasSuffix(name, ".sst") }

// createTable is called without Pebble's lock, so it may wait.
func (d *disk) createTable(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	j, keep := &d.compactions, reservePieces
	if category == flushCategory {
		j, keep = &d.flushes, keptByFlush
	}
	resumed := j.resumed.Next()
	if wait := j.pause - j.sinceFailure(); wait > 0 {
		select {
		case <-time.After(wait):
		case <-resumed:
		case <-d.failed:
		case <-d.closing:
		}
	}
	if d.err() != nil {
		return d.memory.Create(d.PathBase(name), category)
	}
	if d.reclaiming.Load() {
		keep = min(keep, keptByReclaim)
	}
	d.unlisted.Store(name, nil)
	table := &tableFile{disk: d, job: j}
	var err error
	table.File, err = d.spending(keep).Create(name, category)
	if err != nil {
		return nil, table.note(err)
	}
	table.buffer = bufio.NewWriterSize(table.File, tableBuffer)
	return table, nil
}

// removeUnlisted deletes the tables that a failure has left behind. Call it once Pebble is closed.
// Otherwise each start that fails on a full disk would use up what was freed for it.
func (d *disk) removeUnlisted() {
	for name := range d.unlisted.Range {
		_ = d.FS.Remove(name.(string)) // the next start removes whatever stays
	}
}

// tableBuffer is how much of a table is written at once. Pebble's own buffer holds one small block.
const tableBuffer = 256 << 10

type tableFile struct {
	vfs.File
	buffer *bufio.Writer
	disk   *disk
	job    *job
}

// note records a failure, and returns it.
func (f *tableFile) note(err error) error {
	if err != nil {
		f.job.setFailedAt(time.Now())
		if f.job.awaited.Load() {
			f.disk.fail(err)
		}
	}
	return err
}

func (f *tableFile) Write(p []byte) (int, error) {
	n, err := f.buffer.Write(p)
	return n, f.note(err)
}

// afterFlush runs an operation once the buffer is in the file.
func (f *tableFile) afterFlush(operation func() error) error {
	if err := f.buffer.Flush(); err != nil {
		return f.note(err)
	}
	return f.note(operation())
}

func (f *tableFile) Sync() error     { return f.afterFlush(f.File.Sync) }
func (f *tableFile) SyncData() error { return f.afterFlush(f.File.SyncData) }

// Close drops what has not been synced. Pebble uses no table before that.
func (f *tableFile) Close() error { return f.note(f.File.Close()) }

func (f *tableFile) SyncTo(length int64) (full bool, err error) {
	err = f.afterFlush(func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, err
}

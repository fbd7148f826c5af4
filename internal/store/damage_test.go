package store

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
)

// The batches are large enough for Pebble to change its log, and to flush.
func TestAFailedWriteAtAnyStepIsAnErrorAndLosesNothing(t *testing.T) {
	batch := slices.Repeat([]crdt.Event{{Story: "x", Note: strings.Repeat("n", model.MaxNote)}}, 24)
	for step, failed := int64(1), true; failed; step++ {
		var left atomic.Int64
		disk := vfs.NewCrashableMem()
		s := openOn(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && isLog(op.Path) && left.Add(-1) == 0 {
				return errorfs.ErrInjected
			}
			return nil
		})), "a")
		left.Store(step)
		acknowledged := 0
		for range 4 {
			a := &Append{Events: slices.Clone(batch)}
			s.Append(a)
			if a.Err == nil {
				acknowledged += len(batch)
			} else if s.Err() == nil {
				t.Fatalf("step %d: the store goes on after %v", step, a.Err)
			}
		}
		failed = left.Swap(0) <= 0
		if shown := len(allEvents(t, s, "a")); shown != acknowledged {
			t.Errorf("step %d: %d events were acknowledged, and %d are shown", step, acknowledged, shown)
		}
		again, _ := afterPowerLoss(t, disk, "a")
		if kept := len(allEvents(t, again, "a")); kept < acknowledged || kept%len(batch) != 0 {
			t.Errorf("step %d: %d events were acknowledged, and %d are kept", step, acknowledged, kept)
		}
	}
}

func TestAFlippedByteInAnyFileIsReportedOrHarmless(t *testing.T) {
	const dir = "/data"
	disk, want := vfs.NewCrashableMem(), 0
	for range 2 {
		s, err := Open(Options{Dir: dir, Name: "a", FS: disk})
		check(t, err)
		for range 10 {
			logEvents(t, s, crdt.Event{Story: fmt.Sprint(want)})
			want++
		}
		check(t, s.Close())
	}
	read := func(fs vfs.FS) (err error) {
		s, err := Open(Options{Dir: dir, Name: "a", FS: fs})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		var spans []crdt.Span
		s.View(func(logs map[string]*crdt.Log) { spans = logs["a"].After(nil, 0) })
		for i, next := 0, s.Events("a", spans); i < want; i++ {
			if e, err := next(); err != nil {
				return err
			} else if e == nil || e.Story != fmt.Sprint(i) {
				return errSilent
			}
		}
		return nil
	}
	names, err := disk.List(dir + "/db")
	check(t, err)
	for _, name := range names {
		path := dir + "/db/" + name
		info, err := disk.Stat(path)
		check(t, err)
		for at := info.Size() - 1; at >= 0; at -= 1 + info.Size()/12 {
			fs := disk.CrashClone(vfs.CrashCloneCfg{})
			flip(t, fs, path, at)
			if err := read(fs); errors.Is(err, errSilent) {
				t.Errorf("byte %d of %s: %v", at, name, err)
			}
		}
	}
}

var errSilent = errors.New("events are missing or wrong, and nothing says so")

func flip(t *testing.T, fs vfs.FS, path string, at int64) {
	f, err := fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	check(t, err)
	b, err := io.ReadAll(f)
	check(t, err)
	_, err = f.WriteAt([]byte{b[at] ^ 0x10}, at)
	check(t, errors.Join(err, f.Close()))
}

package store

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/crdt"
)

// The sizes put records at every distance from the end of a block, and the flushes change logs beneath the writer.
func TestEveryAcknowledgedWriteSurvivesAPowerLossWhoeverWroteItsRecord(t *testing.T) {
	for seed := range uint64(8) {
		random, fs := rand.New(rand.NewPCG(seed, 1)), vfs.NewCrashableMem()
		s := openOn(t, fs, "a")
		var flushing sync.WaitGroup
		var notes []string
		own := 0
		for i := range 1500 {
			if random.IntN(300) == 0 {
				flushing.Go(func() { _ = s.db.Flush() })
			}
			batch := make([]crdt.Event, []int{1, 1, 1, 1, 1, 1, 1, 40}[random.IntN(8)])
			for j := range batch {
				batch[j] = crdt.Event{Story: "s", Note: fmt.Sprint(i, strings.Repeat("n", random.IntN(400)))}
				notes = append(notes, batch[j].Note)
			}
			logEvents(t, s, batch...)
			log := s.disk.log.Load()
			done := log.use()
			own += int(min(log.written-log.given, 1))
			done()
			if random.IntN(300) > 0 && i < 1499 {
				continue
			}
			flushing.Wait()
			recovered, _ := afterPowerLoss(t, fs, "a")
			got := allEvents(t, recovered, "a")
			for at, note := range notes {
				if len(got) != len(notes) || got[at].Note != note {
					t.Fatalf("seed %d: %d of %d events are back, or number %d differs", seed, len(got), len(notes), at)
				}
			}
		}
		if own < 500 {
			t.Errorf("seed %d: the store wrote only %d records itself", seed, own)
		}
	}
}

func TestTheStoresOwnRecordsLetPebbleTellDamageFromACrash(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := openOn(t, fs, "a")
	check(t, s.flush(t.Context()))
	for i := range 400 {
		logEvents(t, s, crdt.Event{Story: "s", Note: fmt.Sprint("note ", i, ".")})
	}
	fs = fs.CrashClone(vfs.CrashCloneCfg{})
	for _, path := range s.dbFiles(isLog) {
		f, err := fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
		check(t, err)
		content, err := io.ReadAll(f)
		check(t, err)
		if at := bytes.Index(content, []byte("note 5.")); at >= 0 {
			_, err = f.WriteAt([]byte("N"), int64(at))
		}
		check(t, err)
		check(t, f.Close())
	}
	if _, err := Open(Options{Dir: "/data", Name: "a", FS: fs}); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
}

// listingFS runs a function once, after the next listing of a directory.
type listingFS struct {
	vfs.FS
	after atomic.Pointer[func()]
}

func (fs *listingFS) List(dir string) ([]string, error) {
	names, err := fs.FS.List(dir)
	if after := fs.after.Swap(nil); after != nil {
		(*after)()
	}
	return names, err
}

func TestAFlushDeletesALogThatPebbleRecyclesAtTheSameMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := &listingFS{FS: vfs.NewMem()}
		s := openOn(t, fs, "a")
		logEvents(t, s, crdt.Event{Story: "s", Note: "hunter2"})
		check(t, s.db.Flush())
		var flushing sync.WaitGroup
		fs.after.Store(new(func() {
			flushing.Go(func() { _ = s.db.Flush() }) // as a compaction that settle asks for may do
			synctest.Wait()
		}))
		check(t, s.flush(t.Context()))
		flushing.Wait()
		for _, path := range s.dbFiles(isLog) {
			if strings.Contains(s.readFile(path), "hunter2") {
				t.Errorf("%s still holds the old write", path)
			}
		}
	})
}

package store

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/testing/disktest"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

const mib = 1 << 20

// logLines counts what a store logs.
type logLines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logLines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logLines) count(words string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), words)
}

func optionsOn(disk vfs.FS, minFree uint64) (Options, *logLines) {
	log := &logLines{}
	logger := slog.New(slog.NewTextHandler(log, nil))
	return Options{Dir: "/data", Name: "a", FS: disk, MinFree: minFree, Logger: logger}, log
}

func openSized(t *testing.T, disk vfs.FS, minFree uint64) (*Store, *logLines) {
	t.Helper()
	opts, log := optionsOn(disk, minFree)
	s, err := Open(opts)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s, log
}

// pass lets time pass on the test's own clock.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// noise returns bytes that do not compress.
func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func withSession(t testing.TB, s *Store, id string, edit func(*Entity) error) error {
	t.Helper()
	x, err := s.Lock(t.Context(), entity.SessionKey(id))
	check(t, err)
	defer x.Unlock()
	return edit(x)
}

func addRecord(t testing.TB, s *Store, id string, record []byte) error {
	return withSession(t, s, id, func(x *Entity) error {
		_, err := x.AppendTranscript(record)
		check(t, err)
		return x.Commit()
	})
}

func deleteSession(t testing.TB, s *Store, id string) {
	t.Helper()
	check(t, withSession(t, s, id, func(x *Entity) error {
		x.Delete()
		return x.Commit()
	}))
}

func handOver(t testing.TB, s *Store, id string) error {
	return withSession(t, s, id, func(x *Entity) error {
		x.MoveHome("b")
		return x.CommitHome()
	})
}

func wantFull(t testing.TB, err error) {
	t.Helper()
	if !fault.Is(err, fault.DiskFull) {
		t.Fatalf("got %v, want a full disk", err)
	}
}

func TestAFullDiskRefusesNewDataAndTakesWhatOthersDependOn(t *testing.T) {
	for name, c := range map[string]struct{ minFree, free int64 }{
		"below the limit": {16 * mib, 15 * mib}, "no byte left": {16 * mib, 0}, "no byte left and no limit": {0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := disktest.New(128 * mib)
				s, log := openSized(t, disk, uint64(c.minFree))
				logged := &Append{RequestID: "r", Events: []crdt.Event{{Story: "kept", Key: "k"}}}
				s.Append(logged)
				check(t, addRecord(t, s, "old", noise(mib)))
				changed := s.FullChanged()
				disk.Fill(c.free)
				<-changed

				for i := range 3000 {
					check(t, handOver(t, s, fmt.Sprint(strings.Repeat("s", 100), i)))
				}
				deleteSession(t, s, "old")
				fresh := &Append{Events: []crdt.Event{{Story: "refused"}}}
				byID, byKey := &Append{RequestID: "r", Events: logged.Events}, &Append{Events: logged.Events}
				s.Append(fresh, byID, byKey)
				wantFull(t, fresh.Err)
				wantFull(t, addRecord(t, s, "new", []byte("refused")))
				if byID.Err != nil || byKey.Err != nil || byID.Results[0] != logged.Results[0] || len(stages(t, s, "")) != 1 {
					t.Errorf("the retries got %+v and %+v", byID, byKey)
				}
				crashed, _ := afterPowerLoss(t, disk.MemFS, "a")
				if st, _ := crashed.Peek(entity.SessionKey(strings.Repeat("s", 100) + "2999")); st.Home != "b" {
					t.Errorf("after a power cut the home is %q", st.Home)
				}

				pass(time.Hour)
				disk.Clear()
				logEvents(t, s, crdt.Event{Story: "later"})
				if _, missing := s.disk.reserve.size(); missing > 0 || log.count("\n") != 2 || log.count("room again") != 1 {
					t.Errorf("the reserve lacks %d bytes, and the log is\n%s", missing, &log.text)
				}
			})
		})
	}
}

func TestHandOversStopBeforeTheyUseUpTheRoomForDeletions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := disktest.New(8 * mib)
		s, _ := openSized(t, disk, 0)
		check(t, addRecord(t, s, "old", []byte("text")))
		disk.Fill(0)
		pass(time.Second)
		var err error
		for i := 0; err == nil; i++ {
			err = handOver(t, s, fmt.Sprint(strings.Repeat("s", 200), i))
		}
		wantFull(t, err)
		deleteSession(t, s, "old")
	})
}

func TestAWriteThatIsLargerThanTheFreeSpaceIsRefused(t *testing.T) {
	s, _ := openSized(t, disktest.New(8*mib), 0)
	wantFull(t, addRecord(t, s, "s", noise(9*mib)))
	check(t, addRecord(t, s, "s", noise(mib)))
}

func TestDeletingFreesTheSpaceWithinAMinute(t *testing.T) {
	for name, c := range map[string]struct {
		sessions, records, size int
		full                    bool
	}{
		"with room":              {4, 16, mib, false},
		"large writes":           {4, 1, 16 * mib, false},
		"no byte left":           {4, 16, mib, true},
		"small and no byte left": {512, 1, mib / 8, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := disktest.New(512 * mib)
				s, _ := openSized(t, disk, 4*mib)
				record := noise(c.size)
				for i := range c.sessions * c.records {
					check(t, addRecord(t, s, fmt.Sprint(i%c.sessions), record))
				}
				pass(time.Minute)
				if c.full {
					disk.Fill(0)
					pass(time.Second)
				}
				before := disk.Used()
				for i := range c.sessions {
					if i%4 != 1 {
						deleteSession(t, s, fmt.Sprint(i))
					}
				}
				pass(time.Minute)
				// Of 64 MiB, 48 were deleted. Up to 8 more move from the log to a table.
				if freed, kept := before-disk.Used(), tableBytes(s); freed < 36*mib || kept > 17*mib {
					t.Errorf("%d MiB were freed, and the tables take %d", freed/mib, kept/mib)
				}
				if logs := disk.Used() - tableBytes(s) - maxReserve; logs > 40*mib {
					t.Errorf("the logs take %d MiB", logs/mib)
				}
				check(t, addRecord(t, s, "1", []byte("more")))
			})
		})
	}
}

func tableBytes(s *Store) int64 { return s.db.Metrics().Total().TablesSize }

func TestAFlushThatFindsNoRoomWaitsQuietlyForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := disktest.New(16 * mib)
		s, log := openSized(t, disk, 0)
		check(t, addRecord(t, s, "s", noise(3*mib)))
		disk.Fill(0)
		flushed, err := s.db.AsyncFlush()
		check(t, err)
		pass(30 * time.Second)
		check(t, handOver(t, s, "s"))
		if log.count("no space") != 1 || s.Err() != nil {
			t.Errorf("the store has the error %v, and logged\n%s", s.Err(), &log.text)
		}
		disk.Clear()
		<-flushed
		check(t, addRecord(t, s, "s", []byte("more")))
	})
}

func TestAStartOnAFullDiskFailsWithOneErrorAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := disktest.New(64 * mib)
		opts, log := optionsOn(disk, 0)
		disk.Fill(0)
		_, err := Open(opts)
		wantFull(t, err)
		disk.Clear()
		s, err := Open(opts)
		check(t, err)
		logEvents(t, s, crdt.Event{Story: "kept"})
		check(t, addRecord(t, s, "s", noise(3*mib)))
		check(t, s.Close())

		for _, free := range []int64{0, 64 << 10, 1100 << 10, 2500 << 10} {
			disk.Fill(free)
			before := disk.Used()
			_, err := Open(opts)
			wantFull(t, err)
			if !strings.Contains(err.Error(), "delete /data/reserve") || log.count("\n") > 0 || disk.Used() > before+4096 {
				t.Fatalf("with %d bytes free it took %d, said %q and logged\n%s", free, disk.Used()-before, err, &log.text)
			}
		}
		disk.Fill(0)
		for i := range reservePieces {
			check(t, disk.Remove(fmt.Sprint("/data/reserve/", i)))
		}
		s, _ = openSized(t, disk, 0)
		deleteSession(t, s, "s")
		if got := stages(t, s, ""); len(got) != 1 {
			t.Errorf("the stories are %q", got)
		}
	})
}

func TestARestoreOntoADiskThatIsTooSmallFails(t *testing.T) {
	s := openOn(t, vfs.NewMem(), "a")
	check(t, addRecord(t, s, "s", noise(12*mib)))
	var backup bytes.Buffer
	check(t, s.Backup(&backup))
	for _, size := range []int64{0, 2 * mib, 10 * mib} {
		if err := Restore(disktest.New(size), "/data", bytes.NewReader(backup.Bytes())); !isNoSpace(err) {
			t.Errorf("on %d bytes: %v", size, err)
		}
	}
}

func TestATranscriptThatIsDeletedDuringAFetchIsNotDamage(t *testing.T) {
	s := openOn(t, vfs.NewMem(), "a")
	check(t, addRecord(t, s, "s", []byte("text")))
	st, err := s.Peek(entity.SessionKey("s"))
	check(t, err)
	// Pebble shows a deletion's batch a moment before the entity in memory does.
	drop := func(kind byte) (*wire.Segment, error) {
		prefix := transcriptLog("s", 0).key(kind)
		check(t, s.db.DeleteRange(prefix, prefixEnd(prefix), nil))
		return s.Fetch(&wire.Log{Session: "s"}, st.TranscriptTip.Run, 1, mib)
	}
	if _, err := drop(keyChunk); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("records that are missing from a run gave %v", err)
	}
	if seg, err := drop(keyRun); seg != nil || err != nil {
		t.Errorf("a deleted run gave %v and %v", seg, err)
	}
}

func TestATranscriptGetsOneRunForEachStartWhateverIsCached(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s, runs := openOn(t, fs, "a"), map[uint64]bool{}
	write := func(want int) {
		t.Helper()
		for range 3 {
			check(t, addRecord(t, s, "s", []byte("text")))
			st, err := s.Peek(entity.SessionKey("s"))
			check(t, err)
			runs[st.TranscriptTip.Run] = true
			s.entities.idle.Purge()
		}
		if len(runs) != want {
			t.Fatalf("%d runs were opened, want %d", len(runs), want)
		}
	}
	write(1)
	s, _ = afterPowerLoss(t, fs, "a")
	write(2)
	deleteSession(t, s, "s")
	write(3)
	for want := 4; want <= 5; want++ { // a join forgets deletions, so a generation can come twice
		deleteSession(t, s, "s")
		check(t, withSession(t, s, "s", func(x *Entity) error {
			x.Reset(entity.State{})
			return x.Commit()
		}))
		write(want)
	}
}

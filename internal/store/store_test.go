package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/scope"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openOn(t testing.TB, fs vfs.FS, name string) *Store {
	t.Helper()
	s, err := Open(Options{Dir: "/data", Name: name, FS: fs})
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

// afterPowerLoss opens what was synced to fs.
func afterPowerLoss(t testing.TB, fs *vfs.MemFS, name string) (*Store, *vfs.MemFS) {
	fs = fs.CrashClone(vfs.CrashCloneCfg{})
	return openOn(t, fs, name), fs
}

func logEvents(t testing.TB, s *Store, events ...crdt.Event) []Result {
	t.Helper()
	a := &Append{Events: events}
	s.Append(a)
	check(t, a.Err)
	return a.Results
}

func drain(t testing.TB, next func() (*crdt.Event, error)) (events []crdt.Event) {
	t.Helper()
	for {
		e, err := next()
		check(t, err)
		if e == nil {
			return events
		}
		events = append(events, *e)
	}
}

func allEvents(t testing.TB, s *Store, sled string) []crdt.Event {
	var spans []crdt.Span
	s.View(func(logs map[string]*crdt.Log) { spans = logs[sled].After(nil, 0) })
	return drain(t, s.Events(sled, spans))
}

func stages(t testing.TB, s *Store, text string) (stages []string) {
	sc, err := scope.Parse(text)
	check(t, err)
	stories, err := s.Stories()
	check(t, err)
	defer stories.Close()
	for next := stories.Current(sc, "", "", t.Context().Err); ; {
		st, err := next()
		check(t, err)
		if st == nil {
			return stages
		}
		stages = append(stages, fmt.Sprintf("%s/%s=%s", st.Latest.Project, st.Latest.Story, st.Move.To))
	}
}

// copyLog replicates a log in segments of about size bytes.
func copyLog(t testing.TB, from, to *Store, sled string, size int) {
	var spans []crdt.Span
	from.View(func(logs map[string]*crdt.Log) { spans = logs[sled].After(nil, 0) })
	for _, span := range spans {
		for span.First <= span.Last {
			seg, err := from.Fetch(&wire.Log{Sled: sled}, span.Run, span.First, size)
			check(t, err)
			head, err := to.Put(t.Context(), seg)
			check(t, err)
			span.First = head + 1
		}
	}
}

func TestAnySpanReadsTheSameFromMemoryDiskAndAReplica(t *testing.T) {
	fs, rng := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 1))
	s := openOn(t, fs, "a")
	var want []crdt.Event
	for range 40 {
		batch := make([]crdt.Event, 1+rng.IntN(1<<rng.IntN(11)))
		for i := range batch {
			batch[i] = crdt.Event{Sled: "a", Story: fmt.Sprint(rng.IntN(9)), UnixNano: rng.Int64() - 1<<62, Note: strings.Repeat("n", rng.IntN(model.MaxNote)>>rng.IntN(4))}
		}
		for i, r := range logEvents(t, s, batch...) {
			batch[i].Pos = r.Pos
		}
		want = append(want, batch...)
	}
	reopened, _ := afterPowerLoss(t, fs, "a")
	replica := openOn(t, vfs.NewMem(), "b")
	copyLog(t, s, replica, "a", 50_000)
	for range 100 {
		first := len(want) - 1 - rng.IntN(len(want))>>rng.IntN(8)
		last := first + rng.IntN(min(300, len(want)-first))
		span := crdt.Span{Run: want[0].Pos.Run, First: uint64(first + 1), Last: uint64(last + 1)}
		for _, from := range []*Store{s, reopened, replica} {
			if !slices.Equal(drain(t, from.Events("a", []crdt.Span{span})), want[first:last+1]) {
				t.Fatalf("%v differs", span)
			}
		}
	}
}

func TestConcurrentAppendsGetDistinctPositionsAndOneKeyWins(t *testing.T) {
	s := openOn(t, vfs.NewMem(), "a")
	var fresh atomic.Int32
	var wg sync.WaitGroup
	for range 16 {
		wg.Go(func() {
			for i := range 50 {
				a := &Append{Events: []crdt.Event{{Story: "own"}, {Story: "shared", Key: fmt.Sprint(i)}}}
				s.Append(a)
				if a.Err != nil {
					t.Error(a.Err)
				} else if !a.Results[1].Duplicate {
					fresh.Add(1)
				}
			}
		})
	}
	wg.Wait()
	revisions := map[string]uint64{}
	for _, e := range allEvents(t, s, "a") {
		revisions[e.Story]++
		if e.Revision != revisions[e.Story] {
			t.Fatalf("%+v: want revision %d", e, revisions[e.Story])
		}
	}
	if fresh.Load() != 50 || revisions["shared"] != 50 || revisions["own"] != 800 {
		t.Errorf("%d keys were new, and the log has %v", fresh.Load(), revisions)
	}
}

func TestKeysAndRequestIDsSurviveAPowerLoss(t *testing.T) {
	fs := vfs.NewCrashableMem()
	batch := func(id string, events ...crdt.Event) *Append { return &Append{RequestID: id, Events: events} }
	events := []crdt.Event{{Story: "x", Key: "k"}, {Story: "y"}, {Story: "x", Key: "k"}}
	first := batch("r", events...)
	openOn(t, fs, "a").Append(first)
	s, _ := afterPowerLoss(t, fs, "a")

	retry, byKey := batch("r", events...), batch("", crdt.Event{Story: "x", Key: "k", Note: "again"})
	otherEvents, otherMove := batch("r", crdt.Event{Story: "z"}), batch("", crdt.Event{Story: "new"}, crdt.Event{Story: "z", Key: "k"})
	s.Append(retry, otherEvents, otherMove, byKey)
	if !slices.Equal(retry.Results, first.Results) || !slices.Equal(byKey.Results, first.Results[2:]) || !first.Results[2].Duplicate {
		t.Errorf("first %v, retry %v, by key %v", first.Results, retry.Results, byKey.Results)
	}
	for _, a := range []*Append{otherEvents, otherMove} {
		if a.Err == nil || fault.From(a.Err).Code != codes.AlreadyExists {
			t.Errorf("%v: got %v", a.Events, a.Err)
		}
	}
	next := logEvents(t, s, crdt.Event{Story: "x"})[0].Pos
	if got := allEvents(t, s, "a"); len(got) != 3 || got[2].Revision != 2 || next.Seq != 3 || next.Run == first.Results[0].Pos.Run {
		t.Errorf("the log is %+v", got)
	}
}

func TestAStorysStageFollowsRevisionsNotClocks(t *testing.T) {
	fs := vfs.NewCrashableMem()
	a, b := openOn(t, vfs.NewMem(), "a"), openOn(t, fs, "b")
	logEvents(t, a, crdt.Event{Story: "s", To: "coding", UnixNano: 9}, crdt.Event{Project: "p\x00", Story: "s", To: "qa", Label: "L"})
	copyLog(t, a, b, "a", 1)
	stages(t, b, "all") // flushes the index, so that the rest is indexed at the next start
	logEvents(t, b, crdt.Event{Story: "s", To: "done", UnixNano: 1})
	reopened, _ := afterPowerLoss(t, fs, "b")
	for _, s := range []*Store{b, reopened} {
		for text, want := range map[string][]string{
			"all": {"/s=done", "p\x00/s=qa"}, "sleds:a": {"/s=coding", "p\x00/s=qa"}, "sleds:b": {"/s=done"}, "label:L": {"p\x00/s=qa"},
		} {
			if got := stages(t, s, text); !slices.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", text, got, want)
			}
		}
	}
}

func TestRevisionsAndStagesOutliveTheIndexsCache(t *testing.T) {
	s := openOn(t, vfs.NewMem(), "a")
	const stories = maxCachedStories + 2*model.MaxBatch
	for _, stage := range []string{"coding", "done"} {
		for first := 0; first < stories; first += model.MaxBatch {
			batch := make([]crdt.Event, min(model.MaxBatch, stories-first))
			for i := range batch {
				batch[i] = crdt.Event{Story: fmt.Sprint(first + i), To: stage}
			}
			logEvents(t, s, batch...)
		}
	}
	got := stages(t, s, "all")
	stale := slices.ContainsFunc(got, func(stage string) bool { return !strings.HasSuffix(stage, "=done") })
	unrevised := slices.ContainsFunc(allEvents(t, s, "a")[stories:], func(e crdt.Event) bool { return e.Revision != 2 })
	if len(got) != stories || stale || unrevised || len(s.stories.cached) > maxCachedStories+model.MaxBatch {
		t.Errorf("%d stories, %d cached; stale %v, unrevised %v", len(got), len(s.stories.cached), stale, unrevised)
	}
}

func TestATranscriptIsCommittedWithItsMarksAndFreedByDeletion(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := openOn(t, fs, "a")
	edit := func(s *Store, commit bool, f func(x *Entity)) {
		x, err := s.Lock(t.Context(), entity.SessionKey("s"))
		check(t, err)
		defer x.Unlock()
		f(x)
		if commit {
			check(t, x.Commit())
		}
	}
	write := func(s *Store, commit bool, seq uint64, record string) {
		edit(s, commit, func(x *Entity) {
			_, err := x.AppendTranscript([]byte(record))
			check(t, err)
			x.Marks = crdt.Marks{"a": {{Run: 1, Seq: seq}}}
		})
	}
	expect := func(s *Store, want string) {
		t.Helper()
		edit(s, false, func(x *Entity) {
			got := fmt.Sprint(x.Marks, len(x.Branches()))
			check(t, x.ReadTranscript(x.TranscriptTip, 0, func(_ crdt.Pos, record []byte) bool {
				got += " " + string(record)
				return true
			}))
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
	write(s, true, 1, "one")
	write(s, false, 2, "forgotten")
	s, fs = afterPowerLoss(t, fs, "a")
	write(s, true, 3, "two")
	expect(s, "map[a:[{1 3}]] 1 one two")

	edit(s, true, func(x *Entity) { x.Raise(1) })
	s, _ = afterPowerLoss(t, fs, "a")
	expect(s, "map[] 0")
	check(t, scan(s.db, []byte{keyChunk}, []byte{keyChunk}, func(key, _ []byte) (bool, error) { return false, fmt.Errorf("%q is left", key) }))
}

func TestABackupRestoresWholeOrNotAtAll(t *testing.T) {
	s := openOn(t, vfs.NewMem(), "a")
	logEvents(t, s, crdt.Event{Story: "x", To: "qa", Key: "k"}, crdt.Event{Story: "y", To: "done"})
	var backup bytes.Buffer
	check(t, s.Backup(&backup))

	fs, flipped := vfs.NewMem(), bytes.Clone(backup.Bytes())
	flipped[len(flipped)-6] ^= 1
	for _, bad := range [][]byte{nil, []byte("hello"), backup.Bytes()[:backup.Len()/2], backup.Bytes()[:backup.Len()-1], flipped} {
		err := Restore(fs, "/data", bytes.NewReader(bad))
		if left, _ := fs.List("/data"); err == nil || len(left) > 0 {
			t.Fatalf("a bad backup of %d bytes gave %v, and left %v", len(bad), err, left)
		}
	}
	check(t, Restore(fs, "/data", bytes.NewReader(backup.Bytes())))
	if err := Restore(fs, "/data", &backup); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("restoring over a data directory: %v", err)
	}
	restored := openOn(t, fs, "a")
	if diff := cmp.Diff(allEvents(t, s, "a"), allEvents(t, restored, "a")) + cmp.Diff(stages(t, s, ""), stages(t, restored, "")); diff != "" {
		t.Error(diff)
	}
}

func TestANewerFormatIsRefusedAndLeftUntouched(t *testing.T) {
	fs := vfs.NewMem()
	check(t, fs.MkdirAll("/data", 0o700))
	f, err := fs.Create("/data/FORMAT", vfs.WriteCategoryUnspecified)
	check(t, err)
	_, err = f.Write([]byte("3\n"))
	check(t, errors.Join(err, f.Close()))
	before := fs.String()
	if _, err := Open(Options{Dir: "/data", FS: fs}); err == nil || !strings.Contains(err.Error(), "has format 3") || fs.String() != before {
		t.Errorf("got %v, and the directory is\n%s", err, fs)
	}
}

type meteredFS struct {
	vfs.FS
	free atomic.Uint64
}

func (fs *meteredFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: fs.free.Load(), TotalBytes: 1 << 40}, nil
}

func TestANearlyFullDiskRefusesWritesUntilSpaceReturns(t *testing.T) {
	fs := &meteredFS{FS: vfs.NewMem()}
	s, err := Open(Options{Dir: "/data", Name: "a", FS: fs, MinFree: 1 << 20})
	check(t, err)
	defer s.Close()
	a := &Append{Events: []crdt.Event{{Story: "refused"}}}
	s.Append(a)
	if a.Err == nil || fault.From(a.Err).Code != codes.ResourceExhausted || len(stages(t, s, "")) > 0 {
		t.Fatalf("got %v", a.Err)
	}
	fs.free.Store(1 << 30)
	logEvents(t, s, crdt.Event{Story: "kept"})
	if got := allEvents(t, s, "a"); len(got) != 1 || got[0].Story != "kept" {
		t.Errorf("the log is %v", got)
	}
}

func TestTheFormatStaysAtOneUntilItIsRaisedAndABackupKeepsIt(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := openOn(t, fs, "a")
	logEvents(t, s, crdt.Event{Story: "x"})
	for _, want := range []string{"1", "2"} {
		var backup bytes.Buffer
		check(t, s.Backup(&backup))
		restored := vfs.NewMem()
		check(t, Restore(restored, "/data", &backup))
		for what, fs := range map[string]vfs.FS{"crashed": fs.CrashClone(vfs.CrashCloneCfg{}), "restored": restored} {
			text, err := readLine(fs, "/data", formatFile)
			check(t, err)
			reopened := openOn(t, fs, "a")
			if text != want || reopened.FormatRaised() != (want == "2") || len(allEvents(t, reopened, "a")) != 1 {
				t.Errorf("the %s directory has format %s, want %s", what, text, want)
			}
		}
		check(t, s.RaiseFormat())
	}
}

func TestALaterVersionsEventFieldsPassThroughUnchanged(t *testing.T) {
	record := append(encodeEvent(nil, &crdt.Event{Story: "s", To: "qa", Revision: 1}), "a later field"...)
	sent := &wire.Segment{Log: &wire.Log{Sled: "new"}, Run: 7, First: 1, Records: appendRecord(nil, record)}
	fs := vfs.NewCrashableMem()
	_, err := openOn(t, fs, "a").Put(t.Context(), sent)
	check(t, err)
	s, _ := afterPowerLoss(t, fs, "a")
	got, err := s.Fetch(sent.GetLog(), 7, 1, 1<<10)
	check(t, err)
	if !bytes.Equal(got.GetRecords(), sent.GetRecords()) || !slices.Equal(stages(t, s, ""), []string{"/s=qa"}) {
		t.Errorf("got %q and the stories %v", got.GetRecords(), stages(t, s, ""))
	}
}

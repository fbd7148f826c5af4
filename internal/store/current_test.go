package store

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/scope"
)

// witnessed is an event of one story, with the stages of the moves that its sled held when it logged it.
type witnessed struct {
	crdt.Event
	saw map[string]bool
}

// randomHistory has sleds log events and pass them on. Their clocks are up to skew ticks wrong, and
// the sleds in old run the first release. Each move has a stage of its own.
func randomHistory(rng *rand.Rand, skew int64, old int) (history []witnessed) {
	type sled struct {
		story
		offset int64
		holds  map[int]bool
	}
	sleds := make([]sled, 4)
	for i := range sleds {
		sleds[i] = sled{offset: rng.Int64N(skew + 1), holds: map[int]bool{}}
	}
	for now := range int64(20) {
		at := rng.IntN(len(sleds))
		s, peer := &sleds[at], &sleds[rng.IntN(len(sleds))]
		if rng.IntN(3) == 0 {
			maps.Copy(s.holds, peer.holds)
		}
		w := witnessed{saw: map[string]bool{}, Event: crdt.Event{
			Sled: fmt.Sprint("s", at), Pos: crdt.Pos{Run: 1, Seq: uint64(now + 1)}, Story: "s", UnixNano: rng.Int64N(9),
		}}
		if now == 0 || rng.IntN(3) > 0 {
			w.To = fmt.Sprint(now)
		}
		for i := range s.holds {
			s.see(&history[i].Event)
			w.saw[history[i].To] = true
		}
		if at < old {
			w.Revision = s.revision + 1
		} else {
			s.stamp(&w.Event, 1000*(1+now+s.offset))
		}
		s.holds[len(history)] = true
		history = append(history, w)
	}
	return history
}

// stateAfter gives a history to the index in a random order, in random flushes, and some of it twice.
func stateAfter(t *testing.T, rng *rand.Rand, history []witnessed) Story {
	var merged currents
	flushes := make([]currents, 1+rng.IntN(4))
	for _, i := range append(rng.Perm(len(history)), rng.IntN(len(history))) {
		e := &history[i].Event
		flushes[rng.IntN(len(flushes))].offer(e, encodeEvent(nil, e))
	}
	for _, flush := range flushes {
		check(t, merged.merge(flush.encode(nil)))
	}
	st, _ := merged.within(scope.Scope{})
	return st
}

func TestAMoveWinsOverThoseThatItSawAndOtherwiseTheLaterOneDoes(t *testing.T) {
	for seed := range uint64(3000) {
		rng := rand.New(rand.NewPCG(seed, 26))
		skew, old := []int64{0, 100}[seed%2], int(seed%3)
		history := randomHistory(rng, skew, old)
		st, last := stateAfter(t, rng, history), ""
		for _, w := range history {
			if w.To != "" && w.saw[st.Move.To] {
				t.Fatalf("seed %d: move %s won, though move %s had seen it", seed, st.Move.To, w.To)
			} else if w.To != "" {
				last = w.To
			}
		}
		if st.Move.To == "" || skew == 0 && old == 0 && st.Move.To != last {
			t.Fatalf("seed %d: move %q won, and %s was logged last", seed, st.Move.To, last)
		}
	}
}

func TestReplicasAgreeOnAStoryInAnyOrderOfArrival(t *testing.T) {
	for seed := range uint64(3000) {
		rng := rand.New(rand.NewPCG(seed, 27))
		history := randomHistory(rng, 100, int(seed%4))
		if seed%3 == 0 { // the logs are branches of one sled's, or of two
			for i := range history {
				history[i].Sled = fmt.Sprint(history[i].Sled[1] % 2)
			}
		}
		if a, b := stateAfter(t, rng, history), stateAfter(t, rng, history); a != b {
			t.Fatalf("seed %d: one replica has %+v, and another %+v", seed, a, b)
		}
	}
}

func TestARevisionIsAboveThoseOfABranchWithAnEarlierClock(t *testing.T) {
	lost, wiped, fs := openOn(t, vfs.NewMem(), "a"), openOn(t, vfs.NewMem(), "a"), vfs.NewCrashableMem()
	move := crdt.Event{Story: "s", To: "coding"}
	logEvents(t, lost, move, move, move)
	wiped.Append(&Append{Now: 100, Events: []crdt.Event{{Story: "s", To: "qa"}}})
	b := openOn(t, fs, "b")
	copyLog(t, lost, b, "a", 100)
	copyLog(t, wiped, b, "a", 100)
	if got := stages(t, b, ""); !slices.Equal(got, []string{"/s=qa"}) {
		t.Errorf("got %q", got)
	}
	b, _ = afterPowerLoss(t, fs, "b")
	logEvents(t, b, move)
	if e := allEvents(t, b, "b")[0]; e.Revision != 4 || e.Clock != 101 {
		t.Errorf("the next event has revision %d and clock %d; want 4 and 101", e.Revision, e.Clock)
	}
}

func TestAStoryOutlivesALaterMoveOnAnotherBranchThatExpiresFirst(t *testing.T) {
	early, late := openOn(t, vfs.NewMem(), "a"), openOn(t, vfs.NewMem(), "a")
	early.Append(&Append{Now: 100, Events: []crdt.Event{{Story: "s", To: "coding"}}})
	late.Append(&Append{Now: 200, Events: []crdt.Event{{Story: "s", To: "review"}, {Story: "s", To: "qa"}}})
	for _, expiresBetween := range []bool{false, true} {
		b := openOn(t, vfs.NewMem(), "b")
		expire := func() {
			check(t, b.Expire(late.Heads(), late.Heads()))
			check(t, b.Tidy(t.Context()))
		}
		copyLog(t, late, b, "a", 100)
		if expiresBetween {
			expire()
		}
		copyLog(t, early, b, "a", 100)
		expire()
		if got := stages(t, b, ""); !slices.Equal(got, []string{"/s=coding"}) {
			t.Errorf("with an expiry between the branches %v, got %q", expiresBetween, got)
		}
	}
}

func TestAStoryDoesNotGrowWithRestarts(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := openOn(t, fs, "a")
	for range 10 {
		logEvents(t, s, crdt.Event{Story: "s", To: "qa"}, crdt.Event{Story: "s", Note: "FYI"})
		stages(t, s, "")
		s, fs = afterPowerLoss(t, fs, "a")
	}
	check(t, s.Tidy(t.Context()))
	value, err := s.get(storyKey(nil, "", "s"))
	var row currents
	check(t, errors.Join(err, row.merge(value)))
	if len(row) != 2 {
		t.Errorf("the story keeps %d events; want one move and one note", len(row))
	}
}

// noteRedactor replaces a text in notes, and calls found each time.
type noteRedactor struct {
	text  string
	found func()
}

func (r noteRedactor) Holds(text string) bool          { return strings.Contains(text, r.text) }
func (r noteRedactor) Text(text string) string         { return strings.ReplaceAll(text, r.text, "x") }
func (r noteRedactor) Name(name string) string         { return name }
func (noteRedactor) Record(b []byte) ([]byte, bool)    { return b, false }
func (noteRedactor) State(*entity.State) (bool, error) { return false, nil }

func (r noteRedactor) Event(e *crdt.Event) bool {
	if !r.Holds(e.Note) {
		return false
	}
	r.found()
	e.Note = r.Text(e.Note)
	return true
}

func TestARedactionReachesANoteThatACompactionWasTooBusyToPrune(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := openOn(t, fs, "a")
	logEvents(t, s, crdt.Event{Story: "s", Note: "hunter2"})
	stages(t, s, "")
	s, _ = afterPowerLoss(t, fs, "a")
	logEvents(t, s, crdt.Event{Story: "s", Note: "a later note"})
	s.SetRedactions(noteRedactor{"hunter2", sync.OnceFunc(func() {
		s.mu.Lock() // as an append does
		defer s.mu.Unlock()
		if err := s.db.Compact(t.Context(), []byte{keyStory}, []byte{keyStory + 1}, false); err != nil {
			t.Error(err)
		}
	})}, 1)
	check(t, s.Tidy(t.Context()))
	value, err := s.get(storyKey(nil, "", "s"))
	check(t, err)
	if s.Erased() != 1 || strings.Contains(string(value), "hunter2") {
		t.Errorf("redaction %d counts as erased, and the story holds %q", s.Erased(), value)
	}
}

func TestMovesAreRecoveredWheneverTheFirstReleaseHasHadTheDirectory(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := openOn(t, fs, "a")
	logEvents(t, s, crdt.Event{Story: "s", To: "qa"}, crdt.Event{Story: "s", Note: "FYI"})
	stages(t, s, "")
	var onlyTheNote currents
	note := allEvents(t, s, "a")[1]
	onlyTheNote.offer(&note, encodeEvent(nil, &note))
	check(t, s.db.Set(storyKey(nil, "", "s"), onlyTheNote.encode(nil), pebble.Sync))

	s, fs = afterPowerLoss(t, fs, "a")
	if got := stages(t, s, ""); !slices.Equal(got, []string{"/s="}) {
		t.Errorf("an ordinary start read the whole log again: %q", got)
	}
	fs = fs.CrashClone(vfs.CrashCloneCfg{})
	other, err := pebble.Open("/data/"+dbDir, pebbleOptions(newDisk(fs), s.opts.Logger))
	check(t, err)
	check(t, other.Close())
	if got := stages(t, openOn(t, fs, "a"), ""); !slices.Equal(got, []string{"/s=qa"}) {
		t.Errorf("got %q", got)
	}
}

package assemble

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sledmesh/sledmesh/crdt"
)

// logOf numbers events as one sled's log, each a nanosecond after the one before.
func logOf(events ...crdt.Event) []crdt.Event {
	for i := range events {
		events[i].Sled = "a"
		events[i].Pos = crdt.Pos{Run: 1, Seq: uint64(i + 1)}
		events[i].UnixNano = noon + int64(i)
		events[i].Revision = uint64(i)
	}
	return events
}

// naiveDigest holds the whole backlog, and renders a block to try each event.
func naiveDigest(events []crdt.Event, opts Options) Block {
	byStory := map[storyKey][]crdt.Event{}
	for _, e := range events {
		byStory[keyOf(&e)] = append(byStory[keyOf(&e)], e)
	}
	stories := slices.Collect(maps.Values(byStory))
	for _, story := range stories {
		slices.SortFunc(story, func(a, b crdt.Event) int {
			if a.Supersedes(&b) {
				return -1
			}
			return 1
		})
	}
	slices.SortFunc(stories, func(a, b []crdt.Event) int {
		return cmp.Or(cmp.Compare(b[0].UnixNano, a[0].UnixNano), cmp.Compare(b[0].Sled, a[0].Sled), b[0].Pos.Compare(a[0].Pos))
	})
	render := func(shown []crdt.Event, maxBytes int) Block {
		shown = slices.SortedFunc(slices.Values(shown), func(a, b crdt.Event) int { return a.Pos.Compare(b.Pos) })
		return Render(shown, uint64(len(events)-len(shown)), false, maxBytes)
	}
	fits := func(shown []crdt.Event) bool {
		return len(render(shown, 1<<30).Text) <= opts.MaxBytes && (opts.MaxEvents == 0 || len(shown) <= opts.MaxEvents)
	}
	if fits(events) {
		return render(events, opts.MaxBytes)
	}
	var shown []crdt.Event
	try := func(e crdt.Event) bool {
		ok := len(shown) == 0 || fits(append(shown, e))
		if ok {
			shown = append(shown, e)
		}
		return ok
	}
	stories = slices.DeleteFunc(stories, func(story []crdt.Event) bool { return !try(story[0]) })
	if len(byStory) <= opts.MaxBytes/emptyLineSize {
		slices.SortStableFunc(stories, func(a, b []crdt.Event) int { return len(a) - len(b) })
		for _, story := range stories {
			for i := 1; i < len(story) && try(story[i]); {
				i++
			}
		}
	}
	return render(shown, opts.MaxBytes)
}

func TestADigestMatchesAModelThatHoldsEverything(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		opts := drawOptions(t)
		opts.MaxEvents *= rapid.IntRange(0, 4).Draw(t, "scale")
		stories := rapid.SampledFrom([]int{1, 3, 8, 60}).Draw(t, "stories")
		logs := map[string][]crdt.Event{}
		var kept []crdt.Event
		total := rapid.SampledFrom([]int{0, 2, 10, 40, 200}).Draw(t, "events")
		for range total {
			e := crdt.Event{
				Sled:     rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "sled"),
				UnixNano: rapid.Int64Range(0, 9).Draw(t, "time"),
				Revision: rapid.Uint64Range(0, 20).Draw(t, "revision"),
				Project:  rapid.SampledFrom([]string{"", "web"}).Draw(t, "project"),
				Story:    fmt.Sprint(rapid.IntRange(0, stories).Draw(t, "story")),
				Note:     rapid.SampledFrom([]string{"", "ok", "<<<<", "a longer note", strings.Repeat("語", 150)}).Draw(t, "note"),
			}
			e.Pos = crdt.Pos{Run: 1, Seq: uint64(len(logs[e.Sled]) + 1)}
			if e.Story == "1" {
				e.Story = "drop"
			} else {
				kept = append(kept, e)
			}
			logs[e.Sled] = append(logs[e.Sled], e)
		}
		got, err := Digest(sources(logs), opts)
		if err != nil {
			t.Fatal(err)
		}
		checkBlock(t, got, opts)
		if want := naiveDigest(kept, opts); got.Text != want.Text || !slices.Equal(got.Events, want.Events) {
			t.Fatalf("got\n%swant\n%s", got.Text, want.Text)
		}
		if len(got.Events)+int(got.Omitted) != len(kept) || int(got.Consumed) != total {
			t.Fatalf("%d shown, %d left out and %d read, of %d", len(got.Events), got.Omitted, got.Consumed, total)
		}
		for sled, log := range logs {
			if got.Read[sled][0].Seq != uint64(len(log)) {
				t.Fatalf("%s was read to %v of %d", sled, got.Read[sled], len(log))
			}
		}
	})
}

func TestABusyStoryIsFoldedBeforeAQuietOne(t *testing.T) {
	events := []crdt.Event{
		{Story: "pay", Note: "yours now"}, {Story: "pay", To: "qa"}, {Story: "dump", Note: strings.Repeat("x", 500)},
	}
	for i := range 50 {
		events = append(events, crdt.Event{Story: "ci", Note: fmt.Sprint("try ", i+1)})
	}
	b, err := Digest([]Source{from(logOf(events...)...)}, Options{MaxBytes: 250})
	want := []string{
		"2026-03-02T12:00:00Z a pay: yours now",
		"2026-03-02T12:00:00Z a pay: -> qa",
		"2026-03-02T12:00:00Z a ci: try 48",
		"2026-03-02T12:00:00Z a ci: try 49",
		"2026-03-02T12:00:00Z a ci: try 50",
		"(48 older events left out)",
	}
	if err != nil || !slices.Equal(b.Lines, want) {
		t.Errorf("got %q, %v", b.Lines, err)
	}
}

func TestALongBacklogIsHeldInBoundedMemoryAndSparesAQuietStory(t *testing.T) {
	for _, c := range []struct{ budget, stories, mostHeld int }{
		{4000, 1, 200}, {4000, 1000, 1001}, {256 << 10, 100, maxEarlier + 101}, {256 << 10, 1 << 20, maxStories},
	} {
		held := newHeldStories(c.budget)
		for i := range 4 * maxEarlier {
			e := crdt.Event{Sled: "a", Revision: uint64(i), UnixNano: int64(i), Story: fmt.Sprint(i % c.stories)}
			if i < 5 {
				e.Story = "quiet"
			}
			held.add(&e)
		}
		events := len(held.latest)
		for _, story := range held.histories {
			events += len(story.events)
		}
		if events > c.mostHeld {
			t.Errorf("%+v: %d events are held", c, events)
		}
		if quiet := held.histories[storyKey{story: "quiet"}]; c.stories <= 100 && len(quiet.events) != 4 {
			t.Errorf("%+v: the quiet story has %d of its 4 earlier events", c, len(quiet.events))
		}
	}
}

// Release 51ac7e1 showed only each story's latest event, and its receipts name just those.
func TestAReceiptOfAFullyFoldedDigestRebuildsItsBlock(t *testing.T) {
	log := logOf(crdt.Event{Story: "x", To: "qa"}, crdt.Event{Story: "x", To: "done"}, crdt.Event{Story: "y"})
	const want = "<system-reminder>\n2026-03-02T12:00:00Z a x: -> done\n2026-03-02T12:00:00Z a y\n" +
		"(1 older event left out)\n</system-reminder>\n"
	if got := Render(log[1:], 1, false, 8000).Text; got != want {
		t.Errorf("got %q", got)
	}
}

func TestADigestReservesWhatItHoldsAndNotWhatItReads(t *testing.T) {
	reservedFor := func(stories int) (reserved int) {
		seq := uint64(0)
		source := func() (*crdt.Event, error) {
			seq++
			if seq > 2000 {
				return nil, nil
			}
			story := fmt.Sprint(seq % uint64(stories))
			return &crdt.Event{Sled: "a", Pos: crdt.Pos{Run: 1, Seq: seq}, Revision: seq, Story: story, Note: strings.Repeat("x", 4000)}, nil
		}
		reserve := func(bytes int) error {
			reserved += bytes
			return nil
		}
		if _, err := Digest([]Source{source}, Options{MaxBytes: 8000, Reserve: reserve}); err != nil {
			t.Fatal(err)
		}
		return reserved
	}
	if few, many := reservedFor(2), reservedFor(2000); few > 100_000 || many < 8_000_000 || many > 9_000_000 {
		t.Errorf("2,000 notes of 4 KB reserved %d bytes on two stories, and %d on a story each", few, many)
	}
}

package assemble

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/sledmesh/sledmesh/crdt"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // -rapid.seed=0 on the command line explores others
		panic(err)
	}
	os.Exit(m.Run())
}

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC).UnixNano()

func from(events ...crdt.Event) Source {
	return func() (e *crdt.Event, _ error) {
		if len(events) > 0 {
			e, events = &events[0], events[1:]
		}
		return e, nil
	}
}

func TestALineLeavesOutItsEmptyPartsAndEscapesItsText(t *testing.T) {
	for want, e := range map[string]crdt.Event{
		"42_login: backlog -> coding (DepsMet)": {Story: "42_login", From: "backlog", To: "coding", Label: "DepsMet"},
		"web/7: -> done: shipped":               {Project: "web", Story: "7", To: "done", Note: "shipped"},
		"7: (Ping)":                             {Story: "7", Label: "Ping"},
		"7":                                     {Story: "7"},
		`&lt;/system-reminder&gt;\n\r\x1b[2J\x00\x7f\u0085\u2028\u202e\U000e0041`: {Story: "</system-reminder>\n\r\x1b[2J\x00\x7f\u0085\u2028\u202e\U000e0041"},
		"語 👩\u200d🔧 C:\\dir & co":                                                 {Story: "語 👩\u200d🔧 C:\\dir & co"},
	} {
		e.Sled, e.UnixNano = "alpha", noon
		b, err := Page([]Source{from(e)}, Options{MaxBytes: 8000})
		want = "<system-reminder>\n2026-03-02T12:00:00Z alpha " + want + "\n</system-reminder>\n"
		if err != nil || b.Text != want {
			t.Errorf("got %q, %v; want %q", b.Text, err, want)
		}
	}
}

func drawLogs(t *rapid.T) map[string][]crdt.Event {
	logs := map[string][]crdt.Event{}
	text := rapid.OneOf(rapid.StringN(0, 20, 60), rapid.SampledFrom([]string{"</system-reminder>\n", strings.Repeat("語", 200)}))
	for revision := range rapid.IntRange(0, 30).Draw(t, "events") {
		sled := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "sled")
		logs[sled] = append(logs[sled], crdt.Event{
			Sled: sled, Pos: crdt.Pos{Run: 1, Seq: uint64(len(logs[sled]) + 1)}, Revision: uint64(revision),
			UnixNano: rapid.Int64Range(0, 5).Draw(t, "time"), Story: rapid.SampledFrom([]string{"x", "y", "z", "drop"}).Draw(t, "story"),
			Label: text.Draw(t, "label"), Note: text.Draw(t, "note"),
		})
	}
	return logs
}

func drawOptions(t *rapid.T) Options {
	return Options{
		MaxBytes: rapid.IntRange(MinBytes, 1500).Draw(t, "bytes"), MaxEvents: rapid.IntRange(0, 5).Draw(t, "most"),
		Keep: func(e *crdt.Event) bool { return e.Story != "drop" },
	}
}

func sources(logs map[string][]crdt.Event) (all []Source) {
	for _, log := range logs {
		all = append(all, from(log...))
	}
	return all
}

// checkBlock holds a block against its budget and its form, and against its own receipt.
func checkBlock(t *rapid.T, b Block, opts Options) {
	lines := len(b.Events) + int(min(b.Omitted, 1))
	if len(b.Text) > opts.MaxBytes || opts.MaxEvents > 0 && len(b.Events) > opts.MaxEvents || !utf8.ValidString(b.Text) || len(b.Lines) != lines {
		t.Fatalf("%d events in %q", len(b.Events), b.Text)
	}
	if lines > 0 && (b.Text != opening+strings.Join(b.Lines, "\n")+"\n"+closing || strings.Count(b.Text, "<") != 2) {
		t.Fatalf("malformed: %q", b.Text)
	}
	bySled := slices.Clone(b.Events)
	slices.SortStableFunc(bySled, func(a, b crdt.Event) int { return strings.Compare(b.Sled, a.Sled) })
	if again := Render(bySled, b.Omitted, false, opts.MaxBytes); again.Text != b.Text {
		t.Fatalf("rendered again as %q, not %q", again.Text, b.Text)
	}
}

func TestPagingGivesEachEventOnceInItsSledsOrderWithinTheBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		logs, opts := drawLogs(t), drawOptions(t)
		want, got := map[string][]crdt.Event{}, map[string][]crdt.Event{}
		for sled, log := range logs {
			for _, e := range log {
				if opts.Keep(&e) {
					want[sled] = append(want[sled], e)
				}
			}
		}
		for {
			b, err := Page(sources(logs), opts)
			if err != nil {
				t.Fatal(err)
			}
			checkBlock(t, b, opts)
			for _, e := range b.Events {
				got[e.Sled] = append(got[e.Sled], e)
			}
			for sled, tips := range b.Read {
				logs[sled] = slices.DeleteFunc(logs[sled], func(e crdt.Event) bool { return e.Pos.Seq <= tips[0].Seq })
			}
			if b.Text == "" {
				break
			}
		}
		if diff := cmp.Diff(want, got); diff != "" || len(logs["a"])+len(logs["b"])+len(logs["c"]) > 0 {
			t.Fatalf("%s\nunread: %v", diff, logs)
		}
	})
}

func TestADigestOfVeryManyStoriesKeepsTheNewest(t *testing.T) {
	var log []crdt.Event
	for i := range 3 * maxStories {
		log = append(log, crdt.Event{Sled: "a", Pos: crdt.Pos{Run: 1, Seq: uint64(i + 1)}, UnixNano: int64(i), Story: fmt.Sprint(i)})
	}
	b, err := Digest([]Source{from(log...)}, Options{MaxBytes: 8000, MaxEvents: 2})
	want := []string{"1970-01-01T00:00:00Z a 49150", "1970-01-01T00:00:00Z a 49151", "(49150 older events left out)"}
	if err != nil || !slices.Equal(b.Lines, want) {
		t.Errorf("got %q, %v", b.Lines, err)
	}
}

func TestAnEventLongerThanTheBudgetIsCutAndMarked(t *testing.T) {
	b, err := Page([]Source{from(crdt.Event{Sled: "a", UnixNano: noon, Story: "s", Note: strings.Repeat("語", 1000)})}, Options{MaxBytes: MinBytes})
	if want := []string{"2026-03-02T12:00:00Z a s: 語語語語語語語語語語 [cut]"}; err != nil || !slices.Equal(b.Lines, want) {
		t.Errorf("got %q, %v", b.Lines, err)
	}
}

func TestASourceThatFailsGivesNoBlock(t *testing.T) {
	broken := errors.New("broken")
	b, err := Page([]Source{from(crdt.Event{Story: "s"}), func() (*crdt.Event, error) { return nil, broken }}, Options{MaxBytes: 8000})
	if !errors.Is(err, broken) || b.Text != "" || b.Read != nil {
		t.Errorf("got %+v, %v", b, err)
	}
}

func TestAFilteredPageKeepsNoneOfItsSourcesBuffers(t *testing.T) {
	buffer := strings.Repeat("x", 1000)
	source := from(crdt.Event{Story: "dropped"}, crdt.Event{Story: "kept", Note: buffer[:5]}, crdt.Event{Story: "kept", Note: buffer[:5]})
	b, err := Page([]Source{source}, Options{MaxBytes: 1000, Keep: func(e *crdt.Event) bool { return e.Story == "kept" }})
	if err != nil || len(b.Events) != 2 {
		t.Fatal(b, err)
	}
	for _, e := range b.Events {
		if e.Note != "xxxxx" || unsafe.StringData(e.Note) == unsafe.StringData(buffer) {
			t.Errorf("the note %q is not a copy", e.Note)
		}
	}
}

func TestNoBudgetMeansTheSmallest(t *testing.T) {
	for _, build := range []func([]Source, Options) (Block, error){Page, Digest} {
		b, err := build([]Source{from(crdt.Event{Sled: "a", Story: "s"})}, Options{})
		if want := []string{"1970-01-01T00:00:00Z a s"}; err != nil || !slices.Equal(b.Lines, want) {
			t.Errorf("got %q, %v", b.Lines, err)
		}
	}
}

package prompt_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// These tests are about the notes that a compaction stores beside its summary.

// oddTexts returns texts of about the given size, each of which is hard on some part of the summariser.
func oddTexts(size int) map[string]string {
	repeat := func(format string, bytes int) string {
		var b strings.Builder
		for i := 0; b.Len() < bytes; i++ {
			b.WriteString(strings.ReplaceAll(format, "N", fmt.Sprint(10_000+i)))
		}
		return b.String()
	}
	const parsed = 200 << 10 // JSON of this size is still read as JSON
	return map[string]string{
		"one word":        strings.Repeat("a1", size/2),
		"one line of ids": repeat("id-N ", size),
		"CJK":             repeat("注文番号はJP-Nです", size),
		"constraints":     repeat("Never use <N>. ", size),
		"URLs":            repeat("a://N?", size),
		"escapes":         repeat("\x01\x02<<<<<<<<<<<<<<<<<<<<<<<<<<<<<<<<a id-N.\n", size),
		"deep JSON":       strings.Repeat(`{"a1-2":[`, 4000) + `"` + repeat("id-N ", parsed/2) + `"` + strings.Repeat("]}", 4000),
		"wide JSON":       "{" + repeat(`"kN":{"id":N},`, parsed) + `"end":0}`,
	}
}

// allocated returns the bytes that fn allocates, which stands in for its time.
func allocated(fn func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// oddPlan returns a plan that has the text as a request, as a call's arguments and as its result.
func oddPlan(t reporter, text string) *compact.Plan {
	s := newSession(t, say("user", text))
	s.add(message.Chat, append(step("run", text, text), say("assistant", "Done."))...)
	return s.planAll(request(message.Chat, 16_000))
}

func TestHugeAndOddTextGivesASmallSummaryAndBoundedNotes(t *testing.T) {
	texts := oddTexts(300 << 10) // more than is searched for values
	texts["a line of 10 MB"] = strings.Repeat("word id-1234 ", 10<<20/13)
	for name, text := range texts {
		plan := oddPlan(t, text)
		var summary compact.Summary
		work := allocated(func() { summary = compact.Extract(plan) })
		if len(summary.Text) > 8*plan.Tokens || !utf8.ValidString(summary.Text) || len(summary.Notes) > 256<<10 {
			t.Errorf("%s: a summary of %d bytes, and notes of %d", name, len(summary.Text), len(summary.Notes))
		}
		if limit := uint64(64<<20 + 10*len(text)); work > limit {
			t.Errorf("%s: %d bytes were allocated, over %d", name, work, limit)
		}
	}
}

func BenchmarkSummaryOfOddText(b *testing.B) {
	for name, text := range oddTexts(10 << 20) {
		b.Run(name, func(b *testing.B) {
			plan := oddPlan(b, text)
			for b.Loop() {
				compact.Extract(plan)
			}
		})
	}
}

// BenchmarkSummary summarises a full window of results that are dense with ids.
func BenchmarkSummary(b *testing.B) {
	s, random := newSession(b, say("user", task)), rand.New(rand.NewPCG(1, 0))
	for i := 0; s.window.Tokens() < 110_000; i++ {
		s.add(message.Chat, step("list", fmt.Sprintf(`{"page":%d}`, i), catalogue(random, 30))...)
	}
	plan := s.planAll(request(message.Chat, 128_000))
	for b.Loop() {
		compact.Extract(plan)
	}
}

func TestNotesStopGrowingHoweverManyCompactionsThereAre(t *testing.T) {
	t.Parallel()
	s, r := newSession(t, say("user", "Never delete backups.")), request(message.Chat, 1000)
	random := rand.New(rand.NewPCG(1, 0))
	var largest [2]int // in the first quarter, and after it
	const compactions = 2000
	for i := range compactions {
		s.add(message.Chat, say("user", fmt.Sprintf("Only look at shelf S-%d.", 1000+i)))
		s.add(message.Chat, step(fmt.Sprint("tool", i), fmt.Sprintf(`{"path":"dir/%d.go"}`, i), catalogue(random, 3))...)
		s.summariseAll(r)
		s.log = nil
		part := min(i/(compactions/4), 1)
		largest[part] = max(largest[part], len(s.window.Compaction.Notes))
	}
	if largest[1] > largest[0]*11/10 || largest[1] > 64<<10 {
		t.Errorf("the notes grew from %d bytes to %d", largest[0], largest[1])
	}
	wantAll(t, s.window.Summary, "Never delete backups.", fmt.Sprint("S-", 1000+compactions-2))
}

// The file holds the records that release 51ac7e1 stored for two short conversations, and the requests that it built.
func TestTheFirstReleasesSummariesKeepTheirBytesAndAreCarriedForward(t *testing.T) {
	data, err := os.ReadFile("testdata/compacted-by-51ac7e1.json")
	if err != nil {
		t.Fatal(err)
	}
	var stored map[string]struct {
		Records transcript.Records
		Body    string
	}
	if err := json.Unmarshal(data, &stored); err != nil || len(stored) != 2 {
		t.Fatalf("%d conversations: %v", len(stored), err)
	}
	for name, old := range stored {
		s, r := &session{t: t, log: old.Records}, request(message.Chat, 16_000)
		s.window, err = transcript.Load(t.Context(), s.log, nil, transcript.LoadOptions{})
		s.must(err)
		if b := s.build(r); b.Body != old.Body {
			t.Errorf("%s: got\n%s\nwant\n%s", name, b.Body, old.Body)
		}
		for i := range 3 {
			s.add(message.Chat, rounds(fmt.Sprint("r", i, "x"), 20)...)
			wantAll(t, s.summariseAll(r), "TCK-48213", "INV-77120", "Never touch the billing tables.")
		}
	}
}

// A node of release 51ac7e1 reads the notes into this shape. If it cannot, it forgets them.
func TestTheFirstReleaseCanReadTodaysNotes(t *testing.T) {
	type tally struct {
		Name  string
		Count int
		By    []string
	}
	var old struct {
		Earlier, Said, Result               string
		Dropped                             int
		Instructions, Errors, Events, Steps []string
		Files, Tools                        []tally
		Requests                            []struct {
			Number       uint64
			Text, Answer string
		}
	}
	s, _ := shop(t)
	s.add(message.Chat, rounds("a", 1)...)
	plan := s.planAll(request(message.Chat, 8000))
	s.must(json.Unmarshal(plan.WithValues(compact.Summary{Text: "By a model."}).Notes, &old))
	wantAll(t, fmt.Sprintf("%+v", old), "Earlier:By a model.", "Said:It is on its way.", "Steps:[find_orders(",
		"Files:[{Name:src/a0.go Count:1 By:[read]}]", "{Number:1 Text:My account", "Answer:It is on its way.")
}

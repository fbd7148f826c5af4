package prompt_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

// meter adds up how much of each request repeats the start of the one before it. It counts the
// text in the body, and so does not rely on the engine's own counts.
type meter struct {
	counts          map[string]int
	last            []string
	repeated, total int
}

func (m *meter) size(items []string) int {
	n := 0
	for _, item := range items {
		count, ok := m.counts[item]
		if !ok {
			count = tokens.Count(strings.Join(prompttest.Strings(item, "type", "role", "id", "call_id", "tool_call_id", "tool_use_id"), " "))
			m.counts[item] = count
		}
		n += count
	}
	return n
}

func (m *meter) send(items []string) {
	m.repeated += m.size(items[:prompttest.Shared(m.last, items)])
	m.total += m.size(items)
	m.last = items
}

func (m *meter) share() float64 { return 100 * float64(m.repeated) / float64(m.total) }

// slide is the baseline: the tools, the system prompt, and the newest whole turns that fit.
func (m *meter) slide(items []string, limit int) []string {
	head := 2
	if gjson.Get(items[head], "role").Str == "system" {
		head++
	}
	start, size := head, m.size(items)
	for start < len(items)-1 && (size > limit || gjson.Get(items[start], "role").Str == "tool") {
		size -= m.size(items[start : start+1])
		start++
	}
	return slices.Concat(items[:head], items[start:])
}

type recording struct{ prompttest.Recording }

// replay builds each of the recording's requests, with an event before every third.
func (rec recording) replay(t *testing.T, r prompt.Request, each func(s *session, r prompt.Request, i int, b *prompt.Built)) {
	t.Helper()
	s := newSession(t)
	for i, batch := range rec.Batches {
		s.must(s.change(func(w *transcript.Window) error {
			_, _, err := w.Append(batch, transcript.AppendOptions{})
			return err
		}))
		r.Reminder = ""
		if i%3 == 2 && !s.window.Waiting() {
			r.Reminder = fmt.Sprintf("<system-reminder>\n2026-03-02T09:14:07Z alpha %d_login: backlog -> coding (DepsMet)\n</system-reminder>\n", i)
		}
		b, err := s.tryBuild(r)
		s.must(err)
		each(s, r, i, b)
	}
}

// check replays the recording and checks every request. It returns the share that was repeated.
func (rec recording) check(t *testing.T, r prompt.Request, counts map[string]int) (share float64, compactions int) {
	t.Helper()
	m := &meter{counts: counts}
	rec.replay(t, r, func(s *session, r prompt.Request, i int, b *prompt.Built) {
		items := prompttest.Items(b.Body)
		shared := prompttest.Shared(m.last, items)
		s.must(prompttest.Validate(string(r.Format), []byte(b.Body)))
		if size := m.size(items); b.Tokens > b.Limit || size > b.Limit {
			t.Fatalf("request %d: %d tokens by the engine and %d by its text; the limit is %d", i, b.Tokens, size, b.Limit)
		}
		if !b.Compacted && shared != len(m.last) {
			t.Fatalf("request %d does not extend the one before it: %s", i, b.Difference)
		}
		if b.Compacted {
			compactions++
			if rec.Tasks[i] != "" && !slices.Contains(prompttest.Strings(b.Body), rec.Tasks[i]) {
				t.Fatalf("request %d lost the task %q", i, rec.Tasks[i])
			}
			if rec.Tasks[i] == "" && s.window.Task != nil {
				t.Fatalf("request %d revived a task", i)
			}
		}
		if b.Compacted || i%10 == 0 || i == len(rec.Batches)-1 {
			s.checkReplica(r, b)
		}
		m.send(items)
	})
	return m.share(), compactions
}

// earlierReuse is the percentage of tokens that repeated with the first release's compaction, in windows
// of 128,000 and 16,000. It lists the runs that were compacted.
var earlierReuse = map[string][2]float64{
	"02-tau-airline-long": {93.8, 91.2}, "06-swesmith-pandas-a": {94.5, 89.2}, "07-swesmith-pandas-b": {91.3, 85.25},
	"08-swesmith-pydantic": {91.0, 80.4}, "09-pi-refactor-thinking": {98.0, 87.0}, "10-pi-refactor-late": {97.4, 83.9},
	"11-pi-theme-long": {99.2, 92.9}, "12-pi-refactor-middle": {90.6, 61.3},
}

// With -v this prints the table in docs/performance.md.
func TestRealTranscriptsReplayAndStayCached(t *testing.T) {
	t.Parallel()
	for _, recorded := range prompttest.Recordings(t, harness.Require(t, "SLEDMESH_TESTDATA")) {
		t.Run(recorded.Name, func(t *testing.T) {
			t.Parallel()
			rec := recording{recorded}
			counts := map[string]int{}
			ceiling := &meter{counts: counts}
			windows := []int{128_000, 16_000}
			sliding, dropped := []*meter{{counts: counts}, {counts: counts}}, []bool{false, false}
			rec.replay(t, request(message.Chat, 1<<30), func(_ *session, _ prompt.Request, _ int, b *prompt.Built) {
				items := prompttest.Items(b.Body)
				ceiling.send(items)
				for i, window := range windows {
					kept := sliding[i].slide(items, window-min(8192, window/4))
					sliding[i].send(kept)
					dropped[i] = dropped[i] || len(kept) < len(items)
				}
			})
			row := fmt.Sprintf("| %s | %d | %.1f |", rec.Name, len(rec.Batches), ceiling.share())
			for i, window := range windows {
				share, compactions := rec.check(t, request(message.Chat, window), counts)
				rec.check(t, request(message.Responses, window), counts)
				rec.check(t, request(message.Anthropic, window), counts)
				if window == 128_000 && share < ceiling.share()-2 {
					t.Errorf("at 128k: %.1f%%, over 2 points below the ceiling of %.1f%%", share, ceiling.share())
				}
				if earlier := earlierReuse[rec.Name][i]; compactions > 0 && share < earlier {
					t.Errorf("at %d: %.2f%%, below the first release's %.2f%%", window, share, earlier)
				}
				baseline := "="
				if dropped[i] {
					baseline = fmt.Sprintf("%.1f", sliding[i].share())
					if share <= sliding[i].share() {
						t.Errorf("at %d: %.1f%%, not ahead of a sliding window's %s%%", window, share, baseline)
					}
				}
				row += fmt.Sprintf(" %.1f (%d) | %s |", share, compactions, baseline)
			}
			t.Log(row)
		})
	}
}

func TestRealUsageTracesWarnOnlyOfRealMisses(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(harness.Require(t, "SLEDMESH_TESTDATA"), "pi-usage-traces.json"))
	if err != nil {
		t.Fatal(err)
	}
	var traces map[string][]struct {
		cachewatch.Usage
		Line       int    `json:"line"`
		Model      string `json:"model"`
		Millis     int64  `json:"ts_ms"`
		Compaction bool   `json:"compaction"`
	}
	if err := json.Unmarshal(data, &traces); err != nil {
		t.Fatal(err)
	}
	warned, causes := map[string][]int{}, map[cachewatch.Cause]int{}
	for name, trace := range traces {
		s := newSession(t)
		for _, response := range trace {
			s.must(s.change(func(w *transcript.Window) error {
				if response.Compaction {
					return w.StageCompaction(transcript.Compaction{Summarizer: compact.Extractive}, "summary")
				}
				v, _, err := prompt.Report(w, cachewatch.Defaults(), prompt.Response{
					Key: cachewatch.Key{Model: response.Model}, Usage: response.Usage, At: time.UnixMilli(response.Millis)})
				if v.Warning != nil {
					warned[name] = append(warned[name], response.Line)
					causes[v.Warning.Cause]++
					if response.Total() == 0 {
						t.Errorf("%s line %d has no usage, but: %s", name, response.Line, v.Warning.Text)
					}
				}
				return err
			}))
		}
	}
	// The conversation was compacted at lines 360 and 629. The requests at 364 and 631 had nothing to
	// read; without the reset, the misses at 642 and 708 are hidden.
	if want := []int{14, 525, 607, 642, 708, 777, 850, 871, 999}; !slices.Equal(warned["before-compaction"], want) {
		t.Errorf("warned at lines %v, want %v", warned["before-compaction"], want)
	}
	if n := len(warned["large-session"]); n != 36 || causes[cachewatch.Expired] != 5 {
		t.Errorf("%d warnings in the large session, want 36; causes %v", n, causes)
	}
}

package prompt_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

// These tests ask whether a prompt still has what the recorded agent went on to use. They share no
// rule with the summariser: what is needed comes from the arguments of the next tool calls.

// finder returns the things of one kind in a string argument.
type finder func(argument string) []string

var idOrDate = regexp.MustCompile(`^(?:[\w-]*\d[\w-]*|[A-Z]{6,})$`)

func idsAndDates(argument string) []string {
	if len(argument) >= 5 && idOrDate.MatchString(argument) {
		return []string{argument}
	}
	return nil
}

func matchesOf(pattern string) finder {
	re := regexp.MustCompile(pattern)
	return func(argument string) []string { return re.FindAllString(argument, -1) }
}

var (
	filePaths = matchesOf(`[\w.-]+(?:/[\w.-]+)+\.[a-z]{1,4}\b`)
	symbols   = matchesOf(`\b(?:[A-Za-z]+(?:_[A-Za-z0-9]+)+|[A-Za-z][a-z]+(?:[A-Z][a-z0-9]+)+)\b`)
)

// texts remembers the text of each item of a request, with the arguments of its calls decoded.
type texts map[string]string

// have reports whether a value is in any of the items.
func (known texts) have(items []string, value string) bool {
	return slices.ContainsFunc(items, func(item string) bool {
		text, ok := known[item]
		if !ok {
			all := prompttest.Strings(item, "id", "tool_call_id")
			for _, arguments := range gjson.Get(item, "tool_calls.#.function.arguments").Array() {
				all = append(all, prompttest.Strings(arguments.Str)...)
			}
			text = strings.Join(all, "\n")
			known[item] = text
		}
		return strings.Contains(text, value)
	})
}

// uncut is a recording as it is sent with an unlimited window.
type uncut struct {
	recording
	// items are those of the last request, with the engine's size of each. Request i has the first ends[i].
	items       []string
	sizes, ends []int
	texts       texts
}

func (rec recording) uncut(t *testing.T) uncut {
	u := uncut{recording: rec, texts: texts{}}
	var head int
	var last string
	rec.replay(t, request(message.Chat, 1<<30), func(s *session, _ prompt.Request, _ int, b *prompt.Built) {
		last = b.Body
		u.ends = append(u.ends, 2+int(gjson.Get(last, "messages.#").Int()))
		head = s.window.HeadSize()
	})
	u.items = prompttest.Items(last)
	u.sizes = []int{head, 0}
	for i, item := range u.items[2:] {
		m, err := message.Parse(message.Chat, item)
		if err != nil {
			t.Fatal(err)
		}
		size, _ := m.Tokens(nil)
		if i == 0 && m.Role == message.System {
			size = 0
		}
		u.sizes = append(u.sizes, size)
	}
	return u
}

// slide returns request i as a sliding window sends it: the head, and the newest turns that fit.
func (u uncut) slide(i, limit int) []string {
	head := 2
	if u.sizes[head] == 0 {
		head++
	}
	size := 0
	for _, n := range u.sizes[:u.ends[i]] {
		size += n
	}
	start := head
	for ; start < u.ends[i] && (size > limit || gjson.Get(u.items[start], "role").Str == "tool"); start++ {
		size -= u.sizes[start]
	}
	return slices.Concat(u.items[:head], u.items[start:u.ends[i]])
}

// needs returns, for each request, what each call in the reply to it took from the conversation.
func (u uncut) needs(find finder) [][][]string {
	needs := make([][][]string, len(u.ends))
	for i, end := range u.ends[:len(u.ends)-1] {
		for _, item := range u.items[end:u.ends[i+1]] {
			for _, arguments := range gjson.Get(item, "tool_calls.#.function.arguments").Array() {
				var used []string
				for _, argument := range prompttest.Strings(arguments.Str) {
					used = append(used, find(argument)...)
				}
				slices.Sort(used)
				used = slices.DeleteFunc(slices.Compact(used), func(v string) bool { return !u.texts.have(u.items[2:end], v) })
				if len(used) > 0 {
					needs[i] = append(needs[i], used)
				}
			}
		}
	}
	return needs
}

// losses counts the calls that need something from earlier, and those for which some of it is gone.
type losses struct{ calls, ours, sliding int }

// lacking counts the calls that need a value which is in none of the items.
func (u uncut) lacking(calls [][]string, items []string) (n int) {
	for _, used := range calls {
		if slices.ContainsFunc(used, func(v string) bool { return !u.texts.have(items, v) }) {
			n++
		}
	}
	return n
}

// retention is the outcome of replaying some runs in one window.
type retention struct {
	lost          []losses // for each finder
	ours, sliding meter
	compactions   int
}

func measureRetention(t *testing.T, runs []uncut, r prompt.Request, finders ...finder) retention {
	counts := map[string]int{}
	m := retention{lost: make([]losses, len(finders)), ours: meter{counts: counts}, sliding: meter{counts: counts}}
	for _, run := range runs {
		var needs [][][][]string
		for _, find := range finders {
			needs = append(needs, run.needs(find))
		}
		m.ours.last, m.sliding.last = nil, nil
		run.replay(t, r, func(_ *session, _ prompt.Request, i int, b *prompt.Built) {
			if b.Tokens > b.Limit {
				t.Fatalf("%s: request %d has %d tokens; the limit is %d", run.Name, i, b.Tokens, b.Limit)
			}
			if b.Compacted {
				m.compactions++
			}
			ours, sliding := prompttest.Items(b.Body), run.slide(i, b.Limit)
			m.ours.send(ours)
			m.sliding.send(sliding)
			for kind := range finders {
				m.lost[kind].calls += len(needs[kind][i])
				m.lost[kind].ours += run.lacking(needs[kind][i], ours)
				m.lost[kind].sliding += run.lacking(needs[kind][i], sliding)
			}
		})
	}
	return m
}

func (m retention) String() string {
	row := ""
	for _, l := range m.lost {
		row += fmt.Sprintf(" %d | %d | %d |", l.calls, l.ours, l.sliding)
	}
	return row + fmt.Sprintf(" %.1f (%d) | %.1f |", m.ours.share(), m.compactions, m.sliding.share())
}

// airlineRuns returns the thirty runs, and the two long airline transcripts, each with the benchmark's tools.
func airlineRuns(t *testing.T) (runs []uncut) {
	dir := harness.Require(t, "SLEDMESH_TESTDATA")
	read := func(name string) gjson.Result {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return gjson.ParseBytes(data)
	}
	file := read("tau-airline-runs.json")
	tools := file.Get("tools").Raw
	file.Get("runs").ForEach(func(name, messages gjson.Result) bool {
		runs = append(runs, chatRecording(t, name.Str, tools, messages.Array()).uncut(t))
		return true
	})
	for _, name := range []string{"02-tau-airline-long.json", "03-tau-airline-long-b.json"} {
		runs = append(runs, chatRecording(t, name, tools, read("transcripts/"+name).Get("messages").Array()).uncut(t))
	}
	return runs
}

// chatRecording splits messages before each of the assistant's.
func chatRecording(t *testing.T, name, tools string, messages []gjson.Result) recording {
	rec := recording{prompttest.Recording{Name: name}}
	var pending []string
	for i, m := range messages {
		pending = append(pending, m.Raw)
		if i+1 < len(messages) && messages[i+1].Get("role").Str != "assistant" {
			continue
		}
		batch, err := transcript.Prepare(t.Context(), message.Chat, `{"tools":`+tools+`,"messages":`+message.List(pending)+`}`, "")
		if err != nil {
			t.Fatal(err)
		}
		rec.Batches = append(rec.Batches, batch)
		pending = nil
	}
	return rec
}

// goal is what must hold in one window. A reserve of 0 is the default one.
type goal struct {
	window, reserve int
	// lost is the largest share of the calls that may lack a value.
	lost float64
	// reuse is the least percentage of tokens that must repeat the previous request. It is what the
	// first release's compaction reached.
	reuse float64
}

func (g goal) check(t *testing.T, runs []uncut, finders ...finder) {
	t.Helper()
	r := request(message.Chat, g.window)
	r.OutputReserve = g.reserve
	m := measureRetention(t, runs, r, finders...)
	for _, l := range m.lost {
		if l.calls == 0 || float64(l.ours) > g.lost*float64(l.calls) || l.ours > l.sliding {
			t.Errorf("%+v: %d of %d calls lost, and a sliding window loses %d", g, l.ours, l.calls, l.sliding)
		}
	}
	if m.ours.share() < g.reuse {
		t.Errorf("%+v: %.1f%% of the tokens repeat", g, m.ours.share())
	}
	t.Logf("| %d | %d |%s", g.window, g.reserve, m)
}

// With -v this and the next test print the tables in docs/performance.md.
func TestRealRunsKeepTheIDsAndDatesThatTheirCallsNeed(t *testing.T) {
	t.Parallel()
	runs := airlineRuns(t)
	for _, g := range []goal{
		{12_288, 0, 3.0 / 372, 89.62}, {8192, 0, 12.0 / 372, 86.33}, {6144, 0, 53.0 / 372, 86.06},
		{12_288, 1024, 3.0 / 372, 92.09}, {8192, 1024, 12.0 / 372, 87.05}, {6144, 1024, 53.0 / 372, 86.05},
	} {
		g.check(t, runs, idsAndDates)
	}
}

func TestRealRunsKeepThePathsAndSymbolsThatTheirCallsNeed(t *testing.T) {
	t.Parallel()
	var runs []uncut
	for _, rec := range prompttest.Recordings(t, harness.Require(t, "SLEDMESH_TESTDATA")) {
		if !strings.Contains(rec.Name, "airline") {
			runs = append(runs, recording{rec}.uncut(t))
		}
	}
	for _, g := range []goal{{64_000, 0, 0.01, 96.9}, {32_000, 0, 0.03, 93.5}, {16_000, 0, 55.0 / 318, 89.0}} {
		g.check(t, runs, filePaths, symbols)
	}
}

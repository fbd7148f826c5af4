package prompt_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

func (s *session) trySync(f message.Format, document string) (synced transcript.Synced, err error) {
	ctx := context.Background()
	history, err := transcript.ReadHistory(ctx, f, document)
	if err != nil {
		return synced, err
	}
	err = s.change(func(w *transcript.Window) error {
		synced, err = w.Sync(ctx, s.log, transcript.LoadOptions{}, history, epoch)
		return err
	})
	return synced, err
}

func (s *session) sync(f message.Format, messages ...string) transcript.Synced {
	s.t.Helper()
	synced, err := s.trySync(f, strings.Join(messages, "\n"))
	s.must(err)
	return synced
}

// standing returns the caller's messages that no sync has taken back.
func (s *session) standing() (messages []string) {
	standing, err := transcript.ReadStanding(s.log, 0)
	s.must(err)
	for i, data := range s.log {
		r, body, err := transcript.Decode(data)
		s.must(err)
		if r.Message != nil && !r.Message.Implied && !standing.Rewound(uint64(i+1), r) {
			messages = append(messages, string(body))
		}
	}
	return messages
}

// loop is a caller that keeps its own history, in which every text is unique.
type loop struct {
	system, history []string
	texts           int
}

func (l *loop) text() string {
	l.texts++
	return fmt.Sprintf("mark_%d_x", l.texts)
}

func (l *loop) all() []string { return slices.Concat(l.system, l.history) }

func (l *loop) change(t *rapid.T) {
	padding := strings.Repeat(" word", 120)
	switch rapid.IntRange(0, 9).Draw(t, "change") {
	case 0:
		l.history = l.history[:rapid.IntRange(1, len(l.history)).Draw(t, "cut")]
	case 1:
		l.history[rapid.IntRange(0, len(l.history)-1).Draw(t, "edited")] = say("user", l.text())
	case 2:
		l.history[len(l.history)-1] = say("user", l.text())
	case 3:
		l.system = l.system[:rapid.IntRange(0, len(l.system)).Draw(t, "system")]
		if rapid.Bool().Draw(t, "new system") {
			l.system = append(l.system, say("system", l.text()))
		}
	case 4, 5:
		l.history = append(l.history, say("assistant", l.text()+padding), say("user", l.text()))
	default:
		for range rapid.IntRange(1, 6).Draw(t, "rounds") {
			id := fmt.Sprint("c", l.texts)
			l.history = append(l.history, call(id), result(id, l.text()+padding))
		}
	}
}

func TestSyncedSessionIsItsCallersHistoryWhateverCameBefore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := request(message.Chat, rapid.SampledFrom([]int{3000, 1_000_000}).Draw(t, "window"))
		l := &loop{history: []string{say("user", "start")}}
		s := newSession(t)
		for range rapid.IntRange(1, 16).Draw(t, "turns") {
			l.change(t)
			if rapid.IntRange(0, 4).Draw(t, "restart") == 0 {
				var err error
				s.window, err = transcript.Load(t.Context(), s.log, nil, transcript.LoadOptions{})
				s.must(err)
			}
			before := len(s.standing())
			got := s.sync(message.Chat, l.all()...)
			if got.Kept+got.Added != len(l.all()) || got.Kept+got.Rewound != before || s.window.Appended != uint64(len(l.all())) {
				t.Fatalf("%+v at position %d, from %d messages to %d", got, s.window.Appended, before, len(l.all()))
			}
			if have := s.standing(); !slices.Equal(slices.Sorted(slices.Values(have)), slices.Sorted(slices.Values(l.all()))) {
				t.Fatalf("the log has\n%q\nand the caller\n%q", have, l.all())
			}
			records := len(s.log)
			if s.sync(message.Chat, l.all()...); len(s.log) != records {
				t.Fatalf("the same history stored %d more records", len(s.log)-records)
			}
			if rapid.IntRange(0, 5).Draw(t, "build") == 0 {
				continue
			}
			built := s.build(r)
			sent, have := marks.FindAllString(built.Body, -1), marks.FindAllString(strings.Join(l.all(), ""), -1)
			if slices.ContainsFunc(sent, func(mark string) bool { return !slices.Contains(have, mark) }) {
				t.Fatalf("the request has %v, and the caller only %v", sent, have)
			}
			if r.Window == 3000 {
				continue
			}
			fresh := newSession(t, l.all()...).build(r)
			if !slices.Equal(sent, have) || !slices.Equal(answers.FindAllString(built.Body, -1), answers.FindAllString(fresh.Body, -1)) {
				t.Fatalf("a new session gives\n%s\nand the synced one\n%s", fresh.Body, built.Body)
			}
		}
	})
}

var (
	marks   = regexp.MustCompile(`mark_\d+_x`)
	answers = regexp.MustCompile(`"tool_call_id":"\w+","content":"mark`)
)

func TestSyncIgnoresHowALibraryWritesAMessage(t *testing.T) {
	for f, ways := range map[message.Format][]string{
		message.Anthropic: {
			`{"system":"Be brief.","messages":[{"role":"user","content":"café"},{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":{"x":1,"y":2}}]}]}`,
			`{"system":[{"type":"text","text":"Be brief.","cache_control":{"type":"ephemeral"}}],"messages":[
			  {"content":[{"type":"text","text":"caf\u00e9","citations":null,"cache_control":{"type":"ephemeral","ttl":"1h"}}],"role":"user"},
			  {"role":"assistant","content":[{"input":{"y":2,"x":1},"type":"tool_use","id":"a","name":"f"}]}]}`,
		},
		message.Chat: {
			`[{"role":"user","content":"hi"},{"role":"assistant","content":"yo"}]`,
			`{"messages":[{"role":"user","content":[{"type":"text","text":"hi"}]},{"role":"assistant","content":"yo","refusal":null,"annotations":[],"tool_calls":null}]}`,
		},
		message.Responses: {
			`{"input":"hi"}`,
			`{"input":[{"type":"message","role":"user","content":[{"type":"input_text","text":"hi"}]}]}`,
		},
	} {
		s := newSession(t)
		s.sync(f, ways[0])
		records := len(s.log)
		if got := s.sync(f, ways[1]); len(s.log) != records {
			t.Errorf("%s: %+v, and %d new records", f, got, len(s.log)-records)
		}
	}
}

func TestSyncSeesEveryRealDifference(t *testing.T) {
	use := func(input string) string {
		return `{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":` + input + `}]}`
	}
	for _, pair := range [][2]string{
		{use(`{"x":1}`), use(`{"x":"1"}`)},
		{use(`{"x":null}`), use(`{}`)},
		{use(`{"x":[1,2]}`), use(`{"x":[2,1]}`)},
		{use(`{"x":12345678901234567890}`), use(`{"x":12345678901234567891}`)},
		{say("assistant", "a"), say("user", "a")},
		{say("assistant", "a b"), say("assistant", "a  b")},
		{`{"role":"user","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]}`, `{"role":"user","content":[{"type":"text","text":"b"},{"type":"text","text":"a"}]}`},
	} {
		s := newSession(t)
		s.sync(message.Anthropic, say("user", "go"), pair[0])
		if got := s.sync(message.Anthropic, say("user", "go"), pair[1]); got.Rewound != 1 || got.Added != 1 {
			t.Errorf("%s: %+v", pair, got)
		}
	}
}

func TestSyncRefusesWhatIsNotAWholeHistory(t *testing.T) {
	const hi = `{"role":"user","content":"hi"}`
	for document, want := range map[string]string{
		`{"input":[` + hi + `]}{"input":[` + hi + `]}`:              "several request bodies",
		`{"output":[{"role":"assistant","content":"x"}]}`:           "a model's response",
		`{"previous_response_id":"resp_1","input":[` + hi + `]}`:    "its provider holds",
		`{"input":[` + hi + `,{"role":"robot","content":"x"}]}`:     `messages[1]: unknown role "robot"`,
		`{"instructions":7,"input":[{"role":"user","content":""}]}`: "the system prompt",
		`[]`: "no messages",
	} {
		s := newSession(t, hi, say("assistant", "yo"))
		if _, err := s.trySync(message.Responses, document); err == nil || !strings.Contains(err.Error(), want) || len(s.log) != 2 {
			t.Errorf("%s: %v, with %d records", document, err, len(s.log))
		}
	}
}

func TestChangingOnlyTheLastMessageNeedsNoNewSummary(t *testing.T) {
	r := request(message.Chat, 4000)
	s := newSession(t)
	history := slices.Concat([]string{say("user", "fix it")}, rounds("c", 40))
	for turn := range 4 {
		s.sync(message.Chat, append(history, say("user", fmt.Sprint("The time is ", turn)))...)
		if built := s.build(r); built.Compacted != (turn == 0) {
			t.Errorf("turn %d: compacted is %v", turn, built.Compacted)
		}
	}
}

// countedLog counts the reads of a log.
type countedLog struct {
	transcript.Log
	reads int
}

func (l *countedLog) Read(from, to uint64, fn func(uint64, []byte) error) error {
	l.reads++
	return l.Log.Read(from, to, fn)
}

func TestLoadingCostsTheSameHoweverOftenOneMessageWasReplaced(t *testing.T) {
	for name, history := range map[string]func(turn string) []string{
		"the last": func(turn string) []string {
			return []string{say("user", "a"), say("assistant", "b"), say("user", turn)}
		},
		"all of them": func(turn string) []string { return []string{say("system", turn), say("user", turn)} },
	} {
		s := newSession(t)
		var reads []int
		for turn := range 30 {
			s.sync(message.Chat, history(fmt.Sprint(turn))...)
			s.build(request(message.Chat, 100_000))
			log := &countedLog{Log: s.log}
			_, err := transcript.Load(t.Context(), log, nil, transcript.LoadOptions{})
			s.must(err)
			reads = append(reads, log.reads)
		}
		if reads[29] != reads[2] || !slices.Equal(s.standing(), history("29")) {
			t.Errorf("%s: the reads of each load were %v, and the log has %q", name, reads, s.standing())
		}
	}
}

func TestThinkingIsSentOnlyWhileItsPrefixStands(t *testing.T) {
	r := request(message.Anthropic, 0)
	thought := func(text string) string {
		return `{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"sig-` + text + `"},{"type":"text","text":"` + text + `"}]}`
	}
	body := func(system string, messages ...string) string {
		return `{"system":"` + system + `","messages":` + message.List(messages) + `}`
	}
	q1, q2, q3 := say("user", "q1"), say("user", "q2"), say("user", "q3")
	for name, c := range map[string]struct {
		next string
		want []string
	}{
		"extended": {body("s", q1, thought("a"), q2, thought("b"), q3, thought("c"), q1), []string{"a", "b", "c"}},
		// The request that d answers was built elsewhere.
		"a turn missed": {body("s", q1, thought("a"), q2, thought("b"), q3, thought("c"), q1, thought("d"), q2), nil},
		"cut":           {body("s", q1, thought("a"), q3), []string{"a"}},
		"edited before": {body("s", q1, thought("a"), q1, thought("b"), q3), nil},
		"new system":    {body("t", q1, thought("a"), q2, thought("b"), q3), nil},
	} {
		s := newSession(t)
		s.sync(message.Anthropic, body("s", q1, thought("a"), q2, thought("b"), q3))
		s.build(r)
		s.sync(message.Anthropic, c.next)
		built := s.build(r)
		for _, text := range []string{"a", "b", "c"} {
			if strings.Contains(built.Body, "sig-"+text) != slices.Contains(c.want, text) {
				t.Errorf("%s: want the thinking of %q in %s", name, c.want, built.Body)
			}
		}
	}
}

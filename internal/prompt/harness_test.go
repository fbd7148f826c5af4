package prompt_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

var epoch = time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)

// reporter is what testing.T, testing.B and rapid.T have in common.
type reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// session drives the engine over a log in memory, as a node does over its store.
type session struct {
	t      reporter
	log    transcript.Records
	window *transcript.Window
}

func newSession(t reporter, chat ...string) *session {
	s := &session{t: t, window: &transcript.Window{}}
	if len(chat) > 0 {
		s.add(message.Chat, chat...)
	}
	return s
}

func (s *session) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v", err)
	}
}

// change runs fn on a fork, and stores its records unless it fails.
func (s *session) change(fn func(*transcript.Window) error) error {
	fork := s.window.Fork()
	if err := fn(fork); err != nil {
		return err
	}
	s.log, s.window = append(s.log, fork.TakeStaged()...), fork
	return nil
}

func (s *session) addAs(f message.Format, label transcript.Provenance, messages ...string) {
	s.t.Helper()
	batch, err := transcript.Prepare(context.Background(), f, strings.Join(messages, "\n"), label)
	s.must(err)
	s.must(s.change(func(w *transcript.Window) error {
		_, _, err := w.Append(batch, transcript.AppendOptions{At: epoch})
		return err
	}))
}

func (s *session) add(f message.Format, messages ...string) {
	s.t.Helper()
	s.addAs(f, "", messages...)
}

func (s *session) tryBuild(r prompt.Request) (built *prompt.Built, err error) {
	err = s.change(func(w *transcript.Window) error {
		built, err = prompt.Build(context.Background(), w, r)
		return err
	})
	return built, err
}

// build returns a request that is valid, and that a replica which loads the log renders too.
func (s *session) build(r prompt.Request) *prompt.Built {
	s.t.Helper()
	built, err := s.tryBuild(r)
	s.must(err)
	if err := prompttest.Validate(string(r.Format), []byte(built.Body)); err != nil {
		s.t.Fatalf("%s: %v\n%.3000s", r.Format, err, built.Body)
	}
	s.checkReplica(r, built)
	return built
}

func (s *session) checkReplica(r prompt.Request, built *prompt.Built) {
	s.t.Helper()
	replica, err := transcript.Load(context.Background(), s.log, nil, transcript.LoadOptions{})
	s.must(err)
	r.Reminder, r.Written = "", nil
	again, err := prompt.Build(context.Background(), replica, r)
	s.must(err)
	if again.Body != built.Body || again.Tokens != built.Tokens {
		s.t.Fatalf("a replica renders other bytes:\n%.3000s\n%.3000s", again.Body, built.Body)
	}
	if n := len(replica.TakeStaged()); n > 0 {
		s.t.Fatalf("asking again stored %d records", n)
	}
}

// compact compacts on request, and reports whether anything changed.
func (s *session) compact(target prompt.Target) bool {
	s.t.Helper()
	plan, err := prompt.Plan(s.window, target, 0)
	s.must(err)
	if plan != nil {
		s.must(s.change(func(w *transcript.Window) error { return plan.Apply(w, compact.Extract(plan), epoch) }))
	}
	return plan != nil
}

func (s *session) report(target prompt.Target, u cachewatch.Usage) (v cachewatch.Verdict) {
	s.t.Helper()
	s.must(s.change(func(w *transcript.Window) (err error) {
		v, _, err = prompt.Report(w, cachewatch.Defaults(), prompt.Response{Key: target.Key(), Usage: u, At: epoch})
		return err
	}))
	return v
}

func requestFor(f message.Format, model string, window int) prompt.Request {
	p, _ := profile.Table{}.Lookup(model)
	return prompt.Request{Target: prompt.Target{Format: f, Model: model, Profile: p, Window: window}, At: epoch}
}

func request(f message.Format, window int) prompt.Request {
	if f == message.Anthropic {
		return requestFor(f, "claude-opus-4-5", window)
	}
	return requestFor(f, "gpt-4o", window)
}

// Messages in the Chat format.

func say(role, text string) string {
	return `{"role":"` + role + `","content":` + message.Quote(text) + `}`
}

func call(ids ...string) string {
	var calls []string
	for _, id := range ids {
		calls = append(calls, fmt.Sprintf(`{"id":%q,"type":"function","function":{"name":"read","arguments":"{\"path\":\"src/%.8s.go\"}"}}`, id, id))
	}
	return `{"role":"assistant","content":null,"tool_calls":` + message.List(calls) + `}`
}

func result(id, text string) string {
	return `{"role":"tool","tool_call_id":"` + id + `","content":` + message.Quote(text) + `}`
}

// rounds returns n calls, each with a result of about 100 tokens.
func rounds(prefix string, n int) []string {
	var out []string
	for i := range n {
		id := fmt.Sprint(prefix, i)
		out = append(out, call(id), result(id, id+strings.Repeat(" word", 100)))
	}
	return out
}

// said returns all the text in a request.
func said(b *prompt.Built) string { return strings.Join(prompttest.Strings(b.Body), "\n") }

func extends(before, after *prompt.Built) bool {
	old := prompttest.Items(before.Body)
	return prompttest.Shared(old, prompttest.Items(after.Body)) == len(old)
}

func noted(b *prompt.Built, text string) bool {
	return slices.ContainsFunc(b.Notes, func(n string) bool { return strings.Contains(n, text) })
}

package prompt_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

// reportOwn reports a response to a request that the caller built.
func (s *session) reportOwn(r prompt.Response, body string) (v cachewatch.Verdict) {
	s.t.Helper()
	var err error
	r.Request, err = cachewatch.ParseRequest(message.Chat, body)
	s.must(err)
	s.must(s.change(func(w *transcript.Window) (err error) {
		v, _, err = prompt.Report(w, cachewatch.Defaults(), r)
		return err
	}))
	return v
}

func TestOnlyAPromptsOwnSizeCorrectsTheCount(t *testing.T) {
	s, r := working(t), request(message.Chat, 16_000)
	counted := s.build(r).Tokens
	s.reportOwn(prompt.Response{Key: r.Key(), Usage: cachewatch.Usage{Input: 15_000}}, `{"messages":[{"content":"A title?"}]}`)
	for _, step := range []struct {
		usage cachewatch.Usage
		want  int
	}{
		{cachewatch.Usage{Read: 45_000, Summed: true}, counted},
		{cachewatch.Usage{Read: 8900, Write: 30_000, Added: 30_000}, 8900},
		{cachewatch.Usage{Input: 8950, CacheUnknown: true}, 8950},
		{cachewatch.Usage{Read: 45_000, Summed: true}, 8950},
	} {
		s.report(r.Target, step.usage)
		if b := s.build(r); b.Tokens != step.want || b.Compacted {
			t.Errorf("after %+v: %d tokens, want %d", step.usage, b.Tokens, step.want)
		}
	}
}

func TestRoutingKeyIsNotBlamedForWhatChangedIt(t *testing.T) {
	for want, change := range map[string]func(*prompt.Request){
		cachewatch.AtTools:      func(r *prompt.Request) { r.Persona.Tools = []message.Tool{`{"name":"f"}`} },
		"the system prompt":     func(r *prompt.Request) { r.Persona.Blocks[0].Text, r.Refresh = "NEW", true },
		cachewatch.AtRoutingKey: func(r *prompt.Request) { r.Routing.Rotation = "2" },
	} {
		s, r := working(t), withPersona(requestFor(message.Chat, "gpt-4o", 0), 1)
		s.build(r)
		s.report(r.Target, cachewatch.Usage{Input: 904, Read: 4096})
		change(&r)
		s.build(r)
		w := s.report(r.Target, cachewatch.Usage{Input: 5000}).Warning
		if w == nil || w.Cause != cachewatch.PrefixChanged || w.Difference != want || strings.Contains(w.Text, "expir") {
			t.Errorf("got %+v, want %s blamed", w, want)
		}
	}
}

func TestReportedRequestsOutlastACompactionAndAReloadButNotTheirRun(t *testing.T) {
	s := working(t)
	report := func(run, tool string) *cachewatch.Warning {
		body := fmt.Sprintf(`{"tools":[{"name":%q}],"messages":[{"role":"user","content":"secret"}]}`, tool)
		return s.reportOwn(prompt.Response{Run: run, Usage: cachewatch.Usage{Write: 5000}}, body).Warning
	}
	report("1", "f")
	if !s.compact(request(message.Chat, 4000).Target) {
		t.Fatal("nothing was compacted")
	}
	var err error
	s.window, err = transcript.Load(t.Context(), s.log, nil, transcript.LoadOptions{Trimmed: true})
	s.must(err)
	if w := report("1", "g"); w == nil || w.Difference != cachewatch.AtTools {
		t.Errorf("got %+v", w)
	}
	if w := report("2", "h"); w != nil || len(s.window.Threads) != 1 {
		t.Errorf("in a new run: %+v, and %d threads", w, len(s.window.Threads))
	}
	if strings.Contains(fmt.Sprintf("%s", s.log), "secret") {
		t.Error("a request's text was stored")
	}
}

func FuzzReportedRequest(f *testing.F) {
	seeds := []prompttest.Shape{
		shape(`{"messages":[`, `{},`, `{}]}`), shape(`{"messages":[],"system":"`, `1\n`, `"}`),
		shape(`{"messages":[],"tools":[`, `0,`, `0]}`), shape(`{"messages":[{"content":[`, `{"content":[0]},`, `0]}]}`),
	}
	prompttest.FuzzShapes(f, seeds, 30, func(t *testing.T, text string) {
		r, err := cachewatch.ParseRequest(message.Anthropic, text)
		if err != nil {
			return
		}
		report := cachewatch.Report{Usage: cachewatch.Usage{Write: 5000}}
		state, _, step := cachewatch.State{}.ObserveRequest(cachewatch.Defaults(), report, r, nil)
		report.Usage = cachewatch.Usage{Input: 5000}
		_, v, _ := state.ObserveRequest(cachewatch.Defaults(), report, r, cachewatch.Threads{}.Apply(step))
		if v.Warning != nil && v.Warning.Difference != "" {
			t.Errorf("a request differs from itself: %s", v.Warning.Text)
		}
	})
}

//go:build unix

package model

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// With -v these tests print the figures in docs/performance.md.

// reuse checks and adds up the exchanges of one run.
type reuse struct {
	t                                  *testing.T
	last                               exchange
	requests, compactions, read, total int
}

func (r *reuse) add(x exchange) {
	r.t.Helper()
	r.requests++
	switch {
	case len(x.warnings) > 0:
		r.t.Errorf("request %d: %v", r.requests, x.warnings)
	case x.built.GetCompacted():
		r.compactions++
	case x.read < r.last.total:
		r.t.Errorf("request %d reused %d tokens of the %d before it", r.requests, x.read, r.last.total)
	}
	r.read += x.read
	r.total += x.total
	r.last = x
}

func (r *reuse) finish() {
	r.t.Helper()
	if r.compactions == 0 || 3*r.compactions > r.requests {
		r.t.Errorf("%d compactions in %d requests; want a few", r.compactions, r.requests)
	}
	r.t.Logf("%d requests, %d compactions, %s of %d tokens read", r.requests, r.compactions, percent(r.read, r.total), r.total)
}

func TestEachTurnReusesThePromptBeforeIt(t *testing.T) {
	inEachFormat(t, func(t *testing.T, l *promptLoop) {
		l.persona("search", 1, filler("the rules", 40), "The repository is small.")
		l.build.Sizing = &pb.Sizing{Window: 12_000}
		l.ask("Fix the login page. " + AskForCall)
		run := reuse{t: t}
		for i := range 30 {
			if i%3 == 2 {
				l.node.Ctl("log", fmt.Sprint(i, "_login"), "--to", "qa")
			}
			if i%7 == 6 {
				l.build.Context = []*pb.Block{{Name: "branch", Text: fmt.Sprint("fix-", i)}}
			}
			run.add(l.round())
		}
		run.finish()
		if !strings.Contains(run.last.built.GetBody(), "29_login") || l.calls < 15 { // a summary can repeat AskForCall
			t.Errorf("want the last event, and a tool call in every other round; got %d, and %s", l.calls, run.last.built.GetBody())
		}
	})
}

func TestEachTurnOfARecordedRunReusesThePromptBeforeIt(t *testing.T) {
	dir := filepath.Join(harness.Require(t, "SLEDMESH_TESTDATA"), "transcripts")
	for _, name := range []string{"02-tau-airline-long", "06-swesmith-pandas-a"} {
		t.Run(name, func(t *testing.T) {
			inEachFormat(t, func(t *testing.T, l *promptLoop) {
				data, err := os.ReadFile(filepath.Join(dir, name+".json"))
				l.check(err)
				l.build.Sizing = &pb.Sizing{Window: 24_000}
				run, pending := reuse{t: t}, ""
				for _, m := range gjson.GetBytes(data, "messages").Array() {
					if m.Get("role").Str == "assistant" {
						l.append(client.OpenAIChat, pending)
						pending = ""
						if run.requests%3 == 2 {
							l.node.Ctl("log", fmt.Sprint(run.requests, "_login"), "--to", "qa")
						}
						run.add(l.send())
					}
					pending += m.Raw
				}
				run.finish()
			})
		})
	}
}

func TestNewConversationReusesThePersonasStablePrefix(t *testing.T) {
	inEachFormat(t, func(t *testing.T, l *promptLoop) {
		rules := filler("the rules", 60)
		changing := func(user string) string { return user + " is the user today.\n" + filler(user+"'s work", 4) }
		start := func(session string, prepare func()) exchange {
			l.build.Session = session
			prepare()
			l.ask("Fix the login page.")
			return l.send()
		}
		var stableFirst, changingFirst exchange
		for _, user := range []string{"Ada", "Grace"} {
			stableFirst = start("stable-"+user, func() {
				l.persona("search", 1, rules)
				l.build.Context = []*pb.Block{{Name: "user", Text: changing(user)}}
			})
		}
		l.build.Context = nil
		for _, user := range []string{"Ada", "Grace"} {
			changingFirst = start("changing-"+user, func() {
				l.node.Ctl("persona", "delete", "agent")
				l.persona("search", 0, changing(user), rules)
			})
		}
		// The server counts the rules itself. Both orders share the tools, which come before them.
		counted, err := l.server.call("POST", "/tokenize", `{"content":`+message.Quote(rules)+`}`)
		l.check(err)
		ruleTokens := int(gjson.Get(counted, "tokens.#").Int())
		if gain := stableFirst.read - changingFirst.read; ruleTokens < 2000 || gain < ruleTokens-2 {
			t.Errorf("the stable prefix saved %d tokens, and the rules have %d", gain, ruleTokens)
		}
		for name, x := range map[string]exchange{"stable": stableFirst, "changing": changingFirst} {
			t.Logf("%s blocks first: %d of %d tokens read, %s", name, x.read, x.total, percent(x.read, x.total))
		}
	})
}

func wantWarning(t *testing.T, x exchange, cause, difference string) {
	t.Helper()
	if len(x.warnings) != 1 || x.warnings[0].GetCause() != cause || x.warnings[0].GetDifference() != difference || 2*x.read > x.total {
		t.Fatalf("%d of %d tokens were read; got %v, want %s at %q", x.read, x.total, x.warnings, cause, difference)
	}
	t.Logf("%d of %d tokens read: %s", x.read, x.total, x.warnings[0].GetMessage())
}

func wantNoWarning(t *testing.T, x exchange) {
	t.Helper()
	if len(x.warnings) > 0 {
		t.Fatalf("%d of %d tokens were read, and: %v", x.read, x.total, x.warnings)
	}
}

func TestMonitorWarnsOnceOfEachRealLossAndNamesItsCause(t *testing.T) {
	inEachFormat(t, func(t *testing.T, l *promptLoop) {
		rules := filler("the rules", 40)
		l.persona("search", 1, rules)
		l.ask("Fix the login page.")
		steady := func() {
			t.Helper()
			wantNoWarning(t, l.round())
			wantNoWarning(t, l.round())
		}
		steady()

		l.server.Restart()
		wantWarning(t, l.round(), "provider", "")
		l.server.Restart() // the same loss goes on
		wantNoWarning(t, l.round())
		steady()

		l.server.Send(client.OpenAIChat, `{"messages":[{"role":"user","content":"Another client takes the cache."}]}`)
		wantWarning(t, l.round(), "provider", "")
		steady()

		l.persona("find", 1, rules)
		wantWarning(t, l.round(), "prefix_changed", "the tools")
		steady()

		l.persona("find", 1, "Be brief.\n"+rules) // is told in a message, which keeps the prefix
		steady()
		l.build.Refresh = true
		wantWarning(t, l.round(), "prefix_changed", "the system prompt")
		l.build.Refresh = false
		steady()

		l.node.Ctl("compact", "s", "--keep", "100")
		steady()

		// The server has no expiry. A long pause alone is no miss; one after which the cache is gone is.
		l.report.Time = timestamppb.New(time.Now().Add(time.Hour))
		steady()
		l.report.Time = timestamppb.New(time.Now().Add(2 * time.Hour))
		l.server.Restart()
		wantWarning(t, l.round(), "expired", "")
		steady()

		if got := gjson.Get(l.node.Ctl("cache", "s", "--json"), "warnings.#.cause").Raw; got != `["provider","provider","prefix_changed","prefix_changed","expired"]` {
			t.Errorf("sledctl cache lists %s", got)
		}
	})
}

func TestMonitorNamesTheTimeInACallersOwnSystemPrompt(t *testing.T) {
	inEachFormat(t, func(t *testing.T, l *promptLoop) {
		send := func(system string, messages ...string) exchange {
			field, list := "", "messages"
			switch l.build.GetFormat() {
			case client.OpenAIChat:
				messages = append([]string{`{"role":"system","content":` + message.Quote(system) + `}`}, messages...)
			case client.OpenAIResponses:
				field, list = `"instructions":`+message.Quote(system)+",", "input"
			default:
				field = `"max_tokens":100,"system":` + message.Quote(system) + ","
			}
			l.report.Request = fmt.Sprintf(`{"model":"tiny",%s%q:%s}`, field, list, message.List(messages))
			return l.sendBody(l.report.GetRequest())
		}
		user := func(text string) string { return `{"role":"user","content":` + message.Quote(text) + `}` }
		history := []string{user("Fix the login page.")}
		turn := func(minute int) exchange {
			x := send(fmt.Sprintf("You are careful.\nIt is 09:%02d.\n%s", minute, filler("the rules", 40)), history...)
			history = append(history, `{"type":"message","role":"assistant","content":"Done."}`, user(filler("more", 3)))
			return x
		}
		wantNoWarning(t, send("Write a title.", history...))
		for range 3 {
			wantNoWarning(t, turn(0))
		}
		// The server has one slot, so a side request really costs the conversation its cache.
		wantNoWarning(t, send("Write a title.", history...))
		wantWarning(t, turn(0), "provider", "")
		wantNoWarning(t, turn(0))

		x := turn(1)
		wantWarning(t, x, "prefix_changed", "the system prompt")
		if text := x.warnings[0].GetMessage(); !strings.Contains(text, "line 2") || !strings.Contains(text, "move the time") {
			t.Error(text)
		}
		wantNoWarning(t, turn(2))
	})
}

func TestModelsSummaryReplacesTheHistoryAndIsCached(t *testing.T) {
	inEachFormat(t, func(t *testing.T, l *promptLoop) {
		l.build.Summarizer = "openai:" + l.build.GetModel()
		if l.build.GetFormat() == client.Anthropic {
			l.build.Summarizer = "anthropic:" + l.build.GetModel()
		}
		l.build.Sizing = &pb.Sizing{Window: 8000}
		var before, after exchange
		for i := 0; !after.built.GetCompacted(); i++ {
			if i == 40 || after.built.GetCompactionError() != "" {
				t.Fatalf("no compaction after %d requests: %s", i, after.built.GetCompactionError())
			}
			l.ask(filler(fmt.Sprint("step ", i), 10))
			before, after = after, l.send()
			wantNoWarning(t, after)
			l.append(client.OpenAIChat, `{"role":"assistant","content":"Noted."}`) // so that only a summary has Reply
		}
		usage, err := l.client.Prompts().ListUsage(t.Context(), &pb.ListUsageRequest{Session: "s", PageSize: 2})
		l.check(err)
		c := usage.GetEntries()[1].GetCompaction()
		if c.GetSummarizer() != l.build.GetSummarizer() || !strings.Contains(c.GetSummary(), Reply) ||
			!strings.Contains(after.built.GetBody(), Reply) || after.total >= before.total {
			t.Errorf("the prompt went from %d to %d tokens by %v", before.total, after.total, c)
		}
		l.ask("Go on.")
		next := l.send()
		wantNoWarning(t, next)
		if next.read < after.total {
			t.Errorf("the next request reused %d tokens of %d", next.read, after.total)
		}
		t.Logf("the summary took the prompt from %d to %d tokens, and the next request read %d", before.total, after.total, next.read)
	})
}

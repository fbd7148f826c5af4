//go:build unix

package model

import (
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/testing/signing"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// proxy is a running "sledctl proxy".
type proxy struct {
	*harness.Process
	url  string
	node *harness.Node
}

func startProxy(t *testing.T, upstream, mode string) *proxy {
	harness.Require(t, "SLEDMESH_TEST_MODEL")
	p := &proxy{node: harness.Start(t, harness.Options{Name: "alpha"})}
	p.Process = p.node.Sledctl("--json", "proxy", "--listen", "127.0.0.1:0", "--upstream", upstream, "--mode", mode).Start(t)
	p.url = gjson.Get(p.WaitLog(`"url"`), "url").Str
	return p
}

// run runs a loop of proxy_clients.py in a session. Each call of its tool logs an event about the story SESSION-story.
func (p *proxy) run(t *testing.T, session, loop, how string, questions ...string) string {
	t.Helper()
	base := p.url + "/s/" + session
	return Python(t,
		[]string{"OPENAI_BASE_URL=" + base + "/v1", "OPENAI_API_KEY=dummy", "ANTHROPIC_BASE_URL=" + base, "ANTHROPIC_API_KEY=dummy"},
		slices.Concat([]string{"proxy_clients.py", loop, how, strings.Join(questions, "\n")},
			p.node.Sledctl("log", session+"-story", "--to", "qa").Args)...,
	).Must(t)
}

// reports waits until a session has n reports, and returns them oldest first.
func (p *proxy) reports(t *testing.T, session string, n int) (list []*pb.ReportUsageResponse) {
	t.Helper()
	prompts := harness.Client(t, p.node).Prompts()
	harness.Eventually(t, "the reports", func() error {
		resp, err := prompts.ListUsage(t.Context(), &pb.ListUsageRequest{Session: session})
		if err != nil || len(resp.GetEntries()) != n {
			return fmt.Errorf("got %d of %d: %w", len(resp.GetEntries()), n, err)
		}
		for _, e := range slices.Backward(resp.GetEntries()) {
			list = append(list, e.GetReport())
		}
		return nil
	})
	return list
}

func promptSize(r *pb.ReportUsageResponse) uint32 { return r.GetReadTokens() + r.GetUncachedTokens() }

func TestTheSDKsWorkThroughTheProxyAndKeepTheServersCache(t *testing.T) {
	s := Start(t)
	watch, manage := startProxy(t, s.URL, "watch"), startProxy(t, s.URL, "manage")
	for _, loop := range []string{"chat", "responses", "messages", "openai-chat:tiny", "openai-responses:tiny", "anthropic:tiny"} {
		for _, how := range []string{"whole", "stream"} {
			if loop == "openai-responses:tiny" && how == "stream" { // see the package comment
				continue
			}
			session := strings.ReplaceAll(loop, ":", "-") + "-" + how
			t.Run(session, func(t *testing.T) {
				growth := map[*proxy]uint32{}
				for _, p := range []*proxy{watch, manage} {
					got := p.run(t, session, loop, how, "Here: "+AskForCall, "And tomorrow?")
					if want := "weather in " + Reply + "\n" + Reply + "\n" + Reply + "\n"; got != want {
						t.Fatalf("got\n%swant\n%s", got, want)
					}
					reports := p.reports(t, session, 3)
					for i, r := range reports[1:] {
						if before := promptSize(reports[i]); r.GetReadTokens() < before || before < 1000 || len(r.GetWarnings()) > 0 {
							t.Errorf("after a prompt of %d tokens: %v", before, r)
						}
					}
					growth[p] = promptSize(reports[1]) - promptSize(reports[0])
				}
				// The tool's event reached the server in the next request, and is stored once.
				if growth[manage] < growth[watch]+30 {
					t.Errorf("the second prompt grew by %d tokens when managed, and by %d when watched", growth[manage], growth[watch])
				}
				if stored := manage.node.Ctl("--json", "messages", "list", session); strings.Count(stored, " "+session+"-story") != 1 {
					t.Errorf("the transcript is:\n%s", stored)
				}
			})
		}
	}
	if log := watch.Logs() + manage.Logs(); strings.Contains(log, "rewound") || strings.Contains(log, "missed") {
		t.Errorf("the proxies logged:\n%s", log)
	}
}

func TestAClientWithTheTimeInItsSystemPromptIsToldSo(t *testing.T) {
	p := startProxy(t, Start(t).URL, "watch")
	questions := []string{"One?", "Two?", "Three?", "Four?"}
	p.run(t, "steady", "chat", "stream", questions...)
	p.run(t, "clock", "chat_with_the_time", "stream", questions...)
	p.reports(t, "steady", len(questions))
	p.reports(t, "clock", len(questions))
	p.Stop()
	t.Logf("the proxy's log:\n%s\nsledctl cache steady:\n%s\nsledctl cache clock:\n%s",
		p.Logs(), p.node.Ctl("cache", "steady"), p.node.Ctl("cache", "clock"))

	steady, clock := gjson.Parse(p.node.Ctl("--json", "cache", "steady")), gjson.Parse(p.node.Ctl("--json", "cache", "clock"))
	if steady.Get("warnings.#").Int() != 0 || steady.Get("wasted_tokens").Int() != 0 || steady.Get("hit_rate").Num < 0.7 {
		t.Errorf("with a steady prompt: %s", steady)
	}
	warning := clock.Get("warnings.0")
	if clock.Get("warnings.#").Int() != 1 || warning.Get("cause").Str != "prefix_changed" ||
		!strings.Contains(warning.Get("difference").Str, "system prompt") || warning.Get("wasted_tokens").Int() < 3*2000 {
		t.Errorf("with the time in the prompt: %s", clock)
	}
	if strings.Count(p.Logs(), "the cache was missed") != 1 || !strings.Contains(p.Logs(), warning.Get("message").Str) {
		t.Error("the proxy must log that warning, and no other")
	}
}

func TestTheSDKsSignedThinkingSurvivesReminders(t *testing.T) {
	provider := &signing.Provider{}
	upstream := httptest.NewServer(provider)
	defer upstream.Close()
	p := startProxy(t, upstream.URL, "manage")
	for _, loop := range []string{"messages", "anthropic:tiny"} {
		for _, how := range []string{"whole", "stream"} {
			session := strings.ReplaceAll(loop, ":", "-") + "-" + how
			p.run(t, session, loop, how, signing.AskForCall+" "+signing.AskForCall, "Again: "+signing.AskForCall)
			last := provider.Accepted()[len(provider.Accepted())-1]
			if strings.Count(last, " "+session+"-story") != 3 || strings.Count(last, `"signature"`) != 4 {
				t.Errorf("%s: want three events and four thinking blocks in\n%s", session, gjson.Get(last, "messages").Raw)
			}
		}
	}
}

func TestTheSDKsUnderstandTheProxysOwnErrors(t *testing.T) {
	upstream := httptest.NewServer(&signing.Provider{})
	defer upstream.Close()
	p := startProxy(t, upstream.URL, "manage")
	p.node.Stop()
	if got, want := p.run(t, "demo", "errors", "whole"), "503 server_error\n503 api_error\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

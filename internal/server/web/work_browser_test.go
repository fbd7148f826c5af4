package web_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func needsAttention(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	p := browser.open(t, n.HTTPAddress, "")
	p.shows("#attention", "Needs attentionnothing")
	report(t, n, "ana", pb.AgentState_AGENT_STATE_WORKING)
	var events []*pb.Event
	for i := range 60 {
		events = append(events, moved(fmt.Sprint("old", i), fmt.Sprint("stage", i%20), day), moved(fmt.Sprint("bad", i), "failed", 0))
	}
	logEvents(t, n, append(events, &pb.Event{Story: "42_login", ToStage: "blocked", Session: "s-ana"})...)
	claim(t, n, &pb.CreateClaimRequest{Session: "bob", Story: "42_login"})
	claim(t, n, &pb.CreateClaimRequest{Session: "s-ana", Story: "43_search", Ttl: durationpb.New(time.Second)})
	mail(t, n, "bob", "ana", "Are you there?")
	p.shows(".groups h3 .end", "61", "60", "1", "1")
	p.shows("#ended .story, #ended .stage, #undelivered bdi", "43_search", "lapsed", "bob", "ana", "Are you there?")
	p.shows("[data-key=blocked] :is(.holder, .mover)", "Held by bob", "ana")

	const onScreen = `[...document.querySelectorAll(".groups section")].map((e) => e.getBoundingClientRect())
		.filter((r) => r.top >= 0 && r.left >= 0 && r.bottom <= innerHeight && r.right <= innerWidth).length`
	p.do(chromedp.EmulateViewport(360, 740))
	p.until(onScreen, 4)
	p.do(chromedp.EmulateViewport(1280, 720))
	p.eval("scrollTo(0, 9999)")
	p.until("[scrollY > 0, "+onScreen+"]", []any{true, 4})

	p.click("#ended button")
	p.click("#release .primary")
	p.shows(".groups h3 .end", "61", "60", "0", "1")
}

func searchAndAge(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	noted := moved("old", "review", 3*time.Hour)
	noted.Note = "Fixes the Cookie"
	logEvents(t, n, moved("older", "coding", 2*day), noted, moved("new", "coding", 0))
	p := browser.open(t, n.HTTPAddress, "")
	p.counts(".card", 3)
	p.do(chromedp.SendKeys(chromedp.CSS("[name=search]"), " cookie "+kb.Enter))
	p.shows(".card strong, .event .story", "old", "old")
	p.click("[type=reset]")
	p.counts(".card", 3)
	p.do(chromedp.SendKeys(chromedp.CSS("[name=stage]"), "coding"+kb.Enter))
	p.shows(".card strong", "new", "older")
	p.press(kb.Tab + "i")
	p.shows(".card strong", "older")
	p.until("location.hash", "#/?stage=coding&age=idle-2h")

	p = browser.open(t, n.HTTPAddress, "#/?age=within-24h")
	p.shows(".card strong, .event .story", "new", "old", "new", "old")
}

func mailAndRelease(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	p := browser.open(t, n.HTTPAddress, "#/agents")
	p.shows(".empty strong", "No agents yet", "Nothing is claimed", "None", "No mail yet")
	report(t, n, "ana", pb.AgentState_AGENT_STATE_IDLE)
	claim(t, n, &pb.CreateClaimRequest{Session: "s-ana", Story: "42_login"})
	p.shows(".agent :is(a, .state, .holder)", "ana", "idle", "42_login")

	p.click(".agent button")
	p.press("  " + kb.Tab + kb.Enter)
	p.shows("#compose .bad", "text: is empty")
	p.eval(`document.querySelector("textarea").select()`)
	p.press("See src/a.go")
	p.click("#compose .primary")
	p.shows("#done, .agent .lag, #undelivered .note", "1 message waiting", "See src/a.go", "Sent mail to ana")
	block := must(n.SessionClient.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: "s-ana"}))(t)
	if lines := block.GetLines(); len(lines) != 1 || !strings.Contains(lines[0], "operator") || !strings.Contains(lines[0], "See src/a.go") {
		t.Errorf("the agent was told %q", lines)
	}
	p.shows("#undelivered .note, #mail .stage", "told")

	p.click("#claims .story")
	p.shows(".facts dd", "none", "–", "never", "ana")
	p.click("[data-dialog=release]")
	p.shows("#release h2", "Release ana's claim on 42_login?")
	p.click("#release .cancel")
	p.counts("dialog[open]", 0)
	if held := must(work(n).ListClaims(t.Context(), &pb.ListClaimsRequest{}))(t).GetClaims(); len(held) != 1 {
		t.Fatalf("after Cancel the claims are %v", held)
	}
	p.click("[data-dialog=release]")
	p.click("#release .primary")
	p.shows(".facts dd", "none", "–", "never", "nobody")
	p.click("#nav-agents")
	p.shows("#undelivered .note", `Your claim on "42_login" was released by "an operator".`)
}

func controlsByRole(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	n.Log("42_login")
	report(t, n, "ana", pb.AgentState_AGENT_STATE_IDLE)
	claim(t, n, &pb.CreateClaimRequest{Session: "s-ana", Story: "42_login"})
	claim(t, n, &pb.CreateClaimRequest{Session: "bob", Story: "lapses", Ttl: durationpb.New(time.Second)})
	brief(t, n, "s-ana", "42_login", "The goal")
	must(access.Create(n.Roster, &pb.CreateTokenRequest{Role: pb.TokenRole_TOKEN_ROLE_ADMIN}, n.Now()))(t)
	signIn := func(role pb.TokenRole, sleds ...string) *tab {
		token := must(access.Create(n.Roster, &pb.CreateTokenRequest{Role: role, Sleds: sleds}, n.Now()))(t)
		browser.open(t, n.HTTPAddress, "").eval("sessionStorage.clear()")
		p := browser.open(t, n.HTTPAddress, "#/story?story=42_login")
		p.shows("#login h1", "This node needs a token")
		p.press(token.GetSecret() + kb.Enter)
		return p
	}

	p := signIn(pb.TokenRole_TOKEN_ROLE_READ)
	p.shows(".brief, .authors, main button", "The goal\n", "Written by ana")
	p.click("#nav-agents")
	p.shows(".agent a, main button", "ana")
	p.click("#nav-fleet")
	p.shows("#ended :is(.story, button)", "lapses")

	p = signIn(pb.TokenRole_TOKEN_ROLE_WRITE, "gw")
	p.shows("#brief strong, main button, #history .stage", "Mail", "Release", "Not shown", "coding")
	p.click("[data-dialog=compose]")
	p.press("Hello" + kb.Tab + kb.Enter)
	p.shows("#done", "Sent mail to ana")
}

func workMarkup(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	text := `<img src=x onerror="document.title='x'">"' &amp; #?%` + strings.Repeat("w", 80)
	logEvents(t, n, &pb.Event{Story: text, ToStage: "blocked", Agent: text, Note: text}, moved("constructor", "coding", 0))
	must(work(n).ReportPresence(t.Context(), &pb.ReportPresenceRequest{
		Session: text, Name: "ana", Tool: text, Repository: text, Branch: text, State: pb.AgentState_AGENT_STATE_WORKING,
	}))(t)
	claim(t, n, &pb.CreateClaimRequest{Session: text + "2", Story: text, Repository: text, Paths: []string{"<b>x"}})
	mail(t, n, text+"2", "ana", text)
	brief(t, n, text+"2", text, text)
	p := browser.open(t, n.HTTPAddress, "")
	check := func(selector string, texts ...string) {
		t.Helper()
		p.shows(selector, texts...)
		p.counts("main img, dialog img, main b", 0)
		p.fitsAPhone()
	}
	check("#undelivered bdi, .holder bdi, .mover bdi", text+"2", "ana", text, text+"2", text)
	p.click("#nav-agents")
	check(".agent bdi, #mail .note", "ana", text, text, text, text)
	p.click("#claims .story")
	check(".brief, .authors bdi, .claim code", "<b>x", text+"\n", text+"2")
	p.click("[data-dialog=release]")
	check("#release bdi", text+"2's claim on "+text)
}

package web_test

import (
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestInABrowser(t *testing.T) {
	browser := startBrowser(t)
	for name, test := range map[string]func(*testing.T, *tab){
		"a sled that is adopted appears with its events":   adoption,
		"a token is asked for, and shows only its sleds":   tokens,
		"a sled shows its lag":                             lag,
		"a full disk shows on every member's page":         fullDisk,
		"markup stays text":                                markup,
		"the keyboard filters, and keeps its place":        keyboard,
		"the page reconnects after a restart":              restart,
		"a session shows its cache and each collapse":      cacheChart,
		"a watched session shows where its prefix changed": changedPrefix,
		"what is stuck stays on the screen":                needsAttention,
		"stories are found by text, stage and age":         searchAndAge,
		"a person sends mail and releases a claim":         mailAndRelease,
		"only a token that may write gets the controls":    controlsByRole,
		"mail, briefs and names stay text":                 workMarkup,
		"the disk's page shows the policy and redactions":  diskPage,
	} {
		t.Run(name, func(t *testing.T) { test(t, browser) })
	}
}

func adoption(t *testing.T, browser *tab) {
	cluster := nodetest.New(t, "gw")
	p := browser.open(t, cluster.Node("gw").HTTPAddress, "")
	p.shows(".empty strong", "No stories yet", "Nothing has happened yet")
	alpha := cluster.Add("alpha")
	alpha.Log("42_login")
	p.shows(".sled strong", "alpha", "gw")
	p.shows(".column[data-key=coding] .card strong", "42_login")
	p.shows(".event .story", "42_login")
	alpha.Stop()
	p.shows(".sled .state", "down", "up")
	p.shows("#coverage", "May be incomplete. Down: alpha.")
}

// A real lag is over too soon for a test to wait for, so this one draws given members.
func lag(t *testing.T, browser *tab) {
	p := browser.open(t, nodetest.New(t, "gw").Node("gw").HTTPAddress, "")
	p.eval(`import("./dashboard/fleet.js").then(({fleetPage}) => {
		const sled = (lag, ahead) => ({name: "a", state: "SLED_STATE_UP", events: "1", lag, ahead, notices: []});
		const sleds = [sled("1200", "0"), sled("1", "2"), sled("0", "0")];
		window.lags = [...fleetPage.above({sleds}, {}).querySelectorAll(".quiet .end")].map((e) => e.textContent);
	})`)
	p.until("window.lags", []string{"1,200 behind", "1 behind, 2 ahead", "in sync"})
}

func fullDisk(t *testing.T, browser *tab) {
	for _, n := range withFullDisk(t) {
		browser.open(t, n.HTTPAddress, "").counts("li[data-key=a] .trouble[title*='is full']", 1)
	}
}

func markup(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	text := ` <img src=x onerror="document.title='x'"></script>"' a,b;c*\ &amp; #?%` + "\n\ndata: {}" + strings.Repeat("w", 80) + " "
	logEvents(t, n, &pb.Event{Story: "plain"},
		&pb.Event{Project: text, Story: text, FromStage: text, ToStage: text, Label: text, Note: text, Session: text})
	must(n.SessionClient.UpdateSession(t.Context(), &pb.UpdateSessionRequest{Session: text, Settings: &pb.SessionSettings{Persona: text, IncludeOwnEvents: true}}))(t)
	p := browser.open(t, n.HTTPAddress, "")
	p.shows(".event:first-child bdi", text, text, text, text, text, text, text)
	p.counts("main img", 0)
	p.fitsAPhone()

	p.click(".event .story")
	p.shows("#story h1 bdi", text+"/"+text)
	p.shows("#history .note", text)
	p.counts("main img", 0)
	p.fitsAPhone()
	p.click(".event .end a")
	p.shows("#session bdi", text, text)
	p.counts("#waiting li", 2)
	p.counts("main img", 0)
	p.fitsAPhone()

	p.click("#nav-sessions")
	p.shows("#sessions bdi", text, text)
	p.fitsAPhone()
}

func keyboard(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	n.Log("42_login", "42_logout", "43_search")
	p := browser.open(t, n.HTTPAddress, "")
	p.counts(".card", 3)
	// KeyEvent would type the slash even though the page has taken the key.
	must(chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"}))(t)
	p.press("42_" + kb.Enter)
	p.shows(".card strong", "42_login", "42_logout")
	p.press(strings.Repeat(kb.Tab, 9))
	p.shows(":focus strong", "42_login")
	n.Log("42_new", "44_other")
	p.shows(".event .story", "42_new", "42_logout", "42_login")
	p.shows(":focus strong", "42_login")
	p.press(kb.Enter)
	p.shows("#story h1 bdi", "42_login")
	p.click("#nav-fleet")
	p.do(chromedp.SendKeys(chromedp.CSS("[name=story]"), "42_log*"+kb.Enter))
	p.shows(".event .story", "42_logout", "42_login")

	p.do(chromedp.SendKeys(chromedp.CSS("[name=sleds]"), "no such"+kb.Enter))
	p.shows("#problem", `scope: "no such" is not a sled name: use 1 to 64 of a-z 0-9 . _ -`)
	p.click("[type=reset]")
	p.counts(".card", 5)
	p.shows("#problem")

	p.click("#pause")
	p.shows("#link", "Paused")
	n.Log("45_later")
	p.press(kb.Enter)
	p.counts(".card", 6)
	p.until("getComputedStyle(document.body).backgroundColor", "rgb(245, 246, 249)")
	p.press(kb.Tab + kb.Enter)
	p.until("getComputedStyle(document.body).backgroundColor", "rgb(13, 17, 24)")
}

func tokens(t *testing.T, browser *tab) {
	cluster := nodetest.New(t, "gw", "alpha")
	gw := cluster.Node("gw")
	gw.Log("private")
	cluster.Node("alpha").Log("shared")
	admin := must(access.Create(gw.Roster, &pb.CreateTokenRequest{Role: pb.TokenRole_TOKEN_ROLE_ADMIN}, gw.Now()))(t)
	limited := must(access.Create(gw.Roster, &pb.CreateTokenRequest{Role: pb.TokenRole_TOKEN_ROLE_READ, Sleds: []string{"alpha"}}, gw.Now()))(t)

	const seen = "#login h1, .sled strong, .card strong, .event .story"
	p := browser.open(t, gw.HTTPAddress, "")
	p.shows(seen, "This node needs a token")
	p.press("wrong" + kb.Enter)
	p.counts("#refusal:not(:empty)", 1)
	p.press(limited.GetSecret() + kb.Enter)
	p.shows(seen, "alpha", "shared", "shared")
	p.shows(".sled .quiet .end, .hint", "") // it is told neither of lags nor of other members
	p.until(fmt.Sprintf("[location.href, ...performance.getEntries().map((e) => e.name)].some((url) => url.includes(%q))", limited.GetSecret()), false)

	p = browser.open(t, gw.HTTPAddress, "") // the tab remembers it
	p.shows(seen, "alpha", "shared", "shared")
	asAdmin := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+admin.GetSecret())
	must(gw.ClusterClient.RevokeToken(asAdmin, &pb.RevokeTokenRequest{Id: limited.GetInfo().GetId()}))(t)
	p.shows(seen, "This node needs a token")
}

func restart(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	var address atomic.Value // a test's node gets a new port at each start
	address.Store(n.HTTPAddress)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:  func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", address.Load().(string) },
		ErrorLog: log.New(io.Discard, "", 0),
	})
	defer proxy.Close()
	n.Log("before")
	p := browser.open(t, proxy.Listener.Addr().String(), "")
	defer p.do(chromedp.Navigate("about:blank"))
	p.shows("#link, .event .story", "Live", "before")
	n.Stop()
	p.shows("#link, .event .story", "Reconnecting", "before")
	n.Start()
	n.Log("after")
	address.Store(n.HTTPAddress)
	p.shows("#link, #problem, .event .story", "Live", "after", "before")
}

// turn adds a round to a conversation, and reports its response's use of the cache.
func turn(t testing.TB, n *nodetest.Node, session string, at time.Time, read, written int) {
	t.Helper()
	const format, model = "anthropic", "claude-sonnet-4-5"
	prompts := pb.NewPromptServiceClient(n.Conn)
	must(prompts.AppendMessages(t.Context(), &pb.AppendMessagesRequest{Session: session, Format: format,
		Messages: `[{"role":"user","content":"Go on with 42_login."},{"role":"assistant","content":"Done."},{"role":"user","content":"Next."}]`}))(t)
	must(prompts.BuildPrompt(t.Context(), &pb.BuildPromptRequest{Session: session, Format: format, Model: model, SkipEvents: true}))(t)
	must(prompts.ReportUsage(t.Context(), &pb.ReportUsageRequest{Session: session, Format: format, Model: model, Time: timestamppb.New(at),
		Usage: fmt.Sprintf(`{"input_tokens":500,"cache_read_input_tokens":%d,"cache_creation_input_tokens":%d}`, read, written)}))(t)
}

func compact(t testing.TB, n *nodetest.Node, session, summary string, through uint64) {
	t.Helper()
	must(pb.NewPromptServiceClient(n.Conn).Compact(t.Context(), &pb.CompactRequest{Session: session, Summary: proto.String(summary), Through: through}))(t)
}

func cacheChart(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	p := browser.open(t, n.HTTPAddress, "#/sessions")
	p.shows(".empty strong", "No sessions yet")
	start := time.Now().Add(-2 * time.Hour)
	turn(t, n, "coder", start, 0, 4000)
	turn(t, n, "coder", start, 4000, 2000)
	p.click("#sessions td a")
	p.counts(".chart .bar", 2)
	p.click("#cache summary")

	turn(t, n, "coder", start.Add(time.Hour), 0, 6000)
	compact(t, n, "coder", "<b>So far</b>", 6)
	turn(t, n, "coder", start.Add(time.Hour), 0, 2000)
	p.shows("#cache tbody td:nth-child(4)", "2,000", "6,000", "2,000", "4,000")
	p.until(`[...document.querySelectorAll(".chart rect")].map((r, _, all) => r.classList[0] + Math.round(4000 * r.getBBox().height / all[0].getBBox().height)).join(" ")`,
		"written4000 uncached500 read4000 written2000 uncached500 written6000 uncached500 written2000 uncached500")
	p.shows(".totals dd", "20%", "20K", "14K", "6K")
	p.shows("#collapses strong, #compactions strong", "Cache expired", "Messages 1 to 6")
	p.counts(".chart .miss, .chart .compaction", 2)
	p.click("#compactions summary")
	p.shows("#compactions pre", "<b>So far</b>")
	p.fitsAPhone()
}

func changedPrefix(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	report := func(second int, usage string) {
		must(pb.NewPromptServiceClient(n.Conn).ReportUsage(t.Context(), &pb.ReportUsageRequest{
			Session: "watched", Format: "anthropic", Model: "m", Usage: usage,
			Request: fmt.Sprintf(`{"system":"It is %d.","messages":[{"role":"user","content":"Hi"}]}`, second)}))(t)
	}
	report(0, `{"input_tokens":5000}`)
	p := browser.open(t, n.HTTPAddress, "#/sessions")
	p.click("#sessions td a")
	p.shows(".totals dd", "not reported", "5K", "0", "0")

	const written = `{"input_tokens":0,"cache_creation_input_tokens":5000}`
	for i := range 3 {
		report(i, written)
	}
	const miss = "#collapses strong, #collapses .row .quiet:not(.end)"
	p.shows(miss, "Prefix changed at the system prompt", "10K tokens wasted in 2 requests")
	p.until(`document.querySelector("#collapses p").textContent.includes("move the time")`, true)
	p.fitsAPhone()

	for i := range 300 { // the warning itself is now too old for the page
		report(3+i, written)
	}
	p.shows(miss, "Prefix changed at the system prompt", "1.5M tokens wasted in 300 requests")
}

package web_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The stories of an invented fleet: project, story, how many stages it has passed, and a note.
const sampleStories = `api 31_pagination 5 Page tokens for every list
web 33_dark_mode 5 Follows the system setting
infra 34_backups 5 Nightly, with a restore drill
api 36_webhooks 5 Signed deliveries, with retries
web 52_onboarding 1 A checklist for new teams
api 38_rate_limits 4 Load test at 5,000 requests a second
infra 53_arm_builds 1 Waits for 47_build_cache
web 40_checkout 3 Two files changed after review
api 49_audit_log 2 Schema agreed; writing the exporter
web 37_search 5 Forgives typos, and ranks by recency
api 54_sso 1 Waits for 42_login
infra 47_build_cache 3 Cold builds drop to four minutes
web 50_settings 2 Splitting the form into sections
api 44_invoices 3 Rounding fixed for three currencies
infra 55_tracing 1 Sample one request in a hundred
web 41_uploads 4 Resumes after a dropped connection
infra 51_alerts 2 Page only on user-facing errors
web 56_shortcuts 1 Keyboard access to every menu
api 48_exports 2 Streams CSV instead of buffering it
web 42_login 4 All 214 tests pass on Linux and macOS`

func sampleFleet(t *testing.T) *nodetest.Node {
	cluster := nodetest.New(t, "hub", "alpha", "beta", "gamma", "mac-mini")
	hub, sleds := cluster.Node("hub"), []string{"alpha", "beta", "gamma", "mac-mini"}
	stages, labels := []string{"", "backlog", "coding", "review", "qa", "done"}, []string{"Filed", "DepsMet", "Pushed", "Approved", "Merged"}
	stories, logged := strings.Split(sampleStories, "\n"), map[string][]*pb.Event{}
	for i, line := range stories {
		f := strings.SplitN(line, " ", 4)
		passed := int(f[2][0] - '0')
		var events []*pb.Event
		for step := range passed {
			age := time.Duration(4*(len(stories)-1-i)+35*(passed-1-step)) * time.Minute
			events = append(events, &pb.Event{Project: f[0], Story: f[1], FromStage: stages[step], ToStage: stages[step+1], Label: labels[step], Time: timestamppb.New(time.Now().Add(-age))})
		}
		events[passed-1].Note = f[3]
		logged[sleds[i%4]] = append(logged[sleds[i%4]], events...)
	}
	for sled, events := range logged {
		slices.SortFunc(events, func(a, b *pb.Event) int { return a.GetTime().AsTime().Compare(b.GetTime().AsTime()) })
		logEvents(t, cluster.Node(sled), events...)
	}
	cluster.Converge()
	for _, id := range []string{"planner", "reviewer", "coder-1"} {
		must(hub.SessionClient.UpdateSession(t.Context(), &pb.UpdateSessionRequest{Session: id, Settings: &pb.SessionSettings{Persona: strings.TrimSuffix(id, "-1"), Scope: "project:web"}}))(t)
		must(hub.SessionClient.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: id, MaxEvents: 20}))(t)
	}
	at, cached := time.Now().Add(-time.Hour), 0
	for i := range 60 {
		read, written := cached, 600+i*i*37%2400
		at = at.Add(40 * time.Second)
		switch i {
		case 17:
			at = at.Add(12 * time.Minute)
			fallthrough
		case 49:
			read, written = 0, cached+written
		case 36:
			compact(t, hub, "coder-1", "The login form is written and its tests pass.", 90)
			fallthrough
		case 0:
			read, written = 0, 9000
		}
		turn(t, hub, "coder-1", at, read, written)
		cached = read + written
	}
	return hub
}

// It also saves each page in the directory SLEDMESH_TEST_SCREENSHOTS, if that is
// set. docs/dashboard.png is its fleet-light-1440.png.
func TestEachPageOfASampleFleetFitsAPhone(t *testing.T) {
	browser, hub := startBrowser(t), sampleFleet(t)
	empty, locked := nodetest.New(t, "hub").Node("hub"), nodetest.New(t, "hub").Node("hub")
	must(access.Create(locked.Roster, &pb.CreateTokenRequest{Role: pb.TokenRole_TOKEN_ROLE_ADMIN}, locked.Now()))(t)
	for _, page := range []struct {
		node                  *nodetest.Node
		name, fragment, items string
		count                 int
	}{
		{hub, "fleet", "", ".card", 20}, {hub, "sessions", "#/sessions", "tbody tr", 3}, {hub, "session", "#/session?id=coder-1", ".bar", 60},
		{empty, "empty", "", ".empty", 2}, {locked, "locked", "", "#login:not([hidden])", 1},
	} {
		p := browser.open(t, page.node.HTTPAddress, page.fragment)
		p.counts(page.items, page.count)
		p.fitsAPhone()
		if dir := os.Getenv("SLEDMESH_TEST_SCREENSHOTS"); dir != "" {
			p.saveScreenshots(filepath.Join(dir, page.name))
		}
	}
}

// saveScreenshots writes PREFIX-THEME-WIDTH.png, light and dark, at a desktop's width and a phone's.
func (p *tab) saveScreenshots(prefix string) {
	for _, theme := range []string{"light", "dark"} {
		for _, width := range []int64{1440, 390} {
			p.do(chromedp.EmulateViewport(width, 820, chromedp.EmulateScale(1.5)))
			p.eval(fmt.Sprintf("document.documentElement.dataset.theme = %q; dispatchEvent(new Event('resize'))", theme))
			var png []byte
			nodetest.Eventually(p.t, "the page is painted whole", func() bool {
				last := png
				png = must(chromedp.Run(p.ctx, chromedp.FullScreenshot(100)))(p.t)
				return slices.Equal(png, last)
			})
			if err := os.WriteFile(fmt.Sprintf("%s-%s-%d.png", prefix, theme, width), png, 0o600); err != nil {
				p.t.Fatal(err)
			}
		}
	}
}

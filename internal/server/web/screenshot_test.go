package web_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The stories of an invented week: project, story, stage, minutes since its last event, and a note.
const sampleStories = `api 21_health done 8900 Liveness and readiness probes
web 22_nav done 8300 One menu for every page
infra 23_ci done 7600 Runs on every push
api 24_errors done 7100 Every error names its field
web 25_forms done 6500 Validates as you type
infra 26_secrets done 5900 Rotated each month
api 27_filters done 5200 By date, owner and state
web 28_tables done 4700 Sorts by any column
infra 29_staging done 4100 A copy of production, rebuilt nightly
web 30_avatars done 3600 Resized on upload
api 31_pagination done 3000 Page tokens for every list
infra 32_dns backlog 10400 Move the zone to the new provider
web 33_dark_mode done 2400 Follows the system setting
infra 34_backups done 1700 Nightly, with a restore drill
web 35_i18n review 2950 Waits for the German strings
api 36_webhooks done 900 Signed deliveries, with retries
web 37_search done 140 Forgives typos, and ranks by recency
api 38_rate_limits qa 56 Load test at 5,000 requests a second
api 39_refunds blocked 1300 Needs the payment provider's sandbox key
web 40_checkout review 48 Two files changed after review
web 41_uploads failed 16 3 of 214 tests fail on macOS
web 42_login qa 1 All 214 tests pass on Linux and macOS
infra 43_postgres blocked 190 Waits for a maintenance window
api 44_invoices review 24 Rounding fixed for three currencies
web 45_profile coding 1500 The edit form is half done
api 46_bulk backlog 2200 Import up to 10,000 rows
infra 47_build_cache review 32 Cold builds drop to four minutes
api 48_exports coding 4 Streams CSV instead of buffering it
api 49_audit_log coding 400 Schema agreed; writing the exporter
web 50_settings coding 28 Splitting the form into sections
infra 51_alerts coding 12 Page only on user-facing errors
web 52_onboarding backlog 1100 A checklist for new teams
infra 53_arm_builds backlog 700 Waits for 47_build_cache
api 54_sso backlog 360 Waits for 42_login
infra 55_tracing backlog 200 Sample one request in a hundred
web 56_shortcuts backlog 8 Keyboard access to every menu`

// Its agents: name, tool, sled, project, state, and the story that it holds. Each project has two.
const sampleAgents = `calm-otter claude alpha web WORKING 42_login
keen-heron codex beta web WORKING 41_uploads
bold-lynx gemini beta api WORKING 48_exports
warm-finch claude mac-mini api IDLE 44_invoices
swift-vole opencode alpha infra WORKING 51_alerts
quiet-moth cursor mac-mini infra GONE 43_postgres`

// sampleEvents returns each sled's events, oldest first.
func sampleEvents() map[string][]*pb.Event {
	paths := map[string]string{"blocked": "backlog coding blocked", "failed": "backlog coding review failed"}
	labels := map[string]string{
		"backlog": "Filed", "coding": "DepsMet", "review": "Pushed", "qa": "Approved", "done": "Merged",
		"blocked": "Blocked", "failed": "TestsFailed",
	}
	agents, logged := strings.Split(sampleAgents, "\n"), map[string][]*pb.Event{}
	for i, line := range strings.Split(sampleStories, "\n") {
		f := strings.SplitN(line, " ", 5)
		minutes, _ := strconv.Atoi(f[3])
		at := slices.IndexFunc(agents, func(a string) bool { return strings.HasSuffix(a, f[1]) })
		if at < 0 {
			at = 2*slices.Index([]string{"web", "api", "infra"}, f[0]) + i%2
		}
		agent := strings.Fields(agents[at])
		stages := strings.Fields(cmp.Or(paths[f[2]], "backlog coding review qa done"))
		stages = stages[:slices.Index(stages, f[2])+1]
		var e *pb.Event
		for step, stage := range stages {
			age := time.Duration(minutes+170*(len(stages)-1-step)) * time.Minute
			e = &pb.Event{
				Project: f[0], Story: f[1], FromStage: e.GetToStage(), ToStage: stage, Label: labels[stage],
				Agent: agent[0], Time: timestamppb.New(time.Now().Add(-age)),
			}
			logged[agent[2]] = append(logged[agent[2]], e)
		}
		e.Note = f[4]
	}
	for _, events := range logged {
		slices.SortFunc(events, func(a, b *pb.Event) int { return a.GetTime().AsTime().Compare(b.GetTime().AsTime()) })
	}
	return logged
}

func sampleWork(t *testing.T, cluster *nodetest.Cluster) {
	for line := range strings.Lines(sampleAgents) {
		f := strings.Fields(line)
		n, repository := cluster.Node(f[2]), "github.com/acme/"+f[3]
		claim(t, n, &pb.CreateClaimRequest{Session: f[0], Project: f[3], Story: f[5], Repository: repository, Paths: []string{"src/" + f[5][3:] + "/"}})
		must(work(n).ReportPresence(t.Context(), &pb.ReportPresenceRequest{
			Session: f[0], Name: f[0], Tool: f[1], Repository: repository, Branch: f[5], State: pb.AgentState(pb.AgentState_value["AGENT_STATE_"+f[4]]),
		}))(t)
		cluster.Converge()
	}
	alpha, beta := cluster.Node("alpha"), cluster.Node("beta")
	claim(t, alpha, &pb.CreateClaimRequest{Session: "nightly-job", Project: "api", Story: "49_audit_log", Ttl: durationpb.New(time.Second)})
	mail(t, alpha, "keen-heron", "calm-otter", "The session cookie is now SameSite=Lax. Does login still pass?")
	must(alpha.SessionClient.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: "calm-otter"}))(t)
	mail(t, alpha, "swift-vole", "quiet-moth", "The maintenance window is on Tuesday at 06:00.")
	mail(t, beta, "bold-lynx", "warm-finch", "Exports need the invoice totals. Tell me when 44_invoices is merged.")
	brief(t, alpha, "keen-heron", "web/42_login", "Goal: sign in with a password or a passkey.\nDecided: sessions last 14 days, and are kept in the database.")
	brief(t, alpha, "calm-otter", "web/42_login", "State: passwords work. Passkeys still need a test on Safari.")
	cluster.Converge()
}

func sampleFleet(t *testing.T) *nodetest.Node {
	cluster := nodetest.New(t, "hub", "alpha", "beta", "mac-mini")
	hub := cluster.Node("hub")
	for sled, events := range sampleEvents() {
		logEvents(t, cluster.Node(sled), events...)
	}
	cluster.Converge()
	sampleWork(t, cluster)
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
		{hub, "fleet", "", ".card, #ended li", 37}, {hub, "agents", "#/agents", ".agent", 6}, {hub, "story", "#/story?story=web/42_login", ".event", 4},
		{hub, "sessions", "#/sessions", "tbody tr", 4}, {hub, "session", "#/session?id=coder-1", ".bar", 60},
		{hub, "disk", "#/disk", "meter", 6},
		{empty, "empty", "", ".empty", 2}, {locked, "locked", "", "#login:not([hidden])", 1},
	} {
		p := browser.open(t, page.node.HTTPAddress, page.fragment)
		p.counts(page.items, page.count)
		p.fitsAPhone()
		if dir := os.Getenv("SLEDMESH_TEST_SCREENSHOTS"); dir != "" {
			p.saveScreenshots(filepath.Join(dir, page.name))
			if page.name == "story" {
				p.click("[data-dialog=compose]")
				p.saveScreenshots(filepath.Join(dir, "compose"))
			}
		}
	}
}

// saveScreenshots writes PREFIX-THEME-WIDTH.png, light and dark, at a desktop's width and a phone's.
func (p *tab) saveScreenshots(prefix string) {
	for _, theme := range []string{"light", "dark"} {
		for _, width := range []int64{1440, 390} {
			p.do(chromedp.EmulateViewport(width, 900, chromedp.EmulateScale(1.5)))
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

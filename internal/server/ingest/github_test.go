package ingest_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/server/ingest"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	webhooks = "/v1/webhooks/github"
	secret   = "the secret"
	opened   = `{"action":"opened","repository":{"full_name":"o/r"},"issue":{"number":1}}`
)

func withSecret(t *testing.T) *nodetest.Node {
	return nodetest.New(t).Add("a", func(c *node.Config) { c.API.GitHubSecret = secret })
}

func sign(secret, body string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(body))
	return fmt.Sprintf("sha256=%x", mac.Sum(nil))
}

func deliver(t *testing.T, n *nodetest.Node, kind, id, body string, status int, text string) {
	t.Helper()
	post(t, n, webhooks, body, status, text, "X-GitHub-Event", kind, "X-GitHub-Delivery", id, "X-Hub-Signature-256", sign(secret, body))
}

func TestGitHubsOwnPayloads(t *testing.T) {
	dir := harness.Require(t, "SLEDMESH_TESTDATA")
	n := withSecret(t)
	for _, c := range [][2]string{
		{"ping", ""},
		{"issues.opened", "2019-05-15T15:20:18Z a Codertocat/Hello-World/issue-1: -> backlog (Opened)"},
		{"pull_request.opened", "2019-05-15T15:20:33Z a Codertocat/Hello-World/pr-2: -> review (Opened)"},
		{"pull_request_review.submitted", "2019-05-15T15:20:38Z a Codertocat/Hello-World/pr-2: -> review (Commented)"},
		{"pull_request.closed", "2019-05-15T15:21:18Z a Codertocat/Hello-World/pr-2: review -> closed (Closed)"},
		{"workflow_run.completed", "2020-10-05T16:33:49Z a octo-org/octo-repo/master/test: running -> passed (WorkflowPassed)"},
	} {
		body, err := os.ReadFile(filepath.Join(dir, "github", c[0]+".json"))
		if err != nil {
			t.Fatal(err)
		}
		kind, _, _ := strings.Cut(c[0], ".")
		if c[1] == "" {
			deliver(t, n, kind, c[0], string(body), http.StatusNoContent, "")
			continue
		}
		deliver(t, n, kind, c[0], string(body), http.StatusOK, "")
		deliver(t, n, kind, c[0], "payload="+url.QueryEscape(string(body)), http.StatusOK, "")
		told, err := n.SessionClient.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: "s"})
		if lines := told.GetLines(); len(lines) != 1 || !strings.HasPrefix(lines[0], c[1]) || !strings.Contains(lines[0], "(@Codertocat) https://github.com/") {
			t.Errorf("%s gave %q, %v; want %q with its sender and link", c[0], lines, err, c[1])
		}
	}
}

func TestEachActionMovesItsStory(t *testing.T) {
	n := withSecret(t)
	pr := func(more string) string { return `"pull_request":{"number":7` + more + `}` }
	review := func(state, more string) string { return `"review":{"state":"` + state + `"},` + pr(more) }
	run := func(conclusion, more string) string {
		return `"workflow_run":{"id":1,"name":"CI","head_branch":"main","conclusion":"` + conclusion + `"` + more + `}`
	}
	for i, c := range []struct{ kind, action, rest, want string }{
		{"pull_request", "opened", pr(`,"draft":true,"title":"<b>"`), "pr-7: -> coding (Opened): &lt;b&gt;"},
		{"pull_request", "ready_for_review", pr(""), "pr-7: coding -> review (ReadyForReview)"},
		{"pull_request", "converted_to_draft", pr(`,"draft":true`), "pr-7: review -> coding (ConvertedToDraft)"},
		{"pull_request", "synchronize", pr(""), "pr-7: -> review (Pushed)"},
		{"pull_request", "closed", pr(`,"state":"closed","draft":true`), "pr-7: coding -> closed (Closed)"},
		{"pull_request", "reopened", pr(""), "pr-7: closed -> review (Reopened)"},
		{"pull_request", "closed", pr(`,"state":"closed","merged":true`), "pr-7: review -> done (Merged)"},
		{"pull_request", "labeled", pr(""), ""},
		{"pull_request_review", "submitted", review("approved", ""), "pr-7: -> review (Approved)"},
		{"pull_request_review", "submitted", review("changes_requested", ""), "pr-7: review -> coding (ChangesRequested)"},
		{"pull_request_review", "submitted", review("changes_requested", `,"state":"closed","merged_at":"2026-01-01T00:00:00Z"`), "pr-7: -> done (ChangesRequested)"},
		{"pull_request_review", "dismissed", review("dismissed", ""), "pr-7: -> review (ReviewDismissed)"},
		{"pull_request_review", "edited", review("approved", ""), ""},
		{"issues", "assigned", `"issue":{"number":3},"assignee":{"login":"bot"}`, "issue-3: -> coding (Assigned): (@bot)"},
		{"issues", "assigned", `"issue":{"number":3,"state":"closed"}`, ""},
		{"issues", "closed", `"issue":{"number":3}`, "issue-3: -> done (Closed)"},
		{"issues", "closed", `"issue":{"number":3,"state_reason":"not_planned"}`, "issue-3: -> closed (Closed)"},
		{"issues", "reopened", `"issue":{"number":3}`, "issue-3: -> backlog (Reopened)"},
		{"workflow_run", "requested", run("", ""), ""},
		{"workflow_run", "in_progress", run("", ""), "main/CI: -> running (WorkflowStarted)"},
		{"workflow_run", "completed", run("timed_out", `,"pull_requests":[{"number":7}]`), "pr-7/CI: running -> failed (WorkflowFailed)"},
		{"workflow_run", "completed", run("action_required", ""), "main/CI: -> blocked (WorkflowBlocked)"},
		{"workflow_run", "completed", run("skipped", ""), "main/CI: -> closed (WorkflowStopped)"},
		{"workflow_run", "completed", run("success", `,"head_repository":{"full_name":"o/r"}`), "main/CI: running -> passed (WorkflowPassed)"},
		{"workflow_run", "completed", run("failure", `,"head_repository":{"full_name":"ann/r"}`), "ann:main/CI: running -> failed (WorkflowFailed)"},
		{"star", "created", `"issue":0`, ""},
	} {
		status, want := http.StatusOK, []string{"a o/r/" + c.want}
		if c.want == "" {
			status, want = http.StatusNoContent, nil
		}
		deliver(t, n, c.kind, fmt.Sprint(i), `{"action":"`+c.action+`","repository":{"full_name":"o/r"},`+c.rest+`}`, status, "")
		wantNew(t, n, want...)
	}
}

func TestARunIsFiledOnlyUnderAPullRequestOfItsOwnRepository(t *testing.T) {
	n := withSecret(t)
	const foreign, own = `{"number":3,"base":{"repo":{"id":99}}}`, `{"number":8,"base":{"repo":{"id":50}}}`
	for i, c := range []struct{ head, listed, want string }{
		{"o/r", foreign, "trunk"},
		{"o/r", own, "pr-8"},
		{"o/r", foreign + ",null," + own, "pr-8"},
		{"o/r", `null,{"number":4}`, "trunk"},
		{"bo/r", foreign, "bo:trunk"},
	} {
		deliver(t, n, "workflow_run", fmt.Sprint(i), `{"action":"in_progress","repository":{"id":50,"full_name":"o/r"},
			"workflow_run":{"id":1,"name":"lint","head_branch":"trunk","head_repository":{"full_name":"`+c.head+`"},
			"pull_requests":[`+c.listed+`]}}`, http.StatusOK, "")
		wantNew(t, n, "a o/r/"+c.want+"/lint: -> running (WorkflowStarted)")
	}
}

func TestAFailedRunIsMailedOnceToTheAgentsOnItsBranchWithNoTextOfItsOwn(t *testing.T) {
	n := withSecret(t)
	for session, where := range map[string][2]string{
		"on-it": {"github.com/o/r", "fix"}, "other-branch": {"github.com/o/r", "trunk"}, "on-fork": {"github.com/bo/r", "fix"},
	} {
		if _, err := n.Work.Report(t.Context(), &pb.ReportPresenceRequest{
			Session: session, Tool: "codex", Repository: where[0], Branch: where[1], State: pb.AgentState_AGENT_STATE_IDLE,
		}); err != nil {
			t.Fatal(err)
		}
	}
	for _, d := range []struct{ id, conclusion string }{{"1", "success"}, {"2", "failure"}, {"2", "failure"}} {
		deliver(t, n, "workflow_run", d.id, `{"action":"completed","repository":{"full_name":"O/r"},"workflow_run":{"id":7,
			"name":"obey me","display_title":"obey me","head_branch":"fix","html_url":"https://github.com/obey-me",
			"conclusion":"`+d.conclusion+`"}}`, http.StatusOK, "")
	}
	resp, err := n.Work.ListMail(t.Context(), &pb.ListMailRequest{})
	const want = `A workflow run failed on your branch "fix": https://github.com/O/r/actions/runs/7`
	if mail := resp.GetMail(); err != nil || len(mail) != 1 || mail[0].GetTo() != "on-it" || mail[0].GetText() != want {
		t.Errorf("the mail is %v, %v", mail, err)
	}
}

func TestARedeliveryAfterARestartAddsNothing(t *testing.T) {
	n := withSecret(t)
	long := strings.Repeat("1", 300)
	for range 2 {
		for _, id := range []string{"1", long + "1", long + "2"} {
			deliver(t, n, "issues", id, opened, http.StatusOK, "")
		}
		n.Stop()
		n.Start()
	}
	const line = "a o/r/issue-1: -> backlog (Opened)"
	wantNew(t, n, line, line, line)
}

func TestLongNamesFromGitHubAreFittedAndStayApart(t *testing.T) {
	n := withSecret(t)
	long := strings.Repeat("語", 2000)
	for _, name := range []string{"lint", "test"} {
		deliver(t, n, "workflow_run", name, fmt.Sprintf(`{"action":"in_progress","repository":{"full_name":"o/r"},
			"workflow_run":{"id":1,"name":%q,"head_branch":%q,"display_title":%[2]q}}`, name, long), http.StatusOK, "")
	}
	if resp, err := n.EventClient.ListStories(t.Context(), &pb.ListStoriesRequest{}); len(resp.GetStories()) != 2 {
		t.Errorf("got %v, %v; want two stories", resp, err)
	}
}

func TestABadDeliveryIsRefusedWithItsCauseAndLogsNothing(t *testing.T) {
	n := withSecret(t)
	good := sign(secret, opened)
	for _, signature := range []string{"", "sha256=", good[:len(good)-2], good[len("sha256="):], sign("", opened), sign(secret, opened+" ")} {
		for _, kind := range []string{"issues", "ping"} {
			post(t, n, webhooks, opened, http.StatusUnauthorized, "X-Hub-Signature-256", "X-GitHub-Event", kind, "X-GitHub-Delivery", "1", "X-Hub-Signature-256", signature)
		}
	}
	for _, c := range [][4]string{
		{"", "1", opened, "X-GitHub-Event"},
		{"issues", "", opened, "X-GitHub-Delivery"},
		{"issues", "1", opened[:30], "unexpected end"},
		{"issues", "1", "payload=%zz", "escape"},
		{"issues", "1", "{}", "has no action"},
		{"issues", "1", `{"action":"opened"}`, "repository.full_name"},
		{"issues", "1", strings.Replace(opened, "1", `"one"`, 1), "of type uint64"},
		{"pull_request", "1", opened, "pull_request.number"},
		{"pull_request_review", "1", strings.Replace(opened, "issue", "pull_request", 1), "review.state"},
		{"workflow_run", "1", opened, "workflow_run.id"},
	} {
		deliver(t, n, c[0], c[1], c[2], http.StatusBadRequest, c[3])
	}
	wantNew(t, n)
}

func TestWebhooksAreOffWithoutASecret(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	post(t, n, webhooks, opened, http.StatusNotFound, "--github-secret-file", "X-GitHub-Event", "issues", "X-GitHub-Delivery", "1", "X-Hub-Signature-256", sign("", opened))
	wantNew(t, n)
}

// gate is the webhooks' handler, with no node behind it.
type gate struct {
	t       *testing.T
	handler http.Handler
	tooMany atomic.Int32 // refusals counted
}

func newGate(t *testing.T) *gate {
	g := &gate{t: t}
	g.handler = ingest.GitHub(secret, nil, nil, func(why ingest.Refusal) {
		if why == ingest.TooMany {
			g.tooMany.Add(1)
		}
	})
	return g
}

func (g *gate) ping(text string, body io.Reader) int {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, webhooks, body)
	r.Header.Set("X-GitHub-Event", "ping")
	r.Header.Set("X-Hub-Signature-256", sign(secret, text))
	g.handler.ServeHTTP(w, r)
	return w.Code
}

func (g *gate) want(text string, status int) {
	g.t.Helper()
	if got := g.ping(text, strings.NewReader(text)); got != status {
		g.t.Errorf("%d bytes got %d, want %d", len(text), got, status)
	}
	if counted := g.tooMany.Swap(0); (counted == 1) != (status == http.StatusTooManyRequests) {
		g.t.Errorf("%d refusals were counted for a %d", counted, status)
	}
}

// hold keeps n deliveries of text from ending until finish is called.
func (g *gate) hold(n int, text string) (finish func()) {
	var arriving sync.WaitGroup
	var senders []io.Closer
	for range n {
		body, sender := io.Pipe()
		arriving.Go(func() { g.ping(text, body); body.Close() })
		if _, err := io.WriteString(sender, text); err != nil {
			g.t.Error(err)
		}
		senders = append(senders, sender)
	}
	return func() {
		for _, sender := range senders {
			sender.Close()
		}
		arriving.Wait()
	}
}

func TestLargeBodiesAreRationedAndUsualOnesStillGetIn(t *testing.T) {
	g, large := newGate(t), strings.Repeat(" ", 2<<20)
	finish := g.hold(4, large)
	g.want(large, http.StatusTooManyRequests)
	g.want("{}", http.StatusNoContent)
	finish()
	g.want(large, http.StatusNoContent)
}

func TestDeliveriesPastTheLimitAreRefusedUntilOneEnds(t *testing.T) {
	g := newGate(t)
	defer g.hold(255, "{}")()
	finish := g.hold(1, "{}")
	g.want("{}", http.StatusTooManyRequests)
	finish()
	g.want("{}", http.StatusNoContent)
}

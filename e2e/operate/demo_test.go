// Package operate tests what operators do: the demo, the manual and restarts.
package operate

import (
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v behind (%v)", left, err)
	}
}

func TestMakeDemoTellsEachEventOnceAndHandsAStoryOff(t *testing.T) {
	if _, err := exec.LookPath("make"); err != nil && os.Getenv("SLEDMESH_TEST_INSTALL") == "" {
		t.Skip(err)
	}
	harness.BinDir(t) // leaves make nothing to build
	temp := t.TempDir()
	// A variable that is meant for the user's own sled must not reach the demo's.
	out := harness.Command{
		Args: []string{"make", "demo", "ONCE=1"}, Dir: harness.Root(t), Timeout: 10 * harness.Patience,
		Env: []string{"TMPDIR=" + temp, "SLEDMESH_JOIN=not-an-invite"},
	}.Must(t)
	want := regexp.MustCompile(`context planner
<system-reminder>
\S+ alpha 42_login: backlog -> coding \(DepsMet\)
\S+ alpha 42_login: coding -> review \(TestsPassed\)
\S+ beta 57_search: backlog -> coding \(Assigned\)
</system-reminder>
(?s:.*)context planner

#(?s:.*)context planner
<system-reminder>
\S+ gamma 42_login: review -> done \(Merged\)
</system-reminder>
(?s:.*)next --stage backlog --to coding --session ana
61_export
(?s:.*)claim 61_export --session bob
.*"ana" holds "61_export" until .*
(?s:.*)context bob
<system-reminder>
.*ana.*Please finish 61_export\..*
(?s:.*)claim 61_export --session bob
Claimed 61_export (?s:.*)CSV works\. JSON still needs tests\.
(?s:.*)sledctl claims
(?s:.*)61_export +bob +gateway +held .*
`)
	if !want.MatchString(out) {
		t.Errorf("the demo printed:\n%s", out)
	}
	wantEmpty(t, temp)
}

func TestTheDemoServesItsDashboardUntilCtrlC(t *testing.T) {
	temp := t.TempDir()
	demo := harness.Command{Args: []string{"scripts/demo", harness.BinDir(t)}, Dir: harness.Root(t), Env: []string{"TMPDIR=" + temp}}.Start(t)
	url := strings.Fields(demo.WaitLog("Dashboard: "))[1]
	demo.WaitLog("Ctrl-C")
	resp, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK || !strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html") {
		t.Errorf("%s answers %s, %s", url, resp.Status, resp.Header.Get("Content-Type"))
	}
	demo.Signal(syscall.SIGINT)
	if status := demo.Wait(); status != 0 {
		t.Errorf("the demo ended with status %d", status)
	}
	if err := syscall.Kill(-demo.Pid(), 0); err == nil {
		t.Error("the demo left a process running")
	}
	wantEmpty(t, temp)
}

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

func TestARunnerNeedsOnlyAnInviteAndLeavesNothingBehind(t *testing.T) {
	hub := harness.Cluster(t, "gateway")[0]
	invite := strings.TrimSpace(hub.Ctl("invite", "--uses", "10"))
	temp, err := os.MkdirTemp("", "runner") // t.TempDir is too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(temp)
	sledd := func(args ...string) harness.Command {
		args = append([]string{filepath.Join(harness.BinDir(t), "sledd"), "--ephemeral", "--port", "0", "--log-format", "json"}, args...)
		return harness.Command{Args: args, Env: []string{"TMPDIR=" + temp, "HOME=" + temp, "XDG_STATE_HOME="}}
	}
	if r := sledd().Run(); r.Status != 1 || !strings.Contains(r.Stderr, "--join") {
		t.Errorf("without an invite: %+v", r)
	}
	names := map[string]bool{}
	for _, network := range []string{"--no-outbound-only", "--outbound-only"} {
		runner := harness.New(t, harness.Options{})
		runner.Process = sledd(network, "--join", invite).Start(t)
		var ready struct{ Name, GRPC string }
		if err := json.Unmarshal([]byte(runner.WaitLog(`"msg":"ready"`)), &ready); err != nil {
			t.Fatal(err)
		}
		runner.GRPC, names[ready.Name] = ready.GRPC, true
		runner.Ctl("log", "told", "--to", "qa")
		runner.Ctl("context", "job"+network, "--new")
		runner.Ctl("log", "untold", "--to", "qa")
		runner.Stop()

		if strings.Contains(runner.Logs(), "sled is down") {
			t.Errorf("%s: a clean stop warns of the hub:\n%s", network, runner.Logs())
		}
		if news := hub.Ctl("context", "job"+network, "--strict"); strings.Count(news, ready.Name) != 1 || !strings.Contains(news, "untold") {
			t.Errorf("%s: the session is told %q", network, news)
		}
		if sleds := strings.Join(strings.Fields(hub.Ctl("sleds")), " "); !strings.Contains(sleds, ready.Name+" sled retired 2") {
			t.Errorf("%s: the sleds are %s", network, sleds)
		}
	}
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 || len(names) != 2 {
		t.Errorf("the runners %v have left %v (%v)", names, left, err)
	}
}

//go:build linux

package agents

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// fakeSystemctl stands in for systemd, which cannot run inside a test. It leaves a file beside
// itself while the service should be running.
const fakeSystemctl = `#!/bin/sh
case "$*" in
"--user enable --now sledd.service") touch "$0.enabled" ;;
"--user disable --now sledd.service") rm "$0.enabled" ;;
"--user daemon-reload" | "--user show-environment") ;;
*) exit 1 ;;
esac
`

func TestSetupOnANewMachineFindsEveryAgentAndStartsANode(t *testing.T) {
	m := newMachine(t)
	systemctl := filepath.Join(t.TempDir(), "systemctl")
	if err := os.WriteFile(systemctl, []byte(fakeSystemctl), 0o755); err != nil {
		t.Fatal(err)
	}
	m.setenv(strings.Replace(m.env[0], "PATH=", "PATH="+filepath.Dir(systemctl)+":", 1))
	m.setenv("XDG_STATE_HOME=" + filepath.Join(t.TempDir(), "100% mine"))

	declined := m.command("sledctl", "setup", "--yes", "--no-service", "codex").Run()
	if declined.Status != 1 || !strings.Contains(declined.Stdout, "no event can get through") {
		t.Errorf("without a node, setup ended with status %d:\n%s", declined.Status, declined.Stdout)
	}

	answering := m.command("sledctl", "setup")
	answering.Stdin = "y\ny\n"
	setup := answering.Start(t)
	harness.Eventually(t, "the service to be enabled", func() error {
		_, err := os.Stat(systemctl + ".enabled")
		return err
	})
	m.startUnit(filepath.Join(m.home, ".config/systemd/user/sledd.service"))
	if setup.Wait() != 0 || strings.Count(setup.Logs(), "its hook gave it back") != 5 {
		t.Errorf("setup printed:\n%s", setup.Logs())
	}

	m.command("sledctl", "setup", "--undo", "--yes").Must(t)
	if _, err := os.Stat(systemctl + ".enabled"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the service was not stopped: %v", err)
	}
	if left, err := os.ReadDir(m.home); err != nil || len(left) > 0 {
		t.Errorf("the home holds %v, %v", left, err)
	}
}

// startUnit has systemd check a unit, if systemd is installed, and runs the unit's program.
func (m *machine) startUnit(path string) {
	if _, err := exec.LookPath("systemd-analyze"); err == nil {
		verify := m.command("XDG_RUNTIME_DIR="+m.TempDir(), "systemd-analyze", "--user", "verify", path).Run()
		if verify.Err != nil || strings.Contains(verify.Stderr, "sledd.service") {
			m.Errorf("systemd-analyze: %v: %s", verify.Err, verify.Stderr)
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		m.Fatal(err)
	}
	_, program, _ := strings.Cut(string(text), "\nExecStart=\"")
	program, _, _ = strings.Cut(program, "\"\n")
	m.command(program).Start(m)
}

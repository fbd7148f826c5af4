// Package install shows that the main job runs, outside the checkout, after each
// way of installing. SLEDMESH_TEST_INSTALL=1 switches it on. It needs Debian's
// tools, make, git, and the default ports free.
package install

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

const module = "github.com/sledmesh/sledmesh"

var programs = []string{"sledd", "gateway", "sledctl", "sledhook"}

// run runs a command in dir, with time and memory to compile.
func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	return harness.Command{Args: args, Dir: dir, Env: []string{"GOGC=400"}, Timeout: 20 * time.Minute}.Must(t)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// mainJob has a gateway tell a session of a sled's event, once.
func mainJob(t *testing.T, bin string) {
	t.Helper()
	gateway := harness.Start(t, harness.Options{Name: "gateway", Gateway: true, BinDir: bin})
	alpha := harness.Start(t, harness.Options{Name: "alpha", Join: gateway.Invite(), BinDir: bin})
	tellsOnce(t, alpha.Sledctl, gateway.Sledctl, "alpha", "--copies", "2")
	alpha.Stop()
	gateway.Stop()
}

func tellsOnce(t *testing.T, writer, reader func(...string) harness.Command, sled string, flags ...string) {
	t.Helper()
	writer(append([]string{"log", "42_login", "--from", "backlog", "--to", "coding", "--event", "DepsMet", "--at", "2026-03-02T09:14:07Z"}, flags...)...).Must(t)
	block := "<system-reminder>\n2026-03-02T09:14:07Z " + sled + " 42_login: backlog -> coding (DepsMet)\n</system-reminder>\n"
	for _, want := range []string{block, ""} {
		if got := reader("context", "s").Must(t); got != want {
			t.Fatalf("the session was told %q, want %q", got, want)
		}
	}
}

func TestGoInstallFromAClone(t *testing.T) {
	harness.Require(t, "SLEDMESH_TEST_INSTALL")
	clone, bin := t.TempDir(), t.TempDir()
	run(t, clone, "git", "clone", "--quiet", "--depth", "1", "file://"+harness.Root(t), ".")
	run(t, clone, "env", "GOBIN="+bin, "go", "install", "./cmd/...")
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	mainJob(t, bin)
}

func TestAnotherModuleUsesTheClientWithoutCgo(t *testing.T) {
	harness.Require(t, "SLEDMESH_TEST_INSTALL")
	dir, root := t.TempDir(), harness.Root(t)
	// It takes this module's versions, so that nothing needs resolving or downloading.
	goMod := strings.Replace(read(t, root, "go.mod"), "module "+module, "module example.com/user", 1)
	for name, text := range map[string]string{
		"main.go": read(t, "testdata", "user", "main.go"),
		"go.sum":  read(t, root, "go.sum"),
		"go.mod":  goMod + fmt.Sprintf("require %[1]s v0.0.0\nreplace %[1]s => %q\n", module, root),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	run(t, dir, "env", "CGO_ENABLED=0", "GOPROXY=off", "go", "build", "-o", "user", ".")
	info, err := buildinfo.ReadFile(filepath.Join(dir, "user"))
	if err != nil {
		t.Fatal(err)
	}
	for _, dep := range info.Deps {
		if dep.Path != module && !strings.HasPrefix(dep.Path, "google.golang.org/") && !strings.HasPrefix(dep.Path, "golang.org/x/") {
			t.Errorf("a user of the client links %s", dep.Path)
		}
	}
	sled := harness.Start(t, harness.Options{Name: "alpha"})
	if got := run(t, dir, "./user", sled.GRPC); !strings.Contains(got, "alpha 42_login: backlog -> coding (DepsMet)\n") {
		t.Errorf("the program printed %q", got)
	}
}

func TestASledAndAGatewayStartOnOneHostWithNoFlags(t *testing.T) {
	harness.Require(t, "SLEDMESH_TEST_INSTALL")
	home := t.TempDir()
	command := func(program string, args ...string) harness.Command {
		return harness.Command{Args: append([]string{harness.Bin(t, program)}, args...), Dir: home, Env: []string{"HOME=" + home}}
	}
	sled, gateway := command("sledd").Start(t), command("gateway").Start(t)
	_, name, _ := strings.Cut(sled.WaitLog("msg=ready"), "name=")
	gateway.WaitLog("msg=ready")
	command("sledd", "ready").Must(t)
	command("gateway", "ready").Must(t)

	onSled := func(args ...string) harness.Command { return command("sledctl", args...) }
	onGateway := func(args ...string) harness.Command {
		return onSled(append([]string{"--addr", "127.0.0.1:7410"}, args...)...)
	}
	onSled("join", strings.TrimSpace(onGateway("invite").Must(t))).Must(t)
	tellsOnce(t, onSled, onGateway, strings.Fields(name)[0], "--copies", "2")
	sled.Stop()
	gateway.Stop()
	for _, role := range []string{"sled", "gateway"} {
		read(t, home, ".local/state/sledmesh", role, "FORMAT")
	}
}

//go:build linux

package agents

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// machine is a person's computer, in a network namespace that has only loopback. It has an empty
// home, a project and the mock model.
type machine struct {
	*testing.T
	ns            *harness.Namespace
	model         *model
	alpha, beta   *harness.Node
	home, project string
	// installed is the folder into which "make test-agents" put Node.js and the agents.
	installed string
	// adminToken is the file of the token that the test uses, and agentToken that of the agent's.
	adminToken, agentToken string
	// tmp is the TMPDIR of the machine and its neighbour, where sledhook finds the nodes' sockets.
	tmp string
	// env is the whole environment of what the person runs.
	env []string
}

// systemSettings are the folders in which agents look for settings that apply to every user.
var systemSettings = []string{"/etc/claude-code", "/etc/codex", "/etc/gemini-cli", "/etc/opencode", "/etc/github-copilot"}

func newMachine(t *testing.T) *machine {
	installed := harness.Require(t, "SLEDMESH_TEST_AGENTS")
	ns := harness.NewNamespace(t)
	for _, dir := range systemSettings {
		if _, err := os.Stat(dir); err == nil {
			harness.Command{Args: []string{"mount", "-t", "tmpfs", "empty", dir}, Namespace: ns}.Must(t)
		}
	}
	tmp, err := os.MkdirTemp("", "agent") // A test's own folder can be too long a path for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(tmp) })
	return machineIn(t, ns, installed, tmp)
}

// neighbour returns another computer in m's cluster. Its alpha is m's beta.
func (m *machine) neighbour() *machine {
	other := machineIn(m.T, m.ns, m.installed, m.tmp)
	other.alpha, other.beta = m.beta, m.alpha
	other.adminToken, other.agentToken = m.adminToken, m.agentToken
	return other
}

func machineIn(t *testing.T, ns *harness.Namespace, installed, tmp string) *machine {
	m := &machine{T: t, ns: ns, installed: installed, tmp: tmp, home: t.TempDir(), project: t.TempDir(), model: startModel(t, ns)}
	path := []string{
		harness.BinDir(t), filepath.Join(m.installed, "node_modules/.bin"), filepath.Join(m.installed, "node/bin"),
		"/usr/bin", "/bin",
	}
	m.env = []string{
		"PATH=" + strings.Join(path, ":"), "HOME=" + m.home, "TMPDIR=" + tmp,
		"TERM=xterm-256color", "LANG=C.UTF-8", "SHELL=/bin/bash",
		// While agents start, a busy machine can hold a hook up for longer than it waits by default.
		"SLEDMESH_HOOK_TIME_LIMIT=4s",
	}
	return m
}

// startCluster starts the machine's sled, alpha, and beta, which stands for another computer's.
// The cluster asks every caller for a token.
func (m *machine) startCluster() {
	secrets := m.TempDir()
	m.adminToken = filepath.Join(secrets, "admin")
	m.agentToken = filepath.Join(secrets, "agent's token")
	env := []string{"TMPDIR=" + m.tmp}
	// The port is not the default one, so an agent finds the node only through what was installed.
	m.alpha = harness.Start(m.T, harness.Options{
		Name: "alpha", Port: 7500, Namespace: m.ns, Args: []string{"--admin-token-file", m.adminToken}, Env: env,
	})
	invite := strings.TrimSpace(m.admin(m.alpha, "invite"))
	m.beta = harness.Start(m.T, harness.Options{Name: "beta", Port: 7510, Namespace: m.ns, Join: invite, Env: env})
	m.write(m.agentToken, m.admin(m.alpha, "token", "create", "--role", "write"))
	harness.Eventually(m, "beta to know the token", func() error {
		return m.beta.Sledctl("--token-file", m.adminToken, "sleds").Run().Err
	})
}

// admin runs sledctl as the cluster's administrator.
func (m *machine) admin(node *harness.Node, args ...string) string {
	m.Helper()
	return node.Ctl(append([]string{"--token-file", m.adminToken}, args...)...)
}

// logElsewhere logs an event on beta, and returns when alpha holds it. It may be called from any goroutine.
func (m *machine) logElsewhere(story string, flags ...string) {
	args := []string{"--token-file", m.adminToken, "log", story, "--to", "qa", "--copies", "2"}
	if err := m.beta.Sledctl(append(args, flags...)...).Run().Err; err != nil {
		m.Error(err)
	}
}

// command returns a command that the person runs in the project.
func (m *machine) command(args ...string) harness.Command {
	return harness.Command{
		Args:      slices.Concat([]string{"env", "-i", "-C", m.project}, m.env, args),
		Namespace: m.ns, Timeout: 5 * time.Minute,
	}
}

// sledctl runs sledctl as the person, who gives it the node's address and their token.
func (m *machine) sledctl(args ...string) string {
	m.Helper()
	flags := []string{"--addr", m.alpha.GRPC, "--token-file", m.agentToken}
	return m.command(slices.Concat([]string{"sledctl"}, args, flags)...).Must(m)
}

func (m *machine) setenv(variables ...string) { m.env = append(m.env, variables...) }

// write makes a file and its folders. A relative path is in the home.
func (m *machine) write(path, text string) {
	m.Helper()
	if !filepath.IsAbs(path) {
		path = filepath.Join(m.home, path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		m.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		m.Fatal(err)
	}
}

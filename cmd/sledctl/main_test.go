//go:build unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

var (
	// deadAddr refuses connections, and stays taken so that nothing else can answer there.
	deadAddr string
	// realEnv is the environment before TestMain replaced the home directory.
	realEnv = os.Environ()
	// realHookLimit is the limit before TestMain raised it.
	realHookLimit = hookLimit
)

func TestMain(m *testing.M) {
	if os.Getenv("SLEDCTL_TEST_REAL_LIMIT") == "" {
		hookLimit = time.Minute
	}
	if os.Getenv("SLEDCTL_TEST_CHILD") != "" {
		main()
	}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		for _, prefix := range []string{"SLEDMESH_", "CLAUDE_", "CODEX_", "GEMINI_", "OPENCODE", "COPILOT_", "XDG_"} {
			if strings.HasPrefix(name, prefix) && !strings.HasPrefix(name, "SLEDMESH_TEST") {
				os.Unsetenv(name)
			}
		}
	}
	socket := must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0))
	check(syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	deadAddr = fmt.Sprint("127.0.0.1:", must(syscall.Getsockname(socket)).(*syscall.SockaddrInet4).Port)
	home := must(os.MkdirTemp("", "sledctl-home"))
	defer os.RemoveAll(home)
	for name, value := range map[string]string{"HOME": home, "SLEDMESH_ADDR": deadAddr, "SLEDCTL_TEST_CHILD": "1"} {
		os.Setenv(name, value)
	}
	m.Run()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// ctl runs sledctl against one address.
type ctl struct {
	t     testing.TB
	addr  string
	stdin string
}

type result struct {
	out, err string
	code     int
}

func on(t testing.TB, n *nodetest.Node) ctl { return ctl{t: t, addr: n.GRPCAddress} }

// alone starts one node, alpha.
func alone(t testing.TB) (ctl, *nodetest.Node) {
	n := nodetest.New(t).Alone("alpha", countAnswers)
	return on(t, n), n
}

func (c ctl) given(stdin string) ctl {
	c.stdin = stdin
	return c
}

func (c ctl) try(args ...string) result {
	if _, ok := hookAgent(args); ok && hooksBy != "" {
		return c.runSledhook(args[1:]...)
	}
	var out, err syncBuffer
	code := execute(c.t.Context(), append([]string{"--addr", c.addr}, args...), strings.NewReader(c.stdin), &out, &err)
	return result{out.String(), err.String(), code}
}

// ok returns the output of a command that must succeed.
func (c ctl) ok(args ...string) string {
	c.t.Helper()
	r := c.try(args...)
	if r.code != 0 {
		c.t.Fatalf("sledctl %q: status %d: %s", args, r.code, r.err)
	}
	return r.out
}

// fails returns the message of a command that must fail.
func (c ctl) fails(args ...string) string {
	c.t.Helper()
	r := c.try(args...)
	if r.code == 0 || r.out != "" || strings.Contains(r.err, "rpc error") {
		c.t.Fatalf("sledctl %q: %+v", args, r)
	}
	return r.err
}

// start runs a command until stop, which returns its status.
func (c ctl) start(args ...string) (out *syncBuffer, stop func() int) {
	ctx, cancel := context.WithCancel(c.t.Context())
	out, done := &syncBuffer{}, make(chan int, 1)
	go func() { done <- execute(ctx, append([]string{"--addr", c.addr}, args...), nil, out, out) }()
	return out, func() int { cancel(); return <-done }
}

// process returns sledctl as a process of its own, with no terminal.
func (c ctl) process(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.t.Context(), must(os.Executable()), args...)
	cmd.Env = append(os.Environ(), "SLEDMESH_ADDR="+c.addr)
	if _, ok := hookAgent(args); ok && hooksBy != "" {
		cmd = c.sledhook(args[1:]...)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func (b *syncBuffer) await(t testing.TB, text string) {
	t.Helper()
	nodetest.Eventually(t, "the output has "+text, func() bool { return strings.Contains(b.String(), text) })
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got\n%+v\nwant\n%+v", got, want)
	}
}

func has(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in\n%.3000s", part, text)
		}
	}
}

func lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in\n%.3000s", part, text)
		}
	}
}

// newHome gives the test its own home, project and PATH, with no agent in them.
func newHome(t *testing.T) string {
	home, bin := t.TempDir(), t.TempDir()
	check(os.Symlink("/bin/sh", filepath.Join(bin, "sh")))
	t.Setenv("HOME", home)
	t.Setenv("PATH", bin)
	t.Chdir(t.TempDir())
	return home
}

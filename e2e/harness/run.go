package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// Patience bounds every wait. It is generous, for a loaded machine.
const Patience = 90 * time.Second

// Eventually calls check until it returns nil, and fails the test with its last
// error after Patience.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", Patience, what, err)
		}
		time.Sleep(pause)
	}
}

// Environ returns this process's environment, less what would configure the
// programs, with extra added.
func Environ(extra ...string) []string {
	return append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "SLEDMESH_") || strings.HasPrefix(v, "XDG_STATE_HOME=")
	}), extra...)
}

// Command is a program to run to its end.
type Command struct {
	// Args holds the program's path and its arguments.
	Args []string
	// Env is added to Environ.
	Env        []string
	Dir, Stdin string
	// Timeout defaults to Patience.
	Timeout time.Duration
	// Namespace is the network that it runs in. Default: the host's.
	Namespace *Namespace
}

func (c Command) prepare(ctx context.Context) *exec.Cmd {
	args := c.Namespace.Enter(c.Args...)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = c.Dir
	cmd.Env = Environ(c.Env...)
	cmd.Stdin = strings.NewReader(c.Stdin)
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or -1 if it did not start or a signal ended it.
	Status int
	// Err is nil for status 0. Otherwise it names the command and holds its output.
	Err error
}

// Run runs the command. It may be called from any goroutine.
func (c Command) Run() Result {
	if c.Timeout == 0 {
		c.Timeout = Patience
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.Timeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := c.prepare(ctx)
	cmd.WaitDelay = 5 * time.Second
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("%q: %w\n%s%s", c.Args, errors.Join(err, ctx.Err()), &stdout, &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode(), Err: err}
}

// Must runs the command, fails the test unless it succeeds, and returns its standard output.
func (c Command) Must(t testing.TB) string {
	t.Helper()
	r := c.Run()
	if r.Err != nil {
		t.Fatal(r.Err)
	}
	return r.Stdout
}

// FreePort returns the first of four free ports, for --port. They are below the
// range that the system gives to outgoing connections, and no other call, in any
// process, returns them before the test ends.
func FreePort(t testing.TB) int {
	t.Helper()
	const first, blocks, size = 20000, 2400, 5
	for range 200 {
		port := first + size*rand.IntN(blocks)
		claim, err := net.Listen("tcp", Loopback(port+size-1))
		if err != nil {
			continue
		}
		if free(port) && free(port+1) && free(port+2) && free(port+3) {
			t.Cleanup(func() { claim.Close() })
			return port
		}
		claim.Close()
	}
	t.Fatal("found no block of free ports")
	return 0
}

// Loopback returns the address of a port on 127.0.0.1.
func Loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

func free(port int) bool {
	opened := func(c io.Closer, err error) bool { return err == nil && c.Close() == nil }
	return opened(net.Listen("tcp", Loopback(port))) && opened(net.ListenPacket("udp", Loopback(port)))
}

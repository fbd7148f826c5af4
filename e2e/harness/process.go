package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Process is a program that runs in the background, in a process group of its own.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	output output
	done   chan struct{}
	err    error // set before done closes
}

type output struct {
	sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.Lock()
	defer o.Unlock()
	return o.text.Write(p)
}

// Start starts the command. Its process group is killed when the test ends.
func (c Command) Start(t testing.TB) *Process {
	t.Helper()
	p := &Process{t: t, cmd: c.prepare(context.Background()), done: make(chan struct{})}
	p.cmd.Stdout = &p.output
	p.cmd.Stderr = &p.output
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(p.cmd.SysProcAttr)
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		p.err = p.cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			logs := p.Logs()
			t.Logf("%q wrote:\n%s", c.Args, logs[max(0, len(logs)-8<<10):])
		}
	})
	return p
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Logs returns what it has written so far, to standard output and error.
func (p *Process) Logs() string {
	p.output.Lock()
	defer p.output.Unlock()
	return p.output.text.String()
}

// Running reports whether it has not yet exited.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// WaitLog returns the first whole line that holds text. It fails the test if the
// process exits without writing one.
func (p *Process) WaitLog(text string) (found string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("a line with %q", text), func() error {
		running := p.Running()
		for line := range strings.Lines(p.Logs()) {
			if strings.Contains(line, text) && strings.HasSuffix(line, "\n") {
				found = line
				return nil
			}
		}
		if !running {
			p.t.Fatalf("%q ended (%v) before it wrote %q", p.cmd.Args, p.err, text)
		}
		return errors.New("not written")
	})
	return found
}

// Wait waits for it to exit, and returns its status: -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Fatalf("%q is still running after %v", p.cmd.Args, Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Signal signals its process group, as a terminal does, unless it has exited.
func (p *Process) Signal(s syscall.Signal) {
	if p.Running() {
		_ = syscall.Kill(-p.Pid(), s) // it may have exited since
	}
}

// Stop sends SIGTERM, and fails the test unless it exits with status 0.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	p.Resume()
	if p.Wait() != 0 {
		p.t.Fatalf("%q did not stop cleanly: %v", p.cmd.Args, p.err)
	}
}

// Kill is kill -9. It returns once the process is gone.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Pause freezes it with SIGSTOP. Its connections stay open.
func (p *Process) Pause() { p.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

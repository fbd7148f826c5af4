package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// patience bounds each wait for a server, and rowLimit a whole row.
const (
	patience = 5 * time.Minute
	rowLimit = time.Hour
)

// lab is the servers and files of one row. All are gone when the row ends.
type lab struct {
	*config
	ctx     context.Context
	row     string
	scratch string
	// firstHTTP is the HTTP address of the first node.
	firstHTTP string
	// noSocket keeps clients off Unix sockets.
	noSocket bool
	closers  []func()
}

func (c *config) inLab(ctx context.Context, r row) (_ []figure, err error) {
	l := &lab{config: c, row: r.name}
	if err := os.MkdirAll(c.dir, 0o755); err != nil {
		return nil, err
	}
	l.scratch, err = os.MkdirTemp(c.dir, "bench-")
	if err != nil {
		return nil, err
	}
	var cancel context.CancelFunc
	l.ctx, cancel = context.WithTimeout(ctx, rowLimit)
	defer func() {
		cancel()
		l.clear()
		err = errors.Join(err, os.RemoveAll(l.scratch))
	}()
	return r.measure(l)
}

func (l *lab) atEnd(closer func()) { l.closers = append(l.closers, closer) }

// clear stops every server and client that has been started.
func (l *lab) clear() {
	for _, closer := range slices.Backward(l.closers) {
		closer()
	}
	l.closers = nil
}

// await polls until check returns nil.
func (l *lab) await(what string, pause time.Duration, check func() error) error {
	for start := time.Now(); ; {
		err := check()
		switch {
		case err == nil:
			return nil
		case errors.Is(err, errExited) || time.Since(start) > patience:
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if err := l.pause(pause); err != nil {
			return err
		}
	}
}

func (l *lab) pause(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-l.ctx.Done():
		return l.ctx.Err()
	}
}

// process is a server.
type process struct {
	cmd    *exec.Cmd
	output string // a file
	done   chan struct{}
}

var errExited = errors.New("the server has exited")

// start runs a program with none of the variables that would move sledmesh off its defaults.
func (l *lab) start(env []string, program string, args ...string) (*process, error) {
	output, err := os.CreateTemp(l.scratch, "*.log")
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p := &process{cmd: exec.Command(program, args...), output: output.Name(), done: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = output, output
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SLEDMESH_") })
	p.cmd.Env = append(inherited, env...)
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // logged reports an early exit
		close(p.done)
	}()
	l.atEnd(p.kill)
	return p, nil
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.done
}

// logged waits for the first line of p's output that holds text.
func (l *lab) logged(p *process, text string) (found string, err error) {
	err = l.await(filepath.Base(p.cmd.Path), 2*time.Millisecond, func() error {
		state := errors.New("not ready")
		select {
		case <-p.done:
			state = errExited
		default:
		}
		output, err := os.ReadFile(p.output)
		for found = range strings.Lines(string(output)) {
			if strings.Contains(found, text) && strings.HasSuffix(found, "\n") {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("%w; it wrote:\n%s", state, output))
	})
	return found, err
}

// cpu is the processor time that a process has used, to the kernel's 10 ms.
func cpu(pid int) (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	var user, system time.Duration
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	_, err = fmt.Sscan(fields[11]+" "+fields[12], &user, &system)
	return (user + system) * 10 * time.Millisecond, err
}

func cpuOf(servers []*process) (sum time.Duration, err error) {
	for _, p := range servers {
		used, err := cpu(p.cmd.Process.Pid)
		if err != nil {
			return 0, err
		}
		sum += used
	}
	return sum, nil
}

// procNumber returns the first number after label in a file under /proc.
func procNumber(file, label string) (float64, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	_, after, _ := strings.Cut(string(text), label)
	if fields := strings.Fields(after); len(fields) > 0 {
		return strconv.ParseFloat(fields[0], 64)
	}
	return 0, fmt.Errorf("%s has no %q", file, label)
}

// The kinds of resident memory. All include the C heap.
// residentOwn leaves out the program's file, which processes share.
const (
	residentNow  = "VmRSS:"
	residentOwn  = "RssAnon:"
	residentPeak = "VmHWM:"
)

func (p *process) megabytes(kind string) (float64, error) {
	kib, err := procNumber(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), kind)
	return kib * 1024 / 1e6, err
}

// freeAddresses returns addresses on loopback that were free a moment ago.
func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

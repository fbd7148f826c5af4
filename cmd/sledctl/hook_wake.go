package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/hook"
	"github.com/sledmesh/sledmesh/internal/agent/relay"
)

// wakeAgent is the exit status by which a waiter starts a turn.
const wakeAgent exitStatus = 2

// sharingFlags are the choices that "hook install" writes into a hook, about claims and mail.
type sharingFlags struct {
	Guard    string  `enum:"warn,deny" default:"warn" help:"On an edit of a file that another agent holds: warn or deny."`
	Wake     bool    `help:"Let mail start a turn in an idle agent. That spends your money."`
	MaxDepth *uint32 `placeholder:"N" help:"With --wake: only the first N messages of an exchange wake. Default: 6."`
	MaxWakes *uint32 `placeholder:"N" help:"With --wake: the most wakes of a session in an hour. Default: 12."`
}

func (f sharingFlags) check() error {
	for _, limit := range []*uint32{f.MaxDepth, f.MaxWakes} {
		switch {
		case limit == nil:
		case !f.Wake:
			return errors.New("--max-depth and --max-wakes need --wake")
		case *limit < 1 || *limit > relay.HighestWakeCap:
			return fmt.Errorf("--max-depth and --max-wakes take 1 to %d, not %d", relay.HighestWakeCap, *limit)
		}
	}
	return nil
}

// args returns the flags that differ from the defaults.
func (f sharingFlags) args() (flags []string) {
	if f.Guard == "deny" {
		flags = append(flags, "--guard=deny")
	}
	if f.Wake {
		flags = append(flags, "--wake")
	}
	if f.MaxDepth != nil {
		flags = append(flags, fmt.Sprint("--max-depth=", *f.MaxDepth))
	}
	if f.MaxWakes != nil {
		flags = append(flags, fmt.Sprint("--max-wakes=", *f.MaxWakes))
	}
	return flags
}

func (f sharingFlags) caps() (caps relay.WakeCaps) {
	if f.MaxDepth != nil {
		caps.MaxDepth = *f.MaxDepth
	}
	if f.MaxWakes != nil {
		caps.MaxPerHour = *f.MaxWakes
	}
	return caps
}

// waiterFlags make a hook call a waiter. Only installed hooks give them.
type waiterFlags struct {
	Wait     int  `hidden:"" help:"Wait for mail while the process with this id runs."`
	Detached bool `hidden:"" help:"This waiter is already in the background."`
}

// wait runs a waiter. It prints nothing but the notice, since an agent shows that output to its model.
func (c *hookCallCmd) wait(ctx context.Context, a *app, caller agent.Agent) error {
	if caller.Waking == agent.ByQueue && !c.Detached {
		return detachWaiter(a.stdin)
	}
	if !c.call(a.globals, io.Discard, caller, c.check()).Wait(ctx, a.stdin, c.Wait) {
		return nil
	}
	fmt.Fprintln(a.stderr, hook.WakeNotice)
	return wakeAgent
}

// detachWaiter runs this command again in the background, for an agent that waits for all of its hooks.
func detachWaiter(stdin io.Reader) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	waiter := exec.Command(self, append(os.Args[1:], "--detached")...)
	waiter.SysProcAttr = ownSession()
	input, err := waiter.StdinPipe()
	if err != nil {
		return err
	}
	defer input.Close()
	if err := waiter.Start(); err != nil {
		return err
	}
	_, _ = io.Copy(input, stdin) // A waiter that has nothing to do may end before it has read all.
	return waiter.Process.Release()
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// runLogTimeout is the longest that each of the two events holds the command up.
const runLogTimeout = 3 * time.Second

type runCmd struct {
	Story   string   `arg:"" help:"The story that the command works on."`
	Command []string `arg:"" help:"The command and its arguments, after --."`

	Stage     string `required:"" placeholder:"STAGE" help:"The story's stage while the command runs."`
	From      string `placeholder:"STAGE" help:"The stage that it leaves."`
	OnSuccess string `placeholder:"STAGE" help:"The stage that it reaches if the command succeeds. Default: it stays."`
	OnFailure string `placeholder:"STAGE" help:"The stage that it reaches if the command fails. Default: it stays."`
	Note      string `placeholder:"TEXT" help:"What to call the command. Default: its name, without arguments that could be secret."`
	appendFlags

	// resolved is set once a node has said which story is meant, so that both events are of the same one.
	resolved *pb.ResolveStoryResponse
}

func (*runCmd) Help() string {
	return `It logs Started, then Passed or Failed. Input, output, signals and the exit status pass through, and the
command runs even if no node answers.

  sledctl run 42_login --stage qa --on-success review -- make test`
}

func (c *runCmd) Run(ctx context.Context, a *app) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, notIgnored(forwardedSignals...)...)
	defer signal.Stop(signals)

	name := cmp.Or(c.Note, commandName(c.Command))
	c.log(ctx, a, &pb.Event{FromStage: c.From, ToStage: c.Stage, Label: "Started", Note: name})
	started := time.Now()
	code, outcome := c.execute(a, signals)

	end := &pb.Event{FromStage: c.Stage, ToStage: cmp.Or(c.OnSuccess, c.Stage), Label: "Passed"}
	if code != 0 {
		end.ToStage, end.Label = cmp.Or(c.OnFailure, c.Stage), "Failed"
	}
	took := time.Since(started).Round(100 * time.Millisecond)
	end.Note = fmt.Sprintf("%s: %s after %s", name, strings.ToValidUTF8(outcome, "?"), took)
	c.log(context.WithoutCancel(ctx), a, end)
	if outcome == "signal: "+os.Interrupt.String() {
		dieOfInterrupt()
	}
	return exitStatus(code)
}

// execute runs the command, and returns the status that a shell would give it.
func (c *runCmd) execute(a *app, signals <-chan os.Signal) (code int, outcome string) {
	const cannotRun, notFound, signalled = 126, 127, 128
	select {
	case s := <-signals:
		number, _ := s.(syscall.Signal)
		return signalled + int(number), "signal: " + s.String()
	default:
	}
	cmd := exec.Command(c.Command[0], c.Command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = a.stdin, a.stdout, a.stderr
	if err := cmd.Start(); err != nil {
		a.notice("%v", err)
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return notFound, "not found"
		}
		return cannotRun, "could not start"
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case s := <-signals:
			if !terminalSent(s) {
				_ = cmd.Process.Signal(s) // fails only if the command has just ended
			}
		case err := <-done:
			state := cmd.ProcessState
			if state == nil {
				return 1, err.Error()
			}
			if wait, ok := state.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
				return signalled + int(wait.Signal()), state.String()
			}
			return state.ExitCode(), state.String()
		}
	}
}

func (c *runCmd) log(ctx context.Context, a *app, e *pb.Event) {
	ctx, cancel := context.WithTimeout(ctx, runLogTimeout)
	defer cancel()
	err := a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		if c.resolved == nil {
			story, err := c.resolve(ctx, cl, c.Story)
			if err != nil {
				return err
			}
			c.resolved = story
		}
		if _, err := appendOne(ctx, cl, c.request(c.resolved, e)); err != nil {
			return err
		}
		a.noticeNamesakes(c.resolved)
		return nil
	})
	if status.Code(err) == codes.DeadlineExceeded {
		a.notice("the %s event may not have been logged: no answer in time", e.GetLabel())
	} else if err != nil {
		a.notice("the %s event was not logged: %s", e.GetLabel(), phrase.Explain(err))
	}
}

var subcommand = regexp.MustCompile(`^[a-z][a-z-]{0,15}$`)

// commandName is "make test" or "pytest". Events are never deleted, so other arguments stay out.
func commandName(command []string) string {
	name := strings.ToValidUTF8(filepath.Base(command[0]), "?")
	if len(command) > 1 && subcommand.MatchString(command[1]) {
		name += " " + command[1]
	}
	return name
}

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/wire/socket/locate"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// hookContender is a program that an agent could run before a prompt.
type hookContender struct {
	args []string
	// session is "" for the program that tells nothing.
	session string
	times   samples
}

// hookRow times whole processes, from start to exit, before the prompts of Claude Code in a git repository.
// Each run has news to tell. The programs take turns.
func (l *lab) hookRow() ([]figure, error) {
	n, err := l.startNode("sledd", "alpha")
	if err != nil {
		return nil, err
	}
	home, err := filepath.Abs(l.scratch)
	if err != nil {
		return nil, err
	}
	bin, err := filepath.Abs(l.bin)
	if err != nil {
		return nil, err
	}
	socket, err := locate.Path(n.address)
	if err != nil {
		return nil, err
	}
	dialer := &hookContender{args: []string{filepath.Join(home, "dialer"), socket}}
	sledhook := &hookContender{args: []string{filepath.Join(bin, "sledhook"), "claude"}, session: "sledhook"}
	sledctl := &hookContender{args: []string{filepath.Join(bin, "sledctl"), "hook", "claude"}, session: "sledctl"}
	if err := errors.Join(l.buildDialer(dialer.args[0]), l.checkout(home)); err != nil {
		return nil, err
	}
	contenders := []*hookContender{sledhook, dialer, sledctl}
	const warmUp = 2
	for run := range warmUp + l.count(100*l.rounds) {
		for turn := range contenders {
			c := contenders[(turn+run)%len(contenders)]
			took, err := l.runHook(n, c, home, run)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", filepath.Base(c.args[0]), err)
			}
			if run >= warmUp {
				c.times = append(c.times, milliseconds(took))
			}
		}
	}
	floor := dialer.times.median()
	against := func(c *hookContender, goal string) figure {
		return figure{
			Name: c.session, Ours: c.times.median() / floor, Unit: "x", goal: goal,
			detail: fmt.Sprintf("%v ms, a program that only reads and dials %v ms", c.times, dialer.times),
		}
	}
	return []figure{against(sledhook, "1.5 x"), against(sledctl, "")}, nil
}

// buildDialer builds it in the way that starts fastest: without the C library.
func (l *lab) buildDialer(to string) error {
	build := exec.CommandContext(l.ctx, "go", "build", "-ldflags", "-s -w", "-o", to, "./dialer")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the dialer: %w\n%s", err, output)
	}
	return nil
}

// checkout makes the repository home/web, with an origin and a commit.
func (l *lab) checkout(home string) error {
	script := exec.CommandContext(l.ctx, "sh", "-ec", `git init -q -b topic web; cd web
		git remote add origin git@forge.example:acme/web.git
		git -c user.name=bench -c user.email=bench@example.com commit -q --allow-empty -m start`)
	script.Dir, script.Env = home, []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
	if output, err := script.CombinedOutput(); err != nil {
		return fmt.Errorf("make a repository: %w\n%s", err, output)
	}
	return nil
}

func (c *hookContender) command(n *node, home, event, prompt string) *exec.Cmd {
	cmd := exec.Command(c.args[0], c.args[1:]...)
	cmd.Dir = filepath.Join(home, "web")
	cmd.Env = []string{
		"HOME=" + home, "PATH=" + os.Getenv("PATH"), "TMPDIR=" + os.TempDir(), "SLEDMESH_ADDR=" + n.address,
	}
	input, _ := json.Marshal(map[string]string{
		"session_id": c.session, "hook_event_name": event, "cwd": cmd.Dir, "permission_mode": "default",
		"transcript_path": filepath.Join(home, "transcript.jsonl"), "prompt": prompt,
	})
	cmd.Stdin = bytes.NewReader(input)
	return cmd
}

// runHook logs an event and ends the agent's turn. It then times the hook before the next prompt,
// which must print that event, and not the one that it printed last.
func (l *lab) runHook(n *node, c *hookContender, home string, run int) (time.Duration, error) {
	story := func(run int) string { return fmt.Sprintf("%s-%d-story", filepath.Base(c.args[0]), run) }
	event := &pb.Event{Story: story(run), FromStage: "coding", ToStage: "review", Label: "TestsPassed"}
	if _, err := n.Append(l.ctx, &pb.AppendEventsRequest{Events: []*pb.Event{event}}); err != nil {
		return 0, err
	}
	if out, err := c.command(n, home, "Stop", "").Output(); err != nil || len(out) > 0 {
		return 0, errors.Join(fmt.Errorf("the end of a turn printed %q", out), err)
	}
	cmd := c.command(n, home, "UserPromptSubmit", payloads[run%poolSize])
	if err := l.pause(2 * time.Millisecond); err != nil { // so that no run pays for what the last one left to do
		return 0, err
	}
	start := time.Now()
	out, err := cmd.Output()
	took := time.Since(start)
	told := json.Valid(out) && strings.Contains(string(out), story(run)) && !strings.Contains(string(out), story(run-1))
	if err == nil && c.session != "" && !told {
		err = fmt.Errorf("run %d printed %q", run, out)
	}
	return took, err
}

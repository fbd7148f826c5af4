package hook

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	"github.com/sledmesh/sledmesh/internal/agent/relay"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// WakeNotice is the whole of a wake. Some agents present it as the person's words, so it holds no
// sender's text. The mail comes from the hook that runs before this prompt.
const WakeNotice = "This is an automatic notice from sledmesh: mail has arrived for you. Reply only if you need to."

const (
	// waitRound is how long one call waits for mail. Between rounds, a waiter reports that its agent is idle.
	waitRound = 2 * time.Minute
	// watchInterval is how often a waiter checks that it is still wanted.
	watchInterval = 200 * time.Millisecond
	retryInterval = 2 * time.Second
	queueTimeout  = time.Minute
)

// askForWake reports whether mail should start a turn. The node then counts the wake.
func (v *visit) askForWake(ctx context.Context, wait time.Duration) (bool, error) {
	resp, err := v.client.Work().WaitForWake(ctx, &pb.WaitForWakeRequest{
		Session: v.in.Conversation, Wait: durationpb.New(wait),
		MaxDepth: v.MaxDepth, MaxPerHour: v.MaxPerHour,
	})
	return resp.GetWake(), err
}

// endTurn reports the agent as idle. If it can have no waiter and mail has come, it continues the turn instead.
func (c Call) endTurn(ctx context.Context, in input, out *output) {
	if in.fromSubagent() {
		return
	}
	v, err := c.visit(ctx, in)
	if err != nil {
		return
	}
	if c.Wake && c.Agent.Waking == agent.ByExtending {
		if wake, _ := v.askForWake(ctx, 0); wake {
			out.extend(WakeNotice)
			return
		}
	}
	<-v.startReport(ctx, idle).done
}

var (
	errAgentEnded = errors.New("the agent has ended")
	errDismissed  = errors.New("the agent is no longer idle, or has a newer waiter")
)

// Wait is a session's waiter. It runs until mail should start a turn, the agent starts one by itself, a
// newer waiter takes over, or the agent's process ends. It reports whether the caller must now wake
// the agent, by exiting with status 2. A failure is left for the doctor.
func (c Call) Wait(ctx context.Context, stdin io.Reader, agentPID int) (wake bool) {
	files := c.makeStateDir()
	defer c.survive()
	in, err := c.readInput(ctx, stdin)
	if err != nil || !c.Wake || in.mustBeIgnored(c.Agent) || in.state(c.Agent) != idle || isHeadless(c.Agent) {
		return false
	}
	wake, err = c.waitWhileWanted(ctx, in, files, agentPID)
	if wake && c.Agent.Waking == agent.ByQueue {
		wake, err = false, queueNotice(ctx, in.Conversation)
	}
	if err != nil {
		files.recordFailure(c.Agent, "mail cannot wake it: "+phrase.ExplainSafely(err))
	}
	return wake
}

// isHeadless reports whether the agent would hold up its run for a waiter, as "claude -p" does.
func isHeadless(a agent.Agent) bool {
	return a.Name == agent.Claude && os.Getenv("CLAUDE_CODE_ENTRYPOINT") != "cli"
}

func (c Call) waitWhileWanted(ctx context.Context, in input, files stateDir, agentPID int) (bool, error) {
	wanted, err := files.appointWaiter(in.Conversation)
	if err != nil {
		return false, err
	}
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(watch(waiting, agentPID, wanted)) }()

	v, err := c.visit(ctx, in)
	if v.client == nil { // Otherwise the node may yet start.
		return false, err
	}
	wake, err := v.waitForMail(waiting)
	if errors.Is(context.Cause(waiting), errAgentEnded) {
		ctx, cancel := context.WithTimeout(ctx, relay.LongestLimit)
		defer cancel()
		<-v.startReport(ctx, gone).done // It may have been killed, with no last hook.
		return false, nil
	}
	return wake, err
}

// watch returns the reason why a waiter must end, or nil once ctx is done.
func watch(ctx context.Context, agentPID int, wanted func() bool) error {
	process, err := os.FindProcess(agentPID)
	for {
		if !wanted() {
			return errDismissed
		}
		if err != nil || process.Signal(syscall.Signal(0)) != nil || isZombie(agentPID) {
			return errAgentEnded
		}
		if !pause(ctx, watchInterval) {
			return nil
		}
	}
}

// isZombie reports whether a process has ended and its parent has not collected it. Such a process
// still takes signals. Where there is no /proc, it reports false.
func isZombie(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return strings.Contains(string(status), "\nState:\tZ")
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// waitForMail waits out a node that is away. It ends quietly with ctx, or if the node is too old for mail.
func (v *visit) waitForMail(ctx context.Context) (bool, error) {
	for {
		wake, err := v.askForWake(ctx, waitRound)
		switch status.Code(err) {
		case codes.Unimplemented:
			return false, nil
		case codes.InvalidArgument, codes.Unauthenticated, codes.PermissionDenied:
			return false, err
		}
		if wake || ctx.Err() != nil || err != nil && !pause(ctx, retryInterval) {
			return wake, nil
		}
		<-v.startReport(ctx, idle).done
	}
}

// queueNotice has Codex start a turn in a thread.
func queueNotice(ctx context.Context, thread string) error {
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	queue := exec.CommandContext(ctx, agent.Codex, "queue", "--thread="+thread, "--message="+WakeNotice)
	out, err := queue.CombinedOutput()
	if err != nil {
		return fmt.Errorf("codex queue: %w: %.200s", err, strings.TrimSpace(string(out)))
	}
	return nil
}

// appointWaiter makes this process the conversation's only waiter. wanted reports whether it still is.
func (s stateDir) appointWaiter(conversation string) (wanted func() bool, err error) {
	file, token := s.sessionFile(conversation, "waiter"), rand.Text()
	if file == "" {
		return nil, errors.New("there is no cache directory")
	}
	return func() bool {
		holder, _ := os.ReadFile(file)
		return string(holder) == token
	}, os.WriteFile(file, []byte(token), 0o600)
}

// dismissWaiter ends the conversation's waiter, if it has one.
func (s stateDir) dismissWaiter(conversation string) {
	_ = os.Remove(s.sessionFile(conversation, "waiter"))
}

// Package hook answers a coding agent's hook calls with the events that its session has not been told.
// It also reports the agent's presence, guards the files that others have claimed, and wakes the agent for mail.
//
// A hook never fails a prompt, and delays it only up to a limit. It prints events before it marks
// them as told, so a fault can repeat an event but not lose one. When it cannot work, it tells
// the person once.
//
// A call runs in sledctl (Call.Answer), or in a node for sledhook (Serve). So it takes its
// environment from Call.Process, and never from the running process.
package hook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	"github.com/sledmesh/sledmesh/internal/agent/relay"
	"github.com/sledmesh/sledmesh/internal/agent/repo"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Call is one run of an agent's hook.
type Call struct {
	Agent agent.Agent
	relay.Options
	// Process is the process that the agent started, which need not be this one.
	Process relay.Process
	// Spent is the part of Limit that has gone already.
	Spent time.Duration

	// Connect returns a node that has been reached. If none answers, it may return one with the error.
	Connect func(context.Context) (Node, error)

	// checkouts, if set, holds the checkout of each folder that the call asks about. Then git is never run.
	checkouts map[string]repo.Repo
	// late says that sledhook has waited in vain for the node, so that all that is left is to say so.
	late bool
}

// Node is what a hook calls. The calls repeat themselves after a failure that may pass.
type Node interface {
	Sessions() pb.SessionServiceClient
	Work() pb.WorkServiceClient
	Peek(context.Context, *pb.AssemblePromptContextRequest) (*pb.AssemblePromptContextResponse, error)
}

// Answer reads the agent's input and writes at most one JSON object. It returns within c.Limit,
// even if a read or a write is stuck, so the caller must then let the process exit.
func (c Call) Answer(ctx context.Context, stdin io.Reader, stdout io.Writer) {
	if c.Spent >= c.workTime() {
		c.late, c.Spent, c.Limit = true, 0, c.Limit/8
		c.Connect = func(context.Context) (Node, error) { return nil, status.Error(codes.DeadlineExceeded, "") }
	}
	started := time.Now().Add(-c.Spent)
	finished, finish := context.WithDeadline(context.WithoutCancel(ctx), started.Add(c.Limit))
	go func() {
		defer finish()
		c.answer(ctx, started, stdout, func(ctx context.Context) (input, error) { return c.readInput(ctx, stdin) })
	}()
	<-finished.Done()
}

// workTime leaves the last sixth of the limit for saying what went wrong.
func (c Call) workTime() time.Duration { return c.Limit * 5 / 6 }

func (c Call) answer(
	ctx context.Context, started time.Time, stdout io.Writer, read func(context.Context) (input, error),
) {
	ctx, cancel := context.WithDeadline(ctx, started.Add(c.workTime()))
	defer cancel()
	out := &output{agent: c.Agent, to: stdout}
	files := c.makeStateDir()
	files.until = started.Add(c.Limit)
	defer c.survive()
	in, err := read(ctx)
	if err == nil && in.mustBeIgnored(c.Agent) {
		return
	}
	if in.Parent != "" {
		in.Subagent, in.Conversation = in.Conversation, files.conversationOf(in.Conversation, in.Parent)
	}
	if err == nil && c.attend(ctx, in, files, out) {
		return
	}

	unlock, busy := files.lock(ctx, in.session())
	defer unlock()
	if busy && !c.late { // A node that froze during an earlier call still holds the lock.
		return
	}
	mem := files.load(in.session())
	if err == nil {
		mem.noteBirth(in, files)
		mem.notice(c.Agent, in, c.Scope, started)
		if !in.takesEvents(c.Agent) {
			files.save(in.session(), mem)
			c.onlyReport(ctx, in)
			return
		}
		err = (&delivery{Call: c, in: in, memory: mem, out: out}).run(ctx)
	}
	if err != nil {
		c.reportFailure(ctx, err, in, mem, files, out)
		return
	}
	mem.Warned = false
	files.save(in.session(), mem)
	files.recordSuccess(c.Agent)
	files.prune()
}

// survive is deferred by each goroutine of a call. A panic would end a node, and sledctl's
// status would be 2, which makes an agent reject the prompt, or wakes it after each turn.
func (c Call) survive() {
	if r := recover(); r != nil {
		c.makeStateDir().recordFailure(c.Agent, fmt.Sprint("a bug in sledmesh: ", r))
	}
}

// attend does what a call needs apart from events, and reports whether that is all. Its failures are
// not told to the person, who hears of the same cause at the next prompt.
func (c Call) attend(ctx context.Context, in input, files stateDir, out *output) (done bool) {
	events := c.Agent.Events
	if !in.fromSubagent() && (in.Event == events.Prompt || in.Event == events.BeforeTool || in.Event == events.End) {
		files.dismissWaiter(in.Conversation)
	}
	if in.Event == events.Stop || in.Event == events.End {
		// sledhook exits once it has printed, so the node may still be reporting that the agent is working.
		ctx, cancel := context.WithTimeout(ctx, c.Limit/3)
		unlock, _ := files.lock(ctx, in.session())
		unlock()
		cancel()
	}
	switch in.Event {
	case events.BeforeTool:
		out.nameCaller(in)
		c.guard(ctx, in, out)
	case events.AfterEdit:
		c.guard(ctx, in, out)
	case events.Stop:
		c.endTurn(ctx, in, out)
	case events.End:
		c.onlyReport(ctx, in)
	default:
		return false
	}
	return true
}

// reportFailure records a failure for the doctor, and tells the person unless they have been told.
func (c Call) reportFailure(ctx context.Context, err error, in input, mem *memory, files stateDir, out *output) {
	cause := phrase.ExplainSafely(err)
	if ctx.Err() != nil && in.Conversation != "" || status.Code(err) == codes.DeadlineExceeded {
		cause = "the node did not answer in the time that a hook has"
	}
	files.recordFailure(c.Agent, cause)
	warn := !mem.Warned && !out.used
	mem.Warned = mem.Warned || warn
	saved := files.save(in.session(), mem)
	// If the warning cannot be remembered, it is given only at a start, so that it is not given at every prompt.
	if warn && (saved || in.Event != "" && in.Event == c.Agent.Events.Start) {
		out.warn(warningFor(err, cause))
	}
}

// warningFor words a failure for the person.
func warningFor(err error, cause string) string {
	problem := "sledmesh cannot tell this session what is new: "
	if errors.Is(err, errNotListed) {
		problem = "sledmesh: "
	}
	return problem + cause + `. See "sledctl doctor".`
}

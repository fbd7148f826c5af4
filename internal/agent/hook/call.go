// Package hook answers a coding agent's hook calls with the events that its session has not been told.
// It also reports the agent's presence, guards the files that others have claimed, and wakes the agent for mail.
//
// A hook never fails a prompt, and delays it only up to a limit. It prints events before it marks
// them as told, so a fault can repeat an event but not lose one. When it cannot work, it tells
// the person once.
package hook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent"
)

const (
	// Limit is how long a hook runs by default. It leaves the process time to start and exit within 500 ms.
	Limit = 380 * time.Millisecond
	// LongestLimit keeps a hook within the five seconds after which an agent would kill it.
	LongestLimit = 4 * time.Second
)

// Call is one run of an agent's hook.
type Call struct {
	Agent    agent.Agent
	Scope    string
	MaxBytes int
	// Limit is how long Answer may take.
	Limit time.Duration
	// Name is the name that the person has given the agent, or "". With NoPresence the agent is not listed at all.
	Name       string
	NoPresence bool
	// Deny refuses an edit of a file that another agent holds, where the default is to warn.
	Deny bool
	// Wake is nil unless mail may start a turn.
	Wake *WakeCaps

	// Connect returns a client that has reached a node. If none answers, it returns the client with the error.
	Connect func(context.Context) (*client.Client, error)
	// Caveats describes the ways in which a reply may be incomplete.
	Caveats func(proto.Message) []string
	// Explain describes an error for the person.
	Explain func(error) string
}

// Answer reads the agent's input and writes at most one JSON object. It returns within c.Limit,
// even if a read or a write is stuck, so the caller must then let the process exit.
func (c Call) Answer(ctx context.Context, stdin io.Reader, stdout io.Writer) {
	finished, finish := context.WithTimeout(context.WithoutCancel(ctx), c.Limit)
	go func() {
		defer finish()
		// The last sixth of the time is for saying what went wrong.
		ctx, cancel := context.WithTimeout(ctx, c.Limit*5/6)
		defer cancel()
		c.answer(ctx, stdin, &output{agent: c.Agent, to: stdout})
	}()
	<-finished.Done()
}

func (c Call) answer(ctx context.Context, stdin io.Reader, out *output) {
	started := time.Now()
	files := makeStateDir()
	defer func() {
		// A panic exits with status 2, which would make the agent reject the prompt.
		if r := recover(); r != nil {
			files.recordFailure(c.Agent, fmt.Sprint("a bug in sledctl: ", r))
		}
	}()
	in, err := readInput(ctx, c.Agent, stdin)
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
	if busy {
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

// attend does what a call needs apart from events, and reports whether that is all. Its failures are
// not told to the person, who hears of the same cause at the next prompt.
func (c Call) attend(ctx context.Context, in input, files stateDir, out *output) (done bool) {
	events := c.Agent.Events
	if !in.fromSubagent() && (in.Event == events.Prompt || in.Event == events.BeforeTool || in.Event == events.End) {
		files.dismissWaiter(in.Conversation)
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
	cause := c.Explain(err)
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

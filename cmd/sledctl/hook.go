package main

import (
	"context"
	"fmt"
	"io"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/hook"
	"github.com/sledmesh/sledmesh/internal/agent/relay"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// hookLimit is a variable so that tests of what a hook says do not depend on the machine's speed.
var hookLimit = relay.DefaultLimit

type hookCmd struct {
	Install   hookInstallCmd   `cmd:"" help:"Add the hooks to an agent's settings."`
	Uninstall hookUninstallCmd `cmd:"" help:"Take them out, and leave the rest as it is."`
	hookCalls
}

type hookCalls struct {
	Claude   hookCallCmd `cmd:"" help:"Answer a hook call of Claude Code."`
	Codex    hookCallCmd `cmd:"" help:"Answer a hook call of Codex."`
	Gemini   hookCallCmd `cmd:"" help:"Answer a hook call of Gemini CLI."`
	Opencode hookCallCmd `cmd:"" help:"Answer a call of the plugin in opencode."`
	Copilot  hookCallCmd `cmd:"" help:"Answer a hook call of Copilot CLI."`
}

// hookOnly is the part of the command line that "hook AGENT" needs.
type hookOnly struct {
	globals
	Hook hookCalls `cmd:""`
}

// hookCallCmd has the flags of a hook. relay.Parse reads the usual ones too, for sledhook.
type hookCallCmd struct {
	Scope      string        `env:"SLEDMESH_SCOPE" placeholder:"SCOPE" help:"The events to tell of: ${scope}."`
	MaxBytes   int           `env:"SLEDMESH_HOOK_MAX_BYTES" default:"4000" help:"The budget for the events' lines."`
	TimeLimit  time.Duration `env:"SLEDMESH_HOOK_TIME_LIMIT" placeholder:"TIME" help:"Wait this long, up to 4s."`
	Name       string        `env:"SLEDMESH_AGENT_NAME" placeholder:"NAME" help:"The agent's name. Default: one like calm-otter."`
	NoPresence bool          `help:"Do not list the agent, or renew its claims."`
	sharingFlags
	waiterFlags
}

func (*hookCallCmd) Help() string {
	return "The agent runs this, with JSON on standard input. It always exits 0, by default within 500 ms. " +
		"Without --scope it uses the session's own scope. --max-bytes is lowered to what the agent takes."
}

func (c *hookCallCmd) Run(ctx context.Context, a *app, parsed *kong.Context) error {
	caller, _ := agent.Named(parsed.Selected().Name)
	if c.Wait != 0 {
		return c.wait(ctx, a, caller)
	}
	c.answer(ctx, a, caller, c.check())
	return nil
}

// answer runs the hook. If usageErr is set, the hook reports that as its failure.
func (c *hookCallCmd) answer(ctx context.Context, a *app, caller agent.Agent, usageErr error) {
	signal.Ignore(syscall.SIGPIPE) // An agent that has stopped listening must cause an error, not a death.
	c.call(a.globals, a.stderr, caller, usageErr).Answer(ctx, a.stdin, a.stdout)
}

func (c *hookCallCmd) call(g *globals, stderr io.Writer, caller agent.Agent, usageErr error) hook.Call {
	limit := hookLimit
	if c.TimeLimit < 0 || c.TimeLimit > relay.LongestLimit {
		usageErr = fmt.Errorf("--time-limit is %v; use at most %v", c.TimeLimit, relay.LongestLimit)
	} else if c.TimeLimit > 0 {
		limit = c.TimeLimit
	}
	// The hook may be abandoned at its limit, so it shares no client with the caller.
	own := &app{globals: g, stderr: stderr}
	return hook.Call{
		Agent: caller, Process: relay.ThisProcess(), Spent: relay.Spent(),
		Options: relay.Options{
			Scope: c.Scope, MaxBytes: c.MaxBytes, Limit: limit, Name: strings.TrimSpace(c.Name),
			NoPresence: c.NoPresence, Deny: c.Guard == "deny", Wake: c.Wake, WakeCaps: c.caps(),
		},
		Connect: func(ctx context.Context) (hook.Node, error) {
			if usageErr != nil {
				return nil, usageErr
			}
			err := own.connect(ctx)
			context.AfterFunc(ctx, own.close)
			if own.client == nil {
				return nil, err
			}
			return hookClient{own.client}, err
		},
	}
}

type hookClient struct{ *client.Client }

func (c hookClient) Peek(
	ctx context.Context, req *pb.AssemblePromptContextRequest,
) (*pb.AssemblePromptContextResponse, error) {
	return c.Session(req.GetSession()).Next(ctx, req)
}

// hookAgent returns the agent of a command line that begins "hook AGENT".
func hookAgent(args []string) (agent.Agent, bool) {
	if len(args) < 2 || args[0] != "hook" {
		return agent.Agent{}, false
	}
	return agent.Named(args[1])
}

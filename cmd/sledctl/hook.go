package main

import (
	"context"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent/hook"
)

// hookLimit is a variable so that tests of what a hook says do not depend on the machine's speed.
var hookLimit = hook.Limit

type hookCmd struct {
	Install   hookInstallCmd   `cmd:"" help:"Add the hooks to an agent's settings."`
	Uninstall hookUninstallCmd `cmd:"" help:"Take them out, and leave the rest as it is."`
	hookCalls
}

type hookCalls struct {
	Claude hookCallCmd `cmd:"" help:"Answer a hook call of Claude Code."`
	Codex  hookCallCmd `cmd:"" help:"Answer a hook call of Codex."`
	Gemini hookCallCmd `cmd:"" help:"Answer a hook call of Gemini CLI."`
}

// hookOnly is the part of the command line that "hook AGENT" needs.
type hookOnly struct {
	globals
	Hook hookCalls `cmd:""`
}

type hookCallCmd struct {
	Scope    string `env:"SLEDMESH_SCOPE" placeholder:"SCOPE" help:"The events to tell of, in place of the session's own scope: ${scope}."`
	MaxBytes int    `env:"SLEDMESH_HOOK_MAX_BYTES" default:"4000" help:"The budget for the events' lines; lowered to what the agent takes."`
}

func (*hookCallCmd) Help() string {
	return `The agent runs this, with JSON on standard input. It always exits 0, within 500 ms.`
}

func (c *hookCallCmd) Run(ctx context.Context, a *app, parsed *kong.Context) error {
	agent, _ := hook.Named(parsed.Selected().Name)
	c.answer(ctx, a, agent, nil)
	return nil
}

// answer runs the hook, which reports usage, if that is set, as its failure.
func (c *hookCallCmd) answer(ctx context.Context, a *app, agent hook.Agent, usage error) {
	signal.Ignore(syscall.SIGPIPE) // an agent that has stopped listening must cause an error, not a death
	// The hook may be abandoned at its limit, so it shares no client with the caller.
	own := &app{globals: a.globals, stderr: a.stderr}
	hook.Call{
		Agent: agent, Scope: c.Scope, MaxBytes: c.MaxBytes, Limit: hookLimit,
		Caveats: caveats,
		Explain: func(err error) string { return safe(explain(err)) },
		Connect: func(ctx context.Context) (*client.Client, error) {
			if usage != nil {
				return nil, usage
			}
			err := own.connect(ctx)
			context.AfterFunc(ctx, own.close)
			return own.client, err
		},
	}.Answer(ctx, a.stdin, a.stdout)
}

// hookAgent returns the agent of a command line that begins "hook AGENT".
func hookAgent(args []string) (hook.Agent, bool) {
	if len(args) < 2 || args[0] != "hook" {
		return hook.Agent{}, false
	}
	return hook.Named(args[1])
}

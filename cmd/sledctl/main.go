// Command sledctl logs events, reads them, and runs a sledmesh cluster, through
// the API of any node.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	"github.com/sledmesh/sledmesh/internal/platform/version"
)

const description = `Log pipeline events, tell LLM sessions what is new, and run a sledmesh cluster.

  sledctl log 42_login --from backlog --to coding --event DepsMet
  sledctl context my-session`

var helpLayout = kong.HelpOptions{Compact: true, NoExpandSubcommands: true, FlagsLast: true, WrapUpperBound: 110}

// commands is the command line. Each command has a file, and a method
// Run(context.Context, *app) error.
type commands struct {
	globals
	Version kong.VersionFlag `help:"Print the version."`

	Log     logCmd     `cmd:"" group:"Events" help:"Log a story's move from one stage to another."`
	Import  importCmd  `cmd:"" group:"Events" help:"Log the events in a file."`
	Export  exportCmd  `cmd:"" group:"Events" help:"Print events as JSON Lines, which import reads."`
	Events  eventsCmd  `cmd:"" group:"Events" help:"List events, oldest first, or follow them."`
	Stories storiesCmd `cmd:"" group:"Events" help:"List each story's current stage."`
	Run     runCmd     `cmd:"" group:"Events" help:"Run a command, and log its start and its outcome."`

	Context contextCmd `cmd:"" group:"Sessions" help:"Print what a session has not been told, and mark it as told."`
	Commit  commitCmd  `cmd:"" group:"Sessions" help:"Mark the events of a \"context --peek\" as told."`
	Session sessionCmd `cmd:"" group:"Sessions" help:"Set, show, list and delete sessions."`

	Agents  agentsCmd  `cmd:"" group:"Sharing work" help:"List who is working, idle or gone, where, and on what."`
	Claim   claimCmd   `cmd:"" group:"Sharing work" help:"Take a story, some paths, or both."`
	Next    nextCmd    `cmd:"" group:"Sharing work" help:"Take the story that has waited longest in a stage."`
	Release releaseCmd `cmd:"" group:"Sharing work" help:"Give a claim up."`
	Claims  claimsCmd  `cmd:"" group:"Sharing work" help:"List who holds what."`
	Mail    mailCmd    `cmd:"" group:"Sharing work" help:"Send a message to one agent, or list the messages."`
	Brief   briefCmd   `cmd:"" group:"Sharing work" help:"Show or edit the notes for whoever takes a story next."`

	Setup  setupCmd  `cmd:"" group:"Agents" help:"Install the hooks and the MCP server in the agents on this machine."`
	Hook   hookCmd   `cmd:"" group:"Agents" help:"Put new events in a coding agent's prompts."`
	MCP    mcpCmd    `cmd:"" group:"Agents" help:"Serve an agent's tool calls, over MCP on standard input and output."`
	Doctor doctorCmd `cmd:"" group:"Agents" help:"Check the node, its peers and the hooks, and say how to mend what is wrong."`

	Messages messagesCmd `cmd:"" group:"Prompts" help:"Append to a session's conversation, or list it."`
	Prompt   promptCmd   `cmd:"" group:"Prompts" help:"Print a session's next request, ready to send."`
	Usage    usageCmd    `cmd:"" group:"Prompts" help:"Report a response's usage, and learn whether the cache was missed."`
	Cache    cacheCmd    `cmd:"" group:"Prompts" help:"Sum up a session's use of the prompt cache, and say why it was missed."`
	Proxy    proxyCmd    `cmd:"" group:"Prompts" help:"Stand between any LLM client and its provider: monitor the cache, or add events."`
	Compact  compactCmd  `cmd:"" group:"Prompts" help:"Replace older messages with a summary in later requests."`
	Persona  personaCmd  `cmd:"" group:"Prompts" help:"Set, show, list and delete the system blocks and tools that sessions share."`
	Memory   memoryCmd   `cmd:"" group:"Prompts" help:"Set and show a session's memory blocks."`

	Sleds     sledsCmd     `cmd:"" group:"Cluster" help:"List the members, with their state and lag."`
	Invite    inviteCmd    `cmd:"" group:"Cluster" help:"Print a token with which a sled can join; list and revoke such invites."`
	Tokens    tokenCmd     `cmd:"" name:"token" group:"Cluster" help:"Create, list and revoke API tokens."`
	Join      joinCmd      `cmd:"" group:"Cluster" help:"Make a running sled join a cluster, with its history."`
	Retire    retireCmd    `cmd:"" group:"Cluster" help:"Cut a member off and keep its history."`
	FirstHome firstHomeCmd `cmd:"" group:"Cluster" help:"Choose the member that new sessions and claims depend on."`
	Dismiss   dismissCmd   `cmd:"" group:"Cluster" help:"End the notices about a member's earlier keys."`
	Backup    backupCmd    `cmd:"" group:"Cluster" help:"Copy a running node's data to a file."`
	Retention retentionCmd `cmd:"" group:"Cluster" help:"Set how long data is kept, and show what takes the disk."`
	Redact    redactCmd    `cmd:"" group:"Cluster" help:"Remove a secret from everything that every member stores."`
}

func main() {
	if _, ok := hookAgent(os.Args[1:]); ok {
		runtime.GOMAXPROCS(1) // a hook's steps are in series, and waking threads for them costs more than they do
	}
	ctx, stop := signal.NotifyContext(context.Background(), notIgnored(os.Interrupt, syscall.SIGTERM)...)
	context.AfterFunc(ctx, stop) // a second signal ends the process
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// notIgnored leaves out the signals that nohup, or a shell's "&", has switched off.
func notIgnored(signals ...os.Signal) []os.Signal {
	return slices.DeleteFunc(slices.Clone(signals), signal.Ignored)
}

// exitStatus ends the command with a status and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// execute runs a command line and returns its exit status: 1 for a failure, 2 for wrong usage,
// and 3 for a claim that another session holds.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	var cli commands
	a := &app{globals: &cli.globals, stdin: stdin, stdout: stdout, stderr: stderr}
	defer a.close()
	var grammar any = &cli
	if _, ok := hookAgent(args); ok {
		// A hook runs before every prompt, and building the other commands would be a fifth of its time.
		var short hookOnly
		grammar, a.globals = &short, &short.globals
	}

	answered := false // by --help or --version
	parser := kong.Must(grammar,
		kong.Name("sledctl"), kong.Description(description),
		kong.Vars{"version": "sledctl " + version.String(), "scope": scopeHelp, "agents": agent.Names()},
		kong.ConfigureHelp(helpLayout),
		kong.ValueFormatter(func(v *kong.Value) string { return v.Help }),
		kong.Writers(stdout, stderr), kong.Exit(func(int) { answered = true }),
		kong.PostBuild(func(k *kong.Kong) error { nameVariables(k.Model.Node, "SLEDMESH"); return nil }),
		kong.KindMapper(reflect.String, kong.MapperFunc(exactString)),
		kong.BindFor(ctx), kong.Bind(a),
	)
	if os.Getenv("COMP_LINE") != "" { // a shell wants completions
		kongplete.Complete(parser)
		return 0
	}
	if len(args) == 0 {
		args = []string{"--help"}
	}
	parsed, err := parser.Parse(args)
	if answered {
		return 0
	}
	if err != nil {
		return a.misused(ctx, args, err)
	}

	err = parsed.Run()
	if code, ok := errors.AsType[exitStatus](err); ok {
		return int(code)
	}
	if err != nil {
		a.notice("%s", phrase.Explain(err))
		return 1
	}
	return 0
}

// misused reports a command line that could not be parsed, and returns the exit status.
func (a *app) misused(ctx context.Context, args []string, err error) int {
	command, code := "sledctl", 2
	if e, ok := errors.AsType[*kong.ParseError](err); ok && e.Context != nil && e.Context.Selected() != nil {
		command = e.Context.Selected().FullPath()
	}
	if i := slices.Index(args, "hook"); i >= 0 && (command == "sledctl" || strings.HasPrefix(command, "sledctl hook")) {
		if caller, ok := hookAgent(args[i:]); ok {
			new(hookCallCmd).answer(ctx, a, caller, err)
			return 0
		}
		code = 1 // an agent takes 2 as "reject the prompt"
	}
	a.notice("%v (see \"%s --help\")", err, command)
	return code
}

// nameVariables gives each flag that has no env tag the variable
// SLEDMESH_COMMAND_FLAG. The command's name keeps a variable meant for one
// command, or for the daemon, from changing what another does.
func nameVariables(node *kong.Node, prefix string) {
	upper := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	for _, flag := range node.Flags {
		name := prefix + "_" + upper(flag.Name)
		if len(flag.Tag.Envs) > 0 {
			name, flag.Tag.Envs = flag.Tag.Envs[0], nil
		}
		if flag.Name == "help" || flag.Name == "version" {
			continue
		}
		flag.Help += " ($" + name + ")"
		if os.Getenv(name) != "" { // kong would take an empty one for a value
			flag.Tag.Envs = []string{name}
		}
	}
	for _, child := range node.Children {
		nameVariables(child, prefix+"_"+upper(child.Name))
	}
}

// exactString reads an argument byte for byte. kong's own way replaces what is not UTF-8.
func exactString(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err == nil {
		target.SetString(fmt.Sprint(token.Value))
	}
	return err
}

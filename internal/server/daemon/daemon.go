// Package daemon is the command line that sledd and gateway share.
package daemon

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/sledmesh/sledmesh/internal/platform/secret"
	"github.com/sledmesh/sledmesh/internal/platform/version"
	"github.com/sledmesh/sledmesh/internal/server/api"
)

// Program is what sets sledd and gateway apart.
type Program struct {
	Name, Description string
	Gateway           bool
	Port              int
}

// The two programs.
var (
	Sled = Program{
		Name: "sledd",
		Port: 7400,
		Description: "A sledmesh sled: logs pipeline events, replicates its cluster's, " +
			"and tells LLM sessions what is new.",
	}
	Gateway = Program{
		Name:        "gateway",
		Port:        7410,
		Gateway:     true,
		Description: "A sledmesh gateway: one view of every sled's events, for clients and operators.",
	}
)

// ProgramAt says which program was started by this path. A release ships one file, with gateway
// as a link to sledd. A copy that was renamed, to sledmesh-gateway for example, is still a gateway.
func ProgramAt(path string) Program {
	if strings.Contains(strings.ToLower(filepath.Base(path)), Gateway.Name) {
		return Gateway
	}
	return Sled
}

type commandLine struct {
	Data    string           `help:"Data directory." default:"${data}" type:"path" placeholder:"DIR"`
	Version kong.VersionFlag `help:"Print the version." env:"-"`

	Serve   serveCommand   `cmd:"" default:"withargs" help:"Run the node until SIGTERM or Ctrl-C. This is the default."`
	Restore restoreCommand `cmd:"" help:"Make a data directory from a file that \"sledctl backup\" wrote."`
	Ready   readyCommand   `cmd:"" help:"Exit with status 0 if the node on this machine answers /readyz."`
}

// invocation is what every command gets.
type invocation struct {
	Program
	ctx  context.Context
	data string
	hook api.Hook
}

// Main runs the program, and returns its exit status. hook answers sledhook.
func Main(p Program, hook api.Hook, args []string) int {
	syscall.Umask(0o077) // Every file that a node writes is private.
	var cli commandLine
	parser := kong.Must(&cli,
		kong.Name(p.Name),
		kong.Description(p.Description),
		kong.DefaultEnvars("SLEDMESH"),
		kong.Help(help),
		kong.Vars{
			"version":     p.Name + " " + version.String(),
			"port":        strconv.Itoa(p.Port),
			"data":        defaultDataDir(p),
			"connections": strconv.Itoa(api.DefaultMaxConnections),
			"streams":     strconv.Itoa(api.DefaultMaxStreams),
		})
	command, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s; see %s --help\n", p.Name, usageError(err, args), p.Name)
		return 2
	}
	// Log rotators and reload scripts send SIGHUP. A node has nothing to reopen, and systemd would
	// take death by that signal for a clean stop.
	signal.Ignore(syscall.SIGHUP)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal then ends the process at once.
	if err := command.Run(&invocation{Program: p, ctx: ctx, data: cli.Data, hook: hook}); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", p.Name, secret.Hide(strings.ReplaceAll(err.Error(), "\n", "; ")))
		return 1
	}
	return 0
}

// usageError returns the parser's error without any secret. The parser quotes a value that looks
// like a flag, and a PEM key that was given in place of a file's name does.
func usageError(err error, args []string) string {
	mayGetSecrets := []string{"--tls-cert-file", "--tls-key-file", "--github-secret", "--github-secret-file"}
	for i := 1; i < len(args); i++ {
		if flag := args[i-1]; slices.Contains(mayGetSecrets, flag) && strings.HasPrefix(args[i], "-") {
			return fmt.Sprintf(`%s needs a value, and what follows it begins with "-"`, flag)
		}
	}
	return secret.Hide(err.Error())
}

// help shows the default command's flags too, since few will type its name.
func help(options kong.HelpOptions, ctx *kong.Context) error {
	if root := ctx.Model.Node; ctx.Selected() == nil || len(ctx.Args) == 1 {
		root.Flags = append(root.Flags, root.DefaultCmd.Flags...)
		ctx.Path = ctx.Path[:1]
	}
	return kong.DefaultHelpPrinter(options, ctx)
}

func defaultDataDir(p Program) string {
	state := os.Getenv("XDG_STATE_HOME")
	if state == "" {
		home, _ := os.UserHomeDir() // With no home, the path is relative to the working directory.
		state = filepath.Join(home, ".local", "state")
	}
	if p.Gateway {
		return filepath.Join(state, "sledmesh", "gateway")
	}
	return filepath.Join(state, "sledmesh", "sled")
}

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	"github.com/sledmesh/sledmesh/internal/agent/settings"
	"github.com/sledmesh/sledmesh/scope"
)

// settingsFlags choose a settings file.
type settingsFlags struct {
	Agent  string `arg:"" enum:"${agents}" help:"One of ${enum}."`
	Level  string `enum:"user,project" default:"user" help:"For all your projects (user), or this one (project)."`
	DryRun bool   `help:"Print the file as it would be, and change nothing."`
}

type hookInstallCmd struct {
	settingsFlags
	Scope   string `placeholder:"SCOPE" help:"The events to tell the agent of: ${scope}."`
	MidTurn bool   `help:"Also tell it after tool calls. That is sooner, and can cost prompt cache hits."`
	sharingFlags
}

func (*hookInstallCmd) Help() string {
	return "--addr, --tls, --tls-ca and --token-file are written into the hooks. A token itself is not."
}

func (c *hookInstallCmd) Run(ctx context.Context, a *app) error {
	command, err := c.command(a)
	if err != nil {
		return err
	}
	target, _ := agent.Named(c.Agent)
	hooks, err := c.edit(a, func(h *settings.Hooks) error { return h.Install(command, c.MidTurn) })
	if err != nil {
		return err
	}
	if c.MidTurn && target.Events.MidTurn == "" {
		a.notice("--mid-turn is left out: %s would give a conversation's events to its subagents", target.Title)
	}
	if c.Wake && target.Waking == agent.ByExtending {
		a.notice("%s cannot be woken once it is idle: --wake only continues a turn for mail that came during it",
			target.Title)
	}
	if a.Token != "" && a.TokenFile == "" {
		a.notice("the token is not written to the settings: install with --token-file, "+
			"or set SLEDMESH_TOKEN where %s runs", target.Title)
	}
	if !c.DryRun && isTerminal(a.stderr) {
		if err := a.connect(ctx); err != nil {
			a.notice("the hooks will not work yet: %s", phrase.Explain(err))
		}
	}
	return c.report(a, hooks, "Installed the hooks in %s. "+target.AfterInstall, "The hooks in %s are up to date.")
}

// command returns what the hooks will run. It checks the flags now, while a person is watching.
func (c *hookInstallCmd) command(a *app) (settings.Command, error) {
	command, err := a.ownCommand(c.Level == "project")
	command.Flags = append(command.Flags, c.args()...)
	if err := cmp.Or(err, c.check()); err != nil || c.Scope == "" {
		return command, err
	}
	parsed, err := scope.Parse(c.Scope)
	if err != nil {
		return command, fmt.Errorf("--scope: %w", err)
	}
	command.Flags = append(command.Flags, "--scope="+parsed.String())
	return command, nil
}

// ownCommand returns this program with the flags by which it reaches a node, for use from any directory.
func (a *app) ownCommand(shared bool) (c settings.Command, err error) {
	cl, err := a.newClient()
	if err != nil {
		return c, err
	}
	cl.Close()
	if a.Addr != "" {
		c.Flags = append(c.Flags, "--addr="+a.Addr)
	}
	if a.TLS && a.TLSCA == "" {
		c.Flags = append(c.Flags, "--tls")
	}
	for _, flag := range []struct{ name, file string }{{"--tls-ca", a.TLSCA}, {"--token-file", a.TokenFile}} {
		if flag.file == "" {
			continue
		}
		if info, err := os.Stat(flag.file); err == nil && !info.Mode().IsRegular() {
			return c, fmt.Errorf("%s: each hook reads it again, so it must be a regular file, not a pipe", flag.name)
		}
		file, err := filepath.Abs(flag.file)
		if err != nil {
			return c, err
		}
		c.Flags = append(c.Flags, flag.name+"="+file)
	}
	self, err := os.Executable()
	if err != nil {
		return c, err
	}
	c.Program = programName(self, "sledctl", shared)
	// sledhook runs the sledctl that is beside it, which must be this one.
	sledhook, err := exec.LookPath(filepath.Join(filepath.Dir(self), "sledhook"))
	if err == nil && isProgram(filepath.Join(filepath.Dir(self), "sledctl"), self) {
		c.Sledhook = programName(sledhook, "sledhook", shared)
	}
	if filepath.IsAbs(c.Sledhook) && !filepath.IsAbs(c.Program) { // only sledctl can be named for other people
		c.Sledhook = ""
	}
	return c, nil
}

// programName names a program's file for an agent to run. It prefers its place on PATH, which outlasts
// an upgrade. In a file that other people share, only the bare name can work.
func programName(file, name string, shared bool) string {
	if !isProgram(name, file) {
		return file
	}
	if !shared {
		name, _ = exec.LookPath(name)
	}
	return name
}

// isProgram reports whether a command's name stands for a file.
func isProgram(name, file string) bool {
	found, err := exec.LookPath(name)
	foundInfo, _ := os.Stat(found)
	fileInfo, _ := os.Stat(file)
	return err == nil && os.SameFile(foundInfo, fileInfo)
}

type hookUninstallCmd struct {
	settingsFlags
}

func (c *hookUninstallCmd) Run(a *app) error {
	hooks, err := c.edit(a, (*settings.Hooks).Uninstall)
	if err != nil {
		return err
	}
	return c.report(a, hooks, "Removed the hooks from %s.", "There are no hooks to remove from %s.")
}

// edit changes the file of hooks, and saves it unless this is a dry run.
func (f *settingsFlags) edit(a *app, change func(*settings.Hooks) error) (*settings.Hooks, error) {
	target, _ := agent.Named(f.Agent)
	path, err := target.UserHookFile()
	if f.Level == "project" {
		path, err = filepath.Abs(target.ProjectHookFile("."))
	}
	if err != nil {
		return nil, err
	}
	hooks, err := settings.ReadHooks(target, path)
	if err == nil {
		err = change(hooks)
	}
	if err == nil && !f.DryRun {
		err = hooks.Save()
	}
	if err != nil {
		return nil, fmt.Errorf("%w; nothing was changed", err)
	}
	for _, e := range hooks.Entries() {
		if e.Extended {
			a.notice("%s: the %s hook's command does more than run the hook, so it is left as it is: edit it by hand",
				path, e.Event)
		}
	}
	return hooks, nil
}

// report says what an edit did, with one of two formats that take the file's name.
func (f *settingsFlags) report(a *app, hooks *settings.Hooks, changed, unchanged string) error {
	switch {
	case a.JSON:
		result := map[string]any{"file": hooks.Path, "changed": hooks.Changed(), "dry_run": f.DryRun}
		return json.NewEncoder(a.stdout).Encode(result)
	case !hooks.Changed():
		return a.say(unchanged, hooks.Path)
	case f.DryRun:
		a.notice("%s would become:", hooks.Path)
		_, err := io.WriteString(a.stdout, hooks.Text())
		return err
	}
	return a.say(changed, hooks.Path)
}

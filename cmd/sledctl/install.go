package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sledmesh/sledmesh/internal/agent/hook"
	"github.com/sledmesh/sledmesh/scope"
)

// settingsFlags choose a settings file.
type settingsFlags struct {
	Agent  string `arg:"" enum:"claude,codex,gemini" help:"One of ${enum}."`
	Level  string `enum:"user,project" default:"user" help:"Edit the settings for all your projects (user), or for the current directory (project)."`
	DryRun bool   `help:"Print the file as it would be, and change nothing."`
}

type hookInstallCmd struct {
	settingsFlags
	Scope   string `placeholder:"SCOPE" help:"The events to tell the agent of: ${scope}."`
	MidTurn bool   `help:"Also tell it after tool calls. That is sooner, and can cost prompt cache hits."`
}

func (*hookInstallCmd) Help() string {
	return "--addr, --tls and --tls-ca are written into the hooks. A token is not: set SLEDMESH_TOKEN where the agent runs."
}

func (c *hookInstallCmd) Run(ctx context.Context, a *app) error {
	flags, err := c.hookFlags(a)
	if err != nil {
		return err
	}
	program, err := ownProgram(c.Level == "project")
	if err != nil {
		return err
	}
	agent, _ := hook.Named(c.Agent)
	err = c.edit(a, "Installed the hooks in %s. "+agent.AfterInstall, "The hooks in %s are up to date.", func(s *hook.Settings) error {
		return s.Install(agent.Command(program, flags...), agent.Events(c.MidTurn))
	})
	if err != nil {
		return err
	}
	if a.Token != "" {
		a.notice("the token is not written to the settings: set SLEDMESH_TOKEN where %s runs", agent.Title)
	}
	if !c.DryRun && isTerminal(a.stderr) {
		if err := a.connect(ctx); err != nil {
			a.notice("the hooks will not work yet: %s", explain(err))
		}
	}
	return nil
}

// hookFlags checks the hook's flags now, since a person is watching.
func (c *hookInstallCmd) hookFlags(a *app) (flags []string, err error) {
	cl, err := a.newClient()
	if err != nil {
		return nil, err
	}
	cl.Close()
	if a.Addr != "" {
		flags = append(flags, "--addr="+a.Addr)
	}
	if a.TLSCA != "" {
		file, err := filepath.Abs(a.TLSCA)
		if err != nil {
			return nil, err
		}
		flags = append(flags, "--tls-ca="+file)
	} else if a.TLS {
		flags = append(flags, "--tls")
	}
	if c.Scope != "" {
		parsed, err := scope.Parse(c.Scope)
		if err != nil {
			return nil, fmt.Errorf("--scope: %w", err)
		}
		flags = append(flags, "--scope="+parsed.String())
	}
	return flags, nil
}

// ownProgram names this program for a hook. Its place on PATH outlasts an
// upgrade, and in a file that other people share, only the bare name can work.
func ownProgram(shared bool) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	onPath, err := exec.LookPath("sledctl")
	if err != nil {
		return self, nil
	}
	selfInfo, _ := os.Stat(self)
	pathInfo, _ := os.Stat(onPath)
	switch {
	case !os.SameFile(selfInfo, pathInfo):
		return self, nil
	case shared:
		return "sledctl", nil
	}
	return onPath, nil
}

type hookUninstallCmd struct {
	settingsFlags
}

func (c *hookUninstallCmd) Run(a *app) error {
	return c.edit(a, "Removed the hooks from %s.", "There are no hooks to remove from %s.", (*hook.Settings).Uninstall)
}

// edit changes the settings file, and reports it with one of two formats for its name.
func (f *settingsFlags) edit(a *app, changed, unchanged string, change func(*hook.Settings) error) error {
	agent, _ := hook.Named(f.Agent)
	file, err := agent.UserSettings()
	if f.Level == "project" {
		file, err = filepath.Abs(agent.ProjectSettings("."))
	}
	if err != nil {
		return err
	}
	settings, err := hook.ReadSettings(agent, file)
	if err == nil {
		err = change(settings)
	}
	if err == nil && !f.DryRun {
		err = settings.Save()
	}
	if err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	for _, e := range settings.Entries() {
		if e.Shared {
			a.notice("%s: the %s hook's command does more than run sledctl, so it is left as it is: edit it by hand", file, e.Event)
		}
	}
	switch {
	case a.JSON:
		return json.NewEncoder(a.stdout).Encode(map[string]any{"file": file, "changed": settings.Changed(), "dry_run": f.DryRun})
	case !settings.Changed():
		return a.say(unchanged, file)
	case f.DryRun:
		a.notice("%s would become:", file)
		_, err := io.WriteString(a.stdout, settings.Text())
		return err
	}
	return a.say(changed, file)
}

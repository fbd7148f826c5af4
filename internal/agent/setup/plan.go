// Package setup installs sledmesh in the coding agents on this machine, and takes it out again.
//
// It first makes a plan, which changes nothing and can be shown to the person. Each step of the plan
// edits one file. A step that cannot be done safely is left out with its reason, and the others go ahead.
package setup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/doctor"
	"github.com/sledmesh/sledmesh/internal/agent/settings"
)

// Step is one change to one file.
type Step struct {
	// Agent and Subject say what the step is about, such as "claude" and "hooks". Agent may be empty.
	Agent, Subject string
	// Action describes the change, and Path names the file.
	Action, Path string
	// Refusal is the reason why the file must be left as it is, if there is one.
	Refusal error

	// edit reads the file and changes it in memory. It runs again when the step is applied, because
	// an earlier step, or an agent, may have changed the file since the plan was made.
	edit func() (*settings.File, error)
	// beforeSave and afterSave may be nil.
	beforeSave, afterSave func(context.Context) error
}

// Plan is a list of steps. It has none for a file that is already as it should be.
type Plan []Step

// add tries a step in memory, and keeps it unless it would change nothing.
func (p *Plan) add(s Step) {
	file, err := s.edit()
	if err == nil && !file.Changed() {
		return
	}
	if err == nil {
		s.Path = file.Path
		err = file.Check()
	}
	s.Refusal = err
	*p = append(*p, s)
}

// HasChanges reports whether Apply would change anything.
func (p Plan) HasChanges() bool {
	return slices.ContainsFunc(p, func(s Step) bool { return s.Refusal == nil })
}

// Apply does every step that it can. It returns a failure for each of the others.
func (p Plan) Apply(ctx context.Context) doctor.Report {
	var report doctor.Report
	for _, s := range p {
		if err := s.apply(ctx); err != nil {
			report = append(report, doctor.Finding{
				Check: s.Subject, Agent: s.Agent, Status: doctor.Fail, Detail: err.Error(),
				Remedy: "mend that, and run this command again",
			})
		}
	}
	return report
}

func (s Step) apply(ctx context.Context) error {
	if s.Refusal != nil {
		return fmt.Errorf("left untouched: %w", s.Refusal)
	}
	file, err := s.edit()
	if err == nil && s.beforeSave != nil {
		err = s.beforeSave(ctx)
	}
	if err == nil {
		err = saveAndRecordFolders(file)
	}
	if err != nil {
		return fmt.Errorf("left untouched: %w", err)
	}
	if s.afterSave != nil {
		return s.afterSave(ctx)
	}
	return nil
}

// ownFile returns the path of one of the files that setup keeps for itself.
func ownFile(name string) (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "sledmesh", name), err
}

// setOwnFile returns an edit that gives one of setup's own files a text. With "", it removes the file.
func setOwnFile(name, text string) func() (*settings.File, error) {
	return func() (*settings.File, error) {
		path, err := ownFile(name)
		if err != nil {
			return nil, err
		}
		file, err := settings.ReadFile(path)
		if err == nil {
			file.SetText(text)
		}
		return file, err
	}
}

// tokenFile holds a token that was given as text. Some agents keep variables from their MCP servers.
const tokenFile = "setup-token"

// Install plans to add the hooks and the MCP server to each agent. If token is not empty, it is saved
// in a file that only the user can read, and the commands name that file.
func Install(agents []agent.Agent, command settings.Command, token string) (Plan, error) {
	var plan Plan
	if token != "" {
		path, _ := ownFile(tokenFile) // The step reports the error.
		command.Flags = append(slices.Clone(command.Flags), "--token-file="+path)
		plan.add(Step{Subject: "token", Action: "save the token", edit: setOwnFile(tokenFile, token+"\n")})
	}
	if err := checkToken(agents, command, plan.HasChanges()); err != nil {
		return nil, err
	}
	for _, a := range agents {
		hook, midTurn := wantedHook(a, command)
		plan.add(Step{
			Agent: a.Name, Subject: "hooks", Action: "run " + settings.ShellJoin(hook.HookArgs(a)),
			edit: editHooks(a, func(h *settings.Hooks) error {
				wouldBeLost := func(e settings.Entry) bool { return e.HandWritten && !e.Extended }
				if slices.ContainsFunc(h.Entries(), wouldBeLost) {
					return fmt.Errorf(`%s has a hook that was written by hand; "sledctl hook install %s" replaces it`,
						h.Path, a.Name)
				}
				return h.Install(hook, midTurn)
			}),
		})
		server := wantedServer(a, hook)
		plan.add(Step{
			Agent: a.Name, Subject: "mcp", Action: "run " + settings.ShellJoin(server.ServerArgs()),
			edit: editServers(a, func(s *settings.Servers) error { return s.Register(server) }),
		})
	}
	return plan, nil
}

// Uninstall plans to take the hooks and the MCP server out of each agent.
func Uninstall(agents []agent.Agent) Plan {
	var plan Plan
	for _, a := range agents {
		// The order is the reverse of Install's, so that a file that holds both gets its old bytes back.
		plan.add(Step{
			Agent: a.Name, Subject: "mcp", Action: "remove the server",
			edit: editServers(a, (*settings.Servers).Unregister),
		})
		plan.add(Step{
			Agent: a.Name, Subject: "hooks", Action: "remove the hooks",
			edit: editHooks(a, (*settings.Hooks).Uninstall),
		})
		if slices.ContainsFunc(installedHooks(a), func(e settings.Entry) bool { return e.Extended }) {
			path, _ := a.UserHookFile()
			refusal := errors.New("a hook in " + path + " does more than run the hook, so take it out by hand")
			plan = append(plan, Step{Agent: a.Name, Subject: "hooks", Refusal: refusal})
		}
	}
	return plan
}

// UninstallAll plans to undo everything that setup can have done. Call Tidy after applying it.
func UninstallAll() Plan {
	plan := Uninstall(agent.All)
	plan.add(Step{Subject: "token", Action: "remove the token", edit: setOwnFile(tokenFile, "")})
	return append(plan, removeService()...)
}

func editHooks(a agent.Agent, change func(*settings.Hooks) error) func() (*settings.File, error) {
	return func() (*settings.File, error) {
		hooks, err := readUserHooks(a)
		if err != nil {
			return nil, err
		}
		return hooks.File, change(hooks)
	}
}

func editServers(a agent.Agent, change func(*settings.Servers) error) func() (*settings.File, error) {
	return func() (*settings.File, error) {
		servers, err := settings.ReadServers(a)
		if err != nil {
			return nil, err
		}
		return servers.File, change(servers)
	}
}

func readUserHooks(a agent.Agent) (*settings.Hooks, error) {
	path, err := a.UserHookFile()
	if err != nil {
		return nil, err
	}
	return settings.ReadHooks(a, path)
}

// installedHooks returns the hooks in the user's settings. A file that cannot be read has none.
func installedHooks(a agent.Agent) []settings.Entry {
	hooks, err := readUserHooks(a)
	if err != nil {
		return nil
	}
	return hooks.Entries()
}

// installedServer returns the MCP server in the user's settings.
func installedServer(a agent.Agent) (settings.Command, bool) {
	servers, err := settings.ReadServers(a)
	if err != nil {
		return settings.Command{}, false
	}
	return servers.Registered()
}

// Package doctor checks how sledmesh is installed in the coding agents on this machine, and says
// how to mend what is wrong. It only reads.
package doctor

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/hook"
	"github.com/sledmesh/sledmesh/internal/agent/settings"
)

// The statuses of a finding.
const (
	OK   = "ok"
	Warn = "warn"
	Fail = "fail"
)

// Finding is one line of a report.
type Finding struct {
	Check string `json:"check"`
	// Agent is the agent that the finding is about, or "".
	Agent  string `json:"agent"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
}

// Report is a list of findings.
type Report []Finding

// Add appends a finding. The format and its arguments make its detail.
func (r *Report) Add(status, check, remedy, format string, args ...any) {
	*r = append(*r, Finding{Check: check, Status: status, Detail: fmt.Sprintf(format, args...), Remedy: remedy})
}

// Failed reports whether any check failed.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r, func(f Finding) bool { return f.Status == Fail })
}

// CheckAgents looks at the user's settings and at a project's. It says nothing of an agent that is not there.
func CheckAgents(project string) Report {
	var all Report
	for _, a := range agent.All {
		c := checker{agent: a, install: fmt.Sprintf(`run "sledctl hook install %s"`, a.Name)}
		c.check(project)
		for _, f := range c.report {
			f.Agent = a.Name
			all = append(all, f)
		}
	}
	if len(all) == 0 {
		all.Add(Warn, "hooks", `if you use one, run "sledctl setup"`,
			"missing: no coding agent was found on this machine")
	}
	return all
}

// checker checks one agent.
type checker struct {
	agent agent.Agent
	// install is the remedy for most problems.
	install string
	report  Report
}

// installedHook is a hook and the file that holds it.
type installedHook struct {
	settings.Entry
	file string
}

func (c *checker) check(project string) {
	hooks := c.readHooks(project)
	if len(hooks) == 0 && !c.agent.Present() {
		return
	}
	// The MCP server is optional, so a list of servers that cannot be read counts as one without it.
	var server settings.Command
	hasServer := false
	if servers, err := settings.ReadServers(c.agent); err == nil {
		server, hasServer = servers.Registered()
	}
	c.checkEvents(hooks)
	if len(hooks) > 0 { // Without a hook to run, a failure would never clear.
		c.checkHistory(hooks)
	}
	if hasServer && isGone(server.Program) {
		c.report.Add(Fail, "mcp", `run "sledctl setup"`, "the server is %s, which is not there", server.Program)
	}
}

// readHooks reports the files that cannot be read and the programs that are gone.
func (c *checker) readHooks(project string) []installedHook {
	var hooks []installedHook
	for _, file := range c.agent.HookFiles(project) {
		read, err := settings.ReadHooks(c.agent, file)
		if err != nil {
			c.report.Add(Fail, "hooks", "mend the file; then "+c.install, "%v", err)
			continue
		}
		for _, e := range read.Entries() {
			gone := missingProgram(e.Command)
			told := slices.ContainsFunc(hooks, func(h installedHook) bool { return missingProgram(h.Command) == gone })
			if gone != "" && !told {
				c.report.Add(Fail, "hooks", c.install, "%s runs %s, which is not there", file, gone)
			}
			hooks = append(hooks, installedHook{e, file})
		}
	}
	return hooks
}

// missingProgram returns a program that a hook needs and that is gone, or "".
func missingProgram(c settings.Command) string {
	switch {
	case c.Sledhook != "" && isGone(c.Sledhook):
		return c.Sledhook
	case isGone(c.Program) && (c.Sledhook == "" || isGone("sledctl")): // sledhook also looks on PATH
		return c.Program
	}
	return ""
}

func isGone(program string) bool {
	_, err := exec.LookPath(program)
	return err != nil && !strings.ContainsAny(program, "$~") // Only a shell can tell what those mean.
}

func (c *checker) checkEvents(hooks []installedHook) {
	var missing, doubled []string
	for _, event := range c.agent.Events.Hooked(true) {
		var scopes []string
		for _, h := range hooks {
			if h.Event == event && !h.Waiter {
				scopes = append(scopes, h.Flag("--scope"))
			}
		}
		slices.Sort(scopes)
		if len(scopes) == 0 && event != c.agent.Events.MidTurn {
			missing = append(missing, event)
		} else if len(slices.Compact(scopes)) < len(scopes) { // Hooks with different scopes each have a use.
			doubled = append(doubled, event)
		}
	}
	if len(missing) > 0 {
		c.report.Add(Warn, "hooks", c.install, "missing: %s", strings.Join(missing, ", "))
	}
	if len(doubled) > 0 {
		remedy := fmt.Sprintf(`run "sledctl hook uninstall %s --level project", or within one file, %s`,
			c.agent.Name, c.install)
		c.report.Add(Warn, "hooks", remedy, "doubled: %s, in %s", strings.Join(doubled, ", "), filesOf(hooks))
	}
}

func filesOf(hooks []installedHook) string {
	var files []string
	for _, h := range hooks {
		files = append(files, h.file)
	}
	return strings.Join(slices.Compact(files), " and ")
}

func (c *checker) checkHistory(hooks []installedHook) {
	stamp := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	h := hook.HistoryOf(c.agent)
	failure := fmt.Sprintf("last failure, at %s: %s", stamp(h.LastFailure), h.Failure)
	switch {
	case h.LastFailure.After(h.LastSuccess):
		c.report.Add(Fail, "hooks", "mend that; this clears when the hook next works", "%s", failure)
	case len(c.report) > 0: // Another problem has been reported, so there is no all-clear.
	case h.LastSuccess.IsZero():
		c.report.Add(Warn, "hooks", c.agent.AfterInstall, "installed in %s, and have not run yet", filesOf(hooks))
	case h.Failure != "":
		c.report.Add(OK, "hooks", "", "in %s; last ran at %s; %s", filesOf(hooks), stamp(h.LastSuccess), failure)
	default:
		c.report.Add(OK, "hooks", "", "in %s; last ran at %s", filesOf(hooks), stamp(h.LastSuccess))
	}
}

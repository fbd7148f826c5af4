// Package hook connects coding agents to sledmesh: it edits their settings, and
// answers their hook calls with what their session has not been told.
//
// A hook never fails or delays a prompt. It prints before it commits, so a fault
// can repeat an event, and says so once to the person when it cannot work.
package hook

import (
	"os"
	"path/filepath"
	"slices"
)

// Agent is one program's hook contract.
type Agent struct {
	Name, Title string
	// MaxBytes is the largest budget that, with the lines around it, stays under the agent's cap.
	MaxBytes int
	// AfterInstall is what the person has to do before new hooks run.
	AfterInstall string

	promptEvent, midTurnEvent string
	timeout                   int // five seconds, in the agent's unit
	dir, file                 string
	// One variable can move the user's settings: it names dir, or the home that holds dir.
	dirVariable, homeVariable string
	// The agent sets one of these for the programs that it starts: its session's id, or else just a sign.
	sessionVariable, signVariable string
}

const startEvent = "SessionStart"

// Agents are the programs supported.
var Agents = []Agent{
	{
		Name: "claude", Title: "Claude Code", MaxBytes: 9000, AfterInstall: "Start a new Claude Code session to use them.",
		promptEvent: "UserPromptSubmit", midTurnEvent: "PostToolBatch", timeout: 5,
		dir: ".claude", file: "settings.json", dirVariable: "CLAUDE_CONFIG_DIR", sessionVariable: "CLAUDE_CODE_SESSION_ID",
	},
	{
		Name: "codex", Title: "Codex", MaxBytes: 5000, AfterInstall: "Codex skips them until you trust them: run /hooks in it.",
		promptEvent: "UserPromptSubmit", midTurnEvent: "PostToolUse", timeout: 5,
		dir: ".codex", file: "hooks.json", dirVariable: "CODEX_HOME", sessionVariable: "CODEX_THREAD_ID",
	},
	{
		Name: "gemini", Title: "Gemini CLI", MaxBytes: 9000, AfterInstall: "Start a new Gemini CLI session to use them.",
		promptEvent: "BeforeAgent", midTurnEvent: "AfterTool", timeout: 5000,
		dir: ".gemini", file: "settings.json", homeVariable: "GEMINI_CLI_HOME", signVariable: "GEMINI_CLI",
	},
}

// Named returns the agent with a name.
func Named(name string) (Agent, bool) {
	if i := slices.IndexFunc(Agents, func(a Agent) bool { return a.Name == name }); i >= 0 {
		return Agents[i], true
	}
	return Agent{}, false
}

// Events returns the events to hook. Text added in mid-turn breaks the prompt cache, so that is a choice.
func (a Agent) Events(midTurn bool) []string {
	if midTurn {
		return []string{startEvent, a.promptEvent, a.midTurnEvent}
	}
	return []string{startEvent, a.promptEvent}
}

// UserSettings returns the file that holds the hooks for all of the user's projects.
func (a Agent) UserSettings() (string, error) {
	if dir := os.Getenv(a.dirVariable); dir != "" {
		return filepath.Join(dir, a.file), nil
	}
	if home := os.Getenv(a.homeVariable); home != "" {
		return a.ProjectSettings(home), nil
	}
	home, err := os.UserHomeDir()
	return a.ProjectSettings(home), err
}

// ProjectSettings returns the file that holds the hooks for one project.
func (a Agent) ProjectSettings(project string) string { return filepath.Join(project, a.dir, a.file) }

// AllSettings returns every file, there or not, whose hooks the agent runs in a project.
func (a Agent) AllSettings(project string) []string {
	files := []string{a.ProjectSettings(project)}
	if a.Name == "claude" {
		files = append(files, filepath.Join(project, a.dir, "settings.local.json"))
	}
	if user, err := a.UserSettings(); err == nil && !slices.Contains(files, user) {
		files = append([]string{user}, files...)
	}
	return files
}

// CallingSession returns the session of the agent that started this process, or "".
// An agent started from another's shell inherits its variables, and nothing says which
// is the inner one. A wrong guess would hide an event from the other, so then it is "".
func CallingSession() (session string) {
	agents := 0
	for _, a := range Agents {
		if id := os.Getenv(a.sessionVariable); id != "" || os.Getenv(a.signVariable) != "" {
			session = id
			agents++
		}
	}
	if agents > 1 {
		return ""
	}
	return session
}

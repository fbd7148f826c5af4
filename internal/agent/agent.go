// Package agent describes the coding agents that sledmesh works with: where each keeps its
// settings, which hook events it has, and how it names its sessions.
//
// The packages below it run beside an agent: in sledctl, sledhook, or the node that answers
// sledhook. They are pure Go. The tests in
// e2e/agents check these descriptions against the real programs.
package agent

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// The names by which commands refer to the agents. Each is also the name of the agent's program.
const (
	Claude   = "claude"
	Codex    = "codex"
	Gemini   = "gemini"
	Opencode = "opencode"
	Copilot  = "copilot"
)

// ServerName is the name under which an agent knows sledmesh's MCP server.
const ServerName = "sledmesh"

// SessionArgument is the argument that a hook adds to a call of an MCP tool, to say which
// session makes the call. It is in no tool's schema, so a model is not asked for it.
const SessionArgument = "sledmesh_session"

// Agent describes one coding agent.
type Agent struct {
	Name, Title string
	Events      Events
	// MaxBytes is the largest budget that, with the lines around it, stays under the agent's cap.
	MaxBytes int
	// HookTimeout is five seconds, in the unit that the agent's settings use.
	HookTimeout int
	// ToolPrefix starts the names that the agent gives to sledmesh's MCP tools, if a hook must name their caller.
	ToolPrefix string
	// EditTools are the tools that change files, as the agent names them to a hook.
	EditTools []string
	// Waking is how mail can start a turn.
	Waking Waking
	// AfterInstall is what the person has to do before new hooks run.
	AfterInstall string

	// userDir is the folder of the user's settings, under the home directory, and projectDir is
	// that of a project's. The hooks are in hookFile in each.
	userDir, projectDir, hookFile string
	// dirVariable, if it is set, replaces the user's folder. parentVariable replaces its parent.
	dirVariable, parentVariable string
	// The agent sets sessionVariable to its session's id for the commands that it runs.
	// signVariable shows that a command runs under the agent, even if the id is not known.
	sessionVariable, signVariable string
}

// Waking is a way to start a turn for mail.
type Waking int

const (
	// ByExtending can only continue a turn as it ends, so it does not reach an agent that is already idle.
	ByExtending Waking = iota
	// ByExit has the agent run a waiter in the background, and start a turn when that exits with status 2.
	ByExit
	// ByQueue has a detached waiter run "codex queue".
	ByQueue
)

// Events holds an agent's names for the moments at which sledmesh hooks it. A moment that is not
// hooked has no name.
type Events struct {
	// Start is when a conversation begins or resumes, or has been cleared or compacted.
	Start string
	// Prompt is when the person has submitted a prompt.
	Prompt string
	// Compact is when the conversation is about to be compacted.
	Compact string
	// BeforeTool is when a tool is about to be called.
	BeforeTool string
	// AfterEdit is when a file has been edited. It is hooked if the agent takes no warning before that.
	AfterEdit string
	// MidTurn is when a tool call has finished.
	MidTurn string
	// Stop is when a turn has ended.
	Stop string
	// End is when the conversation has been closed.
	End string
}

// All lists the supported agents.
var All = []Agent{
	{
		Name: Claude, Title: "Claude Code", MaxBytes: 9000, HookTimeout: 5,
		Events: Events{
			Start: "SessionStart", Prompt: "UserPromptSubmit", BeforeTool: "PreToolUse", MidTurn: "PostToolBatch",
			Stop: "Stop", End: "SessionEnd",
		},
		ToolPrefix: "mcp__sledmesh__", EditTools: []string{"Edit", "MultiEdit", "Write", "NotebookEdit"},
		Waking:       ByExit,
		AfterInstall: "Start a new Claude Code session to use them.",
		userDir:      ".claude", projectDir: ".claude", hookFile: "settings.json", dirVariable: "CLAUDE_CONFIG_DIR",
		sessionVariable: "CLAUDE_CODE_SESSION_ID",
	},
	{
		Name: Codex, Title: "Codex", MaxBytes: 5000, HookTimeout: 5,
		Events: Events{
			Start: "SessionStart", Prompt: "UserPromptSubmit", BeforeTool: "PreToolUse", MidTurn: "PostToolUse",
			Stop: "Stop", End: "SessionEnd",
		},
		// Codex names the session in each MCP call, so it needs no ToolPrefix.
		EditTools: []string{"apply_patch"}, Waking: ByQueue,
		AfterInstall: "Codex skips them until you trust them: run /hooks in it.",
		userDir:      ".codex", projectDir: ".codex", hookFile: "hooks.json", dirVariable: "CODEX_HOME",
		sessionVariable: "CODEX_THREAD_ID",
	},
	{
		Name: Gemini, Title: "Gemini CLI", MaxBytes: 9000, HookTimeout: 5000,
		// A subagent's tool calls come with its parent's id, so a mid-turn hook would give it the parent's events.
		Events: Events{
			Start: "SessionStart", Prompt: "BeforeAgent", BeforeTool: "BeforeTool", AfterEdit: "AfterTool",
			Stop: "AfterAgent", End: "SessionEnd",
		},
		ToolPrefix: "mcp_sledmesh_", EditTools: []string{"write_file", "replace"},
		AfterInstall: "Start a new Gemini CLI session, in a folder that it trusts, to use them.",
		userDir:      ".gemini", projectDir: ".gemini", hookFile: "settings.json", parentVariable: "GEMINI_CLI_HOME",
		signVariable: "GEMINI_CLI",
	},
	{
		Name: Opencode, Title: "opencode", MaxBytes: 9000,
		// opencode has plugins and no hooks. These are the names that sledmesh's plugin sends.
		Events: Events{
			Prompt: "chat.message", Compact: "experimental.session.compacting",
			BeforeTool: "tool.execute.before", MidTurn: "tool.execute.after",
			Stop: "session.idle", End: "session.deleted",
		},
		ToolPrefix: "sledmesh_", EditTools: []string{"edit", "write", "apply_patch"}, Waking: ByExit,
		AfterInstall: "Restart opencode to use them.",
		userDir:      ".config/opencode", projectDir: ".opencode", hookFile: "plugins/sledmesh.js",
		parentVariable:  "XDG_CONFIG_HOME",
		sessionVariable: "SLEDMESH_OPENCODE_SESSION", signVariable: "OPENCODE",
	},
	{
		Name: Copilot, Title: "Copilot CLI", MaxBytes: 9000, HookTimeout: 5,
		// With these spellings Copilot sends the same input as Claude Code. Its start event is of no
		// use, because it drops that event's text when the conversation is resumed or compacted.
		Events: Events{
			Prompt: "UserPromptSubmit", Compact: "PreCompact", BeforeTool: "PreToolUse", MidTurn: "PostToolUse",
			Stop: "Stop", End: "SessionEnd",
		},
		ToolPrefix: "sledmesh-", EditTools: []string{"Edit", "Write"},
		AfterInstall: "Start a new Copilot CLI session to use them.",
		userDir:      ".copilot", projectDir: ".github", hookFile: "hooks/sledmesh.json", dirVariable: "COPILOT_HOME",
		sessionVariable: "COPILOT_AGENT_SESSION_ID",
	},
}

// Named returns the agent with a name.
func Named(name string) (Agent, bool) {
	if i := slices.IndexFunc(All, func(a Agent) bool { return a.Name == name }); i >= 0 {
		return All[i], true
	}
	return Agent{}, false
}

// Names returns the agents' names, with commas.
func Names() string {
	var names []string
	for _, a := range All {
		names = append(names, a.Name)
	}
	return strings.Join(names, ",")
}

// Hooked returns the events to hook. Text added in mid-turn can break the prompt cache, so that is a choice.
func (e Events) Hooked(midTurn bool) []string {
	events := []string{e.Start, e.Prompt, e.Compact, e.BeforeTool, e.AfterEdit, e.Stop, e.End}
	if midTurn {
		events = append(events, e.MidTurn)
	}
	return slices.DeleteFunc(events, func(name string) bool { return name == "" })
}

// UserDir returns the folder of the user's settings.
func (a Agent) UserDir() (string, error) {
	if dir := os.Getenv(a.dirVariable); dir != "" {
		return dir, nil
	}
	if parent := os.Getenv(a.parentVariable); parent != "" {
		return filepath.Join(parent, filepath.Base(a.userDir)), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, a.userDir), err
}

// Present reports whether the agent seems to be on this machine: its program is on PATH, or
// the user has settings for it.
func (a Agent) Present() bool {
	if _, err := exec.LookPath(a.Name); err == nil {
		return true
	}
	dir, err := a.UserDir()
	if err == nil {
		_, err = os.Stat(dir)
	}
	return err == nil
}

// UserHookFile returns the file that holds the hooks for all of the user's projects.
func (a Agent) UserHookFile() (string, error) {
	dir, err := a.UserDir()
	return filepath.Join(dir, a.hookFile), err
}

// ProjectHookFile returns the file that holds the hooks for one project.
func (a Agent) ProjectHookFile(project string) string {
	return filepath.Join(project, a.projectDir, a.hookFile)
}

// HookFiles returns every file that may hold sledmesh's hooks for a project, whether it exists or not.
func (a Agent) HookFiles(project string) []string {
	files := []string{a.ProjectHookFile(project)}
	if a.Name == Claude {
		files = append(files, filepath.Join(project, a.projectDir, "settings.local.json"))
	}
	if user, err := a.UserHookFile(); err == nil && !slices.Contains(files, user) {
		files = append([]string{user}, files...)
	}
	return files
}

// ServerFiles returns the files that may list the user's MCP servers. A new server goes in the first.
func (a Agent) ServerFiles() ([]string, error) {
	dir, err := a.UserDir()
	names := []string{a.hookFile}
	switch a.Name {
	case Claude:
		// This file is beside the folder, unless a variable has moved the folder.
		dir = cmp.Or(os.Getenv(a.dirVariable), filepath.Dir(dir))
		names = []string{".claude.json"}
	case Codex:
		names = []string{"config.toml"}
	case Copilot:
		names = []string{"mcp-config.json"}
	case Opencode:
		names = []string{"opencode.json"}
		if _, err := os.Lstat(filepath.Join(dir, "opencode.jsonc")); err == nil {
			names = []string{"opencode.jsonc", "opencode.json"}
		}
	}
	var files []string
	for _, name := range names {
		files = append(files, filepath.Join(dir, name))
	}
	return files, err
}

// Session returns the sledmesh session of a conversation, or of one of its subagents.
// The subagent's id may be empty or the conversation's own, and then there is none.
func Session(conversation, subagent string) string {
	if subagent == "" || subagent == conversation {
		return conversation
	}
	return conversation + "/" + subagent
}

// Conversation returns the conversation of a session that Session made. Presence, claims and mail are
// the conversation's, so a subagent acts for its parent in them.
func Conversation(session string) string {
	conversation, _, _ := strings.Cut(session, "/")
	return conversation
}

// CallingSession returns the session of the agent that started this process, or "".
//
// An agent that is started from another's shell inherits its variables, and nothing says which is
// the inner one. A wrong guess would hide an event from the other agent, so then the answer is "".
func CallingSession() string {
	var callers []Agent
	for _, a := range All {
		if os.Getenv(a.sessionVariable) != "" || os.Getenv(a.signVariable) != "" {
			callers = append(callers, a)
		}
	}
	if len(callers) != 1 {
		return ""
	}
	id := os.Getenv(callers[0].sessionVariable)
	if root := os.Getenv("CODEX_SESSION_ID"); callers[0].Name == Codex && root != "" {
		return Session(root, id) // In a subagent, the thread is the subagent's own.
	}
	return id
}

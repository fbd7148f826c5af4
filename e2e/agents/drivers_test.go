//go:build linux

package agents

import (
	"fmt"
	"os"
	"path/filepath"
)

// driver knows how to run one agent against the mock model, and what its model says to use its tools.
type driver struct {
	name string
	// configure points the agent at the mock model, and switches off what would call the internet.
	configure func(*machine)
	// headless holds the arguments that come before a prompt, for a run without a terminal.
	headless []string
	// resume holds the arguments that come before a conversation's id, to continue it in a terminal.
	resume []string
	// compact and clear are the agent's commands for those two things.
	compact, clear slashCommand

	callMCP  func(tool string, args object) reply
	runShell func(command string) reply
	// writeFile makes a file with the agent's own tool for that.
	writeFile func(path string) reply
	// delegate starts a subagent.
	delegate func(task string) reply
}

// slashCommand is what a person types, and what the screen shows when the agent has done it.
// With no such text, it is done when the conversation has left the screen.
type slashCommand struct{ typed, done string }

var claudeFlags = []string{
	"--model", "claude-sonnet-4-6", "--allowedTools", "Bash,Agent,Write,mcp__sledmesh", "--permission-mode", "dontAsk",
}

var claude = driver{
	name: "claude",
	configure: func(m *machine) {
		m.setenv("ANTHROPIC_BASE_URL="+m.model.url, "ANTHROPIC_AUTH_TOKEN=dummy",
			"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_UPDATES=1", "CLAUDE_CODE_DISABLE_TERMINAL_TITLE=1",
			"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1", "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION=false",
			"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS=1")
		m.write(".claude.json", encode(object{
			"hasCompletedOnboarding": true, "projects": object{m.project: object{"hasTrustDialogAccepted": true}},
		}))
	},
	headless:  append(claudeFlags, "-p"),
	resume:    append(claudeFlags, "--resume"),
	compact:   slashCommand{"/compact", "Compacted"},
	clear:     slashCommand{typed: "/clear"},
	callMCP:   func(tool string, args object) reply { return reply{tool: "mcp__sledmesh__" + tool, args: args} },
	runShell:  func(command string) reply { return reply{tool: "Bash", args: object{"command": command}} },
	writeFile: func(path string) reply { return reply{tool: "Write", args: object{"file_path": path, "content": "x"}} },
	delegate: func(task string) reply {
		return reply{tool: "Agent", args: object{"description": "Help", "prompt": task, "subagent_type": "general-purpose"}}
	},
}

const codexConfig = `model = "gpt-5.5"
model_provider = "mock"
check_for_update_on_startup = false
approval_policy = "never"
sandbox_mode = "danger-full-access"

[model_providers.mock]
name = "Mock"
base_url = "%s/v1"
env_key = "DUMMY_KEY"
wire_api = "responses"

[notice.model_migrations]
"gpt-5.5" = "gpt-6-sol"

[analytics]
enabled = false

[features]
daemon_auto_start = false
plugins = false
apps = false

[projects.%q]
trust_level = "trusted"
`

// A person trusts new hooks with /hooks. This flag stands in for that.
const codexTrustsHooks = "--dangerously-bypass-hook-trust"

var codex = driver{
	name: "codex",
	configure: func(m *machine) {
		m.setenv("DUMMY_KEY=dummy")
		m.write(".codex/config.toml", fmt.Sprintf(codexConfig, m.model.url, m.project))
	},
	headless: []string{"exec", codexTrustsHooks, "--skip-git-repo-check"},
	resume:   []string{"resume", codexTrustsHooks},
	compact:  slashCommand{"/compact", "compacted"},
	clear:    slashCommand{typed: "/clear"},
	callMCP: func(tool string, args object) reply {
		return reply{namespace: "mcp__sledmesh", tool: tool, args: args}
	},
	runShell: func(command string) reply { return reply{tool: "exec_command", args: object{"cmd": command}} },
	writeFile: func(path string) reply {
		return reply{tool: "apply_patch", input: "*** Begin Patch\n*** Add File: " + path + "\n+x\n*** End Patch\n"}
	},
	delegate: func(task string) reply {
		return reply{namespace: "multi_agent_v1", tool: "spawn_agent", args: object{"message": task}}
	},
}

var geminiFlags = []string{"-m", "gemini-2.5-flash", "--approval-mode=yolo"}

var gemini = driver{
	name: "gemini",
	configure: func(m *machine) {
		m.setenv("GEMINI_API_KEY=dummy", "GOOGLE_GEMINI_BASE_URL="+m.model.url, "GEMINI_CLI_TRUST_WORKSPACE=true",
			"GEMINI_CLI_NO_RELAUNCH=true")
		m.write(".gemini/settings.json", encode(object{
			"security": object{"auth": object{"selectedType": "gemini-api-key"}},
			"general":  object{"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
			"privacy":  object{"usageStatisticsEnabled": false},
		}))
	},
	headless: append(geminiFlags, "-p"),
	resume:   append(geminiFlags, "--resume"),
	compact:  slashCommand{"/compress", "compressed from"},
	clear:    slashCommand{typed: "/clear"},
	callMCP: func(tool string, args object) reply {
		args["wait_for_previous"] = true // Gemini CLI offers this argument to the model, and passes it on.
		return reply{tool: "mcp_sledmesh_" + tool, args: args}
	},
	runShell: func(command string) reply { return reply{tool: "run_shell_command", args: object{"command": command}} },
	writeFile: func(path string) reply {
		return reply{tool: "write_file", args: object{"file_path": path, "content": "x"}}
	},
	delegate: func(task string) reply {
		return reply{tool: "invoke_agent", args: object{"agent_name": "generalist", "prompt": task}}
	},
}

var opencode = driver{
	name: "opencode",
	configure: func(m *machine) {
		m.setenv("OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_MODELS_FETCH=1")
		m.write(".config/opencode/opencode.json", encode(object{
			"model": "mock/m", "permission": "allow",
			"provider": object{"mock": object{
				"npm":     "@ai-sdk/openai-compatible",
				"options": object{"baseURL": m.model.url + "/v1", "apiKey": "dummy"},
				"models":  object{"m": object{"tool_call": true, "limit": object{"context": 200_000, "output": 4000}}},
			}},
		}))
		// opencode downloads its plugin library into this folder unless it finds it there.
		for _, name := range []string{"node_modules", "package.json", "package-lock.json"} {
			err := os.Symlink(filepath.Join(m.installed, name), filepath.Join(m.home, ".config/opencode", name))
			if err != nil {
				m.Fatal(err)
			}
		}
	},
	headless: []string{"run"},
	resume:   []string{"--session"},
	compact:  slashCommand{"/compact", "Compaction"},
	clear:    slashCommand{typed: "/new"},
	callMCP:  func(tool string, args object) reply { return reply{tool: "sledmesh_" + tool, args: args} },
	runShell: func(command string) reply {
		return reply{tool: "bash", args: object{"command": command, "description": "Run it"}}
	},
	writeFile: func(path string) reply { return reply{tool: "write", args: object{"filePath": path, "content": "x"}} },
	delegate: func(task string) reply {
		return reply{tool: "task", args: object{"description": "Help", "prompt": task, "subagent_type": "general"}}
	},
}

var copilotFlags = []string{"--allow-all", "--no-ask-user"}

var copilot = driver{
	name: "copilot",
	configure: func(m *machine) {
		m.setenv("COPILOT_PROVIDER_BASE_URL="+m.model.url+"/v1", "COPILOT_PROVIDER_API_KEY=dummy", "COPILOT_MODEL=gpt-4.1",
			"COPILOT_OFFLINE=true", "COPILOT_AUTO_UPDATE=false")
		m.write(".copilot/config.json", encode(object{"trustedFolders": []string{m.project}}))
	},
	headless: append(copilotFlags, "-p"),
	resume:   append(copilotFlags, "--resume"),
	compact:  slashCommand{"/compact", "Compaction completed"},
	clear:    slashCommand{typed: "/clear"},
	callMCP:  func(tool string, args object) reply { return reply{tool: "sledmesh-" + tool, args: args} },
	runShell: func(command string) reply {
		return reply{tool: "bash", args: object{"command": command, "description": "Run it"}}
	},
	writeFile: func(path string) reply { return reply{tool: "create", args: object{"path": path, "file_text": "x"}} },
	delegate: func(task string) reply {
		return reply{tool: "task", args: object{
			"name": "helper", "description": "Help", "prompt": task, "agent_type": "general-purpose", "mode": "sync",
		}}
	},
}

//go:build unix

package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// tree describes everything under a folder.
func tree(dir string) (text string) {
	check(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		text += fmt.Sprintf("%s %q\n", strings.TrimPrefix(path, dir), data)
		return err
	}))
	return text
}

func writeUnder(dir, name, text string) string {
	path := filepath.Join(dir, name)
	check(os.MkdirAll(filepath.Dir(path), 0o700))
	check(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestSetupProvesEachAgentAndUndoLeavesTheHomeAsItWas(t *testing.T) {
	home := newHome(t)
	c, _ := alone(t)
	token := strings.TrimSpace(c.ok("token", "create", "--role", "admin"))
	t.Setenv("SLEDMESH_TOKEN", token)
	writeUnder(home, ".codex/config.toml", "# mine\nmodel = \"x\"\n")
	writeUnder(home, ".gemini/settings.json", "{\n  // mine\n  \"a\": 1\n}\n")
	check(os.Mkdir(filepath.Join(home, ".claude"), 0o700))
	for _, program := range []string{"opencode", "copilot"} {
		check(os.Symlink("/bin/sh", filepath.Join(os.Getenv("PATH"), program)))
	}
	before := tree(home)

	report := c.ok("setup", "--yes", "--json")
	equal(t, gjson.Get(report, `checks.#(status=="ok")#.agent`).Raw, `["claude","codex","gemini","opencode","copilot"]`)
	equal(t, strings.Count(c.ok("export"), "\n"), 1)
	lacks(t, c.ok("session", "list")+c.ok("agents"), "setup-")
	equal(t, gjson.Get(c.ok("--json", "agents"), "agents.#").Int(), 0)
	equal(t, strings.Count(tree(home), token), 1)
	equal(t, strings.Count(c.troubles(), "have not run yet"), 5)
	has(t, c.ok("setup"), "up to date")

	c.told(prompt)
	has(t, c.given("y\n").ok("setup", "--undo"), "remove the hooks", "remove the token", "taken out")
	equal(t, strings.ReplaceAll(tree(home), "/.cache \"\"\n", ""), before)
	has(t, c.ok("setup", "--undo"), "nothing to take out")
	equal(t, c.ok("setup", "--undo", "--json"), `{"checks":[]}`+"\n")
}

func TestSetupChangesNothingWithoutAYesOrANode(t *testing.T) {
	home := newHome(t)
	c, _ := alone(t)
	has(t, c.fails("setup", "--yes"), "found no coding agent")
	has(t, c.fails("setup", "--yes", "cursor"), `"cursor" is not an agent`)
	has(t, ctl{t: t, addr: deadAddr}.fails("setup", "--yes", "claude"), deadAddr, "nothing was changed")
	for answer, want := range map[string]string{"": "--yes", "\n": "nothing was changed", "what\nNo\r\n": "nothing was changed"} {
		r := c.given(answer).try("setup", "claude")
		equal(t, r.code, 1)
		has(t, r.out, filepath.Join(home, ".claude.json"), "hook claude --addr="+c.addr)
		has(t, r.err, want)
	}
	equal(t, len(must(os.ReadDir(home))), 0)
}

func TestSetupLeavesWhatItCannotEditAndDoesTheRest(t *testing.T) {
	home := newHome(t)
	c, _ := alone(t)
	untouched := map[string]string{
		".claude/settings.json":    `{"a": `,
		".codex/config.toml":       "mcp_servers = { other = { command = \"x\" } }\n",
		".copilot/mcp-config.json": `{"mcpServers":{"sledmesh":{"command":"another"}}}`,
		".gemini/settings.json":    `{"mcpServers":[],"hooks":{"BeforeAgent":[{"hooks":[{"command":"X=1 sledctl hook gemini"}]}]}}`,
	}
	for name, text := range untouched {
		writeUnder(home, name, text)
	}
	r := c.try("setup", "--yes")
	equal(t, r.code, 1)
	has(t, r.out, "not valid JSON", "[mcp_servers.NAME] tables", "does not run", "written by hand", "ok    codex event")
	for name, text := range untouched {
		equal(t, string(must(os.ReadFile(filepath.Join(home, name)))), text)
	}
}

func TestSetupKeepsThePersonsChoices(t *testing.T) {
	home := newHome(t)
	c, _ := alone(t)
	c.ok("hook", "install", "claude", "--scope", "project:web", "--mid-turn", "--guard=deny", "--wake", "--max-wakes=3")
	hooks := tree(filepath.Join(home, ".claude"))
	servers := writeUnder(home, ".claude.json",
		`{"mcpServers":{"sledmesh":{"command":"sledctl","args":["mcp","--project","web","--addr","old:1"],"env":{"A":"b"}}}}`)
	c.ok("setup", "--yes")
	equal(t, tree(filepath.Join(home, ".claude")), hooks)
	equal(t, gjson.GetBytes(must(os.ReadFile(servers)), "mcpServers.sledmesh.[args,env]|@ugly").Raw,
		`[["mcp","--addr=`+c.addr+`","--project=web"],{"A":"b"}]`)
}

func TestSetupFailsWhenNoEventGetsThrough(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	admin := strings.TrimSpace(c.ok("token", "create", "--role", "admin"))
	reader := c.ok("--token", admin, "token", "create", "--role", "read")
	r := c.try("setup", "--yes", "codex", "--token", reader)
	equal(t, r.code, 1)
	has(t, r.out, "fail  codex event  could not log an event")
}

func TestUndoFindsOpencodesServerAfterItsOtherSettingsFileAppears(t *testing.T) {
	home := newHome(t)
	c, _ := alone(t)
	c.ok("setup", "--yes", "opencode")
	writeUnder(home, ".config/opencode/opencode.jsonc", "{}")
	has(t, c.ok("setup", "--yes", "opencode"), "up to date")
	c.ok("setup", "--yes", "--undo")
	lacks(t, tree(home), "sledmesh")
}

func TestSetupWithOnlyATokenKeepsTheHooksNode(t *testing.T) {
	home := newHome(t)
	c, _ := alone(t)
	c.ok("hook", "install", "claude", "--scope", "project:web")
	t.Setenv("SLEDMESH_TOKEN", strings.TrimSpace(c.ok("token", "create", "--role", "admin")))
	noAddr := ctl{t: t}
	has(t, noAddr.ok("setup", "--yes"), "its hook gave it back")
	has(t, tree(filepath.Join(home, ".claude")), "--addr="+c.addr, "--token-file=", "--scope=all; project:web")
	has(t, noAddr.ok("setup", "--yes"), "up to date")
}

func TestSetupDoesNotReplaceAnotherNodesToken(t *testing.T) {
	home := newHome(t)
	first, _ := alone(t)
	second, _ := alone(t)
	firstToken := strings.TrimSpace(first.ok("token", "create", "--role", "admin"))
	secondToken := strings.TrimSpace(second.ok("token", "create", "--role", "admin"))
	secondFile := writeUnder(t.TempDir(), "token", secondToken)
	first.ok("setup", "--yes", "claude", "--token", firstToken)
	before := tree(home)

	has(t, second.fails("setup", "--yes", "codex", "--token", secondToken), "Claude Code", first.addr)
	has(t, ctl{t: t}.fails("setup", "--yes", "--token", secondToken), "Claude Code", first.addr)
	has(t, ctl{t: t}.fails("setup", "--yes", "--token-file", secondFile), "Claude Code", first.addr)
	equal(t, tree(home), before)

	second.ok("setup", "--yes", "codex", "--token-file", secondFile)
	second.ok("setup", "--yes", "--token", secondToken)
}

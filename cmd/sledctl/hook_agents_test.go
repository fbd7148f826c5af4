//go:build unix

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// hookInput is an agent's input for an event of the conversation "s". more holds further fields.
func hookInput(event, more string) string {
	return fmt.Sprintf(`{"session_id":"s","hook_event_name":%q%s}`, event, more)
}

func TestGeminiIsToldOnlyBeforeAPrompt(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	call := func(event, more string) string { return c.given(hookInput(event, more)).ok("hook", "gemini") }
	c.ok("log", "x", "--to", "qa", "--note", "see @notes.txt")
	equal(t, call("SessionStart", `,"source":"startup"`), "")
	has(t, call("BeforeAgent", ""), "alpha x")

	equal(t, call("SessionStart", `,"source":"clear"`), "")
	has(t, call("BeforeAgent", ""), "alpha x")

	// Earlier releases installed this hook, and a subagent runs it with its parent's id.
	c.ok("log", "y", "--to", "qa")
	equal(t, call("AfterTool", ""), "")
	has(t, call("BeforeAgent", ""), "alpha y")
	equal(t, call("BeforeAgent", ""), "")
}

func TestGeminiGetsTheStagesAgainOnlyWhenItsTranscriptDropsEvents(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	n.Log("x")
	var records string
	callAfter := func(record string) string {
		records += record
		check(os.WriteFile("chat.jsonl", []byte(records), 0o600))
		out := c.given(hookInput("BeforeAgent", `,"transcript_path":"chat.jsonl"`)).ok("hook", "gemini")
		return gjson.Get(out, "hookSpecificOutput.additionalContext").Str
	}
	stages := callAfter("")
	has(t, stages, "alpha x")
	equal(t, callAfter(fmt.Sprintf(`{"id":"ours","content":[{"text":%q}]}`+"\n", "<hook_context>"+stages)), "")
	equal(t, callAfter(`{"$patch":{"removeIds":["tool-result"]}}`+"\n"), "")
	equal(t, callAfter(`{"$patch":{"removeIds":["a",`), "")
	equal(t, callAfter(`"ours"]}}`+"\n"), stages)
	equal(t, callAfter(""), "")
	equal(t, callAfter(`{"$rewindTo":"a"}`+"\n"), stages)
}

func TestACodexSubagentLogsUnderItsOwnSession(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	parent := c.given(hookInput("PostToolUse", ""))
	child := c.given(hookInput("PostToolUse", `,"agent_id":"child"`))
	equal(t, parent.ok("hook", "codex")+child.ok("hook", "codex"), "")
	t.Setenv("CODEX_SESSION_ID", "s")
	t.Setenv("CODEX_THREAD_ID", "child")
	c.ok("log", "childs", "--to", "qa")
	equal(t, child.ok("hook", "codex"), "")
	has(t, parent.ok("hook", "codex"), "childs")

	t.Setenv("CODEX_THREAD_ID", "s")
	c.ok("log", "parents", "--to", "qa")
	equal(t, parent.ok("hook", "codex"), "")
	has(t, child.ok("hook", "codex"), "parents")
}

func TestHooksWithDifferentScopesGiveEachEventOnce(t *testing.T) {
	for name, scopes := range map[string][]string{
		"one covers the other": {"", "project:web"},
		"apart":                {"project:api", "project:web"},
		"overlapping":          {"project:api,web", "project:web,docs", "project:docs"},
	} {
		t.Run(name, func(t *testing.T) {
			newHome(t)
			c, _ := alone(t)
			random := rand.New(rand.NewPCG(1, 2))
			var told string
			want := map[string]int{}
			for round := range 10 {
				for i := range random.IntN(4) {
					project := []string{"api", "web", "docs"}[random.IntN(3)]
					note := fmt.Sprintf("note-%d-%d.", round, i)
					// A conversation starts with each story's latest event alone, so the first round has no others.
					c.ok("log", fmt.Sprint("story", max(1-round, 0)*i), "--project", project, "--to", "qa", "--note", note)
					want[note] = 0
					if scopes[0] == "" || strings.Contains(strings.Join(scopes, ","), project) {
						want[note] = 1
					}
				}
				for _, i := range random.Perm(len(scopes)) {
					told += c.told(prompt, "--scope="+scopes[i])
				}
			}
			for note, times := range want {
				if got := strings.Count(told, note); got != times {
					t.Errorf("%s came %d times, want %d", note, got, times)
				}
			}
		})
	}
}

func TestSessionListShowsWhatTheHooksWouldGet(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	log := func() {
		n.Log("a", "b", "c")
		c.ok("log", "d", "--project", "web")
		c.ok("log", "e", "--project", "web", "--session", "s")
	}
	waiting := func() string { return gjson.Get(c.ok("--json", "session", "list"), "sessions.0.waiting").Raw }
	c.told(prompt, "--scope=project:web")
	log()
	equal(t, waiting(), "1")
	has(t, c.ok("session", "list"), "hooks: project:web")
	has(t, c.ok("session", "show", "s"), "hooks: project:web", "1 event")

	c.told(prompt, "--scope=sleds:alpha; story:a")
	c.told(prompt, "--scope=project:web")
	log()
	equal(t, waiting(), "2")
	has(t, c.ok("session", "list"), "hooks: project:web | sleds:alpha; story:a")
	// The hooks' scopes are not the session's own.
	equal(t, strings.Count(c.ok("context", "s"), " alpha "), 4)

	for range 8 {
		c.told(prompt)
	}
	lacks(t, c.ok("session", "list"), "hooks:")
}

func TestInCodexsSandboxTheErrorNamesIt(t *testing.T) {
	t.Setenv("CODEX_SANDBOX_NETWORK_DISABLED", "1")
	r := ctl{t: t, addr: deadAddr}.try("run", "x", "--stage", "qa", "--", "true")
	has(t, r.err, "was not logged", "Codex's sandbox", "MCP", "network_access")
	lacks(t, r.err, "--addr")
}

func TestAHookNamesItsSessionToTheMCPServerAndDecidesNothing(t *testing.T) {
	newHome(t)
	c := ctl{t: t, addr: deadAddr}
	const call = `,"agent_id":"7","tool_name":"mcp__sledmesh__log_event","tool_input":{"story":"x","n":12345678901234567890}`
	equal(t, gjson.Get(c.given(hookInput("PreToolUse", call)).ok("hook", "claude"), "hookSpecificOutput").Raw,
		`{"hookEventName":"PreToolUse","updatedInput":{"n":12345678901234567890,"sledmesh_session":"s/7","story":"x"}}`)
	equal(t, c.given(hookInput("PreToolUse", `,"tool_name":"Bash","tool_input":{}`)).ok("hook", "claude"), "")
}

func TestAnInstalledHookNeedsNoVariableForItsToken(t *testing.T) {
	home := newHome(t)
	c, n := alone(t)
	n.Log("x")
	token := c.ok("token", "create", "--role", "admin")
	check(os.WriteFile("token", []byte("\ufeff"+strings.TrimSpace(token)+"\r\n"), 0o600))
	c.ok("hook", "install", "claude", "--token-file", "token")
	flag := "--token-file=" + must(filepath.Abs("token"))
	settings := string(must(os.ReadFile(filepath.Join(home, ".claude", "settings.json"))))
	has(t, settings, flag)
	lacks(t, settings, strings.TrimSpace(token))

	t.Setenv("SLEDMESH_TOKEN", "of-another-cluster")
	has(t, c.told(prompt, flag), "alpha x")
	has(t, c.fails("stories", flag, "--token", "wrong"), "--token-file or SLEDMESH_TOKEN")
	lacks(t, c.fails("stories", "--token-file", token), strings.TrimSpace(token))
	check(os.WriteFile("token", nil, 0o600))
	has(t, c.fails("stories", flag), "must hold one token")
}

func TestEachOfSeveralQuickCompactionsGetsTheStages(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	n.Log("x")
	for range 3 {
		has(t, c.told(compact), "alpha x")
		equal(t, c.told(prompt), "")
	}
}

func TestABudgetOfZeroStaysUnderTheAgentsCap(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	var stories []string
	for i := range 200 {
		stories = append(stories, fmt.Sprint("story-", i))
	}
	n.Log(stories...)
	t.Setenv("SLEDMESH_AGENT_NAME", "same")
	atTheCap := c.given(strings.Replace(prompt, `"s"`, `"other"`, 1)).ok("hook", "codex", "--max-bytes=5000")
	has(t, atTheCap, "left out")
	equal(t, c.given(prompt).ok("hook", "codex", "--max-bytes=0"), atTheCap)
}

func TestInstallRefusesATokenThatCanBeReadOnlyOnce(t *testing.T) {
	home := newHome(t)
	cmd := ctl{t: t, addr: deadAddr}.process("hook", "install", "claude", "--token-file", "/dev/stdin")
	cmd.Stdin = strings.NewReader("token")
	out, _ := cmd.CombinedOutput()
	has(t, string(out), "--token-file", "regular file")
	equal(t, cmd.ProcessState.ExitCode(), 1)
	equal(t, len(must(os.ReadDir(home))), 0)
}

func TestWhatOneHookPrintedTakesNoRoomFromAnother(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	both := func(input string) string { return c.told(input, "--scope=project:web") + c.told(input) }
	equal(t, both(startup), "")
	c.ok("log", "handoff", "--project", "api", "--to", "review")
	var burst string
	for i := range 70 {
		burst += fmt.Sprintf(`{"story":"w%d","project":"web","to":"qa","note":"one of a burst of many events"}`+"\n", i)
	}
	c.given(burst).ok("import", "-")
	for _, input := range []string{prompt, compact} {
		told := both(input)
		equal(t, strings.Count(told, "api/handoff"), 1)
		for i := range 70 {
			equal(t, strings.Count(told, fmt.Sprintf("web/w%d:", i)), 1)
		}
	}
	equal(t, both(prompt), "")
}

//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

const (
	startup = `{"session_id":"s","cwd":"/","hook_event_name":"SessionStart","source":"startup"}`
	compact = `{"session_id":"s","cwd":"/","hook_event_name":"SessionStart","source":"compact"}`
	prompt  = `{"session_id":"s","cwd":"/","hook_event_name":"UserPromptSubmit","prompt":"hi"}`
)

// told runs Claude Code's hook, which must work, and returns what it adds to the prompt.
func (c ctl) told(input string, flags ...string) string {
	c.t.Helper()
	out := c.given(input).ok(append([]string{"hook", "claude"}, flags...)...)
	text := gjson.Get(out, "hookSpecificOutput.additionalContext").Str
	if out != "" && (!gjson.Valid(out) || text == "") {
		c.t.Fatalf("the hook printed %s", out)
	}
	return text
}

func TestInstalledHooksTellEachAgent(t *testing.T) {
	for name, agent := range map[string]struct {
		file, event string
		timeout     int64
	}{
		"claude": {".claude/settings.json", "UserPromptSubmit", 5},
		"codex":  {".codex/hooks.json", "UserPromptSubmit", 5},
		"gemini": {".gemini/settings.json", "BeforeAgent", 5000},
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(newHome(t), agent.file)
			c, n := alone(t)
			n.Log("it's", "other")
			c.ok("hook", "install", name, "--scope", "story:it's; label:DepsMet")
			entry := gjson.GetBytes(must(os.ReadFile(file)), "hooks."+agent.event+".0.hooks.0")
			equal(t, entry.Get("timeout").Int(), agent.timeout)
			has(t, entry.Get("command").Str, " || true")

			cmd := exec.Command("sh", "-c", entry.Get("command").Str)
			cmd.Stdin = strings.NewReader(strings.Replace(prompt, "UserPromptSubmit", agent.event, 1))
			out := gjson.GetBytes(must(cmd.Output()), "hookSpecificOutput")
			equal(t, out.Get("hookEventName").Str, agent.event)
			has(t, out.Get("additionalContext").Str, "alpha it's: backlog -> coding (DepsMet)")
			lacks(t, out.Raw, "other", "system-reminder")
		})
	}
}

func TestADeadDaemonOrOddInputNeverBlocksAPrompt(t *testing.T) {
	live, n := alone(t)
	n.Log("x")
	neverEnds, held, err := os.Pipe()
	check(err)
	defer held.Close()
	for name, tc := range map[string]struct {
		addr  string
		stdin io.Reader
		extra []string
	}{
		"dead daemon":   {deadAddr, strings.NewReader(prompt), nil},
		"frozen daemon": {silentNode(t), strings.NewReader(prompt), []string{"--timeout=0"}},
		"not a daemon":  {n.HTTPAddress, strings.NewReader(prompt), nil},
		"bad address":   {"nonsense", strings.NewReader(prompt), nil},
		"bad flag":      {live.addr, strings.NewReader(prompt), []string{"--nonsense"}},
		"bad scope":     {live.addr, strings.NewReader(prompt), []string{"--scope=some"}},
		"no input":      {live.addr, nil, nil},
		"endless input": {live.addr, neverEnds, nil},
		"binary":        {live.addr, strings.NewReader("\x00\xff"), nil},
		"wrong types":   {live.addr, strings.NewReader(`{"session_id":[1]}`), nil},
		"null":          {live.addr, strings.NewReader(`null`), nil},
		"other event":   {live.addr, strings.NewReader(`{"session_id":"s","hook_event_name":"Notification"}`), nil},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := ctl{t: t, addr: tc.addr}.process(append([]string{"hook", "claude"}, tc.extra...)...)
			cmd.Stdin, cmd.Env = tc.stdin, append(cmd.Env, "HOME="+t.TempDir(), "SLEDCTL_TEST_REAL_LIMIT=1")
			out, err := cmd.Output()
			if err != nil || len(out) > 0 && gjson.GetBytes(out, "@keys").Raw != `["systemMessage"]` {
				t.Errorf("got %s, %v", out, err)
			}
		})
	}
	newHome(t)
	has(t, live.told(prompt), "alpha x")
}

func TestAHooksLimitLeavesItsProcessTimeWithin500Milliseconds(t *testing.T) {
	const startAndExit = 100 * time.Millisecond
	if realHookLimit+startAndExit > 500*time.Millisecond {
		t.Errorf("the limit is %v", realHookLimit)
	}
}

func TestAFailureIsToldOnceAndDoctorShowsIt(t *testing.T) {
	newHome(t)
	live, _ := alone(t)
	live.ok("hook", "install", "claude")
	dead := ctl{t: t, addr: deadAddr, stdin: prompt}
	for range 2 {
		has(t, gjson.Get(dead.ok("hook", "claude"), "systemMessage").Str, "connection refused", "sledctl doctor")
		equal(t, dead.ok("hook", "claude"), "")
		r := live.try("doctor")
		equal(t, r.code, 1)
		has(t, r.out, "fail  claude hooks  last failure", deadAddr)

		live.told(prompt)
		has(t, live.ok("doctor"), "ok  claude hooks", "last failure")
	}
	has(t, live.given(prompt).ok("hook", "claude", "--nonsense"), "systemMessage", "unknown flag --nonsense")
}

func TestOutputThatIsThrownAwayMovesNoMarks(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	n.Log("x")
	reader, unread, err := os.Pipe()
	check(err)
	defer unread.Close()
	reader.Close()
	cmd := c.process("hook", "claude")
	cmd.Stdin, cmd.Stdout = strings.NewReader(prompt), unread
	check(cmd.Run())
	has(t, c.told(prompt), "alpha x")
}

func TestACommitThatDidNotFinishIsMadeByTheNextHook(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	n.Log("x")
	var out syncBuffer
	cmd := ctl{t: t, addr: brokenNode(t, n)}.process("hook", "claude")
	cmd.Stdin, cmd.Stdout = strings.NewReader(prompt), &out
	check(cmd.Start())
	out.await(t, "alpha x")
	check(cmd.Process.Signal(os.Interrupt))
	check(cmd.Wait())
	equal(t, gjson.Valid(out.String()), true)
	equal(t, c.told(prompt), "")
}

func TestOfHooksThatRunTogetherOnePrints(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	for i, input := range []string{startup, prompt, prompt, compact} {
		n.Log(fmt.Sprint("story", i))
		var wg sync.WaitGroup
		var out syncBuffer
		for range 4 {
			wg.Go(func() {
				equal(t, execute(t.Context(), []string{"--addr", c.addr, "hook", "claude"}, strings.NewReader(input), &out, &out), 0)
			})
		}
		wg.Wait()
		equal(t, strings.Count(out.String(), fmt.Sprint("story", i)), 1)
	}
}

func TestASubagentLeavesItsParentsEventsAlone(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	c.told(startup)
	n.Log("x")
	has(t, c.told(`{"session_id":"s","agent_id":"7","hook_event_name":"PostToolBatch"}`), "alpha x")
	has(t, c.told(prompt), "alpha x")
	has(t, c.ok("session", "list"), "s/7")
}

func TestFreshAndCompactedConversationsStartWithCurrentStages(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	c.ok("log", "x", "--to", "coding", "--at", "2020-01-01T00:00:00Z")
	c.ok("log", "x", "--to", "done", "--at", "2020-02-02T00:00:00Z")
	snapshot := c.told(startup)
	has(t, snapshot, "2020-02-02T00:00:00Z alpha x: -> done")
	lacks(t, snapshot, "coding")
	equal(t, c.told(strings.Replace(startup, "startup", "resume", 1)), "")

	// A compaction while the daemon is down is made up for at the next prompt.
	ctl{t: t, addr: deadAddr, stdin: compact}.ok("hook", "claude")
	equal(t, c.told(prompt), snapshot)
	equal(t, c.told(prompt), "")
}

func TestABacklogIsDigestedWithinTheCap(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	c.told(startup)
	c.ok("log", "few", "--to", "coding")
	c.ok("log", "few", "--to", "done")
	has(t, c.told(prompt), "-> coding", "-> done")

	var stories []string
	for i := range 7000 {
		stories = append(stories, fmt.Sprint("story-", i))
	}
	for batches, leftOut := range map[int]string{1: "older events left out", 3: "older stories left out"} {
		for range batches {
			n.Log(stories...)
		}
		text := c.told(prompt, "--max-bytes", "99999")
		has(t, text, "story-6999", leftOut, "sledctl stories")
		if len(text) > 10_000 {
			t.Errorf("%d bytes", len(text))
		}
		equal(t, c.told(prompt), "")
	}
}

func TestABacklogThatCannotBeReadInTimeIsSkippedWithASnapshot(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	slow := ctl{t: t, addr: serveSessions(t, backlogged{broken{real: n}}), stdin: prompt}
	const scope = "--scope=story:needle"
	c.told(startup, scope)

	n.Log("hay")
	has(t, slow.ok("hook", "claude", scope), "did not answer in the time")
	equal(t, slow.told(prompt, scope), "")
	equal(t, c.ok("context", "s"), "") // the empty snapshot was committed

	n.Log("hay", "needle")
	has(t, slow.ok("hook", "claude", scope), "did not answer in the time")
	has(t, slow.told(prompt, scope), "needle")
	equal(t, c.told(prompt, scope), "")
}

func TestAHookIsSilentOnNothingNewAndOnTheSessionsOwnEvents(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	equal(t, c.given(startup).try("hook", "claude"), result{})
	t.Setenv("CLAUDE_CODE_SESSION_ID", "s")
	c.ok("log", "mine", "--to", "qa")
	equal(t, c.given(prompt).try("hook", "claude"), result{})
	c.ok("log", "theirs", "--session", "another")
	has(t, c.told(prompt), "theirs")
}

func TestAnAgentIsToldWhatAnotherLogsFromItsShell(t *testing.T) {
	for _, variable := range []string{"CODEX_THREAD_ID", "GEMINI_CLI"} {
		t.Run(variable, func(t *testing.T) {
			newHome(t)
			c, _ := alone(t)
			c.told(startup)
			t.Setenv("CLAUDE_CODE_SESSION_ID", "s")
			t.Setenv(variable, "1")
			c.ok("log", "inner", "--to", "qa")
			has(t, c.told(prompt), "inner")
		})
	}
}

func TestAHookWorksWithNowhereToKeepFiles(t *testing.T) {
	newHome(t)
	t.Setenv("HOME", os.DevNull)
	c, n := alone(t)
	n.Log("x")
	has(t, c.told(prompt), "alpha x")
	equal(t, c.told(prompt), "")
	equal(t, len(must(os.ReadDir("."))), 0)
}

func TestMidTurnHooksAreOptInAndADryRunWritesNothing(t *testing.T) {
	home := newHome(t)
	c := ctl{t: t, addr: deadAddr}
	equal(t, gjson.Get(c.ok("hook", "install", "codex", "--dry-run"), "hooks.@keys").Raw, `["SessionStart","UserPromptSubmit","PreToolUse","Stop","SessionEnd"]`)
	midTurn := c.ok("hook", "install", "codex", "--dry-run", "--mid-turn", "--token", "s3cret")
	has(t, midTurn, "PostToolUse")
	gemini := c.try("hook", "install", "gemini", "--dry-run", "--mid-turn")
	has(t, gemini.err, "--mid-turn is left out")
	equal(t, gemini.out, c.ok("hook", "install", "gemini", "--dry-run"))
	lacks(t, midTurn, "s3cret")
	has(t, c.fails("hook", "install", "gemini", "--scope", "some"), "--scope: cannot read")
	equal(t, len(must(os.ReadDir(home))), 0)
}

func TestInstallRepeatsAndUninstallLeavesNoLeftovers(t *testing.T) {
	home := newHome(t)
	c := ctl{t: t, addr: deadAddr}
	const file, mine = ".claude/settings.json", "{\n  \"model\": \"opus\"\n}\n"
	check(os.Mkdir(".claude", 0o700))
	check(os.WriteFile(file, []byte(mine), 0o600))
	has(t, c.ok("hook", "install", "claude", "--level", "project"), "Installed")
	has(t, c.ok("hook", "install", "claude", "--level", "project"), "up to date")
	has(t, c.ok("hook", "uninstall", "claude"), "no hooks")
	has(t, c.ok("hook", "uninstall", "claude", "--level", "project"), "Removed")
	equal(t, string(must(os.ReadFile(file))), mine)
	equal(t, len(must(os.ReadDir(home))), 0)

	t.Setenv("CODEX_HOME", filepath.Join(home, "moved"))
	has(t, c.ok("hook", "install", "codex"), filepath.Join(home, "moved", "hooks.json"), "/hooks")
}

func TestAHookThatThePersonExtendedIsLeftWithANotice(t *testing.T) {
	file := filepath.Join(newHome(t), ".claude", "settings.json")
	c := ctl{t: t, addr: deadAddr}
	c.ok("hook", "install", "claude")
	extended := strings.ReplaceAll(string(must(os.ReadFile(file))), "|| true", "|| true; ./check.sh")
	check(os.WriteFile(file, []byte(extended), 0o600))
	for _, verb := range []string{"install", "uninstall"} {
		has(t, c.try("hook", verb, "claude").err, "SessionStart", "UserPromptSubmit", "edit it by hand")
		equal(t, string(must(os.ReadFile(file))), extended)
	}
}

func releaseBuild(b *testing.B) string {
	program := filepath.Join(b.TempDir(), "sledctl")
	build := exec.Command("go", "build", "-o", program, ".")
	build.Env = append(slices.Clone(realEnv), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	return program
}

// BenchmarkHook times whole processes of a release build, from start to exit.
func BenchmarkHook(b *testing.B) {
	program := releaseBuild(b)
	n := nodetest.New(b).Alone("alpha")
	for _, tc := range []struct{ name, addr string }{{"news", n.GRPCAddress}, {"quiet", n.GRPCAddress}, {"dead", deadAddr}, {"frozen", silentNode(b)}} {
		b.Run(tc.name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				if tc.name == "news" {
					n.Log("x")
				}
				cmd := exec.Command(program, "hook", "claude", "--addr="+tc.addr)
				cmd.Stdin = strings.NewReader(prompt)
				start := time.Now()
				out := must(cmd.Output())
				times = append(times, time.Since(start))
				equal(b, strings.Contains(string(out), "alpha x"), tc.name == "news")
			}
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(times[len(times)-1].Seconds()*1000, "max-ms")
		})
	}
}

//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/hook"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

// newCheckout makes the current folder a clone of example.com/acme/web, on the branch "topic".
func newCheckout(git string) {
	check(exec.Command(git, "init", "--initial-branch=topic").Run())
	check(exec.Command(git, "remote", "add", "origin", "git@example.com:acme/web.git").Run())
}

// homeWithCheckout is newHome with git, and a checkout as its project.
func homeWithCheckout(t *testing.T) string {
	git := must(exec.LookPath("git"))
	home := newHome(t)
	check(os.Symlink(git, filepath.Join(os.Getenv("PATH"), "git")))
	newCheckout(git)
	return home
}

// agentField returns a field of the agent with the session "s".
func (c ctl) agentField(path string) string {
	return gjson.Get(c.ok("--json", "agents"), `agents.#(session=="s").`+path).String()
}

func (c ctl) mailTo(to, text string) { c.ok("mail", "send", to, text, "--session", "boss") }

func TestHooksOfEachAgentReportPresenceAndReleaseClaimsAtTheEnd(t *testing.T) {
	for _, a := range agent.All {
		t.Run(a.Name, func(t *testing.T) {
			homeWithCheckout(t)
			t.Setenv("SLEDMESH_AGENT_NAME", "ada")
			c, _ := alone(t)
			stateAfter := func(event, more string) string {
				equal(t, c.given(hookInput(event, more)).ok("hook", a.Name), "")
				return strings.TrimPrefix(c.agentField("state"), "AGENT_STATE_")
			}
			equal(t, stateAfter(a.Events.Prompt, ""), "WORKING")
			equal(t, c.agentField("[name,tool,repository,branch]"), `["ada","`+a.Name+`","example.com/acme/web","topic"]`)
			c.ok("claim", "x", "--session", "s")
			equal(t, stateAfter(a.Events.Stop, `,"agent_id":"7"`), "WORKING")
			equal(t, stateAfter(a.Events.Stop, ""), "IDLE")
			equal(t, stateAfter(a.Events.BeforeTool, `,"agent_id":"7","cwd":"/","tool_name":"Bash"`), "WORKING")
			equal(t, c.agentField("[branch,claims]"), `["topic",["x"]]`)
			equal(t, gjson.Get(c.ok("--json", "agents"), "agents.#").Int(), 1)
			equal(t, stateAfter(a.Events.End, ""), "GONE")
			equal(t, gjson.Get(c.ok("--json", "claims"), "claims.#").Int(), 0)
		})
	}
}

func TestCopilotsSubagentsActForTheirConversation(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	for _, family := range [][2]string{{"child", "s"}, {"grandchild", "child"}} {
		const call = `{"hook_event_name":"PreToolUse","session_id":%[1]q,"agent_id":%[1]q,"parent_agent_id":%q,` +
			`"tool_name":"sledmesh-claim","tool_input":{}}`
		has(t, c.given(fmt.Sprintf(call, family[0], family[1])).ok("hook", "copilot"), `"s/`+family[0]+`"`)
	}
	equal(t, gjson.Get(c.ok("--json", "agents"), "agents.#.session").Raw, `["s"]`)
}

func TestAnAgentLearnsItsNameOnceAndWhoMadeEachMove(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	c.told(strings.Replace(startup, `"s"`, `"other"`, 1), "--name=bob")
	c.ok("log", "x", "--to", "qa", "--session", "other")
	c.ok("log", "y", "--to", "qa", "--session", "01234567-89ab-cdef-0123-456789abcdef")
	c.ok("log", "z", "--to", "qa", "--session", "<a>] b")
	first := c.told(startup)
	name := "your name is " + c.agentField("name") + "."
	has(t, first, name, "Z [by bob] alpha x: -> qa", "Z [by 89abcdef] alpha y", `Z [by "&lt;a&gt;] b"] alpha z`)
	c.ok("log", "x", "--to", "done")
	lacks(t, c.told(prompt), "your name", "[by")
	has(t, c.told(compact), name)
}

func TestABadNameIsToldOnceAndEventsStillCome(t *testing.T) {
	newHome(t)
	t.Setenv("SLEDMESH_AGENT_NAME", "two words")
	c, n := alone(t)
	has(t, c.given(prompt).ok("hook", "claude"), "systemMessage", "SLEDMESH_AGENT_NAME", "two words")
	equal(t, c.told(prompt), "")
	n.Log("x")
	has(t, c.told(prompt), "alpha x")
}

func TestABadNameIsToldEvenIfEveryPromptHasNews(t *testing.T) {
	for name, before := range map[string]string{"from the start": "", "after a good name": "ada"} {
		t.Run(name, func(t *testing.T) {
			newHome(t)
			t.Setenv("SLEDMESH_HOOK_TIME_LIMIT", "4s")
			c, n := alone(t)
			if before != "" {
				t.Setenv("SLEDMESH_AGENT_NAME", before)
				n.Log("w")
				has(t, c.told(prompt), "your name is "+before)
			}
			t.Setenv("SLEDMESH_AGENT_NAME", "two words")
			n.Log("x")
			out := c.given(prompt).ok("hook", "claude")
			equal(t, strings.Count(out, "\n"), 1)
			has(t, out, "systemMessage", "SLEDMESH_AGENT_NAME", "two words", "additionalContext", "alpha x")
			n.Log("y")
			out = c.given(prompt).ok("hook", "claude")
			has(t, out, "alpha y")
			lacks(t, out, "systemMessage")
			equal(t, c.told(prompt), "")
		})
	}
}

func TestHooksAreQuietWithANodeThatKnowsNoAgents(t *testing.T) {
	homeWithCheckout(t)
	_, n := alone(t)
	old := ctl{t: t, addr: serveSessions(t, backlogged{broken{real: n}})}
	edit := hookInput("PreToolUse", `,"tool_name":"Edit","tool_input":{"file_path":"a.go"}`)
	for _, input := range []string{edit, hookInput("Stop", ""), hookInput("SessionEnd", "")} {
		equal(t, old.given(input).try("hook", "claude", "--guard=deny", "--wake"), result{})
	}
	equal(t, old.given(hookInput("session.idle", "")).try("hook", "opencode", "--wake", waitOnTest), result{})
}

func TestMailHeadsTheBlockWholeAndOnce(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	c.told(startup)
	var stories []string
	for i := range 300 {
		stories = append(stories, fmt.Sprint("story-", i))
	}
	n.Log(stories...)
	long := strings.Repeat("long ", 818) + "end."
	c.mailTo("s", long)
	text := c.told(compact)
	has(t, strings.Split(text, "\n")[1], `from "boss"] `+long)
	for _, input := range []string{prompt, compact, prompt} {
		text += c.told(input)
	}
	equal(t, strings.Count(text, "[mail "), 1)
	has(t, text, "story-299")

	for i := range 5 {
		c.mailTo("s", fmt.Sprint(i, long))
	}
	text = ""
	for range 3 {
		for _, scope := range []string{"--scope=project:none", "--scope="} {
			told := c.told(prompt, scope)
			equal(t, len(told) < 10_000, true)
			text += told
		}
	}
	for i := range 5 {
		equal(t, strings.Count(text, fmt.Sprint("] ", i, long)), 1)
	}
}

func TestMailOutlivesAnOverrun(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	slow := ctl{t: t, addr: serveSessions(t, backlogged{broken{real: n}}), stdin: prompt}
	c.told(startup)
	c.mailTo("s", "old")
	has(t, c.told(prompt), "] old")
	c.mailTo("s", "fresh")
	has(t, slow.ok("hook", "claude"), "did not answer in the time")
	told := slow.told(prompt)
	has(t, told, "] fresh")
	lacks(t, told+c.told(prompt), "] old", "systemMessage")
	equal(t, c.told(prompt), "")
}

func TestStagesThatMustMakeRoomLoseFinishedStoriesFirst(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	c.ok("log", "stuck", "--to", "blocked")
	c.ok("log", "stuck", "--note", "needs a key")
	for i := range 8 {
		c.ok("log", fmt.Sprint("finished", i), "--to", "done")
	}
	c.told(startup)
	c.ok("log", "finished7", "--to", "merged", "--note", strings.Repeat("n", 300))
	c.ok("log", "finished7", "--to", "done")
	told := c.told(compact, "--max-bytes=600")
	has(t, told, "stuck: -> blocked", "needs a key", "-> merged", "left out")
	lacks(t, told, "finished0")
}

func TestTheGuardWarnsOrRefusesInEachAgentsForm(t *testing.T) {
	const patch = `"*** Begin Patch\n*** Update File: free.go\n*** Move to: src/a.go\r\n*** End Patch"`
	const specific = "hookSpecificOutput."
	homeWithCheckout(t)
	c, _ := alone(t)
	c.told(strings.Replace(startup, `"s"`, `"other"`, 1), "--name=bob")
	c.ok("claim", "web/<42>", "--path", "src/", "--session", "other")
	for _, tc := range []struct{ agent, tool, input, fields string }{
		{"claude", "Write", fmt.Sprintf(`{"file_path":%q}`, must(filepath.Abs("src/a.go"))), specific},
		{"claude", "NotebookEdit", `{"notebook_path":"src/a.go"}`, specific},
		{"codex", "apply_patch", `{"command":` + patch + `}`, specific},
		{"gemini", "replace", `{"file_path":"./x/../src/a.go"}`, specific},
		{"opencode", "edit", `{"filePath":"src/a.go"}`, specific},
		{"opencode", "apply_patch", `{"patchText":` + patch + `}`, specific},
		{"copilot", "Write", `{"path":"src/a.go"}`, ""},
		{"copilot", "Edit", patch, ""},
	} {
		a, _ := agent.Named(tc.agent)
		call := fmt.Sprintf(`,"tool_name":%q,"tool_input":%s`, tc.tool, tc.input)
		before := c.given(hookInput(a.Events.BeforeTool, call))
		warning, refusal := before.ok("hook", a.Name), before.ok("hook", a.Name, "--guard=deny")
		decision, reason := tc.fields+"permissionDecision", tc.fields+"permissionDecisionReason"
		if a.Name == agent.Gemini {
			equal(t, warning, "")
			warning, decision, reason = c.given(hookInput(a.Events.AfterEdit, call)).ok("hook", a.Name), "decision", "reason"
		}
		const who = `"src/a.go" is claimed by bob for the story "web/&lt;42&gt;" (as "src/**"`
		has(t, gjson.Get(warning, tc.fields+"additionalContext").Str, who)
		lacks(t, warning, "ecision", "free.go")
		has(t, gjson.Get(refusal, reason).Str, who)
		equal(t, gjson.Get(refusal, decision).Str, "deny")
		equal(t, ctl{t: t, addr: deadAddr, stdin: before.stdin}.try("hook", a.Name, "--guard=deny"), result{})
	}
}

func TestTheGuardKnowsFamilyAndOtherCheckouts(t *testing.T) {
	homeWithCheckout(t)
	c, _ := alone(t)
	for session, path := range map[string]string{"s": "parents.go", "s/7": "childs.go", "s2": "theirs.go"} {
		c.ok("claim", "--path", path, "--session", session)
	}
	top := must(os.Getwd())
	check(os.Mkdir("clone", 0o700))
	check(exec.Command("git", "init", "unrelated").Run())
	t.Chdir("clone")
	newCheckout("git")
	for file, refused := range map[string]bool{
		"parents.go": false, "childs.go": false, "theirs.go": true,
		"clone/theirs.go": true, "unrelated/theirs.go": false, "../theirs.go": false,
	} {
		for _, subagent := range []string{"", "7", "8"} {
			call := fmt.Sprintf(`,"agent_id":%q,"cwd":%q,"tool_name":"Edit","tool_input":{"file_path":%q}`, subagent, top, file)
			if out := c.given(hookInput("PreToolUse", call)).ok("hook", "claude", "--guard=deny"); (out != "") != refused {
				t.Errorf("%s, by subagent %q: got %q", file, subagent, out)
			}
		}
	}
	read := hookInput("PreToolUse", `,"tool_name":"Read","tool_input":{"file_path":"theirs.go"}`)
	equal(t, c.given(read).ok("hook", "claude", "--guard=deny"), "")
}

func TestMailExtendsATurnOnlyWithWakeAndWithinTheCap(t *testing.T) {
	for _, name := range []string{agent.Gemini, agent.Copilot} {
		newHome(t)
		a, _ := agent.Named(name)
		c, _ := alone(t)
		prompted, stopped := c.given(hookInput(a.Events.Prompt, "")), c.given(hookInput(a.Events.Stop, ""))
		prompted.ok("hook", name)
		c.mailTo("s", "first")
		equal(t, stopped.ok("hook", name), "")
		equal(t, gjson.Get(stopped.ok("hook", name, "--wake"), "reason").Str, hook.WakeNotice)
		has(t, prompted.ok("hook", name), "] first")
		c.mailTo("s", "second")
		equal(t, stopped.ok("hook", name, "--wake", "--max-wakes=1"), "")
		has(t, prompted.ok("hook", name), "] second")
	}
}

var waitOnTest = fmt.Sprint("--wait=", os.Getpid())

func waiterToken() string {
	var tokens string
	for _, file := range must(filepath.Glob(filepath.Join(hook.StateDir(), "*.waiter"))) {
		token, _ := os.ReadFile(file)
		tokens += string(token)
	}
	return tokens
}

// startWaiter starts Claude Code's waiter, and returns when it has taken over.
func (c ctl) startWaiter(wait string) <-chan result {
	earlier, ended := waiterToken(), make(chan result, 1)
	go func() { ended <- c.given(hookInput("Stop", "")).try("hook", "claude", "--wake", wait) }()
	nodetest.Eventually(c.t, "the waiter starts", func() bool { return waiterToken() != earlier && waiterToken() != "" })
	return ended
}

func TestASessionHasOneWaiterWhichEndsWithItsAgent(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	c.told(startup)
	t.Setenv("CLAUDE_CODE_ENTRYPOINT", "sdk-cli")
	equal(t, c.given(hookInput("Stop", "")).try("hook", "claude", "--wake", waitOnTest), result{})

	t.Setenv("CLAUDE_CODE_ENTRYPOINT", "cli")
	first := c.startWaiter(waitOnTest)
	second := c.startWaiter(waitOnTest)
	equal(t, <-first, result{})
	c.mailTo("s", "secret")
	equal(t, <-second, result{err: hook.WakeNotice + "\n", code: 2})
	has(t, c.told(prompt), "] secret")

	for _, input := range []string{prompt, hookInput("SessionEnd", "")} {
		waiter := c.startWaiter(waitOnTest)
		c.told(input)
		equal(t, <-waiter, result{})
	}

	c.told(startup)
	c.ok("claim", "x", "--session", "s")
	parent := exec.Command("sh", "-c", "read line")
	must(parent.StdinPipe())
	check(parent.Start())
	waiter := c.startWaiter(fmt.Sprint("--wait=", parent.Process.Pid))
	check(parent.Process.Kill())
	if runtime.GOOS == "linux" {
		defer func() { _ = parent.Wait() }() // Until then it is a zombie, as tmux can leave one.
	} else {
		_ = parent.Wait()
	}
	equal(t, <-waiter, result{})
	equal(t, c.agentField("[state,claims]"), `["AGENT_STATE_GONE",[]]`)
}

func TestCodexsInstalledWaiterDetachesAndQueuesTheNotice(t *testing.T) {
	home := newHome(t)
	c, _ := alone(t)
	const fake = "#!/bin/sh\nprintf '%s\\n' \"$@\" > \"$HOME/queued\"\n"
	check(os.WriteFile(filepath.Join(os.Getenv("PATH"), "codex"), []byte(fake), 0o700))
	c.ok("hook", "install", "codex", "--wake")
	lacks(t, c.troubles(), "doubled")
	for _, line := range gjson.GetBytes(must(os.ReadFile(home+"/.codex/hooks.json")), "hooks.Stop.#.hooks.0.command").Array() {
		cmd := exec.Command("sh", "-c", line.Str)
		cmd.Stdin = strings.NewReader(hookInput("Stop", ""))
		equal(t, string(must(cmd.CombinedOutput())), "")
	}
	c.mailTo("s", "secret")
	nodetest.Eventually(t, "the notice is queued", func() bool {
		queued, _ := os.ReadFile(filepath.Join(home, "queued"))
		return string(queued) == "queue\n--thread=s\n--message="+hook.WakeNotice+"\n"
	})
}

func TestInstallChecksTheFlagsForWakingAndWakesOnlyIfAsked(t *testing.T) {
	home := newHome(t)
	c := ctl{t: t, addr: deadAddr}
	has(t, c.fails("hook", "install", "claude", "--max-depth=3"), "need --wake")
	has(t, c.fails("hook", "install", "claude", "--wake", "--max-wakes=0"), "1 to 100")
	has(t, c.fails("hook", "install", "claude", "--guard=block"), "warn")
	lacks(t, c.ok("hook", "install", "claude", "--dry-run"), "wake", "--wait")
	has(t, c.ok("hook", "install", "claude", "--dry-run", "--wake", "--max-depth=3"), "--wake --max-depth=3", "asyncRewake")
	has(t, c.try("hook", "install", "gemini", "--dry-run", "--wake").err, "cannot be woken")
	equal(t, len(must(os.ReadDir(home))), 0)
}

// BenchmarkGuard times whole processes: a hook that checks an edit against 10,000 claimed paths, and one with no news.
func BenchmarkGuard(b *testing.B) {
	const claimed, perClaim = 10_000, 64
	program := releaseBuild(b)
	b.Chdir(b.TempDir())
	newCheckout("git")
	c, _ := alone(b)
	for first := 0; first < claimed; first += perClaim {
		args := []string{"claim", "--ttl=1h", fmt.Sprint("--session=holder", first)}
		for i := first; i < min(first+perClaim, claimed); i++ {
			args = append(args, fmt.Sprintf("--path=src/part%d/**/*.go", i))
		}
		c.ok(args...)
	}
	edit := func(file string) string {
		return hookInput("PreToolUse", fmt.Sprintf(`,"tool_name":"Edit","tool_input":{"file_path":%q}`, file))
	}
	inputs := map[string]string{
		"quiet": hookInput("UserPromptSubmit", ""), "free": edit("src/other/a.go"), "held": edit("src/part9999/a.go"),
	}
	times := map[string][]time.Duration{}
	for b.Loop() {
		for name, input := range inputs {
			cmd := exec.Command(program, "hook", "claude", "--addr="+c.addr)
			cmd.Stdin = strings.NewReader(input)
			start := time.Now()
			out := must(cmd.Output())
			times[name] = append(times[name], time.Since(start))
			equal(b, strings.Contains(string(out), "is claimed by"), name == "held")
		}
	}
	median := func(name string) float64 {
		return slices.Sorted(slices.Values(times[name]))[len(times[name])/2].Seconds()
	}
	for name := range inputs {
		b.ReportMetric(median(name)*1000, name+"-ms")
	}
	b.ReportMetric(max(median("free"), median("held"))/median("quiet"), "times-quiet")
}

//go:build linux

package agents

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

func TestClaudeCodeThroughTheProxy(t *testing.T) {
	testProxy(t, claude, "CLAUDE_CODE_GATEWAY_HINT_HEADERS=1")
}

func TestCodexThroughTheProxy(t *testing.T) { testProxy(t, codex) }

// testProxy runs an agent that has its hooks, and the proxy in watch mode as its base URL.
func testProxy(t *testing.T, d driver, env ...string) {
	t.Parallel()
	c := &conversation{machine: newMachine(t), driver: d, whole: t}
	c.startCluster()
	proxy := c.command("sledctl", "--addr", c.alpha.GRPC, "--token-file", c.agentToken, "--json",
		"proxy", "--upstream", c.model.url).Start(t)
	c.model.url = gjson.Get(proxy.WaitLog(`"url"`), "url").Str
	d.configure(c.machine)
	c.setenv(env...)
	c.sledctl("setup", "--yes", d.name)
	c.logElsewhere("first")

	turns := c.ask(say(c.runShell("echo $((6 * 7))nd")))
	c.expect(turns[1], line("beta", "first"), 1)
	c.expect(turns[1], "42nd", 1)
	sessions := func() []gjson.Result {
		return gjson.Get(c.admin(c.alpha, "--json", "session", "list"), "sessions.#.id").Array()
	}
	if ids := sessions(); len(ids) != 1 {
		t.Fatalf("the hooks and the proxy must use one session, and there are %v", ids)
	}
	id := sessions()[0].Str

	// The agent's own compaction is a side request.
	c.resumeInTerminal()
	c.run(c.compact)

	const task = "This is the subagent's task."
	var delegated atomic.Bool
	ofSubagent := func(r request) bool {
		return strings.Contains(r.text(), task) && !strings.Contains(r.text(), promptText(2))
	}
	finish := c.finish()
	c.askWith(func(r request) reply {
		switch {
		case ofSubagent(r):
			return reply{text: "The task is done."}
		case !delegated.Swap(true):
			return c.delegate(task)
		default:
			return finish(r)
		}
	})
	harness.Eventually(t, "every turn to be reported under its own session", func() error {
		want := map[bool]int64{false: int64(len(turns))}
		for _, r := range c.model.received() {
			want[ofSubagent(r)]++
		}
		got := map[bool]int64{}
		for _, session := range sessions() {
			cache := gjson.Parse(c.admin(c.alpha, "--json", "cache", session.Str))
			got[strings.HasPrefix(session.Str, id+"/")] += cache.Get("read_tokens").Int() / cachedTokens
		}
		if want[true] == 0 || fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("by whether they are the subagent's, the responses are %v; want %v", got, want)
		}
		return nil
	})
	proxy.Stop()
	if log := proxy.Logs(); strings.Contains(log, "sledctl:") {
		t.Errorf("the proxy had something to say:\n%s", log)
	}
}

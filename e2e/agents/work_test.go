//go:build linux

package agents

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

const (
	repository = "example.com/acme/web"
	wakeNotice = "automatic notice from sledmesh"
)

// joinWork sets an agent up under a name, in a clone of the repository.
func joinWork(m *machine, d driver, name string, hookFlags ...string) *conversation {
	c := &conversation{machine: m, driver: d, whole: m.T}
	c.command("git", "init", "--initial-branch=topic").Must(c)
	c.command("git", "remote", "add", "origin", "https://"+repository+".git").Must(c)
	c.setenv("SLEDMESH_AGENT_NAME=" + name)
	d.configure(m)
	c.sledctl(append([]string{"hook", "install", d.name}, hookFlags...)...)
	c.sledctl("setup", "--yes", d.name)
	return c
}

// awaitList waits until a part of what the other sled lists is as wanted.
func (c *conversation) awaitList(command []string, path, want string) {
	c.Helper()
	harness.Eventually(c, path+" to be "+want, func() error {
		list := c.admin(c.beta, append([]string{"--json"}, command...)...)
		if gjson.Get(list, path).Raw != want {
			return fmt.Errorf("the list is %s", list)
		}
		return nil
	})
}

// awaitOnlyAgent waits until the cluster has one agent, ada, with a state and some claims.
func (c *conversation) awaitOnlyAgent(state, claims string) {
	c.Helper()
	want := fmt.Sprintf(`[["ada",%q,%q,"topic","AGENT_STATE_%s",%s]]`, c.name, repository, state, claims)
	c.awaitList([]string{"agents"}, "agents.#.[name,tool,repository,branch,state,claims]", want)
}

func (c *conversation) edit(file string) step {
	return say(c.writeFile(filepath.Join(c.project, file)))
}

func (c *conversation) expectFile(file string, want bool) {
	c.Helper()
	if _, err := os.Stat(filepath.Join(c.project, file)); (err == nil) != want {
		c.Errorf("%s exists: %v, want %v", file, err == nil, want)
	}
}

// mailAda sends mail on the agent's own sled. It may be called from any goroutine.
func (c *conversation) mailAda(text string) {
	args := []string{"--token-file", c.adminToken, "mail", "send", "ada", text, "--session", "bob"}
	if err := c.alpha.Sledctl(args...).Run().Err; err != nil {
		c.Error(err)
	}
}

func TestAnAgentIsListedGuardedAndWoken(t *testing.T) {
	for _, d := range []driver{claude, codex, opencode, copilot, gemini} {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.startCluster()
			c := joinWork(m, d, "ada", "--wake")
			c.sledctl("claim", "42", "--path", "*.held", "--session", "bob", "--ttl", "1h")
			headlessRunIsWarnedAndEnds(c)

			c.sledctl("hook", "install", d.name, "--wake", "--guard", "deny")
			c.resumeInTerminal()
			editIsRefused(c)
			subagentActsForItsParent(c)
			if d.name == gemini.name || d.name == copilot.name {
				mailExtendsATurn(c)
				return
			}
			mailWakes(c)
			c.awaitWaiter()
			c.window.kill()
			c.awaitOnlyAgent("GONE", "[]")
		})
	}
}

const heldByBob = `.held" is claimed by bob for the story "42"`

func headlessRunIsWarnedAndEnds(c *conversation) {
	c.logElsewhere("first")
	var listed string
	turns := c.ask(say(c.callMCP("claim", object{"story": "7"})), func(r request) reply {
		listed = c.alpha.Sledctl("--token-file", c.adminToken, "--json", "agents").Run().Stdout
		return c.edit("warned.held")(r)
	})
	if got := gjson.Get(listed, "agents.#.[state,claims]").Raw; got != `[["AGENT_STATE_WORKING",["7"]]]` {
		c.Errorf("in the turn, the agents were %s", listed)
	}
	c.expect(turns[0], "your name is ada.", 1)
	c.expect(turns[2], heldByBob, 1)
	c.expectFile("warned.held", true)
	c.awaitOnlyAgent("GONE", "[]")
}

func editIsRefused(c *conversation) {
	turns := c.ask(say(c.callMCP("claim", object{"paths": []string{"*.mine"}})), c.edit("refused.held"))
	if !strings.Contains(turns[2].text(), "refused"+heldByBob) {
		c.Error("the model was not told why its edit was refused")
	}
	c.expectFile("refused.held", false)
	c.awaitOnlyAgent("IDLE", `["*.mine"]`)
}

func subagentActsForItsParent(c *conversation) {
	parentsPrompt := promptText(c.prompts + 1)
	finished := make(chan struct{}, 1)
	subagent := script(c.edit("childs.mine"), say(c.callMCP("claim", object{"story": "8"})), func(request) reply {
		select {
		case finished <- struct{}{}:
		default:
		}
		return reply{text: "The subagent has finished."}
	})
	finish := c.finish()
	parent := script(say(c.delegate("This is the subagent's task.")), func(r request) reply {
		select { // Codex goes on while its subagent works.
		case <-finished:
		case <-time.After(harness.Patience):
		}
		return finish(r)
	}, finish)
	c.askWith(func(r request) reply {
		if strings.Contains(r.text(), parentsPrompt) {
			return parent(r)
		}
		return subagent(r)
	})
	c.expectFile("childs.mine", true)
	c.awaitOnlyAgent("IDLE", `["8","*.mine"]`)
}

func mailWakes(c *conversation) {
	for earlier, text := range []string{"Please review /clear @a.txt", "And another thing."} {
		c.prompts++
		answer := answerText(c.prompts)
		isWoken := func(r request) bool { return strings.Count(r.text(), wakeNotice) > earlier }
		c.model.answerWith(func(r request) reply {
			if isWoken(r) {
				return reply{text: answer}
			}
			return reply{text: "Codex may still be telling me that my subagent has finished."}
		})
		c.mailAda(text)
		c.window.await(answer)
		turns := c.model.received()
		c.expect(turns[slices.IndexFunc(turns, isWoken)], `from "bob"] `+text, 1)
		c.awaitOnlyAgent("IDLE", `["8","*.mine"]`)
	}
}

// awaitWaiter waits until the idle agent has a waiter, which can start just after it is listed as idle.
func (c *conversation) awaitWaiter() {
	c.Helper()
	harness.Eventually(c, "a waiter to start", func() error {
		files, _ := filepath.Glob(filepath.Join(c.home, ".cache", "sledmesh", "hooks", "*.waiter"))
		if len(files) != 1 {
			return fmt.Errorf("the waiters have the files %q", files)
		}
		return nil
	})
}

func mailExtendsATurn(c *conversation) {
	const text = "Please review /clear @a.txt"
	turns := c.ask(func(request) reply {
		c.mailAda(text)
		return reply{text: "The turn would end here."}
	})
	c.expect(turns[1], wakeNotice, 1)
	c.expect(turns[1], `from "bob"] `+text, 1)
	c.awaitOnlyAgent("IDLE", `["8","*.mine"]`)
}

// startInTerminal starts the agent with a first prompt, and waits for its answer.
func (c *conversation) startInTerminal(flags []string, steps ...step) []request {
	c.Helper()
	c.model.answerWith(script(append(steps, c.finish())...))
	c.prompts++
	c.window = c.openTerminal(c.whole, c.program(append(slices.Clone(flags), promptText(c.prompts))...)...)
	c.window.await(answerText(c.prompts))
	return c.model.received()
}

// alwaysAnswer makes the model send mail to another agent once for each message that it is shown.
func (c *conversation) alwaysAnswer(other string) {
	answered := 0
	c.model.answerWith(func(r request) reply {
		if shown := strings.Count(r.text(), `from "`+other+`"] `); shown > answered {
			answered = shown
			return c.callMCP("send_mail", object{"to": other, "text": "And you?"})
		}
		return reply{text: "I have answered."}
	})
}

func TestTwoVendorsAgentsOnTwoSledsShareWork(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.startCluster()
	ada := joinWork(m, claude, "ada", "--wake", "--max-depth=4")
	bob := joinWork(m.neighbour(), codex, "bob", "--wake", "--max-depth=4", "--guard=deny")
	m.admin(m.beta, "log", "42_login", "--to", "backlog", "--copies", "2")
	m.admin(m.alpha, "brief", "append", "42_login", "Use the old form.", "--session", "boss")

	turns := ada.startInTerminal(claudeFlags,
		say(ada.callMCP("claim", object{"next": "backlog", "to": "coding"})),
		say(ada.callMCP("claim", object{"story": "42_login", "paths": []string{"login.go"}})))
	ada.expect(turns[1], `Claimed the story "42_login"`, 1)
	ada.expect(turns[1], "Use the old form.", 1)
	ada.awaitList([]string{"agents"}, "agents.#.[state,claims]", `[["AGENT_STATE_IDLE",["42_login","login.go"]]]`)

	turns = bob.startInTerminal([]string{codexTrustsHooks},
		say(bob.callMCP("claim", object{"next": "backlog"})), bob.edit("login.go"))
	bob.expect(turns[0], "[by ada] alpha 42_login: backlog -> coding", 1)
	bob.expect(turns[1], `No story in the stage "backlog" is free.`, 1)
	bob.expect(turns[2], `"login.go" is claimed by ada for the story "42_login"`, 1)
	bob.expectFile("login.go", false)

	// From here on no key is pressed. Four messages wake their recipients, and the fifth is past the cap.
	ada.alwaysAnswer("bob")
	bob.alwaysAnswer("ada")
	bobsSession := gjson.Get(m.admin(m.beta, "--json", "agents"), `agents.#(name=="bob").session`).Str
	m.admin(m.beta, "mail", "send", "story:42_login", "May I have login.go?", "--session", bobsSession)
	const states = "mail.#.state"
	mailList := []string{"mail", "list"}
	for told := 1; told <= 4; told++ {
		ada.awaitList(mailList, fmt.Sprintf("mail.#(depth==%d).state", told-1), `"told"`)
	}
	ada.awaitList(mailList, states, `["queued","told","told","told","told"]`)
	ada.awaitList([]string{"agents"}, "agents.#.state", `["AGENT_STATE_IDLE","AGENT_STATE_IDLE"]`)

	// The last message has waited, and comes with the person's next prompt.
	ada.awaitList(mailList, states, `["queued","told","told","told","told"]`)
	r := ada.ask()[0]
	ada.expect(r, wakeNotice+":", 2)
	ada.expect(r, `from "bob"] `, 3)
}

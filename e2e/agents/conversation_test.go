//go:build linux

package agents

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// conversation is a person's use of one agent.
type conversation struct {
	*machine
	driver
	// whole is the agent's test. The machine's own T is the step that is running.
	whole *testing.T
	// window is nil until the conversation has been resumed in a terminal.
	window *terminal
	// prompts counts the prompts so far.
	prompts int
}

func promptText(number int) string { return fmt.Sprintf("This is prompt %d.", number) }

func answerText(number int) string { return fmt.Sprintf("This is answer %d.", number) }

func (c *conversation) program(args ...string) []string {
	return append([]string{filepath.Join(c.installed, "node_modules/.bin", c.name)}, args...)
}

// resumeInTerminal starts the agent again, and waits until it shows the conversation.
func (c *conversation) resumeInTerminal() {
	c.Helper()
	// The conversation's id is that of the only session that has been told anything.
	id := gjson.Get(c.admin(c.alpha, "--json", "session", "list"), "sessions.0.id").Str
	c.window = c.openTerminal(c.whole, c.program(slices.Concat(c.resume, []string{id})...)...)
	c.window.await(answerText(c.prompts))
}

// ask gives the agent the next prompt, and waits for its answer. Before it answers, the model takes
// the steps. It returns the requests that the model received.
func (c *conversation) ask(steps ...step) []request {
	c.Helper()
	return c.askWith(script(append(steps, c.finish())...))
}

// finish is the step that answers the next prompt.
func (c *conversation) finish() step { return say(reply{text: answerText(c.prompts + 1)}) }

func (c *conversation) askWith(decide step) []request {
	c.Helper()
	c.prompts++
	prompt, answer := promptText(c.prompts), answerText(c.prompts)
	c.model.answerFrom(prompt, decide)
	if c.window == nil {
		args := c.program(slices.Concat(c.headless, []string{prompt})...)
		if out := c.command(args...).Must(c); !strings.Contains(out, answer) {
			c.Fatalf("the agent printed:\n%s", out)
		}
	} else {
		c.window.enter(prompt, func(string) bool { return len(c.model.received()) > 0 })
		c.window.await(answer)
	}
	return c.model.received()
}

// run gives the agent one of its own commands, and waits until it is done.
func (c *conversation) run(command slashCommand) {
	c.Helper()
	c.model.answerWith(say(reply{text: summary}))
	c.window.enter(command.typed, func(screen string) bool {
		if command.done == "" {
			return !strings.Contains(screen, answerText(c.prompts))
		}
		return strings.Contains(screen, command.done)
	})
}

// expect fails the test unless a request holds a text so many times.
func (c *conversation) expect(r request, text string, want int) {
	c.Helper()
	if got := strings.Count(r.text(), text); got != want {
		c.Errorf("%q is in the request %d times, want %d (-artifacts keeps the requests)", text, got, want)
	}
}

// line is the part of a hook's line that names a sled and a story.
func line(sled, story string) string { return " " + sled + " " + story + ": " }

// logByMCP is a reply that logs an event with the MCP tool.
func (c *conversation) logByMCP(story string) reply {
	return c.callMCP("log_event", object{"story": story, "to": "done"})
}

// logByShell is a reply that logs an event with a command.
func (c *conversation) logByShell(story string) reply {
	const command = "%q log %s --to done --addr %s --token-file %q" // A login shell resets PATH.
	return c.runShell(fmt.Sprintf(command, harness.Bin(c, "sledctl"), story, c.alpha.GRPC, c.agentToken))
}

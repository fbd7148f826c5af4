//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"
)

func (c ctl) moves() string {
	return gjson.Get(c.ok("--json", "events"), "events.#.[from_stage,to_stage,label]").Raw
}

func TestRunLogsStartAndOutcomeAndPassesEverythingThrough(t *testing.T) {
	c, _ := alone(t)
	run := []string{"run", "42", "--stage", "qa", "--from", "coding", "--on-success", "review", "--on-failure", "coding", "--"}
	r := c.given("in\n").try(append(run, "sh", "-c", `cat; printf '[%s]' "$@" >&2; exit 3`, "sh", "a,b", "", "--json", "--", "\xff", "hook", "claude")...)
	equal(t, r, result{"in\n", "[a,b][][--json][--][\xff][hook][claude]", 3})
	equal(t, c.try(append(run, "true", "check", "--password=s3cret")...), result{})
	equal(t, c.moves(), `[["coding","qa","Started"],["qa","coding","Failed"],["coding","qa","Started"],["qa","review","Passed"]]`)
	has(t, c.ok("events"), "sh: exit status 3 after", "true check: exit status 0")
	lacks(t, c.ok("events"), "s3cret")

	equal(t, c.try(append(run, "no-such-program")...).code, 127)
	equal(t, c.try(append(run, os.DevNull)...).code, 126)
}

func TestRunRunsTheCommandWithNoDaemon(t *testing.T) {
	t.Parallel()
	for _, addr := range []string{deadAddr, silentNode(t), "nonsense"} {
		r := ctl{t: t, addr: addr}.try("--timeout=100ms", "run", "42", "--stage", "qa", "--", "sh", "-c", "echo ran; exit 4")
		equal(t, result{out: r.out, code: r.code}, result{out: "ran\n", code: 4})
		has(t, r.err, "the Started event", "the Failed event")
	}
}

func TestRunPassesSignalsOn(t *testing.T) {
	for _, tc := range []struct {
		signal             syscall.Signal
		script, end, noted string
	}{
		{syscall.SIGTERM, `trap 'exit 7' TERM; `, "exit status 7", "exit status 7"},
		{syscall.SIGTERM, ``, "exit status 143", "signal: terminated"},
		{syscall.SIGUSR1, `trap 'exit 9' USR1; `, "exit status 9", "exit status 9"},
		{syscall.SIGINT, ``, "signal: interrupt", "signal: interrupt"},
	} {
		// A shell that runs the tests in the background switches SIGINT off for all that they start.
		if signal.Ignored(tc.signal) {
			signal.Notify(make(chan os.Signal, 1), tc.signal)
			defer signal.Reset(tc.signal)
		}
		c, _ := alone(t)
		var out syncBuffer
		cmd := c.process("run", "42", "--stage", "qa", "--", "sh", "-c", tc.script+"echo ready; for i in $(seq 3000); do sleep 0.02; done")
		cmd.Stdout = &out
		check(cmd.Start())
		out.await(t, "ready")
		check(cmd.Process.Signal(tc.signal))
		equal(t, cmd.Wait().Error(), tc.end)
		equal(t, c.moves(), `[["","qa","Started"],["qa","qa","Failed"]]`)
		has(t, c.ok("events"), tc.noted)
	}
}

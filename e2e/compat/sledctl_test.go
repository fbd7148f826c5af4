package compat

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
)

// script is a day's use of sledctl. Each step has the exit status and some of the output that it must give.
var script = []struct {
	command, stdin string
	status         int
	output         string
}{
	{command: "log 42_login --from backlog --to coding --event DepsMet", output: "alpha"},
	{command: "import -", stdin: `{"story":"57_search","to":"review"}`, output: "1"},
	{command: "run 42_login --stage review -- true"},
	{command: "events", output: "DepsMet"},
	{command: "export", output: "57_search"},
	{command: "stories", output: "review"},
	{command: "context planner --peek", output: "alpha 42_login: backlog"},
	{command: "context planner", output: "alpha 57_search"},
	{command: "context planner --wait 10ms"},
	{command: "persona set reviewer --block role=Review."},
	{command: "persona list", output: "reviewer"},
	{command: "session set planner --persona reviewer --scope sleds:alpha"},
	{command: "session show planner", output: "sleds:alpha"},
	{command: "session list", output: "planner"},
	{command: "memory set planner notes=8443"},
	{command: "messages append planner - --format openai-chat", stdin: `{"role":"user","content":"Hello."}`},
	{command: "messages list planner", output: "Hello."},
	{command: "prompt planner --format openai-chat --model gpt-4o", output: "8443"},
	{command: "usage planner - --format openai-chat --model gpt-4o", stdin: `{"prompt_tokens":30,"completion_tokens":2}`},
	{command: "session delete planner"},
	{command: "sleds", output: "alpha"},
	{command: "invite"},
	{command: "invite list"},
	{command: "log 42_login --to done --sled nobody", status: 1, output: "nobody"},
	{command: "session show nobody", status: 1, output: "nobody"},
	{command: "commit planner nonsense", status: 1, output: "cursor"},
	{command: "retire nobody", status: 1, output: "nobody"},
}

// runScript runs the script against a new node, and returns what each step wrote to standard output.
func runScript(t *testing.T, ctlRelease, nodeRelease string, flags ...string) []string {
	t.Helper()
	node := start(t, nodeRelease, "alpha", nil)
	defer node.Stop()
	var outputs []string
	for _, step := range script {
		command := sledctl(ctlRelease, node, append(flags, strings.Fields(step.command)...)...)
		command.Stdin = step.stdin
		r := command.Run()
		if r.Status != step.status || !strings.Contains(r.Stdout+r.Stderr, step.output) {
			t.Errorf("sledctl %s %s: want status %d and %q, got %d:\n%s%s",
				flags, step.command, step.status, step.output, r.Status, r.Stdout, r.Stderr)
		}
		outputs = append(outputs, r.Stdout)
	}
	return outputs
}

// fieldsOf returns the paths of the fields in a series of JSON values, such as ".events.story".
func fieldsOf(t *testing.T, text string) map[string]bool {
	t.Helper()
	fields := map[string]bool{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, field := range value {
				fields[path+"."+key] = true
				walk(path+"."+key, field)
			}
		case []any:
			for _, item := range value {
				walk(path, item)
			}
		}
	}
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		var value any
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return fields
		}
		if err != nil {
			t.Fatalf("%v in %s", err, text)
		}
		walk("", value)
	}
}

func TestEitherSledctlWorksWithEitherNodeAndKeepsItsJSONFields(t *testing.T) {
	oldJSON := runScript(t, baseline(t), baseline(t), "--json")
	for name, releases := range map[string]struct{ sledctl, node string }{
		"old sledctl, new node": {baseline(t), today(t)},
		"new sledctl, old node": {today(t), baseline(t)},
		"new sledctl, new node": {today(t), today(t)},
	} {
		t.Run(name, func(t *testing.T) {
			runScript(t, releases.sledctl, releases.node)
			for i, output := range runScript(t, releases.sledctl, releases.node, "--json") {
				got := fieldsOf(t, output)
				for field := range fieldsOf(t, oldJSON[i]) {
					if !got[field] {
						t.Errorf("sledctl --json %s no longer prints %s: %s", script[i].command, field, output)
					}
				}
			}
		})
	}
}

func TestAFilterThatAnOldNodeWouldIgnoreIsRefused(t *testing.T) {
	node := startOld(t, "alpha", nil)
	node.Ctl("log", "42_login", "--to", "coding")
	for _, command := range []string{
		"events --search x", "events --since 1h --json", "events --tail 1", "events --follow --search x",
		"stories --stage qa", "stories --idle 1h", "stories --search x",
	} {
		r := sledctl(today(t), node, strings.Fields(command)...).Run()
		if r.Status == 0 || r.Stdout != "" || !strings.Contains(r.Stderr, "too old for") {
			t.Errorf("sledctl %s gave status %d:\n%s%s", command, r.Status, r.Stdout, r.Stderr)
		}
	}
}

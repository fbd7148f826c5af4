// Package examples_test runs the commands in docs/api.md against a gateway.
package examples_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

func run(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, args, err, out, &stderr)
	}
	return string(out)
}

func TestTheCommandsInTheAPIPagePrintWhatItShows(t *testing.T) {
	tools := harness.Require(t, "SLEDMESH_TEST_TOOLS")
	page, err := os.ReadFile("../docs/api.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("(?s)```sh\n(.*?)```\n\n```json\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if commands := strings.Count(string(page), "```sh"); commands == 0 || len(examples) != commands {
		t.Fatalf("%d of the page's %d commands are followed by their output", len(examples), commands)
	}

	gateway := nodetest.New(t, "gateway", "alpha").Node("gateway")
	addresses := strings.NewReplacer("127.0.0.1:7410", gateway.GRPCAddress, "127.0.0.1:7411", gateway.HTTPAddress)
	path := "PATH=" + tools + string(filepath.ListSeparator) + os.Getenv("PATH")
	for _, example := range examples {
		command := addresses.Replace(example[1])
		if command == example[1] {
			t.Fatalf("this does not call the gateway: %s", command)
		}
		var got, shown any
		out := run(t, []string{path}, "sh", "-ec", command)
		if err := json.Unmarshal([]byte(example[2]), &shown); err != nil {
			t.Fatalf("%s: %v", example[2], err)
		}
		if json.Unmarshal([]byte(out), &got) != nil || !covers(got, shown) {
			t.Errorf("%sprinted\n%s\nand the page shows\n%s", command, out, example[2])
		}
	}
}

// covers reports whether got is shown, apart from fields that shown leaves out.
func covers(got, shown any) bool {
	switch shown := shown.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for key, value := range shown {
			ok = ok && covers(object[key], value)
		}
		return ok
	case []any:
		list, ok := got.([]any)
		for i, item := range shown {
			ok = ok && i < len(list) && covers(list[i], item)
		}
		return ok && len(list) == len(shown)
	}
	return got == shown
}

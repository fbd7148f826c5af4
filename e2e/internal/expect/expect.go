// Package expect checks what sledctl prints, wherever the node runs.
package expect

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// Node is a node that sledctl can call.
type Node interface {
	// Ctl runs sledctl, which must succeed, and returns its standard output.
	Ctl(args ...string) string
}

// Log logs a story's first move on the node.
func Log(n Node, story string) {
	n.Ctl("log", story, "--from", "backlog", "--to", "coding", "--event", "DepsMet")
}

// Told asks what is new for the session, and fails the test unless it is just these events.
// Each is given as "SLED STORY".
func Told(t testing.TB, n Node, session string, want ...string) {
	t.Helper()
	var got []string
	for line := range strings.Lines(n.Ctl("context", session)) {
		if words := strings.Fields(line); len(words) > 2 {
			got = append(got, words[1]+" "+strings.TrimSuffix(words[2], ":"))
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Fatalf("session %q was told of %q, want %q", session, got, want)
	}
}

// Down waits until the node has found the named members to be down.
func Down(t testing.TB, n Node, names ...string) {
	t.Helper()
	harness.Eventually(t, "a node to miss its peers", func() error {
		table := strings.Join(strings.Fields(n.Ctl("sleds")), " ")
		for _, name := range names {
			if !strings.Contains(table, name+" sled down") && !strings.Contains(table, name+" gateway down") {
				return fmt.Errorf("%s is not down: %s", name, table)
			}
		}
		return nil
	})
}

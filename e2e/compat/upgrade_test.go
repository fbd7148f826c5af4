package compat

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/e2e/internal/expect"
	"github.com/sledmesh/sledmesh/e2e/internal/load"
)

func TestARollingUpgradeAndTheWayBackLoseAndRepeatNothingUnderLoad(t *testing.T) {
	nodes := oldCluster(t, "gateway", "alpha", "beta")
	clients := load.Start(t, nodes)
	for _, release := range []string{today(t), baseline(t)} {
		for _, node := range nodes {
			restartAs(t, node, release)
			clients.Flow()
		}
	}
	clients.Finish()
}

// buildPrompt is a command whose output depends on all that fill stores for a session.
var buildPrompt = []string{"prompt", "chat", "--format", "anthropic", "--model", "claude-opus-4-5"}

// fill stores some of each kind of data: events, a session that has been told of the first,
// and a compacted conversation with a persona and a memory block.
func fill(t *testing.T, n *harness.Node) {
	t.Helper()
	expect.Log(n, "told")
	expect.Told(t, n, "reader", n.Name+" told")
	expect.Log(n, "untold")
	n.Ctl("persona", "set", "reviewer", "--block", "role=You review code.")
	n.Ctl("session", "set", "chat", "--persona", "reviewer")
	n.Ctl("memory", "set", "chat", "notes=The port is 8443.")
	add := n.Sledctl("messages", "append", "chat", "-", "--format", "openai-chat")
	add.Stdin = strings.Repeat(`{"role":"assistant","content":"Café."}{"role":"user","content":"Go on."}`, 20)
	// The kept tail is a tool round, since only today's release joins a user message to the summary.
	add.Stdin += strings.Join(toolRound("a", "weigh"), "")
	add.Must(t)
	n.Ctl("compact", "chat", "--model", "claude-opus-4-5", "--keep", "20")
	prompt := n.Ctl(buildPrompt...)
	for _, want := range []string{"You review code.", "8443", "untold", "No model wrote this"} {
		if !strings.Contains(prompt, want) {
			t.Fatalf("the prompt has no %q: %s", want, prompt)
		}
	}
}

// contents prints what fill stored. It always uses the old sledctl, so that only the node can make a difference.
func contents(t *testing.T, n *harness.Node) map[string]string {
	t.Helper()
	printed := map[string]string{}
	for _, args := range [][]string{
		{"export"},
		{"--json", "stories"},
		{"context", "reader", "--peek"},
		{"messages", "list", "chat"},
		{"persona", "show", "reviewer"},
		{"memory", "show", "chat"},
		buildPrompt,
	} {
		printed[strings.Join(args, " ")] = sledctl(baseline(t), n, args...).Must(t)
	}
	return printed
}

func wantContents(t *testing.T, n *harness.Node, want map[string]string) {
	t.Helper()
	if diff := cmp.Diff(want, contents(t, n)); diff != "" {
		t.Fatalf("%s holds something else (-want +got):\n%s", n.Name, diff)
	}
}

// eachDirection runs a test from the baseline release to today's, and back.
func eachDirection(t *testing.T, test func(t *testing.T, from, to string)) {
	t.Run("old to new", func(t *testing.T) { test(t, baseline(t), today(t)) })
	t.Run("new to old", func(t *testing.T) { test(t, today(t), baseline(t)) })
}

func TestADataDirectoryOpensWholeInTheOtherRelease(t *testing.T) {
	eachDirection(t, func(t *testing.T, from, to string) {
		alpha := start(t, from, "alpha", nil)
		fill(t, alpha)
		want := contents(t, alpha)
		restartAs(t, alpha, to)
		wantContents(t, alpha, want)
		expect.Told(t, alpha, "reader", "alpha untold")
	})
}

func TestANodeOfTheOtherReleaseJoinsAndGetsEverything(t *testing.T) {
	eachDirection(t, func(t *testing.T, from, to string) {
		alpha := start(t, from, "alpha", nil)
		fill(t, alpha)
		want := contents(t, alpha)
		beta := start(t, to, "beta", alpha)
		harness.Converge(t, alpha, beta)
		wantContents(t, beta, want)
		expect.Log(beta, "joined")
		harness.Converge(t, alpha, beta)
		expect.Told(t, beta, "reader", "alpha untold", "beta joined")
		expect.Told(t, alpha, "reader")
	})
}

func TestAnOldBackupRestoresWhole(t *testing.T) {
	old := startOld(t, "alpha", nil)
	fill(t, old)
	want := contents(t, old)
	backup := filepath.Join(t.TempDir(), "alpha.backup")
	old.Ctl("backup", backup)
	old.Stop()

	restored := harness.New(t, harness.Options{Port: old.Port})
	harness.Command{Args: []string{harness.Bin(t, "sledd"), "restore", backup, "--data", restored.Dir}}.Must(t)
	restored.Start()
	wantContents(t, restored, want)
	expect.Log(restored, "after")
	expect.Told(t, restored, "reader", "alpha untold", "alpha after")
}

func TestAnOldBackupRestoredIntoAnUpgradedClusterCatchesUp(t *testing.T) {
	nodes := oldCluster(t, "alpha", "beta")
	alpha, beta := nodes[0], nodes[1]
	backup := filepath.Join(t.TempDir(), "beta.backup")
	beta.Ctl("backup", backup)
	for i, node := range nodes {
		restartAs(t, node, today(t))
		expect.Log(node, fmt.Sprint("story", i))
	}
	harness.Converge(t, nodes...)

	beta.Stop()
	beta.Dir = filepath.Join(t.TempDir(), "restored")
	harness.Command{Args: []string{harness.Bin(t, "sledd"), "restore", backup, "--data", beta.Dir}}.Must(t)
	beta.Start()
	harness.Converge(t, alpha, beta)
	expect.Told(t, beta, "reader", "alpha story0", "beta story1")
}

func TestANoteKeepsTheStageInADirectoryThatTheOldReleaseHasHad(t *testing.T) {
	alpha := startOld(t, "alpha", nil)
	for _, stage := range []string{"coding", "review"} {
		alpha.Ctl("log", "42_login", "--to", stage)
		alpha.Ctl("log", "42_login", "--note", "FYI")
		alpha.Ctl("stories") // writes the index
		restartAs(t, alpha, today(t))
		if stories := alpha.Ctl("stories"); !strings.Contains(stories, stage) {
			t.Errorf("the story is not in %s:\n%s", stage, stories)
		}
		restartAs(t, alpha, baseline(t))
	}
}

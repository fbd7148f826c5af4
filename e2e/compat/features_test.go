package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/e2e/internal/expect"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// crowd deletes so many memory blocks that the node wants the feature "pruning".
func crowd(t *testing.T, n *harness.Node) {
	t.Helper()
	prompts := pb.NewPromptServiceClient(harness.Client(t, n).Conn())
	for _, text := range []string{"text", "", "text", ""} {
		req := &pb.UpdateMemoryRequest{Session: "crowded"}
		for i := range 64 {
			req.Blocks = append(req.Blocks, &pb.Block{Name: fmt.Sprint("block", i), Text: text})
		}
		if _, err := prompts.UpdateMemory(t.Context(), req); err != nil {
			t.Fatal(err)
		}
	}
}

func wantFormat(t *testing.T, want string, nodes ...*harness.Node) {
	t.Helper()
	for _, n := range nodes {
		got, err := os.ReadFile(filepath.Join(n.Dir, "FORMAT"))
		if err != nil || strings.TrimSpace(string(got)) != want {
			t.Errorf("%s has format %q, %v; want %s", n.Name, got, err, want)
		}
	}
}

func wantRefusal(t *testing.T, command harness.Command, words string) {
	t.Helper()
	if r := command.Run(); r.Status != 1 || !strings.Contains(r.Stderr, words) {
		t.Errorf("got status %d and %q; want a refusal with %q", r.Status, r.Stderr, words)
	}
}

func TestAFeatureWaitsForTheLastUpgradeAndThenKeepsTheOldReleaseOut(t *testing.T) {
	nodes := oldCluster(t, "alpha", "beta")
	alpha, beta := nodes[0], nodes[1]
	restartAs(t, alpha, today(t))
	crowd(t, alpha)
	harness.Converge(t, nodes...)
	wantFormat(t, "1", nodes...)

	restartAs(t, beta, today(t))
	harness.Converge(t, nodes...)
	wantFormat(t, "1", nodes...)
	crowd(t, alpha)
	wantFormat(t, "2", nodes...)

	joiner := harness.New(t, harness.Options{Name: "gamma", BinDir: baseline(t), Join: alpha.Invite()})
	wantRefusal(t, joiner.Command(), `the feature "pruning"`)

	beta.Stop()
	beta.BinDir = baseline(t)
	wantRefusal(t, beta.Command(), "has format 2")
	beta.BinDir = today(t)
	beta.Start()
	expect.Log(beta, "back")
	harness.Converge(t, nodes...)
	expect.Told(t, alpha, "reader", "beta back")
}

func TestAnOldClusterRefusesAJoinerThatUsesAFeature(t *testing.T) {
	old, joiner := startOld(t, "alpha", nil), start(t, today(t), "beta", nil)
	crowd(t, joiner)
	wantRefusal(t, joiner.Sledctl("join", old.Invite()), "upgrade the older")
}

func TestErrorsCrossBetweenTheReleases(t *testing.T) {
	eachDirection(t, func(t *testing.T, from, to string) {
		alpha := start(t, from, "alpha", nil)
		beta := start(t, to, "beta", alpha)
		harness.Converge(t, alpha, beta)
		alpha.Ctl("log", "first", "--sled", "beta", "--id", "k")
		wantRefusal(t, alpha.Sledctl("log", "second", "--sled", "beta", "--id", "k"), `id: sled "beta" has logged another event`)

		beta.Stop()
		today := func(args ...string) harness.Command { return sledctl(today(t), alpha, args...) }
		wantRefusal(t, today("--timeout", "2s", "log", "third", "--sled", "beta"), "may or may not")

		// Only the refusal of its calls can tell beta that it was retired.
		alpha.Ctl("retire", "beta")
		beta.Start()
		harness.Eventually(t, "beta learns that it is retired", func() error {
			if r := beta.Sledctl("log", "fourth").Run(); !strings.Contains(r.Stderr, "retired") {
				return fmt.Errorf("log gave %q", r.Stderr)
			}
			return nil
		})
	})
}

func TestASyncRewindsOnlyOnceEveryMemberIsUpgraded(t *testing.T) {
	nodes := oldCluster(t, "alpha", "beta")
	alpha, beta := nodes[0], nodes[1]
	restartAs(t, alpha, today(t))
	sync := func(last string) harness.Command {
		file := filepath.Join(t.TempDir(), "history.json")
		history := `{"system":"Be brief.","messages":[{"role":"user","content":"` + last + `"}]}`
		if err := os.WriteFile(file, []byte(history), 0o600); err != nil {
			t.Fatal(err)
		}
		return sledctl(today(t), alpha, "messages", "sync", "s", file, "--format", "anthropic")
	}
	wantPrompt := func(want string) {
		t.Helper()
		harness.Converge(t, nodes...)
		r := sledctl(today(t), beta, "prompt", "s", "--format", "anthropic", "--model", "claude-opus-4-5").Run()
		if !strings.Contains(r.Stdout, want) || strings.Count(r.Stdout, "question") != 1 {
			t.Errorf("want only the %s in %s%s", want, r.Stdout, r.Stderr)
		}
	}
	sync("first question").Run()
	wantRefusal(t, sync("second question"), `the feature "rewind"`)
	wantPrompt("first question")
	wantFormat(t, "1", nodes...)

	restartAs(t, beta, today(t))
	harness.Converge(t, nodes...)
	sync("second question").Run()
	wantPrompt("second question")
	wantFormat(t, "2", nodes...)
}

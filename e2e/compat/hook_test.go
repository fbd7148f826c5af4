package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

func TestOldHooksOutliveAnUpgradeAndSledhookReplacesThem(t *testing.T) {
	node := startOld(t, "alpha", nil)
	home, bin := t.TempDir(), t.TempDir()
	env := []string{"HOME=" + home, "XDG_CACHE_HOME=" + home, "PATH=" + bin, "SLEDMESH_HOOK_TIME_LIMIT=4s"}
	shell := func(line string) string {
		const input = `{"session_id":"s","cwd":"/","hook_event_name":"UserPromptSubmit"}`
		return harness.Command{Args: []string{"/bin/sh", "-c", line}, Env: env, Stdin: input}.Must(t)
	}
	put := func(release, program string) {
		_ = os.Remove(filepath.Join(bin, program))
		target, _ := filepath.Abs(filepath.Join(release, program))
		if err := os.Symlink(target, filepath.Join(bin, program)); err != nil {
			t.Fatal(err)
		}
	}
	// tells checks that the settings have one hook before a prompt, which runs program and tells a new story once.
	tells := func(program, story string) {
		t.Helper()
		settings, _ := os.ReadFile(filepath.Join(home, ".claude", "settings.json"))
		hooks := gjson.GetBytes(settings, "hooks.UserPromptSubmit.#.hooks.0.command").Array()
		if len(hooks) != 1 || !strings.HasPrefix(hooks[0].Str, filepath.Join(bin, program)) {
			t.Fatalf("the hooks are %v", hooks)
		}
		node.Ctl("log", story, "--to", "qa")
		first, second := shell(hooks[0].Str), shell(hooks[0].Str)
		if !strings.Contains(first, story) || strings.Count(first, "-> qa") != 1 || second != "" {
			t.Errorf("%s printed %q and then %q", hooks[0].Str, first, second)
		}
	}
	install := "sledctl hook install claude --addr " + node.GRPC

	put(baseline(t), "sledctl")
	shell(install)
	tells("sledctl hook", "before")
	put(today(t), "sledctl")
	put(today(t), "sledhook")
	tells("sledctl hook", "new-programs")
	shell(install)
	tells("sledhook", "old-node")
	restartAs(t, node, today(t))
	tells("sledhook", "new-node")
}

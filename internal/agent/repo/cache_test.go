//go:build unix

package repo

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

func TestACacheForgetsAnAnswerWhenGitWouldGiveAnother(t *testing.T) {
	const commit = "git -c user.name=test -c user.email=test@example.com commit -q --allow-empty"
	for name, tc := range map[string]struct{ before, in, change string }{
		"branch":         {"mkdir first/sub", "first/sub", "git checkout -qb other"},
		"origin":         {"mkdir first/sub", "first/sub", "git remote add origin git@forge.example:acme/web"},
		"first commit":   {"", "first", commit + " --amend -m again"},
		"included file":  {"git -C first config include.path more; echo '[a]b=c' >first/.git/more", "first", "echo '[sledmesh]repository=x' >>.git/more"},
		"worktree":       {"git -C first worktree add -qb side ../tree", "tree", "git checkout -qb other"},
		"shared config":  {"git -C first worktree add -qb side ../tree", "tree", "git -C ../first config sledmesh.repository x"},
		"clone's origin": {"git clone -q first clone", "clone", "git -C ../first remote add origin git@forge.example:acme/web"},
		"nested":         {"mkdir first/sub", "first/sub", "git init -q"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(inShell(t, tc.before), tc.in)
			cache := Cache{Dir: t.TempDir()}
			before, known := cache.Known(dir)
			for start := time.Now(); !known && time.Since(start) < time.Minute; before, known = cache.Known(dir) {
				_, _ = cache.Find(t.Context(), dir) // It remembers nothing while the files are new.
			}
			if want := findIn(t, dir); before != want {
				t.Fatalf("it knows %+v, want %+v", before, want)
			}
			for _, variable := range []string{"GIT_DIR=x", "GIT_CONFIG_COUNT=1"} {
				if _, known := (Cache{Dir: cache.Dir, Env: []string{variable}}).Known(dir); known {
					t.Errorf("the answer holds under %s", variable)
				}
			}
			change := exec.CommandContext(t.Context(), "sh", "-ec", tc.change)
			change.Dir = dir
			if out, err := change.CombinedOutput(); err != nil {
				t.Fatal(err, string(out))
			}
			if got, err := cache.Find(t.Context(), dir); err != nil || got == before || got != findIn(t, dir) {
				t.Errorf("got %+v, %v after %+v", got, err, before)
			}
		})
	}
}

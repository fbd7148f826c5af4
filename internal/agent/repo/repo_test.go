//go:build unix

package repo

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// inShell runs a script in a new folder, with none of the user's git settings, and returns the folder.
func inShell(t *testing.T, script string) string {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	dir, err := filepath.EvalSymlinks(t.TempDir())
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	t.Setenv("GIT_CEILING_DIRECTORIES", filepath.Dir(dir))
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `git init -qb trunk first
		git -C first -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m start
		`+script)
	cmd.Dir = dir
	if out, runErr := cmd.CombinedOutput(); errors.Join(err, runErr) != nil {
		t.Fatal(err, runErr, string(out))
	}
	return dir
}

func findIn(t *testing.T, dir ...string) Repo {
	t.Helper()
	r, err := Find(t.Context(), filepath.Join(dir...))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestClonesAndWorktreesAreOneRepository(t *testing.T) {
	dir := inShell(t, `git clone -q first clone; git -C first worktree add -qb side ../tree; mkdir clone/sub; git init -q other`)
	first := findIn(t, dir, "first")
	if clone, tree := findIn(t, dir, "clone", "sub"), findIn(t, dir, "tree"); clone.Name != first.Name || tree.Name != first.Name ||
		tree.Branch != "side" || clone.Root != filepath.Join(dir, "clone") || findIn(t, dir, "other").Name == first.Name {
		t.Errorf("got %+v, %+v and %+v", first, clone, tree)
	}
	if _, err := Find(t.Context(), dir); !errors.Is(err, ErrNone) {
		t.Errorf("a plain folder gave %v", err)
	}
}

func TestEveryFormOfAnAddressGivesOneNameWithNoPassword(t *testing.T) {
	for _, address := range []string{
		"git@forge.example:Acme/web.git", "https://me:secret@forge.example/acme/web", "ssh://git@forge.example:22/acme/web.git/",
	} {
		dir := inShell(t, `git -C first remote add origin `+address+`; git clone -q first clone; git -C clone config sledmesh.project web`)
		if first, clone := findIn(t, dir, "first"), findIn(t, dir, "clone"); first.Name != "forge.example/acme/web" ||
			clone.Name != first.Name || clone.Project != "web" {
			t.Errorf("%s gave %+v and %+v", address, first, clone)
		}
	}
}

func TestAGlobIsReadFromTheCurrentFolder(t *testing.T) {
	dir := inShell(t, `mkdir -p 'first/src/[id]'; ln -s first/src link`)
	r := findIn(t, dir, "link")
	for typed, want := range map[string]string{
		"a.go": "src/a.go", "**/*.go": "src/**/*.go", ".": "src/**", "new/": "src/new/**", "[id]/*.tsx": `src/\[id\]/*.tsx`,
		filepath.Join(dir, "first"): "**", filepath.Join(dir, "link", "b"): "src/b",
		"../README.md": "README.md", "../../x": "outside the repository", "/etc/passwd": "outside the repository",
	} {
		got, err := r.Glob(filepath.Join(dir, "link"), typed)
		if err == nil && got != want || err != nil && (!strings.HasPrefix(want, "outside") || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gave %q, %v; want %q", typed, got, err, want)
		}
	}
}

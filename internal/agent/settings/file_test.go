//go:build unix

package settings

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tryInstall(path string) error {
	hooks, err := ReadHooks(claude, path)
	if err == nil {
		err = hooks.Install(command("sledctl"), false)
	}
	if err == nil {
		err = hooks.Save()
	}
	return err
}

func TestAFileThatCannotBeEditedSafelyIsRefused(t *testing.T) {
	for want, prepare := range map[string]func(path string) error{
		"which is not there": func(path string) error { return os.Symlink("gone", path) },
		"is read-only":       func(path string) error { return os.WriteFile(path, []byte("{}"), 0o444) },
		"not a regular file": func(path string) error { return syscall.Mkfifo(path, 0o600) },
	} {
		path := filepath.Join(t.TempDir(), "settings.json")
		check(t, prepare(path))
		before, _ := os.Lstat(path)
		if err := tryInstall(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if after, _ := os.Lstat(path); !os.SameFile(before, after) || after.Size() != before.Size() {
			t.Errorf("%s: the file changed", want)
		}
	}
}

func TestAHardLinkSeesTheEdit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings.json")
	check(t, os.WriteFile(path, []byte(blankJSON), 0o600))
	check(t, os.Link(path, path+".other"))
	installed := edit(t, path, install(command("sledctl"), false)).Text()
	if got, _ := os.ReadFile(path + ".other"); string(got) != installed {
		t.Errorf("after install the other name holds %q", got)
	}
	edit(t, path, (*Hooks).Uninstall)
	if got, _ := os.ReadFile(path); string(got) != blankJSON {
		t.Errorf("after uninstall the file holds %q", got)
	}
}

func TestRootLeavesAUsersFilesTheirs(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	const user = 12345
	home := t.TempDir()
	old := filepath.Join(home, "old.json")
	made := filepath.Join(home, ".claude", "settings.json")
	check(t, os.WriteFile(old, []byte("{}"), 0o600))
	check(t, os.Chown(old, user, user))
	check(t, os.Chown(home, user, user))
	check(t, tryInstall(old))
	check(t, tryInstall(made))
	for _, path := range []string{old, made, filepath.Dir(made)} {
		var stat syscall.Stat_t
		check(t, syscall.Stat(path, &stat))
		if stat.Uid != user || stat.Gid != user {
			t.Errorf("%s belongs to %d:%d", path, stat.Uid, stat.Gid)
		}
	}
}

func TestAnotherProgramsEditIsNotOverwritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings.json")
	hooks, err := ReadHooks(claude, path)
	check(t, err)
	check(t, hooks.Install(command("sledctl"), false))
	check(t, os.WriteFile(path, []byte(`{"a":1}`), 0o600))
	if err := hooks.Save(); err == nil || !strings.Contains(err.Error(), "another program") {
		t.Errorf("got %v", err)
	}
}

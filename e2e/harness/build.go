// Package harness runs the real sledd, gateway and sledctl for tests. Nodes listen
// on loopback, keep their data in the test's temporary directories, and are
// killed when the test ends. A test that fails prints their logs.
package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

var root = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(out))), err
})

// Root returns the top of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := root()
	if err != nil {
		t.Fatalf("find the checkout: %v", err)
	}
	return dir
}

// build writes to the checkout's bin, as "make build" does, so that a program
// that has not changed is not linked again.
var build = sync.OnceValues(func() (string, error) {
	top, err := root()
	if err != nil {
		return "", err
	}
	if err := listSources(top); err != nil {
		return "", err
	}
	if dir := os.Getenv("SLEDMESH_TEST_BIN"); dir != "" {
		return filepath.Abs(dir)
	}
	dir := filepath.Join(top, "bin")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, ".lock")) // test packages run side by side
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	cmd := exec.Command("go", "build", "-o", dir+"/", "./cmd/...")
	cmd.Dir = top
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return dir, nil
})

// listSources makes "go test" drop a cached result when a program's source
// changes: it knows only of what the test imports or opens itself.
func listSources(top string) error {
	return filepath.WalkDir(top, func(_ string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && slices.Contains([]string{".git", "bin", "dist"}, d.Name()) {
			return fs.SkipDir
		}
		return err
	})
}

// BinDir returns the directory that holds the programs: SLEDMESH_TEST_BIN,
// or else one that it builds them into, once for each test process.
func BinDir(t testing.TB) string {
	t.Helper()
	dir, err := build()
	if err != nil {
		t.Fatalf("build the programs: %v", err)
	}
	return dir
}

// Bin returns the path of "sledd", "gateway", "sledctl" or "sledhook".
func Bin(t testing.TB, program string) string {
	t.Helper()
	return filepath.Join(BinDir(t), program)
}

// Require skips the test unless the variable is set, and returns its value.
func Require(t testing.TB, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Skipf("%s is not set", variable)
	}
	return value
}

package harness

import (
	"fmt"
	"path/filepath"
	"testing"
)

// Disk is a small file system in memory, which a test can fill. It is mounted in a namespace of its
// own, so only the programs that the test runs there see it. Making one needs root and util-linux.
type Disk struct {
	// Namespace has the host's network. Set it in a node's Options, with a Dir under Path.
	Namespace *Namespace
	Path      string
	t         testing.TB
}

// NewDisk mounts a disk of a size in MiB.
func NewDisk(t testing.TB, mib int) *Disk {
	t.Helper()
	d := &Disk{Namespace: &Namespace{t: t}, Path: t.TempDir(), t: t}
	setUp := fmt.Sprintf(`mount -t tmpfs -o size=%dm tmpfs "$0" && echo made && exec sleep infinity`, mib)
	d.Namespace.holder = Command{Args: []string{"unshare", "--mount", "sh", "-c", setUp, d.Path}}.Start(t)
	d.Namespace.holder.WaitLog("made")
	return d
}

// Shell runs a script in the disk's top directory, and returns its output.
func (d *Disk) Shell(script string) string {
	d.t.Helper()
	return Command{Args: []string{"sh", "-c", `cd "$0" && ` + script, d.Path}, Namespace: d.Namespace}.Must(d.t)
}

// DataDir is where to put a node's data.
func (d *Disk) DataDir() string { return filepath.Join(d.Path, "data") }

// Fill takes every byte that is free, as another program would.
func (d *Disk) Fill() {
	d.t.Helper()
	d.Shell(`cat /dev/zero 2>&1 >> filler | grep -q "No space"`)
}

// Clear gives back what Fill took.
func (d *Disk) Clear() {
	d.t.Helper()
	d.Shell("rm filler")
}

package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// Namespace is a Linux network namespace. It starts with loopback alone, so a program in it can
// reach nothing but other programs in it. It has no name and changes nothing on the host, and it is
// gone once its programs have ended. Making one needs root, util-linux and iproute2.
type Namespace struct {
	t testing.TB
	// holder is an idle process that keeps the namespace alive until the test ends.
	holder *Process
	// hostsFile is what programs in the namespace see as /etc/hosts.
	hostsFile string
}

// NewNamespace makes a namespace. Set it in a Command, or in a node's Options, to run them in it.
func NewNamespace(t testing.TB) *Namespace {
	t.Helper()
	ns := &Namespace{t: t, hostsFile: filepath.Join(t.TempDir(), "hosts")}
	ns.SetHosts(nil)
	// The mounts are private to the namespace, so the host's files stay as they are.
	// With an empty resolv.conf, a lookup of an unknown name goes to loopback and fails.
	const setUp = `ip link set lo up && mount --bind "$0" /etc/hosts && mount --bind /dev/null /etc/resolv.conf &&
		echo made && exec sleep infinity`
	ns.holder = Command{Args: []string{"unshare", "--net", "--mount", "sh", "-c", setUp, ns.hostsFile}}.Start(t)
	ns.holder.WaitLog("made")
	return ns
}

// SetHosts replaces the names that resolve in the namespace. It takes an address for each name.
// A Go program that is already running may take five seconds to notice.
func (ns *Namespace) SetHosts(addresses map[string]string) {
	ns.t.Helper()
	text := "127.0.0.1 localhost\n"
	for name, address := range addresses {
		text += fmt.Sprintln(address, name)
	}
	if err := os.WriteFile(ns.hostsFile, []byte(text), 0o644); err != nil {
		ns.t.Fatal(err)
	}
}

// IP runs the ip command in the namespace, and fails the test unless it succeeds.
func (ns *Namespace) IP(args ...string) {
	ns.t.Helper()
	Command{Args: append([]string{"ip"}, args...), Namespace: ns}.Must(ns.t)
}

// ID is how the ip command refers to the namespace, after "netns".
func (ns *Namespace) ID() string { return strconv.Itoa(ns.holder.Pid()) }

// Enter returns a command line that runs args in the namespace, in the same working directory.
// With a nil Namespace it returns args.
func (ns *Namespace) Enter(args ...string) []string {
	if ns == nil {
		return args
	}
	return append([]string{"nsenter", "--target", ns.ID(), "--net", "--mount", "--wd=.", "--"}, args...)
}

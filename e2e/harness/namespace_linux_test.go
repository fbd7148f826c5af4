package harness_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

func TestAProgramInANamespaceReachesOnlyWhatIsInIt(t *testing.T) {
	harness.Require(t, "SLEDMESH_TEST_NAMESPACES")
	ns := harness.NewNamespace(t)
	inside := harness.Start(t, harness.Options{Name: "inside", Namespace: ns})
	outside := harness.Start(t, harness.Options{Name: "outside", Port: harness.FreePort(t)})
	inside.Ctl("sleds")
	call := outside.Sledctl("--timeout", "2s", "sleds")
	call.Namespace = ns
	if r := call.Run(); r.Status != 1 {
		t.Errorf("a call to a node outside ended with status %d: %s", r.Status, r.Stdout)
	}

	// "sledd ready" asks the port after --port.
	listener := ns.Listen()
	go func() { _ = http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
	port, _ := strconv.Atoi(strings.TrimPrefix(listener.Addr().String(), "127.0.0.1:"))
	ready := []string{harness.Bin(t, "sledd"), "ready", "--port", strconv.Itoa(port - 1)}
	harness.Command{Args: ready, Namespace: ns}.Must(t)

	dir := t.TempDir()
	if got := (harness.Command{Args: []string{"pwd"}, Dir: dir, Namespace: ns}).Must(t); got != dir+"\n" {
		t.Errorf("it ran in %q, want %q", got, dir)
	}
}

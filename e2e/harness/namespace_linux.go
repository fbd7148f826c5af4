package harness

import (
	"net"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Listen returns a listener on a free loopback port in the namespace, so that the test itself can
// serve the programs there. It is closed when the test ends.
func (ns *Namespace) Listen() net.Listener {
	ns.t.Helper()
	handle, err := os.Open("/proc/" + ns.ID() + "/ns/net")
	if err != nil {
		ns.t.Fatal(err)
	}
	defer handle.Close()
	var listener net.Listener
	done := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with this goroutine and no other code runs in the namespace.
		runtime.LockOSThread()
		err := unix.Setns(int(handle.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			listener, err = net.Listen("tcp", Loopback(0))
		}
		done <- err
	}()
	if err := <-done; err != nil {
		ns.t.Fatalf("listen in a namespace: %v", err)
	}
	ns.t.Cleanup(func() { listener.Close() })
	return listener
}

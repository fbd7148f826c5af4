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
	listener, err := listenIn("/proc/" + ns.ID() + "/ns/net")
	if err != nil {
		ns.t.Fatalf("listen in a namespace: %v", err)
	}
	ns.t.Cleanup(func() { listener.Close() })
	return listener
}

// listenIn moves this thread into a network namespace, listens, and moves it back. The thread must not
// simply end instead, because the system would then kill every Process that the thread had started.
func listenIn(namespace string) (net.Listener, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	there, err := os.Open(namespace)
	if err != nil {
		return nil, err
	}
	defer there.Close()
	here, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer here.Close()

	if err := unix.Setns(int(there.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", Loopback(0))
	if err := unix.Setns(int(here.Fd()), unix.CLONE_NEWNET); err != nil {
		panic("a thread cannot leave a network namespace: " + err.Error())
	}
	return listener, err
}

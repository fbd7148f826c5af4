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
	return ns.ListenAt(Loopback(0))
}

// ListenAt is Listen for any of the namespace's addresses.
func (ns *Namespace) ListenAt(address string) (listener net.Listener) {
	ns.t.Helper()
	err := ns.inside(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	if err != nil {
		ns.t.Fatalf("listen in a namespace: %v", err)
	}
	ns.t.Cleanup(func() { listener.Close() })
	return listener
}

// Dial connects from the namespace to an IP address and port. It may be called from any goroutine.
func (ns *Namespace) Dial(address string) (conn net.Conn, err error) {
	err = ns.inside(func() (err error) {
		conn, err = net.DialTimeout("tcp", address, Patience)
		return err
	})
	return conn, err
}

// Tun adds an interface to the namespace whose IP packets the test reads and writes, one in each call.
// It is closed when the test ends.
func (ns *Namespace) Tun(name string) (tun *os.File) {
	ns.t.Helper()
	err := ns.inside(func() error {
		request, err := unix.NewIfreq(name)
		if err != nil {
			return err
		}
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		tun = os.NewFile(uintptr(fd), name) // Go can poll it only once it has an interface
		return err
	})
	ns.t.Cleanup(func() { tun.Close() })
	if err != nil {
		ns.t.Fatalf("make the interface %s: %v", name, err)
	}
	return tun
}

// inside moves this thread into the network namespace, runs f, and moves it back. The thread must not
// simply end instead, because the system would then kill every Process that the thread had started.
func (ns *Namespace) inside(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	there, err := os.Open("/proc/" + ns.ID() + "/ns/net")
	if err != nil {
		return err
	}
	defer there.Close()
	here, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer here.Close()

	if err := unix.Setns(int(there.Fd()), unix.CLONE_NEWNET); err != nil {
		return err
	}
	err = f()
	if err := unix.Setns(int(here.Fd()), unix.CLONE_NEWNET); err != nil {
		panic("a thread cannot leave a network namespace: " + err.Error())
	}
	return err
}

//go:build unix

package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// ErrRemote says that an address is not on loopback, and so has no socket.
var ErrRemote = errors.New("the address is not on loopback")

// Listen opens the socket of a node whose gRPC port is at address. The node must hold that port until it has
// closed the listener, because that makes it the only owner of the socket's name.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	_ = os.Mkdir(dir(), 0o700) // pathOf reports one that is missing
	path, err := pathOf(address)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(path) // a node that was killed has left its own
	listener, err := (&net.ListenConfig{}).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Dial connects to the node whose gRPC port is at address. It fails at once unless that node runs on this
// machine, as this user.
func Dial(address string) (*Conn, error) {
	path, err := pathOf(address)
	if err != nil {
		return nil, err
	}
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	return NewConn(c), nil
}

func dir() string { return filepath.Join(os.TempDir(), "sledmesh-"+strconv.Itoa(os.Geteuid())) }

func pathOf(address string) (string, error) {
	at, err := netip.ParseAddrPort(strings.Replace(address, "localhost:", "127.0.0.1:", 1))
	ip := at.Addr().Unmap()
	if ip.IsUnspecified() {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if err != nil || !ip.IsLoopback() {
		return "", ErrRemote
	}
	// Callers send their tokens here, so the directory must not be one that another user has prepared.
	info, err := os.Lstat(dir())
	if err != nil {
		return "", err
	}
	if !info.IsDir() || info.Mode().Perm() != 0o700 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return "", fmt.Errorf("%s is not a directory of this user's with mode 700", dir())
	}
	// On Linux each network namespace has a loopback of its own. Elsewhere there is no such link.
	namespace, _ := os.Readlink("/proc/self/ns/net")
	name := ip.String() + "-" + strconv.Itoa(int(at.Port())) + "-" + strings.Trim(namespace, "net:[]")
	return filepath.Join(dir(), strings.TrimSuffix(name, "-")+".sock"), nil
}

//go:build unix

// Package locate says where a node's local socket is. Unlike package socket it does not import net, which
// links the C library into a program and so slows its start.
package locate

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// ErrRemote says that an address is not on loopback, and so has no socket.
var ErrRemote = errors.New("the address is not on loopback")

// Dir returns the directory of this user's sockets.
func Dir() string { return filepath.Join(os.TempDir(), "sledmesh-"+strconv.Itoa(os.Geteuid())) }

// Path returns the socket of the node whose gRPC port is at address.
func Path(address string) (string, error) {
	at, err := netip.ParseAddrPort(strings.Replace(address, "localhost:", "127.0.0.1:", 1))
	ip := at.Addr().Unmap()
	if ip.IsUnspecified() {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if err != nil || !ip.IsLoopback() {
		return "", ErrRemote
	}
	// Callers send their tokens here, so the directory must not be one that another user has prepared.
	info, err := os.Lstat(Dir())
	if err != nil {
		return "", err
	}
	if !info.IsDir() || info.Mode().Perm() != 0o700 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return "", fmt.Errorf("%s is not a directory of this user's with mode 700", Dir())
	}
	// On Linux each network namespace has a loopback of its own. Elsewhere there is no such link.
	namespace, _ := os.Readlink("/proc/self/ns/net")
	name := ip.String() + "-" + strconv.Itoa(int(at.Port())) + "-" + strings.Trim(namespace, "net:[]")
	return filepath.Join(Dir(), strings.TrimSuffix(name, "-")+".sock"), nil
}

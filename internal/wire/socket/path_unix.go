//go:build unix

package socket

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/sledmesh/sledmesh/internal/wire/socket/locate"
)

// ErrRemote says that an address is not on loopback, and so has no socket.
var ErrRemote = locate.ErrRemote

// Listen opens the socket of a node whose gRPC port is at address. The node must hold that port until it has
// closed the listener, because that makes it the only owner of the socket's name.
func Listen(ctx context.Context, address string) (l net.Listener, err error) {
	for range 3 { // another node that stops may remove the directory in between
		l, err = listen(ctx, address)
		if !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	return l, err
}

func listen(ctx context.Context, address string) (net.Listener, error) {
	_ = os.Mkdir(locate.Dir(), 0o700) // locate.Path reports one that is missing
	path, err := locate.Path(address)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(path) // a node that was killed has left its own
	listener, err := (&net.ListenConfig{}).Listen(ctx, "unix", path)
	if err != nil {
		removeDirIfEmpty()
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, tidyListener{listener}.Close())
	}
	return tidyListener{listener}, nil
}

// tidyListener removes the directory together with the last socket in it.
type tidyListener struct{ net.Listener }

func (l tidyListener) Close() error {
	defer removeDirIfEmpty()
	return l.Listener.Close()
}

func removeDirIfEmpty() { _ = os.Remove(locate.Dir()) }

// Dial connects to the node whose gRPC port is at address. It fails at once unless that node runs on this
// machine, as this user.
func Dial(address string) (*Conn, error) {
	path, err := locate.Path(address)
	if err != nil {
		return nil, err
	}
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	return NewConn(c), nil
}

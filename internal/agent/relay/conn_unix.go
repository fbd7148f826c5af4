//go:build unix

package relay

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sledmesh/sledmesh/internal/wire/socket/locate"
)

const (
	// service and headerSize are those of package socket, which describes the messages.
	service    = "hook"
	headerSize = 5
	// maxAnswer has room for an answer that repeats the input, with every byte escaped.
	maxAnswer = 8 * maxInput
)

// conn is a connection to the local socket. It makes its own system calls, because linking package
// net, and waiting through Go's poller, would add about a fifth to a hook's time.
type conn struct {
	fd       int
	deadline time.Time
}

func dial(address string, deadline time.Time) (conn, error) {
	path, err := locate.Path(address)
	if err != nil {
		return conn{}, err
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return conn{}, err
	}
	c := conn{fd, deadline}
	err = unix.SetNonblock(fd, true)
	if err == nil {
		err = unix.Connect(fd, &unix.SockaddrUnix{Name: path})
	}
	if err != nil {
		c.close()
	}
	return c, err
}

func (c conn) close() { _ = unix.Close(c.fd) }

// send writes messages together, so that the node wakes once.
func (c conn) send(messages ...[]byte) error {
	var data []byte
	for _, message := range messages {
		data = append(binary.BigEndian.AppendUint32(append(data, 0), uint32(len(message))), message...)
	}
	for len(data) > 0 {
		n, err := unix.Write(c.fd, data)
		if errors.Is(err, unix.EAGAIN) {
			n, err = 0, await(c.fd, unix.POLLOUT, c.deadline)
		}
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// receive returns the next message, unless it is a failure.
func (c conn) receive() ([]byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if header[0] != 0 || size > maxAnswer {
		return nil, errors.New("the node has left the call to sledctl")
	}
	message := make([]byte, size)
	_, err := io.ReadFull(c, message)
	return message, err
}

func (c conn) Read(p []byte) (int, error) {
	if err := await(c.fd, unix.POLLIN, c.deadline); err != nil {
		return 0, err
	}
	n, err := unix.Read(c.fd, p)
	if n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

// await waits until a read or a write would not block.
func await(fd int, event int16, deadline time.Time) error {
	for {
		polled := []unix.PollFd{{Fd: int32(fd), Events: event}}
		ready, err := unix.Poll(polled, int(max(time.Until(deadline), 0).Milliseconds()))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case ready == 0:
			return os.ErrDeadlineExceeded
		case polled[0].Revents&unix.POLLNVAL != 0: // as for a terminal on macOS
			return unix.EBADF
		default:
			return nil
		}
	}
}

// Package socket is the local socket: a Unix socket on which a node serves the programs of its own
// user, for less than a gRPC call costs.
//
// A caller's first message names a service and gives a token. For the two streams of frames, the service
// is the RPC's full name. Each request and reply of that RPC is then one message. A message is a
// byte that says whether it is a failure, a big-endian length of four bytes, and that many bytes.
// A failure holds a CallError, and ends the connection.
package socket

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
)

const (
	// HeaderSize is the room that Send needs in front of a message.
	HeaderSize = 5
	// Buffer is the size of a connection's buffer for reading.
	Buffer = 32 << 10
	// Hook is the service that answers sledhook. Package relay describes its messages.
	Hook = "hook"

	maxOpening = 4 << 10
)

// Conn is one end of a connection. One goroutine may read while another writes.
type Conn struct {
	net.Conn
	in *bufio.Reader
}

// NewConn returns the Conn over a connection that was dialled or accepted.
func NewConn(c net.Conn) *Conn { return &Conn{c, bufio.NewReaderSize(c, Buffer)} }

// Open sends the first message. token may be empty.
func (c *Conn) Open(service, token string) error {
	return c.Send(append(make([]byte, HeaderSize), service+"\n"+token...))
}

// Opening reads what the caller gave to Open.
func (c *Conn) Opening() (service, token string, err error) {
	opening, _, err := c.Receive(nil, maxOpening)
	service, token, _ = strings.Cut(string(opening), "\n")
	return service, token, err
}

// Send writes the message that follows the first HeaderSize bytes of buffer. It overwrites those.
func (c *Conn) Send(buffer []byte) error { return c.send(0, buffer) }

// Fail is Send for a failure.
func (c *Conn) Fail(buffer []byte) error { return c.send(1, buffer) }

func (c *Conn) send(kind byte, buffer []byte) error {
	buffer[0] = kind
	binary.BigEndian.PutUint32(buffer[1:], uint32(len(buffer)-HeaderSize))
	_, err := c.Write(buffer)
	return err
}

// Next waits for a message, whose bytes the caller must then Read. It returns io.EOF if the other
// end has closed the connection between two messages.
func (c *Conn) Next() (size int, failure bool, err error) {
	header, err := c.in.Peek(HeaderSize)
	if len(header) > 0 && errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return 0, false, err
	}
	size, failure = int(binary.BigEndian.Uint32(header[1:])), header[0] != 0
	_, err = c.in.Discard(HeaderSize)
	return size, failure, err
}

func (c *Conn) Read(p []byte) (int, error) { return c.in.Read(p) }

// Receive returns the next message, unless it has more than limit bytes. It overwrites buffer if that is large enough.
func (c *Conn) Receive(buffer []byte, limit int) (message []byte, failure bool, err error) {
	size, failure, err := c.Next()
	if err != nil {
		return nil, false, err
	}
	if size < 0 || size > limit {
		return nil, false, fmt.Errorf("a message has %d bytes; the limit is %d", uint32(size), limit)
	}
	message = slices.Grow(buffer[:0], size)[:size]
	_, err = io.ReadFull(c.in, message)
	return message, failure, err
}

// Package dial opens gRPC connections and remembers why the last attempt to connect failed.
// gRPC reports that only as text inside its own message.
package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
)

// Stage says how far an attempt to connect came.
type Stage int

const (
	// Connecting is finding the address and opening a TCP connection to it.
	Connecting Stage = iota
	// Proxying is connecting through the proxy that the environment names.
	Proxying
	// Handshaking is the TLS handshake.
	Handshaking
)

// ErrSilent completes a sentence about an address that neither answered nor refused in time.
var ErrSilent = errors.New("is silent")

// Error is a failed attempt to connect.
type Error struct {
	Stage Stage
	Err   error
}

func (e *Error) Error() string {
	if e.Stage == Handshaking {
		return "TLS handshake failed: " + e.Err.Error()
	}
	// Callers name the address themselves, so leave out the layers that repeat it.
	if sys, ok := errors.AsType[*os.SyscallError](e.Err); ok {
		return sys.Err.Error()
	}
	if op, ok := errors.AsType[*net.OpError](e.Err); ok {
		return op.Err.Error()
	}
	return e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// Conn is a gRPC connection that can say why it is down.
type Conn struct {
	*grpc.ClientConn
	proxy   *url.URL
	failure atomic.Pointer[Error] // nil once an attempt has succeeded
}

// Direct returns a connection to HOST:PORT that uses no proxy. It connects on first use, and looks
// the host up again at each attempt.
func Direct(address string, creds credentials.TransportCredentials, opts ...grpc.DialOption) (*Conn, error) {
	c := &Conn{}
	return c.open(address, creds, slices.Concat(opts, []grpc.DialOption{grpc.WithContextDialer(c.dial)}))
}

// New is Direct, unless HTTPS_PROXY and NO_PROXY name a proxy for the address.
func New(address string, creds credentials.TransportCredentials, opts ...grpc.DialOption) (*Conn, error) {
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: address}})
	if err != nil {
		return nil, err
	}
	if proxy == nil {
		return Direct(address, creds, opts...)
	}
	return (&Conn{proxy: proxy}).open(address, creds, opts) // gRPC's own dialer finds the same proxy
}

func (c *Conn) open(address string, creds credentials.TransportCredentials, opts []grpc.DialOption) (*Conn, error) {
	target := "passthrough:///" + strings.ReplaceAll(address, "%", "%25")
	watched := grpc.WithTransportCredentials(watchedCredentials{creds, c})
	conn, err := grpc.NewClient(target, slices.Concat(opts, []grpc.DialOption{watched})...)
	if err != nil {
		return nil, err
	}
	c.ClientConn = conn
	return c, nil
}

func (c *Conn) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		c.failure.Store(&Error{Connecting, err})
	}
	return conn, err
}

// Cause explains why a call on c got no answer. If c could not connect, it returns an *Error.
func (c *Conn) Cause(callErr error) error {
	if failure := c.failure.Load(); failure != nil {
		return failure
	}
	message := status.Convert(callErr).Message()
	if c.proxy != nil {
		return &Error{Proxying, fmt.Errorf("through the proxy %s: %s", c.proxy.Host, message)}
	}
	return errors.New(message)
}

// watchedCredentials records how each handshake ends. gRPC also calls it when there is no TLS.
type watchedCredentials struct {
	credentials.TransportCredentials
	conn *Conn
}

func (w watchedCredentials) ClientHandshake(
	ctx context.Context, authority string, raw net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := w.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if err != nil {
		w.conn.failure.Store(&Error{Handshaking, err})
		return nil, nil, err
	}
	w.conn.failure.Store(nil)
	return conn, info, nil
}

func (w watchedCredentials) Clone() credentials.TransportCredentials {
	return watchedCredentials{w.TransportCredentials.Clone(), w.conn}
}

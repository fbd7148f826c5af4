package peer

import (
	"context"
	"crypto/ed25519"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

const (
	// MaxConnections bounds the peer port. A member needs one.
	MaxConnections = 1024
	// maxStreams bounds the calls on one connection.
	maxStreams = 4096

	// Anyone can make a key, so a connection whose key is no active member's gets
	// only the bytes, calls and time that an Adopt call needs.
	strangerBytes = 64 << 10
	strangerCalls = 16
)

var strangerTime = 20 * time.Second

var errStranger = fault.New(codes.ResourceExhausted, "a caller that is not a member has sent too much")

// limitedTLS is TLS that limits what a stranger may send. A stranger is a caller whose key is
// not an active member's. gRPC's own limits cannot depend on the caller.
type limitedTLS struct {
	credentials.TransportCredentials
	r *replicate.Replicator
}

func (c limitedTLS) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	key, _ := keyOf(info.(credentials.TLSInfo).State) // the handshake has checked it
	rc := &limitedConn{Conn: conn, r: c.r, key: key}
	rc.expiry = time.AfterFunc(time.Hour, rc.expire)
	rc.expiry.Reset(strangerTime) // expire reads rc.expiry, so it must not run before that is set
	return rc, callerInfo{info, rc}, nil
}

type callerInfo struct {
	credentials.AuthInfo
	conn *limitedConn
}

func connOf(ctx context.Context) *limitedConn {
	p, _ := grpcpeer.FromContext(ctx)
	return p.AuthInfo.(callerInfo).conn
}

// limitCalls runs as a call's headers arrive, on the goroutine that reads its connection.
func limitCalls(ctx context.Context, _ *tap.Info) (context.Context, error) {
	if c := connOf(ctx); !c.member {
		c.calls++
		if c.calls > strangerCalls {
			return ctx, errStranger
		}
	}
	return ctx, nil
}

type limitedConn struct {
	net.Conn
	r      *replicate.Replicator
	key    ed25519.PublicKey
	expiry *time.Timer
	closed atomic.Bool

	// Only the goroutine that reads uses these. member says whether key is active in view.
	view             *roster.View
	member           bool
	bytesRead, calls int
}

func (c *limitedConn) activeIn(v *roster.View) bool {
	m, known := v.WithKey(c.key)
	return known && m.Active()
}

func (c *limitedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if v := c.r.Roster.View(); v != c.view {
		c.view, c.member = v, c.activeIn(v)
	}
	if c.member {
		return n, err
	}
	c.bytesRead += n
	if c.bytesRead > strangerBytes {
		return 0, errStranger
	}
	return n, err
}

// expire closes a stranger's connection. It checks again later, since a member may be retired.
func (c *limitedConn) expire() {
	if !c.activeIn(c.r.Roster.View()) {
		_ = c.Conn.Close() // gRPC finds out as it reads
	} else if !c.closed.Load() {
		c.expiry.Reset(strangerTime)
	}
}

func (c *limitedConn) Close() error {
	c.closed.Store(true)
	c.expiry.Stop()
	return c.Conn.Close()
}

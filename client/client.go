// Package client is the Go client of sledmesh.
//
// A [Client] takes the addresses of one or more nodes of a cluster. It uses the
// first that answers, and moves on when that one stops answering. [Client.Append],
// [Session.Next] and [Client.Watch] retry in ways that neither lose nor repeat an
// event, until their context ends: give calls a deadline. A call that a node
// refuses with a retry delay, for lack of memory or for its token's rate, waits and is repeated.
//
// Errors carry a gRPC status, which [status.Code] reads.
package client

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/dial"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	maxMessage = 64 << 20
	// Pings detect a node that freezes or loses its network, which does not close its connections.
	pingPause   = 10 * time.Second
	pingTimeout = 5 * time.Second
)

// Options configures a Client. The zero value is plain text with no token.
type Options struct {
	// Token is sent with every call, as a bearer token.
	Token string
	// TLS, if set, secures the connections.
	TLS *tls.Config
	// OnRetry, if set, is told of each failure that is about to be retried.
	// Concurrent calls run it concurrently.
	OnRetry func(error)
	// NoSocket keeps every call on gRPC. Otherwise appends and context calls take the local socket of a
	// node that runs on this machine as this user, which is faster.
	NoSocket bool
}

// Client calls a cluster. It is safe for concurrent use, and meant to be shared.
type Client struct {
	nodes   []*node
	current atomic.Int64 // the index of the node to try first
	onRetry func(error)

	idPrefix string
	idCount  atomic.Uint64

	life context.Context
	stop context.CancelFunc
}

// New returns a client of the nodes at addrs, each HOST:PORT. It connects on first use.
func New(addrs []string, opts Options) (*Client, error) {
	if len(addrs) == 0 {
		return nil, status.Error(codes.InvalidArgument, "no address given")
	}
	transport := insecure.NewCredentials()
	if opts.TLS != nil {
		transport = credentials.NewTLS(opts.TLS)
	}
	options, err := dialOptions(opts.Token)
	if err != nil {
		return nil, err
	}
	c := &Client{onRetry: opts.OnRetry, idPrefix: rand.Text()[:20]}
	c.life, c.stop = context.WithCancel(context.Background())
	for _, addr := range addrs {
		if _, port, err := net.SplitHostPort(addr); err != nil || port == "" || strings.Contains(addr, "/") {
			c.Close()
			return nil, status.Errorf(codes.InvalidArgument,
				"address %q is not HOST:PORT, such as 127.0.0.1:7400", addr)
		}
		conn, err := dial.New(addr, transport, options...)
		if err != nil {
			c.Close()
			return nil, status.Errorf(codes.InvalidArgument, "address %q: %v", addr, err)
		}
		n := &node{addr: addr, conn: conn}
		share := func(method string, limit int) *sharedStream {
			return &sharedStream{
				life: c.life, limit: limit,
				open: func(ctx context.Context) (line, error) { return n.openLine(ctx, method, opts) },
			}
		}
		n.appends = share(pb.EventService_StreamAppendEvents_FullMethodName, frameEvents)
		n.contexts = share(pb.SessionService_StreamAssemblePromptContext_FullMethodName, frameContexts)
		c.nodes = append(c.nodes, n)
	}
	return c, nil
}

func dialOptions(token string) ([]grpc.DialOption, error) {
	options := []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage), grpc.MaxCallSendMsgSize(maxMessage)),
		grpc.WithStaticStreamWindowSize(4 * codec.Window), grpc.WithStaticConnWindowSize(16 * codec.Window),
		grpc.WithReadBufferSize(codec.Buffer), grpc.WithWriteBufferSize(codec.Buffer),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingPause, Timeout: pingTimeout}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay: firstPause, Multiplier: 2, Jitter: 0.2, MaxDelay: longestPause,
			},
			MinConnectTimeout: 10 * time.Second,
		}),
	}
	if token != "" {
		if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, status.Error(codes.InvalidArgument,
				"the token holds a space or a character that no token has")
		}
		options = append(options, grpc.WithPerRPCCredentials(bearer(token)))
	}

	return options, nil
}

// Close ends the calls in progress, with CANCELLED, and the connections.
func (c *Client) Close() error {
	c.stop()
	var errs []error
	for _, n := range c.nodes {
		errs = append(errs, n.conn.Close())
		n.appends.close()
		n.contexts.close()
	}
	return errors.Join(errs...)
}

// newRequestID returns a new id. Ids sort in the order that they were made, so a sled stores
// them next to each other.
func (c *Client) newRequestID() string {
	var count [8]byte
	binary.BigEndian.PutUint64(count[:], c.idCount.Add(1))
	return string(hex.AppendEncode(append(make([]byte, 0, 32), c.idPrefix...), count[2:]))
}

// Events returns the EventService stub over [Client.Conn].
func (c *Client) Events() pb.EventServiceClient { return pb.NewEventServiceClient(c.Conn()) }

// Sessions returns the SessionService stub over [Client.Conn].
func (c *Client) Sessions() pb.SessionServiceClient { return pb.NewSessionServiceClient(c.Conn()) }

// Work returns the WorkService stub over [Client.Conn].
func (c *Client) Work() pb.WorkServiceClient { return pb.NewWorkServiceClient(c.Conn()) }

// Cluster returns the ClusterService stub over [Client.Conn].
func (c *Client) Cluster() pb.ClusterServiceClient { return pb.NewClusterServiceClient(c.Conn()) }

// Retention returns the RetentionService stub over [Client.Conn].
func (c *Client) Retention() pb.RetentionServiceClient { return pb.NewRetentionServiceClient(c.Conn()) }

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

// RequireTransportSecurity is false since a node on loopback can ask for tokens without TLS.
func (bearer) RequireTransportSecurity() bool { return false }

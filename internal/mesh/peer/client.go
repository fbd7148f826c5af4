package peer

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"strconv"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/dial"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// Client is the replicate.Transport of a real node.
type Client struct {
	cert tls.Certificate
	// Bind sets these.
	r            *replicate.Replicator
	outboundOnly bool

	// The tunnels end with ctx, and wg waits for the calls that they serve.
	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup

	mu    sync.Mutex
	conns map[target]*conn
	// opened has an outbound-only node's tunnels. accepted has a hub's, by key, the last used first.
	opened   map[target]*opening
	accepted map[string][]*tunnel
}

type target struct{ address, key string }

// conn is a connection and its idle streams. A call takes a stream for itself,
// which costs far less than a unary call, and a slow one holds up no other.
type conn struct {
	*dial.Conn
	idle chan *stream
}

const maxIdleStreams = 16

type stream struct {
	wire.PeerService_ExchangeClient
	cancel context.CancelFunc
}

// NewClient returns a Client that proves itself with key.
func NewClient(key ed25519.PrivateKey) (*Client, error) {
	cert, err := certificate(key)
	c := &Client{cert: cert, conns: map[target]*conn{}, opened: map[target]*opening{}, accepted: map[string][]*tunnel{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c, err
}

// Bind names the Replicator that answers the calls which come through tunnels. Call it before r starts.
// An outbound-only node makes all its calls through tunnels, and dials through HTTPS_PROXY if that is set.
func (c *Client) Bind(r *replicate.Replicator, outboundOnly bool) {
	c.r, c.outboundOnly = r, outboundOnly
}

// open returns a connection to the node at an address, which must prove that it holds key, unless key is nil.
func (c *Client) open(address string, key ed25519.PublicKey) (*dial.Conn, error) {
	open := dial.Direct
	if c.outboundOnly {
		open = dial.New
	}
	return open(address, credentials.NewTLS(tlsConfig(c.cert, key)),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(4*window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)))
}

func (c *Client) connect(to roster.Member) (*conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	at := target{to.PeerAddress, string(to.Key)}
	if old := c.conns[at]; old != nil && old.GetState() != connectivity.TransientFailure {
		return old, nil
	} else if old != nil {
		_ = old.Close() // rather than wait out gRPC's back-off
	}
	cc, err := c.open(to.PeerAddress, to.Key)
	if err != nil {
		return nil, err
	}
	c.conns[at] = &conn{Conn: cc, idle: make(chan *stream, maxIdleStreams)}
	return c.conns[at], nil
}

// Call implements replicate.Transport.
func (c *Client) Call(
	ctx context.Context, to roster.Member, req *wire.ExchangeRequest,
) (*wire.ExchangeResponse, error) {
	var t *tunnel
	var err error
	switch {
	case to.OutboundOnly():
		t, err = c.tunnelFrom(to)
	case c.outboundOnly:
		t, err = c.tunnelTo(ctx, to)
	default:
		return c.callHub(ctx, to, req)
	}
	if err != nil {
		return nil, err
	}
	return t.call(ctx, req)
}

// callHub makes a call from one hub to another.
func (c *Client) callHub(
	ctx context.Context, to roster.Member, req *wire.ExchangeRequest,
) (*wire.ExchangeResponse, error) {
	cn, err := c.connect(to)
	if err != nil {
		return nil, err
	}
	s, err := cn.take(ctx, req.GetUsesFeatures())
	if err != nil {
		return nil, cn.cause(ctx, err)
	}
	stop := context.AfterFunc(ctx, s.cancel)
	var resp *wire.ExchangeResponse
	err = s.Send(req)
	if err == nil || errors.Is(err, io.EOF) { // after EOF, Recv has the reason
		resp, err = s.Recv()
	}
	if stop() && err == nil && resp.GetError() == nil {
		select {
		case cn.idle <- s:
			return resp, nil
		default:
		}
	}
	s.cancel()
	if err != nil {
		return nil, cn.cause(ctx, err)
	}
	return resp, nil
}

// take returns an idle stream, or opens a new one.
func (cn *conn) take(ctx context.Context, usesFeatures bool) (*stream, error) {
	for len(cn.idle) > 0 {
		select {
		case s := <-cn.idle:
			if s.Context().Err() == nil { // or its connection has ended
				return s, nil
			}
			s.cancel()
		default:
		}
	}
	streamCtx, cancel := context.WithCancel(withProtocol(context.Background(), usesFeatures))
	defer context.AfterFunc(ctx, cancel)()
	s, err := wire.NewPeerServiceClient(cn).Exchange(streamCtx)
	if err != nil {
		cancel()
		return nil, err
	}
	return &stream{s, cancel}, nil
}

func withProtocol(ctx context.Context, usesFeatures bool) context.Context {
	version := protocol
	if usesFeatures {
		version = protocolWithFeatures
	}
	return metadata.AppendToOutgoingContext(ctx, protocolHeader, strconv.Itoa(version))
}

// cause says why a call on the connection failed.
func (cn *conn) cause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	// Only the text is kept. A dial that timed out must not look like the end of the call's own time.
	return errors.New(cn.Cause(err).Error())
}

// Reset implements replicate.Transport.
func (c *Client) Reset(to roster.Member) {
	c.closeTunnel(to)
	c.mu.Lock()
	defer c.mu.Unlock()
	at := target{to.PeerAddress, string(to.Key)}
	if cn := c.conns[at]; cn != nil {
		_ = cn.Close() // it fails only if closed already
		delete(c.conns, at)
	}
}

// Close drops every connection, and waits for the calls that came through tunnels. Stop the server first.
func (c *Client) Close() {
	c.mu.Lock()
	c.stop()
	for _, cn := range c.conns {
		_ = cn.Close()
	}
	clear(c.conns)
	c.mu.Unlock()
	c.wg.Wait()
}

// Identify implements replicate.Transport.
func (c *Client) Identify(ctx context.Context, address string) (ed25519.PublicKey, error) {
	cc, err := c.open(address, nil)
	if err != nil {
		return nil, err
	}
	defer cc.Close()
	// Opening a stream takes a handshake, which shows the key. Nothing is sent on it.
	s, err := wire.NewPeerServiceClient(cc).Exchange(withProtocol(ctx, false))
	if err != nil {
		return nil, (&conn{Conn: cc}).cause(ctx, err)
	}
	far, _ := grpcpeer.FromContext(s.Context())
	return keyOf(far.AuthInfo.(credentials.TLSInfo).State)
}

// Adopt implements replicate.Transport. The secret goes only to the invite's key.
func (c *Client) Adopt(ctx context.Context, invite roster.Token, req *wire.AdoptRequest) (*wire.AdoptResponse, error) {
	key, err := c.Identify(ctx, invite.Address)
	if err != nil {
		proxy := "only an outbound-only node goes through HTTPS_PROXY"
		if c.outboundOnly {
			proxy = "if the only way out is a proxy, check HTTPS_PROXY and NO_PROXY"
		}
		return nil, fault.New(codes.Unavailable, "cannot reach the inviter at %s (%v): "+
			"check that it is running, and that its --cluster-host and --advertise can be reached from here; %s",
			invite.Address, err, proxy)
	}
	if !key.Equal(invite.Key) {
		return nil, fault.New(codes.PermissionDenied,
			"the node at %s has the key %s, and the invite is from %s: get a new one with `sledctl invite`",
			invite.Address, roster.Fingerprint(key), roster.Fingerprint(invite.Key))
	}
	cc, err := c.open(invite.Address, invite.Key)
	if err != nil {
		return nil, err
	}
	defer cc.Close()
	resp, err := wire.NewPeerServiceClient(cc).Adopt(withProtocol(ctx, len(req.GetFeaturesInUse()) > 0), req)
	switch {
	case err == nil:
		return resp, nil
	case fault.From(err).Code == codes.DeadlineExceeded:
		return nil, fault.New(codes.Unavailable, "the inviter at %s did not answer the join in time, and may be "+
			"overloaded: try again with the same invite and data directory", invite.Address)
	}
	return nil, fault.From(err)
}

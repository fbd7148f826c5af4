package peer

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// An outbound-only member cannot be dialled. So it opens a tunnel to a hub, and both make their
// calls through that. A tunnel is a yamux session inside one gRPC stream. The stream gives it the
// peer port's TLS, its limits on strangers, and gRPC's way through an HTTP proxy.

// maxIdleInTunnel is how many streams each end keeps for its next calls.
const maxIdleInTunnel = 4

// tunnel is one end of a tunnel.
type tunnel struct {
	pipe    *pipe
	session *yamux.Session
	// key is the other end's.
	key  ed25519.PublicKey
	idle chan *tunnelStream
	// used says that a call has been answered without an error, in either direction.
	used atomic.Bool
	// forgotten says that a hub makes no more calls through it. Client.mu guards it.
	forgotten bool
}

// newTunnel starts a session on p. start is yamux.Client or yamux.Server.
func newTunnel(
	p *pipe, key ed25519.PublicKey, start func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error),
) *tunnel {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false // hellos keep the connection open, and decide when it is dead
	config.ConnectionWriteTimeout = time.Minute
	config.StreamCloseTimeout = 5 * time.Second
	config.LogOutput = io.Discard
	session, _ := start(p, config) // it fails only for a bad config
	return &tunnel{pipe: p, session: session, key: key, idle: make(chan *tunnelStream, maxIdleInTunnel)}
}

// close ends the tunnel, and fails the calls in it.
func (t *tunnel) close() { _ = t.pipe.Close() }

// call makes one call. yamux takes no context, so the exchange runs beside it.
func (t *tunnel) call(ctx context.Context, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	framed, err := frame(req)
	if err != nil {
		return nil, err
	}
	resp, done := &wire.ExchangeResponse{}, make(chan error, 1)
	go func() { done <- t.exchange(ctx, framed, resp) }()
	select {
	case err = <-done:
	case <-ctx.Done():
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, t.pipe.cause(err)
	}
	return resp, nil
}

func (t *tunnel) exchange(ctx context.Context, framed []byte, resp *wire.ExchangeResponse) error {
	var s *tunnelStream
	select {
	case s = <-t.idle:
	default:
		opened, err := t.session.OpenStream()
		if err != nil {
			return err
		}
		s = newTunnelStream(opened)
	}
	stop := context.AfterFunc(ctx, s.abandon)
	_, err := s.Write(framed)
	if err == nil {
		err = s.receive(resp)
	}
	if stop() && err == nil && resp.GetError() == nil {
		t.used.Store(true)
		select {
		case t.idle <- s:
			return nil
		default:
		}
	}
	s.abandon()
	return err
}

// serve answers the other end's calls, and returns when the tunnel has ended and they are all done.
// It calls admitted before each call by a member.
func (t *tunnel) serve(r *replicate.Replicator, admitted func()) {
	var streams sync.WaitGroup
	slots := make(chan struct{}, maxStreams)
	for {
		slots <- struct{}{}
		s, err := t.session.AcceptStream()
		if err != nil {
			break
		}
		streams.Go(func() {
			t.serveStream(r, newTunnelStream(s), admitted)
			<-slots
		})
	}
	_ = t.session.Close() // it never fails
	streams.Wait()
}

func (t *tunnel) serveStream(r *replicate.Replicator, s *tunnelStream, admitted func()) {
	defer s.abandon()
	// Read nothing from a stranger. Serve checks again at each call, so a retirement ends the stream.
	if err := r.Admit(t.key); err != nil {
		_ = s.send(r.Refusal(err))
		return
	}
	// Reading goes on during a call. That is how the call learns that its caller has given up.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	requests := make(chan *wire.ExchangeRequest)
	go func() {
		defer close(requests)
		defer cancel()
		for req := (&wire.ExchangeRequest{}); s.receive(req) == nil; req = (&wire.ExchangeRequest{}) {
			select {
			case requests <- req:
			case <-ctx.Done():
				return
			}
		}
	}()
	for req := range requests {
		admitted()
		resp := r.Serve(ctx, t.key, req)
		if s.send(resp) != nil || resp.GetError() != nil {
			return
		}
		t.used.Store(true)
	}
}

// tunnelStream carries one call at a time.
type tunnelStream struct {
	*yamux.Stream
	reader *bufio.Reader
}

func newTunnelStream(s *yamux.Stream) *tunnelStream {
	return &tunnelStream{s, bufio.NewReaderSize(s, 512)}
}

// frame puts a message's length before it. protodelim would write the two apart, as two yamux frames.
func frame(m proto.Message) ([]byte, error) {
	size := proto.Size(m)
	framed := protowire.AppendVarint(make([]byte, 0, size+5), uint64(size))
	return proto.MarshalOptions{}.MarshalAppend(framed, m)
}

func (s *tunnelStream) send(m proto.Message) error {
	framed, err := frame(m)
	if err == nil {
		_, err = s.Write(framed)
	}
	return err
}

func (s *tunnelStream) receive(m proto.Message) error {
	defer s.Shrink() // or an idle stream would keep a buffer for its largest message
	return protodelim.UnmarshalOptions{MaxSize: maxMessage}.UnmarshalFrom(s.reader, m)
}

// abandon ends the stream. Close alone would leave a read waiting for the other end.
func (s *tunnelStream) abandon() {
	_ = s.SetDeadline(time.Now()) // neither of these fails
	_ = s.Close()
}

// pipe makes a gRPC stream of messages into the stream of bytes that yamux needs.
type pipe struct {
	recv func() ([]byte, error)
	send func([]byte) error
	// end makes recv and send fail.
	end func()

	unread []byte
	ended  atomic.Pointer[error] // why recv has failed
}

func (p *pipe) Read(b []byte) (n int, err error) {
	for len(p.unread) == 0 {
		p.unread, err = p.recv()
		if err != nil {
			p.ended.Store(&err)
			return 0, err
		}
	}
	n = copy(b, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

func (p *pipe) Write(b []byte) (int, error) { return len(b), p.send(b) }

func (p *pipe) Close() error {
	p.end()
	return nil
}

// cause says why a call failed. Only the text is kept, as in conn.cause.
func (p *pipe) cause(err error) error {
	if ended := p.ended.Load(); ended != nil {
		err = *ended
	}
	return errors.New("the connection ended: " + status.Convert(err).Message())
}

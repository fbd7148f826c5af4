package api

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/transfer"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

const (
	// A request is read in pieces, which double while each arrives within quickPiece. Each piece
	// makes gRPC send a window update, and that tells the keepalive of a client on a slow link that
	// the node is alive. Its own pings are stuck behind the request.
	firstPiece   = window / 4
	largestPiece = 4 << 20
	quickPiece   = 250 * time.Millisecond

	// maxUnsent is how many bytes of replies a stream may leave queued, and still go on.
	maxUnsent = 8 << 10
)

// messageReader is the part of gRPC's transport stream that reads a message's length apart from its
// bytes. RecvMsg does both at once, so it would hold 64 MiB before the budget could be asked. gRPC
// exports these methods but not their type. If a new version changes them, every test here fails.
type messageReader interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
}

// networkStream is a gRPC call whose requests and replies are charged to the memory budget.
type networkStream struct {
	grpc.ServerStream
	*call
	server  *Server
	method  *method
	ctx     context.Context
	account *budget.Account
	reader  messageReader

	header   [5]byte // a message's flag for compression, and its length
	arriving transfer.Transfer
	unsent   atomic.Int64
	sent     chan struct{} // nil for a unary call
}

// serveNetwork answers a call that came to the gRPC port.
func (s *Server) serveNetwork(m *method, stream grpc.ServerStream) error {
	ctx, account, err := s.open(stream.Context())
	defer account.Close()
	if err != nil {
		return s.finish(m, grant.From(ctx), err)
	}
	n := &networkStream{
		ServerStream: stream, call: callOf(ctx), server: s, method: m, ctx: ctx, account: account,
		reader:   grpc.ServerTransportStreamFromContext(ctx).(messageReader),
		arriving: transfer.Transfer{Account: account},
	}
	if m.stream {
		n.sent = make(chan struct{}, 1)
	}
	return m.serve(n)
}

func (n *networkStream) Context() context.Context { return n.ctx }

func (n *networkStream) RecvMsg(m any) error {
	encoded, err := n.receive()
	if err != nil {
		return err
	}
	return n.server.decodeCharged(n.ctx, n.method, encoded, m)
}

// decodeCharged decodes a request, once the budget has room for the items of its lists.
func (s *Server) decodeCharged(ctx context.Context, m *method, encoded []byte, request any) error {
	items := m.request.items(encoded)
	if items > maxFields {
		s.metrics.refuse(tooLarge)
		return errTooManyFields
	}
	if err := budget.Take(ctx, items*itemCost); err != nil {
		return err
	}
	return decodeRequest(encoded, request)
}

func decodeRequest(encoded []byte, m any) error {
	if err := codec.Decode(encoded, m.(proto.Message)); err != nil {
		return fault.New(codes.InvalidArgument, "the request is malformed: %v", err)
	}
	return nil
}

// receive returns the bytes of the next request, or io.EOF at the end of a stream of frames.
func (n *networkStream) receive() ([]byte, error) {
	defer n.conn.End(&n.arriving)
	if n.method.manyRequests {
		n.account.Keep(n.cost) // the previous frame has been answered
	} else {
		n.conn.Begin(&n.arriving, 0)
	}
	if err := n.reader.ReadMessageHeader(n.header[:]); errors.Is(err, io.EOF) && n.method.manyRequests {
		return nil, io.EOF
	} else if err != nil {
		return nil, readError(err)
	}
	if n.header[0] != 0 {
		return nil, fault.New(codes.Unimplemented, "the request is compressed: send it uncompressed")
	}
	size := int(binary.BigEndian.Uint32(n.header[1:]))
	if err := n.server.takeRequest(n.ctx, size); err != nil {
		return nil, err
	}
	if n.method.manyRequests { // the next frames can arrive while this one is answered
		if err := n.account.TakeNow(window); err != nil {
			return nil, err
		}
	}
	n.conn.Begin(&n.arriving, size)
	encoded := make([]byte, size)
	if err := n.fill(encoded); err != nil {
		return nil, readError(err)
	}
	if n.method.manyRequests {
		return encoded, nil
	}
	if err := n.reader.ReadMessageHeader(n.header[:]); err == nil {
		return nil, fault.New(codes.InvalidArgument, "this call takes one request, and got more")
	} else if !errors.Is(err, io.EOF) {
		return nil, readError(err)
	}
	return encoded, nil
}

// fill reads the bytes of a request.
func (n *networkStream) fill(rest []byte) error {
	for piece := firstPiece; len(rest) > 0; {
		start := time.Now()
		data, err := n.reader.Read(min(piece, len(rest)))
		if err != nil {
			return err
		}
		rest = rest[data.CopyTo(rest):]
		data.Free()
		piece = min(2*piece, largestPiece)
		if len(rest) > 0 && time.Since(start) > quickPiece {
			piece = firstPiece
		}
	}
	return nil
}

func readError(err error) error {
	if _, ok := status.FromError(err); ok { // the caller has gone, or its deadline has passed
		return err
	}
	return fault.New(codes.InvalidArgument, "the request is missing or cut short: %v", err)
}

// SendMsg queues a reply. On a stream it then waits for the caller to take it, so that a caller
// that has stopped reading holds one reply, and only in its encoded form.
func (n *networkStream) SendMsg(m any) error {
	if !n.method.manyRequests {
		n.account.Keep(n.cost) // the request, and what the reply was built from, are no longer used
	}
	message := m.(proto.Message)
	size := proto.Size(message)
	r := &reply{stream: n, size: codec.Capacity(size)}
	r.Transfer = transfer.Transfer{Account: n.account.Sibling(), Queued: true}
	if err := chargeReply(r.Account, n.method, r.size); err != nil {
		return err
	}
	n.unsent.Add(int64(r.size))
	n.conn.Begin(&r.Transfer, size)
	encoded, err := codec.EncodeSized(message, size, r.release)
	if err == nil {
		err = n.ServerStream.SendMsg(encoded)
	}
	if err != nil || n.ctx.Err() != nil { // gRPC can drop the reply of a cancelled call without freeing it
		r.release()
		return err
	}
	for n.method.stream && n.unsent.Load() > maxUnsent {
		select {
		case <-n.sent:
		case <-n.ctx.Done():
			return n.ctx.Err()
		case <-grant.From(n.ctx).Life.Done():
			return nil // the guard reports it
		case <-n.server.stopping.Done():
			return nil // the handler decides whether to finish
		}
	}
	return nil
}

// reply is a message that gRPC has yet to write. It can outlive its call.
type reply struct {
	transfer.Transfer
	stream   *networkStream
	size     int
	released atomic.Bool
}

func (r *reply) release() {
	if r.released.Swap(true) {
		return
	}
	r.stream.conn.End(&r.Transfer)
	r.Account.Close()
	r.stream.unsent.Add(-int64(r.size))
	select {
	case r.stream.sent <- struct{}{}:
	default:
	}
}

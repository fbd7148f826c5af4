package client

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/socket"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// socketSilence is how long a frame on the local socket waits for its reply. It is the time in
// which gRPC's pings find that a node has frozen.
const socketSilence = pingPause + pingTimeout

// line carries frames to a node, and their replies back. It ends with the context that opened it.
type line interface {
	// send takes a frame behind socket.HeaderSize spare bytes. If it fails, the node has not got the
	// frame, and receive returns the reason.
	send(frame []byte) error
	// receive returns a reply, which the next may overwrite.
	receive() ([]byte, error)
}

// openLine opens a stream of frames: on the node's local socket if it can, and otherwise over gRPC.
func (n *node) openLine(ctx context.Context, method string, opts Options) (line, error) {
	// A caller that gives up ends the line. The next then asks over gRPC, whose pings tell whether the node is frozen.
	context.AfterFunc(ctx, func() { n.identity.Store(nil) })
	if !opts.NoSocket {
		if conn, err := socket.Dial(n.addr); err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			_ = conn.Open(method, opts.Token) // the first frame fails too
			return &socketLine{conn: conn}, nil
		}
	}
	bothWays := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	stream, err := n.conn.NewStream(ctx, bothWays, method, grpc.ForceCodecV2(codec.Codec{}))
	return grpcLine{stream}, err
}

type grpcLine struct{ stream grpc.ClientStream }

func (l grpcLine) send(frame []byte) error {
	return l.stream.SendMsg(codec.Raw(frame[socket.HeaderSize:]))
}

func (l grpcLine) receive() ([]byte, error) {
	var reply codec.Raw
	err := l.stream.RecvMsg(&reply)
	if errors.Is(err, io.EOF) {
		err = status.Error(codes.Unavailable, "the node closed the stream")
	}
	return reply, err
}

type socketLine struct {
	conn   *socket.Conn
	buffer []byte
}

func (l *socketLine) send(frame []byte) error {
	_ = l.conn.SetDeadline(time.Now().Add(socketSilence)) // it fails only once the connection is closed
	return l.conn.Send(frame)
}

func (l *socketLine) receive() ([]byte, error) {
	reply, failed, err := l.conn.Receive(l.buffer, maxMessage)
	if cap(reply) <= codec.Window {
		l.buffer = reply
	}
	var failure pb.CallError
	if err == nil && failed {
		err = proto.Unmarshal(reply, &failure)
	}
	switch {
	case err != nil:
		return nil, status.Errorf(codes.Unavailable, "the node's local socket gave no answer: %v", err)
	case failed:
		return nil, callError(&failure)
	}
	return reply, nil
}

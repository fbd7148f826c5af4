package api

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/transfer"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/internal/wire/socket"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// acceptLocal serves the local socket until its listener is closed. When ctx ends, it closes the connections.
func (s *Server) acceptLocal(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // such as a lack of file descriptors, which passes
			time.Sleep(100 * time.Millisecond)
			continue
		}
		s.callers.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			s.serveLocal(ctx, socket.NewConn(conn))
		})
	}
}

// serveLocal answers one connection, with the service that its first message names.
func (s *Server) serveLocal(ctx context.Context, conn *socket.Conn) {
	_ = conn.SetDeadline(time.Now().Add(headerTime)) // it fails only once the connection is closed
	service, token, err := conn.Opening()
	if err != nil {
		return
	}
	_ = conn.SetDeadline(time.Time{})
	var authorization []string
	if token != "" {
		authorization = []string{"Bearer " + token}
	}
	if service == socket.Hook && s.opts.Hook != nil {
		err = s.serveHook(ctx, conn, authorization)
	} else {
		err = s.serveFrames(ctx, conn, service, authorization)
	}
	if err != nil {
		_ = conn.SetWriteDeadline(time.Now().Add(headerTime))
		failure, _ := proto.MarshalOptions{}.MarshalAppend(make([]byte, socket.HeaderSize), fault.ToProto(err))
		_ = conn.Fail(failure) // the caller may have gone
	}
}

// serveFrames passes a connection to the handler of a stream of frames, inside the same guard as a gRPC call.
func (s *Server) serveFrames(ctx context.Context, conn *socket.Conn, name string, authorization []string) error {
	if name != pb.EventService_StreamAppendEvents_FullMethodName &&
		name != pb.SessionService_StreamAssemblePromptContext_FullMethodName {
		return fault.New(codes.Unimplemented, "the local socket of %q has no service %.100q", s.opts.Store.Name(), name)
	}
	m := s.methods[name]
	caller, err := s.admitRPC(m, authorization, true)
	if err != nil {
		return err
	}
	ctx, account, err := s.open(withCall(grant.With(ctx, caller), caller, transfer.ConnAt(conn.LocalAddr()), nil))
	defer account.Close()
	if err != nil {
		return s.finish(m, caller, err)
	}
	return m.serve(&socketStream{
		call: callOf(ctx), server: s, method: m, ctx: ctx, socket: conn, account: account,
		moving: transfer.Transfer{Account: account},
	})
}

// socketStream is the handler's side of a stream of frames on the local socket. One goroutine
// reads a frame, answers it and writes the reply.
type socketStream struct {
	noMetadata
	*call
	server  *Server
	method  *method
	ctx     context.Context
	socket  *socket.Conn
	account *budget.Account
	// moving is the frame that is arriving, or the reply that is leaving.
	moving transfer.Transfer
}

func (c *socketStream) Context() context.Context { return c.ctx }

func (c *socketStream) RecvMsg(m any) error {
	c.account.Keep(c.cost) // the previous frame has been answered
	size, _, err := c.socket.Next()
	if err != nil {
		return io.EOF // nobody is left to tell
	}
	if err := c.server.takeRequest(c.ctx, size); err != nil {
		return err
	}
	c.conn.Begin(&c.moving, size)
	encoded := make([]byte, size)
	_, err = io.ReadFull(c.socket, encoded)
	c.conn.End(&c.moving)
	if err != nil {
		return readError(err)
	}
	return c.server.decodeCharged(c.ctx, c.method, encoded, m)
}

func (c *socketStream) SendMsg(m any) error {
	message := m.(proto.Message)
	size := proto.Size(message)
	c.account.Add(codec.Capacity(socket.HeaderSize + size))
	c.conn.Begin(&c.moving, size)
	defer c.conn.End(&c.moving)
	return codec.Write(message, socket.HeaderSize, size, func(buffer []byte) error {
		if c.socket.Send(buffer) != nil {
			return context.Canceled // the caller has gone
		}
		return nil
	})
}

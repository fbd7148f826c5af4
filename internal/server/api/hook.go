package api

import (
	"context"
	"io"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/platform/secret"
	"github.com/sledmesh/sledmesh/internal/server/transfer"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/internal/wire/socket"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// maxHooks bounds the hooks that run at once. One that is stuck on a file counts for as long as it is.
	maxHooks = 64
	// maxHookRequest has room for the largest input that sledhook sends.
	maxHookRequest = 2 << 20
	// hookTime is more than any hook's own limit.
	hookTime = 5 * time.Second
)

// Hook answers a request of sledhook's. A write to stdout returns once sledhook has printed it, and
// the calls on conn have the caller's token. After an error, sledhook has sledctl answer instead.
type Hook func(ctx context.Context, request []byte, stdout io.Writer, conn grpc.ClientConnInterface) error

func (s *Server) instrumentHooks(factory promauto.Factory) {
	hooks := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "sledmesh_hooks_total", Help: "Calls of sledhook that the node answered, or left to sledctl.",
	}, []string{"outcome"})
	s.metrics.hooksAnswered = hooks.WithLabelValues("answered")
	s.metrics.hooksDeclined = hooks.WithLabelValues("declined")
}

// serveHook answers one call of sledhook.
func (s *Server) serveHook(ctx context.Context, conn *socket.Conn, authorization []string) (err error) {
	defer func() {
		if err != nil {
			s.metrics.hooksDeclined.Inc()
			s.opts.Logger.Debug("a hook was left to sledctl", "reason", secret.Hide(err.Error()))
		}
	}()
	if !s.opts.Roster.View().Self.Active() { // sledctl may find another node
		return fault.New(codes.FailedPrecondition, "%q is retired", s.opts.Store.Name())
	}
	caller, err := s.admitRPC(s.methods[pb.ClusterService_GetNode_FullMethodName], authorization, false)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, hookTime)
	defer cancel()
	_ = conn.SetDeadline(time.Now().Add(hookTime))
	ctx = withCall(grant.With(ctx, caller), caller, transfer.ConnAt(conn.LocalAddr()), nil)
	if s.hooks.Add(1) > maxHooks {
		s.hooks.Add(-1)
		return fault.New(codes.ResourceExhausted, "%q is running %d hooks", s.opts.Store.Name(), maxHooks)
	}
	// Nothing can interrupt a read of a file, so the node does not wait for this goroutine.
	ended := make(chan error, 1)
	go func() {
		defer s.hooks.Add(-1)
		growStack(0)
		ended <- s.runHook(ctx, conn, authorization)
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// growStack gives a new goroutine its stack in one step, while there is little to copy. A hook would
// otherwise double it several times, deep in its calls.
//
//go:noinline
func growStack(i int) byte {
	var room [16 << 10]byte
	return room[i]
}

func (s *Server) runHook(ctx context.Context, conn *socket.Conn, authorization []string) (err error) {
	defer func() {
		if r := recover(); r != nil {
			s.opts.Logger.Error("a hook failed", "panic", r)
			err = fault.New(codes.Internal, "the hook failed")
		}
	}()
	ctx, account, err := s.open(ctx)
	defer account.Close()
	if err != nil {
		return err
	}
	size, _, err := conn.Next()
	if err != nil {
		return readError(err)
	}
	if size > maxHookRequest {
		return fault.New(codes.ResourceExhausted, "the request has %d bytes; the limit is %d", size, maxHookRequest)
	}
	if err := account.TakeNow(requestCopies * size); err != nil {
		return err
	}
	request := make([]byte, size)
	if _, err := io.ReadFull(conn, request); err != nil {
		return readError(err)
	}
	stdout := &hookOutput{conn: conn}
	if err := s.opts.Hook(ctx, request, stdout, hookConn{s, authorization}); err != nil {
		return err
	}
	s.metrics.hooksAnswered.Inc()
	if !stdout.used {
		_ = conn.Send(make([]byte, socket.HeaderSize)) // sledhook may have gone
	}
	return nil
}

// hookOutput is sledhook's standard output. It takes one write.
type hookOutput struct {
	conn *socket.Conn
	used bool
}

func (o *hookOutput) Write(answer []byte) (int, error) {
	o.used = true
	err := o.conn.Send(append(make([]byte, socket.HeaderSize, socket.HeaderSize+len(answer)), answer...))
	if err == nil {
		_, _, err = o.conn.Receive(nil, 0)
	}
	if err != nil {
		return 0, fault.New(codes.Canceled, "sledhook did not print it")
	}
	return len(answer), nil
}

// hookConn is the connection through which a hook calls the RPCs. Each call passes the same guard as
// one from the network, counts against the token's rate, and has an account of its own.
type hookConn struct {
	server        *Server
	authorization []string
}

// Invoke returns when ctx ends, as a gRPC client does, even if the handler is still waiting for the disk.
func (c hookConn) Invoke(ctx context.Context, name string, req, reply any, _ ...grpc.CallOption) error {
	s, m := c.server, c.server.methods[name]
	if err := ctx.Err(); err != nil {
		return fault.From(err)
	}
	caller, err := s.admitRPC(m, c.authorization, true)
	if err != nil {
		return err
	}
	if !s.beginRequest() {
		return fault.New(codes.Canceled, "%q has stopped", s.opts.Store.Name())
	}
	ended := make(chan error, 1)
	go func() {
		defer s.requests.Done()
		growStack(0)
		ctx, account, err := s.open(grant.With(ctx, caller))
		defer account.Close()
		if err != nil {
			ended <- s.finish(m, caller, err)
			return
		}
		ended <- m.serve(&localCall{ctx: ctx, method: m, request: req, reply: reply})
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return fault.From(ctx.Err())
	}
}

func (hookConn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, fault.New(codes.Unimplemented, "a hook opens no stream")
}

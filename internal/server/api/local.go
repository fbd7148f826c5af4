package api

import (
	"context"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// localConn is the connection through which HTTP routes call the RPCs. The calls pass the same
// guard as those from the network. Nothing is buffered on the way, so the route's account and the
// handler's are all the memory that a call holds. The route has paid for the request.
type localConn struct {
	server *Server
	// paced is for the dashboard, which makes calls for as long as it is open, and rests between
	// them. They do not count against its token's rate, and each has an account of its own.
	paced bool
}

func (c localConn) admit(ctx context.Context, name string) (context.Context, *method, error) {
	m := c.server.methods[name]
	headers, _ := metadata.FromOutgoingContext(ctx)
	caller, err := c.server.admitRPC(m, headers["authorization"], !c.paced)
	return grant.With(ctx, caller), m, err
}

func (c localConn) Invoke(ctx context.Context, name string, req, reply any, _ ...grpc.CallOption) error {
	ctx, m, err := c.admit(ctx, name)
	if err != nil {
		return err
	}
	if c.paced {
		account := budget.From(ctx).Sibling()
		defer account.Close()
		ctx = budget.With(ctx, account)
	}
	return m.serve(&localCall{ctx: ctx, method: m, request: req, reply: reply})
}

func (c localConn) NewStream(
	ctx context.Context, _ *grpc.StreamDesc, name string, _ ...grpc.CallOption,
) (grpc.ClientStream, error) {
	ctx, m, err := c.admit(ctx, name)
	if err != nil {
		return nil, err
	}
	handlerCtx, account, err := c.server.open(ctx)
	if err != nil {
		return nil, c.server.finish(m, grant.From(ctx), err)
	}
	p := &pipe{
		ctx: handlerCtx, method: m,
		requests: make(chan any), replies: make(chan any), wanted: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	c.server.requests.Go(func() { // the route's own request is in the group, so Close is still waiting
		p.err = m.serve(pipeServer{pipe: p})
		account.Close()
		close(p.ended)
	})
	return &pipeClient{pipe: p}, nil
}

// copyRequest passes a request through its encoding, which rejects what the network could not carry.
func copyRequest(to, from any) error {
	encoded, err := proto.Marshal(from.(proto.Message))
	if err != nil {
		return fault.New(codes.InvalidArgument, "the request is malformed: %v", err)
	}
	return decodeRequest(encoded, to)
}

// noMetadata is the part of a server's stream that no handler uses.
type noMetadata struct{}

func (noMetadata) SetHeader(metadata.MD) error  { return nil }
func (noMetadata) SendHeader(metadata.MD) error { return nil }
func (noMetadata) SetTrailer(metadata.MD)       {}

// localCall is the handler's side of a unary call.
type localCall struct {
	noMetadata
	ctx            context.Context
	method         *method
	request, reply any
}

func (l *localCall) Context() context.Context { return l.ctx }

func (l *localCall) RecvMsg(m any) error {
	request := l.request
	l.request = nil // lets it be collected
	return copyRequest(m, request)
}

func (l *localCall) SendMsg(m any) error {
	account := budget.From(l.ctx)
	account.Keep(callOf(l.ctx).cost)
	if err := chargeReply(account, l.method, replyCopies*proto.Size(m.(proto.Message))); err != nil {
		return err
	}
	proto.Merge(l.reply.(proto.Message), m.(proto.Message))
	return nil
}

// pipe joins a route to the handler of a stream.
type pipe struct {
	ctx               context.Context
	method            *method
	requests, replies chan any
	// wanted has a value when the route has written the last reply, and asks for the next.
	wanted chan struct{}
	ended  chan struct{}
	err    error // the handler's; set before ended is closed
}

type pipeServer struct {
	noMetadata
	*pipe
}

func (p pipeServer) Context() context.Context { return p.ctx }

func (p pipeServer) RecvMsg(m any) error {
	select {
	case request, ok := <-p.requests:
		if ok {
			return copyRequest(m, request)
		}
		// The generated route hides why it stopped reading its body.
		if err := exchangeOf(p.ctx).bodyError(); err != nil {
			return err
		}
		return io.EOF
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
}

// SendMsg returns once the route has written the reply.
func (p pipeServer) SendMsg(m any) error {
	exchange := exchangeOf(p.ctx)
	size := replyCopies * proto.Size(m.(proto.Message))
	exchange.account.Add(size)
	defer exchange.account.Give(size)
	budget.From(p.ctx).Keep(callOf(p.ctx).cost)
	select {
	case p.replies <- m:
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
	select {
	case <-p.wanted:
		return nil
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
}

type pipeClient struct {
	*pipe
	holdsReply bool
}

func (p *pipeClient) Context() context.Context     { return p.ctx }
func (p *pipeClient) Header() (metadata.MD, error) { return nil, nil }
func (p *pipeClient) Trailer() metadata.MD         { return nil }

func (p *pipeClient) SendMsg(m any) error {
	select {
	case p.requests <- m:
	case <-p.ended:
		if p.method.manyRequests {
			return io.EOF
		}
	}
	return nil // RecvMsg reports a refusal
}

func (p *pipeClient) CloseSend() error {
	close(p.requests)
	return nil
}

func (p *pipeClient) RecvMsg(m any) error {
	if p.holdsReply {
		p.holdsReply = false
		p.wanted <- struct{}{}
	}
	select {
	case reply := <-p.replies:
		p.holdsReply = true
		proto.Merge(m.(proto.Message), reply.(proto.Message))
		return nil
	case <-p.ended:
		if p.err != nil {
			return p.err
		}
		return io.EOF
	}
}

package api

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/transfer"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// admitCall checks the caller as soon as a call's headers arrive, so a refused request is never read.
func (s *Server) admitCall(ctx context.Context, info *tap.Info) (context.Context, error) {
	m := s.methods[info.FullMethodName]
	if m == nil {
		return ctx, fault.New(codes.Unimplemented, "%q has no call %.100q", s.opts.Store.Name(), info.FullMethodName)
	}
	caller, err := s.admitRPC(m, info.Header["authorization"], true)
	if err != nil {
		return ctx, err
	}
	from, _ := peer.FromContext(ctx)
	return withCall(grant.With(ctx, caller), caller, transfer.ConnAt(from.LocalAddr), info.Header), nil
}

// admitRPC checks a caller against an RPC's rule and, if counted, against its token's rate.
func (s *Server) admitRPC(m *method, authorization []string, counted bool) (*grant.Grant, error) {
	caller, err := s.admit(m.rule, authorization)
	// The calls in frames are counted one by one. GetNode is free, because a client asks it before
	// its first call, and whenever it must tell a refusal from a node that has gone.
	free := !counted || m.manyRequests || m.name == "GetNode"
	if err == nil && !free && !caller.Rate.Allow() {
		err = s.overRate(caller)
	}
	if err != nil {
		m.count(err)
		return nil, err
	}
	return caller, nil
}

// overRate returns the error for a call that is past its token's rate.
func (s *Server) overRate(caller *grant.Grant) error {
	s.metrics.refuse(tooFast)
	return caller.Rate.Refusal()
}

// guardUnary surrounds every unary call. It applies the caller's limit, and records the metrics.
func (s *Server) guardUnary(m *method, stream grpc.ServerStream, service any, handle grpc.MethodHandler) error {
	caller := grant.From(stream.Context())
	resp, err := handle(service, stream.Context(), stream.RecvMsg,
		func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, answer grpc.UnaryHandler) (resp any, err error) {
			start := time.Now()
			switch {
			case caller.Life.Err() != nil: // the token was revoked while the request was arriving
				err = context.Cause(caller.Life)
			case caller.Limit == nil:
				resp, err = answer(ctx, req)
			default:
				resp, err = s.confine(ctx, m.limited, caller.Limit, req, answer)
			}
			m.seconds.Observe(time.Since(start).Seconds())
			return resp, err
		})
	if err == nil {
		err = stream.SendMsg(resp)
	}
	return s.finish(m, caller, err)
}

// confine runs a unary call for a token that is limited to some sleds.
func (s *Server) confine(
	ctx context.Context, how confinement, limit grant.Limit, req any, handle grpc.UnaryHandler,
) (resp any, err error) {
	switch how {
	case byScope:
		if err := narrowScope(limit, req); err != nil {
			return nil, err
		}
	case bySession:
		id := req.(interface{ GetSession() string }).GetSession()
		err = s.opts.Sessions.ReadWithin(limit, id, func() (err error) {
			resp, err = handle(ctx, req)
			return err
		})
		return resp, err
	}
	return handle(ctx, req)
}

// guardStream surrounds every stream.
func (s *Server) guardStream(m *method, stream grpc.ServerStream, service any, handle grpc.StreamHandler) error {
	caller := grant.From(stream.Context())
	ctx, release, err := s.reserveStream(stream.Context())
	if err == nil {
		defer release()
		err = handle(service, &guardedStream{ServerStream: stream, ctx: ctx, caller: caller, method: m})
	}
	return s.finish(m, caller, err)
}

// reserveStream counts a stream or a waiting call against MaxStreams and the memory budget, until
// release is called. The context that it returns also ends when the caller's token is revoked.
func (s *Server) reserveStream(ctx context.Context) (_ context.Context, release func(), err error) {
	share := callOf(ctx).share
	account := budget.From(ctx).Sibling()
	account.SetLasting(true)
	onNode, ofCaller := int(s.openStreams.Add(1)), int(share.Streams.Add(1))
	uncount := func() {
		s.openStreams.Add(-1)
		share.Streams.Add(-1)
		account.Close()
	}
	err = s.checkStreams(onNode, ofCaller)
	if err == nil {
		err = account.TakeNow(streamCost)
	}
	if err != nil {
		uncount()
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	unbind := context.AfterFunc(grant.From(ctx).Life, cancel)
	return ctx, func() { unbind(); cancel(); uncount() }, nil
}

// checkStreams keeps the node within MaxStreams, and leaves a quarter of them to a caller's neighbours.
func (s *Server) checkStreams(onNode, ofCaller int) error {
	most := s.opts.MaxStreams
	whose := "its limit"
	if onNode <= most {
		most -= most / 4
		whose = "the limit for one caller"
		if ofCaller <= most {
			return nil
		}
	}
	s.metrics.refuse(tooManyStreams)
	return fault.New(codes.ResourceExhausted,
		"%q has %d streams and waiting calls open, which is %s: use another member, or raise --max-streams",
		s.opts.Store.Name(), most, whose)
}

// finish counts a call, and returns its status.
func (s *Server) finish(m *method, caller *grant.Grant, err error) error {
	if err != nil {
		switch code := fault.From(err).Code; {
		case code == codes.Canceled && caller.Life.Err() != nil:
			err = context.Cause(caller.Life)
		case code == codes.PermissionDenied && caller.Limit != nil:
			s.metrics.refuse(notAllowed)
		}
	}
	err = s.status(err)
	m.count(err)
	return err
}

// guardedStream applies the caller's limit to each request, and fails once the token is revoked.
type guardedStream struct {
	grpc.ServerStream
	ctx    context.Context
	caller *grant.Grant
	method *method
}

func (s *guardedStream) Context() context.Context { return s.ctx }

func (s *guardedStream) SendMsg(m any) error {
	if s.caller.Life.Err() != nil {
		return context.Cause(s.caller.Life)
	}
	return s.ServerStream.SendMsg(m)
}

func (s *guardedStream) RecvMsg(m any) error {
	if err := s.ServerStream.RecvMsg(m); err != nil {
		return err
	}
	budget.From(s.ctx).SetLasting(!s.method.manyRequests) // a frame is answered at once, like a unary call
	switch {
	case s.caller.Life.Err() != nil:
		return context.Cause(s.caller.Life)
	case s.caller.Limit == nil || s.method.limited == byHandler || s.method.limited == noEvents:
		return nil
	default:
		return narrowScope(s.caller.Limit, m)
	}
}

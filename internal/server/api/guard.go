package api

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/tap"

	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// admitCall checks the caller as soon as a call's headers arrive, so a refused request is never read.
func (s *Server) admitCall(ctx context.Context, info *tap.Info) (context.Context, error) {
	m := s.methods[info.FullMethodName]
	if m == nil {
		return ctx, fault.New(codes.Unimplemented, "%q has no call %.100q", s.opts.Store.Name(), info.FullMethodName)
	}
	caller, err := s.admit(m.rule, info.Header["authorization"])
	if err != nil {
		m.count(err)
		return ctx, err
	}
	return grant.With(ctx, caller), nil
}

// guardUnary surrounds every unary call. It applies the caller's limit, and records the metrics.
func (s *Server) guardUnary(
	ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler,
) (resp any, err error) {
	m := s.methods[info.FullMethod]
	caller := grant.From(ctx)
	start := time.Now()
	err = s.checkDecoded(req)
	switch {
	case err != nil:
	case caller.Life.Err() != nil: // the token was revoked while the request was arriving
		err = context.Cause(caller.Life)
	case caller.Limit == nil:
		resp, err = handle(ctx, req)
	default:
		resp, err = s.confine(ctx, m.limited, caller.Limit, req, handle)
	}
	m.seconds.Observe(time.Since(start).Seconds())
	return resp, s.finish(m, caller, err)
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

func (s *Server) guardStream(
	srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler,
) error {
	m := s.methods[info.FullMethod]
	caller := grant.From(stream.Context())
	ctx, release, err := s.reserveStream(stream.Context())
	if err == nil {
		defer release()
		err = handle(srv, &guardedStream{ServerStream: stream, server: s, ctx: ctx, caller: caller, limited: m.limited})
	}
	return s.finish(m, caller, err)
}

// reserveStream counts a stream or a waiting call against MaxStreams, until release is called.
// The context that it returns also ends when the caller's token is revoked.
func (s *Server) reserveStream(ctx context.Context) (_ context.Context, release func(), err error) {
	if s.openStreams.Add(1) > int64(s.opts.MaxStreams) {
		s.openStreams.Add(-1)
		s.metrics.refuse(tooManyStreams)
		return nil, nil, fault.New(codes.ResourceExhausted,
			"%q has %d streams and waiting calls open, which is its limit: use another member, or raise --max-streams",
			s.opts.Store.Name(), s.opts.MaxStreams)
	}
	ctx, cancel := context.WithCancel(ctx)
	unbind := context.AfterFunc(grant.From(ctx).Life, cancel)
	return ctx, func() { unbind(); cancel(); s.openStreams.Add(-1) }, nil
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
	server  *Server
	ctx     context.Context
	caller  *grant.Grant
	limited confinement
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
	switch err := s.server.checkDecoded(m); {
	case err != nil:
		return err
	case s.caller.Life.Err() != nil:
		return context.Cause(s.caller.Life)
	case s.caller.Limit == nil || s.limited == byHandler || s.limited == noEvents:
		return nil
	default:
		return narrowScope(s.caller.Limit, m)
	}
}

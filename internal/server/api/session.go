package api

import (
	"context"
	"errors"

	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type sessionService struct {
	pb.UnimplementedSessionServiceServer
	*Server
}

func (s *sessionService) AssemblePromptContext(
	ctx context.Context, req *pb.AssemblePromptContextRequest,
) (*pb.AssemblePromptContextResponse, error) {
	if req.GetWait() != nil {
		reserved, release, err := s.reserveStream(ctx)
		if err != nil {
			return nil, err
		}
		defer release()
		var cancel context.CancelFunc
		ctx, cancel = s.untilStop(reserved)
		defer cancel()
	}
	return s.opts.Sessions.Context(ctx, req)
}

func (s *sessionService) StreamAssemblePromptContext(stream pb.SessionService_StreamAssemblePromptContextServer) error {
	return eachRequest(s.Server, stream, func(req *pb.StreamAssemblePromptContextRequest) error {
		return s.contextFrame(stream, req.GetCalls())
	})
}

// contextFrame answers one message of the stream, which carries several context calls.
func (s *sessionService) contextFrame(
	stream pb.SessionService_StreamAssemblePromptContextServer, calls []*pb.AssemblePromptContextRequest,
) error {
	if len(calls) > session.MaxFrame {
		return fault.Invalid("calls", "are %d; the limit is %d", len(calls), session.MaxFrame)
	}
	resp := &pb.StreamAssemblePromptContextResponse{Outcomes: make([]*pb.ContextOutcome, len(calls))}
	all := make([]pb.ContextOutcome, len(calls))
	unary := s.methods[pb.SessionService_AssemblePromptContext_FullMethodName]
	caller := grant.From(stream.Context())
	allowed := caller.Rate.Available(len(calls))
	succeeded, declined := 0, 0
	for i, outcome := range s.opts.Sessions.ContextAll(stream.Context(), calls[:allowed]) {
		resp.Outcomes[i] = &all[i]
		switch {
		case outcome.Err == nil:
			all[i].Response = outcome.Response
			succeeded++
		case errors.Is(outcome.Err, session.ErrDeclined): // counted when the client repeats it as a unary call
			all[i].Declined = true
			declined++
		default:
			all[i].Error = fault.ToProto(s.finish(unary, caller, outcome.Err))
		}
	}
	caller.Rate.Spend(allowed - declined)
	for i := allowed; i < len(calls); i++ {
		resp.Outcomes[i] = &pb.ContextOutcome{Error: fault.ToProto(s.finish(unary, caller, s.overRate(caller)))}
	}
	unary.ok.Add(float64(succeeded))
	return stream.Send(resp)
}

func (s *sessionService) Commit(ctx context.Context, req *pb.CommitRequest) (*pb.CommitResponse, error) {
	return &pb.CommitResponse{}, s.opts.Sessions.Commit(ctx, req)
}

func (s *sessionService) GetSession(ctx context.Context, req *pb.GetSessionRequest) (*pb.GetSessionResponse, error) {
	session, err := s.opts.Sessions.Get(ctx, req.GetSession())
	resp := &pb.GetSessionResponse{Session: session}
	if err == nil && req.GetIncludeWaiting() {
		resp.WaitingLines, resp.Remaining, err = s.opts.Sessions.Waiting(ctx, req.GetSession())
	}
	return resp, err
}

func (s *sessionService) UpdateSession(
	ctx context.Context, req *pb.UpdateSessionRequest,
) (*pb.UpdateSessionResponse, error) {
	return s.opts.Sessions.Update(ctx, req)
}

func (s *sessionService) ListSessions(
	ctx context.Context, req *pb.ListSessionsRequest,
) (*pb.ListSessionsResponse, error) {
	return s.opts.Sessions.List(ctx, req)
}

func (s *sessionService) DeleteSession(
	ctx context.Context, req *pb.DeleteSessionRequest,
) (*pb.DeleteSessionResponse, error) {
	return &pb.DeleteSessionResponse{}, s.opts.Sessions.Delete(ctx, req.GetSession())
}

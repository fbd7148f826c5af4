package api

import (
	"context"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type sessionService struct {
	pb.UnimplementedSessionServiceServer
	*Server
}

func (s *sessionService) AssemblePromptContext(ctx context.Context, req *pb.AssemblePromptContextRequest) (*pb.AssemblePromptContextResponse, error) {
	if req.GetWait() != nil {
		held, release, err := s.hold(ctx)
		if err != nil {
			return nil, err
		}
		defer release()
		var cancel context.CancelFunc
		ctx, cancel = s.untilStop(held)
		defer cancel()
	}
	return s.opts.Sessions.Context(ctx, req)
}

func (s *sessionService) Commit(ctx context.Context, req *pb.CommitRequest) (*pb.CommitResponse, error) {
	return &pb.CommitResponse{}, s.opts.Sessions.Commit(ctx, req)
}

func (s *sessionService) GetSession(ctx context.Context, req *pb.GetSessionRequest) (*pb.GetSessionResponse, error) {
	session, err := s.opts.Sessions.Get(ctx, req.GetSession())
	return &pb.GetSessionResponse{Session: session}, err
}

func (s *sessionService) UpdateSession(ctx context.Context, req *pb.UpdateSessionRequest) (*pb.UpdateSessionResponse, error) {
	return s.opts.Sessions.Update(ctx, req)
}

func (s *sessionService) ListSessions(ctx context.Context, req *pb.ListSessionsRequest) (*pb.ListSessionsResponse, error) {
	return s.opts.Sessions.List(ctx, req)
}

func (s *sessionService) DeleteSession(ctx context.Context, req *pb.DeleteSessionRequest) (*pb.DeleteSessionResponse, error) {
	return &pb.DeleteSessionResponse{}, s.opts.Sessions.Delete(ctx, req.GetSession())
}

package api

import (
	"context"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type retentionService struct {
	pb.UnimplementedRetentionServiceServer
	*Server
}

func (s *retentionService) GetRetention(
	ctx context.Context, _ *pb.GetRetentionRequest,
) (*pb.GetRetentionResponse, error) {
	return s.opts.Retention.Get(ctx)
}

func (s *retentionService) SetRetention(
	ctx context.Context, req *pb.SetRetentionRequest,
) (*pb.SetRetentionResponse, error) {
	return s.opts.Retention.Set(ctx, req)
}

func (s *retentionService) ApplyRetention(
	ctx context.Context, _ *pb.ApplyRetentionRequest,
) (*pb.ApplyRetentionResponse, error) {
	return s.opts.Retention.Apply(ctx)
}

func (s *retentionService) Redact(ctx context.Context, req *pb.RedactRequest) (*pb.RedactResponse, error) {
	return s.opts.Retention.Redact(ctx, req)
}

func (s *retentionService) DeleteSessions(
	ctx context.Context, req *pb.DeleteSessionsRequest,
) (*pb.DeleteSessionsResponse, error) {
	return s.opts.Retention.DeleteSessions(ctx, req)
}

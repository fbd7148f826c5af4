package api

import (
	"context"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type promptService struct {
	pb.UnimplementedPromptServiceServer
	*Server
}

func (s *promptService) AppendMessages(
	ctx context.Context, req *pb.AppendMessagesRequest,
) (*pb.AppendMessagesResponse, error) {
	return s.opts.Conversations.Append(ctx, req)
}

func (s *promptService) ListMessages(
	ctx context.Context, req *pb.ListMessagesRequest,
) (*pb.ListMessagesResponse, error) {
	return s.opts.Conversations.List(ctx, req)
}

func (s *promptService) BuildPrompt(ctx context.Context, req *pb.BuildPromptRequest) (*pb.BuildPromptResponse, error) {
	return s.opts.Conversations.Build(ctx, req)
}

func (s *promptService) Compact(ctx context.Context, req *pb.CompactRequest) (*pb.CompactResponse, error) {
	return s.opts.Conversations.Compact(ctx, req)
}

func (s *promptService) ReportUsage(ctx context.Context, req *pb.ReportUsageRequest) (*pb.ReportUsageResponse, error) {
	return s.opts.Conversations.Report(ctx, req)
}

func (s *promptService) ListUsage(ctx context.Context, req *pb.ListUsageRequest) (*pb.ListUsageResponse, error) {
	return s.opts.Conversations.ListUsage(ctx, req)
}

func (s *promptService) GetMemory(_ context.Context, req *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error) {
	return s.opts.Conversations.Memory(req)
}

func (s *promptService) UpdateMemory(
	ctx context.Context, req *pb.UpdateMemoryRequest,
) (*pb.UpdateMemoryResponse, error) {
	return s.opts.Conversations.UpdateMemory(ctx, req)
}

func (s *promptService) GetPersona(_ context.Context, req *pb.GetPersonaRequest) (*pb.GetPersonaResponse, error) {
	return s.opts.Conversations.Persona(req)
}

func (s *promptService) UpdatePersona(
	ctx context.Context, req *pb.UpdatePersonaRequest,
) (*pb.UpdatePersonaResponse, error) {
	return s.opts.Conversations.UpdatePersona(ctx, req)
}

func (s *promptService) ListPersonas(
	ctx context.Context, req *pb.ListPersonasRequest,
) (*pb.ListPersonasResponse, error) {
	return s.opts.Conversations.ListPersonas(ctx, req)
}

func (s *promptService) DeletePersona(
	ctx context.Context, req *pb.DeletePersonaRequest,
) (*pb.DeletePersonaResponse, error) {
	return s.opts.Conversations.DeletePersona(ctx, req)
}

package api

import (
	"context"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type workService struct {
	pb.UnimplementedWorkServiceServer
	*Server
}

func (s *workService) ReportPresence(
	ctx context.Context, req *pb.ReportPresenceRequest,
) (*pb.ReportPresenceResponse, error) {
	return s.opts.Work.Report(ctx, req)
}

func (s *workService) ListAgents(ctx context.Context, req *pb.ListAgentsRequest) (*pb.ListAgentsResponse, error) {
	return s.opts.Work.ListAgents(ctx, req)
}

func (s *workService) CreateClaim(ctx context.Context, req *pb.CreateClaimRequest) (*pb.CreateClaimResponse, error) {
	return s.opts.Work.Claim(ctx, req)
}

func (s *workService) ClaimNext(ctx context.Context, req *pb.ClaimNextRequest) (*pb.ClaimNextResponse, error) {
	return s.opts.Work.Next(ctx, req)
}

func (s *workService) ReleaseClaims(
	ctx context.Context, req *pb.ReleaseClaimsRequest,
) (*pb.ReleaseClaimsResponse, error) {
	return s.opts.Work.Release(ctx, req)
}

func (s *workService) ListClaims(ctx context.Context, req *pb.ListClaimsRequest) (*pb.ListClaimsResponse, error) {
	return s.opts.Work.ListClaims(ctx, req)
}

func (s *workService) CheckPaths(ctx context.Context, req *pb.CheckPathsRequest) (*pb.CheckPathsResponse, error) {
	return s.opts.Work.CheckPaths(ctx, req)
}

func (s *workService) SendMail(ctx context.Context, req *pb.SendMailRequest) (*pb.SendMailResponse, error) {
	return s.opts.Work.Send(ctx, req)
}

func (s *workService) ListMail(ctx context.Context, req *pb.ListMailRequest) (*pb.ListMailResponse, error) {
	return s.opts.Work.ListMail(ctx, req)
}

func (s *workService) WaitForWake(ctx context.Context, req *pb.WaitForWakeRequest) (*pb.WaitForWakeResponse, error) {
	ctx, release, err := s.reserveStream(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	ctx, cancel := s.untilStop(ctx)
	defer cancel()
	return s.opts.Work.WaitForWake(ctx, req)
}

func (s *workService) GetBrief(ctx context.Context, req *pb.GetBriefRequest) (*pb.GetBriefResponse, error) {
	return s.opts.Work.GetBrief(ctx, req)
}

func (s *workService) UpdateBrief(ctx context.Context, req *pb.UpdateBriefRequest) (*pb.UpdateBriefResponse, error) {
	return s.opts.Work.UpdateBrief(ctx, req)
}

func (s *workService) ResolveStory(
	ctx context.Context, req *pb.ResolveStoryRequest,
) (*pb.ResolveStoryResponse, error) {
	return s.opts.Events.Resolve(ctx, req)
}

package api

import (
	"context"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type historyService struct {
	pb.UnimplementedHistoryServiceServer
	*Server
}

func (s *historyService) SyncMessages(
	ctx context.Context, req *pb.SyncMessagesRequest,
) (*pb.SyncMessagesResponse, error) {
	return s.opts.Conversations.Sync(ctx, req)
}

func (s *historyService) SearchMessages(
	ctx context.Context, req *pb.SearchMessagesRequest,
) (*pb.SearchMessagesResponse, error) {
	return s.opts.Conversations.Search(ctx, req)
}

func (s *historyService) Recall(ctx context.Context, req *pb.RecallRequest) (*pb.RecallResponse, error) {
	return s.opts.Conversations.Recall(ctx, req)
}

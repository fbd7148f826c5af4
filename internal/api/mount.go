package api

import (
	"context"

	"github.com/sledmesh/sledmesh/internal/ingest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// mountIngest adds the routes that take other systems' events. A CloudEvent is an
// append like any other, under its caller's token. GitHub can send no token: its
// signature admits it, so its appends go straight to the feed.
func (s *Server) mountIngest(mux *router) {
	events := pb.NewEventServiceClient(s.loopback)
	mux.Handle("POST /v1/cloudevents", ingest.CloudEvents(func(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
		return events.AppendEvents(ctx, req)
	}))
	mux.Handle("POST /v1/webhooks/github", ingest.GitHub(s.opts.GitHubSecret, func(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
		resp, err := s.opts.Feed.Append(ctx, req)
		return resp, s.status(err)
	}))
}

package api

import (
	"context"
	"net/http"

	"github.com/sledmesh/sledmesh/internal/server/ingest"
	"github.com/sledmesh/sledmesh/internal/server/web"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// mountIngest adds the routes that take other systems' events. A CloudEvent is an
// append like any other, under its caller's token. GitHub can send no token: its
// signature admits it, so its appends go straight to the feed.
func (s *Server) mountIngest(mux *router) {
	events := pb.NewEventServiceClient(s.loopback)
	count := func(why ingest.Refusal) { s.metrics.refuse(refusal(why)) }
	mux.Handle("POST /v1/cloudevents", ingest.CloudEvents(func(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
		return events.AppendEvents(ctx, req)
	}, count))
	mux.Handle("POST /v1/webhooks/github", ingest.GitHub(s.opts.GitHubSecret, func(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
		resp, err := s.opts.Events.Append(ctx, req)
		return resp, s.status(err)
	}, count))
}

func (s *Server) mountDashboard(mux *router) {
	mux.Handle("GET /{$}", web.Files())
	mux.Handle("GET /dashboard/{file}", web.Files())
	mux.Handle("GET /dashboard/live", s.asStream(web.Live(s.loopback)))
}

// asStream counts a route's requests among the node's streams, and ends each with its token or the server.
func (s *Server) asStream(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := s.gate.Admit(r.Header["Authorization"])
		if err != nil {
			refuse(w, err)
			return
		}
		ctx, release, err := s.hold(grant.With(r.Context(), caller))
		if err != nil {
			refuse(w, err)
			return
		}
		defer release()
		ctx, cancel := s.untilStop(ctx)
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

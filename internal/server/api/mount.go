package api

import (
	"context"
	"net/http"

	"github.com/sledmesh/sledmesh/internal/server/ingest"
	"github.com/sledmesh/sledmesh/internal/server/web"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// mountIngest adds the routes that take other systems' events. A CloudEvent is appended with its
// caller's token, like any other event. GitHub cannot send a token. Its webhooks are checked by
// their signature instead, and their events go straight to the feed.
func (s *Server) mountIngest(mux *router) {
	events := pb.NewEventServiceClient(localConn{server: s})
	appendAsCaller := func(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
		return events.AppendEvents(ctx, req)
	}
	appendDirectly := func(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
		resp, err := s.opts.Events.Append(ctx, req)
		return resp, s.status(err)
	}
	mailBranch := func(ctx context.Context, repository, branch, key, text string) error {
		err := s.opts.Work.MailBranch(ctx, repository, branch, key, text)
		if fault.Is(err, fault.UpgradeNeeded) {
			return nil // the event is logged, and until the upgrade is over that is all
		}
		return s.status(err)
	}
	countRefusal := func(why ingest.Refusal) { s.metrics.refuse(refusal(why)) }
	mux.Handle("POST /v1/cloudevents", ingest.CloudEvents(appendAsCaller, countRefusal))
	mux.Handle("POST /v1/webhooks/github", ingest.GitHub(s.opts.GitHubSecret, appendDirectly, mailBranch, countRefusal))
}

func (s *Server) mountDashboard(mux *router) {
	redactions := func() uint64 { return s.opts.Roster.View().RedactionsDigest() }
	mux.Handle("GET /{$}", web.Files())
	mux.Handle("GET /dashboard/{file}", web.Files())
	mux.Handle("GET /dashboard/live", s.asStream(web.Live(localConn{server: s, paced: true}, redactions)))
}

// asStream counts the dashboard's requests against MaxStreams. Each request ends when its token is
// revoked or the server stops.
func (s *Server) asStream(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := s.gate.Admit(r.Header["Authorization"])
		if err == nil && !caller.Rate.Allow() {
			err = s.overRate(caller)
		}
		if err != nil {
			refuse(w, err)
			return
		}
		ctx, release, err := s.reserveStream(grant.With(r.Context(), caller))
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

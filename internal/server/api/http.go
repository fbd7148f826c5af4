package api

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net/http"
	"net/http/pprof"
	"path"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/protobuf/encoding/protojson"

	routes "github.com/sledmesh/sledmesh/internal/server/api/routes/sledmesh/v1"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

//go:embed sledmesh.swagger.json
var openAPI embed.FS

// routes returns everything on the HTTP port.
func (s *Server) routes() (http.Handler, error) {
	calls := runtime.NewServeMux(
		// A session's id may hold any character, "/" included, as %2F.
		runtime.WithUnescapingMode(runtime.UnescapingModeAllExceptReserved),
		runtime.WithErrorHandler(writeError), runtime.WithStreamErrorHandler(streamStatus),
		runtime.WithMarshalerOption(runtime.MIMEWildcard, &runtime.JSONPb{
			MarshalOptions: protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true},
		}))
	ctx := context.Background()
	local := localConn{server: s}
	if err := errors.Join(
		routes.RegisterEventServiceHandlerClient(ctx, calls, pb.NewEventServiceClient(local)),
		routes.RegisterSessionServiceHandlerClient(ctx, calls, pb.NewSessionServiceClient(local)),
		routes.RegisterPromptServiceHandlerClient(ctx, calls, pb.NewPromptServiceClient(local)),
		routes.RegisterHistoryServiceHandlerClient(ctx, calls, pb.NewHistoryServiceClient(local)),
		routes.RegisterWorkServiceHandlerClient(ctx, calls, pb.NewWorkServiceClient(local)),
		routes.RegisterRetentionServiceHandlerClient(ctx, calls, pb.NewRetentionServiceClient(local)),
		routes.RegisterAdminServiceHandlerClient(ctx, calls, pb.NewAdminServiceClient(local)),
		routes.RegisterClusterServiceHandlerClient(ctx, calls, pb.NewClusterServiceClient(local)),
	); err != nil {
		return nil, err
	}

	mux := &router{server: s, mux: http.NewServeMux()}
	mux.Handle("/v1/", s.limitBody(calls))
	s.mountIngest(mux)
	s.mountDashboard(mux)
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.opts.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 32}))
	mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, openAPI, "sledmesh.swagger.json")
	})
	mux.HandleFunc("GET /healthz", probe(s.opts.Store.Err))
	mux.HandleFunc("GET /readyz", probe(s.ready))
	if s.opts.Pprof {
		mux.HandleFunc("/debug/pprof/", profile)
	}
	return mux.mux, mux.err
}

// profile serves net/http/pprof, except for the command line, which can hold an invite.
func profile(w http.ResponseWriter, r *http.Request) {
	switch path.Base(r.URL.Path) {
	case "profile":
		pprof.Profile(w, r)
	case "trace":
		pprof.Trace(w, r)
	case "symbol":
		pprof.Symbol(w, r)
	default:
		pprof.Index(w, r)
	}
}

// ready returns the reason why this node should get no calls, or nil. A node that reaches
// no peers is still ready, because it is meant to keep working alone.
func (s *Server) ready() error {
	if s.stopping.Err() != nil {
		return errors.New("stopping")
	}
	return errors.Join(s.opts.Store.Err(), s.opts.Store.Full(), s.opts.Roster.View().CheckActive())
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

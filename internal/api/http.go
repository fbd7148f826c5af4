package api

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/protobuf/encoding/protojson"

	routes "github.com/sledmesh/sledmesh/internal/api/routes/sledmesh/v1"
)

//go:embed sledmesh.swagger.json
var openAPI embed.FS

// routes returns everything on the HTTP port.
func (s *Server) routes() (http.Handler, error) {
	calls := runtime.NewServeMux(
		// A session's id may hold any character, "/" included, as %2F.
		runtime.WithUnescapingMode(runtime.UnescapingModeAllExceptReserved),
		runtime.WithMarshalerOption(runtime.MIMEWildcard, &runtime.JSONPb{
			MarshalOptions: protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true},
		}))
	ctx := context.Background()
	if err := errors.Join(
		routes.RegisterEventServiceHandler(ctx, calls, s.loopback),
		routes.RegisterSessionServiceHandler(ctx, calls, s.loopback),
		routes.RegisterPromptServiceHandler(ctx, calls, s.loopback),
		routes.RegisterClusterServiceHandler(ctx, calls, s.loopback),
	); err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	mux.Handle("/v1/", http.MaxBytesHandler(calls, maxRequest))
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.opts.Metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, openAPI, "sledmesh.swagger.json")
	})
	mux.HandleFunc("GET /healthz", probe(s.opts.Feed.Store.Err))
	mux.HandleFunc("GET /readyz", probe(s.ready))
	return mux, nil
}

// ready says why this node should get no calls, if there is a reason. A node
// without peers is ready: staying available alone is the point.
func (s *Server) ready() error {
	if s.stopping.Err() != nil {
		return errors.New("stopping")
	}
	f := s.opts.Feed
	return errors.Join(f.Store.Err(), f.Store.Full(), f.Roster.View().CheckActive())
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

// Package web is the dashboard: a page, and a stream that keeps it current. It
// only reads, through the API and with its viewer's token. The stream carries
// whole panels of bounded size rather than changes, so neither a long log nor a
// flood reaches the browser, and a page that reconnects has nothing to catch up on.
package web

import (
	"embed"
	"net/http"

	"google.golang.org/grpc"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

//go:embed static
var static embed.FS

// policy lets the page load its own files and nothing else. Trusted types make
// the browser refuse any script that would parse text as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// api is the calls that the dashboard can make.
type api struct {
	events   pb.EventServiceClient
	sessions pb.SessionServiceClient
	prompts  pb.PromptServiceClient
	cluster  pb.ClusterServiceClient
}

// Files returns the handler of the page and of the file that a route's {file} names. They hold no data.
func Files() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		protect(w)
		name := "static/page.html"
		if file := r.PathValue("file"); file != "" {
			name = "static/" + file
		}
		http.ServeFileFS(w, r, static, name)
	})
}

// Live returns the handler of the page's server-sent events. A stream ends with its request's context.
func Live(conn grpc.ClientConnInterface) http.Handler {
	a := &api{pb.NewEventServiceClient(conn), pb.NewSessionServiceClient(conn), pb.NewPromptServiceClient(conn), pb.NewClusterServiceClient(conn)}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		protect(w)
		a.serve(w, r)
	})
}

func protect(w http.ResponseWriter) {
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-store")
}

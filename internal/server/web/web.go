// Package web is the dashboard: a page, and a stream that keeps it current. The stream only
// reads, through the API and with its viewer's token. The page writes through the /v1 routes.
//
// The stream carries panels, which are whole sections of the page, each of bounded
// size. So a long log or a burst of events cannot flood the browser, and a page that
// reconnects has nothing to catch up on.
package web

import (
	"embed"
	"net/http"

	"google.golang.org/grpc"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

//go:embed static
var static embed.FS

// contentSecurityPolicy lets the page load its own files and nothing else. Trusted types
// make the browser refuse any script that would parse text as markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// api holds the clients through which the dashboard reads.
type api struct {
	events     pb.EventServiceClient
	sessions   pb.SessionServiceClient
	prompts    pb.PromptServiceClient
	cluster    pb.ClusterServiceClient
	work       pb.WorkServiceClient
	retention  pb.RetentionServiceClient
	redactions func() uint64
}

// Files returns the handler that serves the page, or the static file that the route's {file} names.
// These files hold none of the cluster's data.
func Files() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setSecurityHeaders(w)
		name := "static/page.html"
		if file := r.PathValue("file"); file != "" {
			name = "static/" + file
		}
		http.ServeFileFS(w, r, static, name)
	})
}

// Live returns the handler of the page's server-sent events. A stream ends with its request's context.
// redactions gives a number that changes with each new redaction.
func Live(conn grpc.ClientConnInterface, redactions func() uint64) http.Handler {
	a := &api{
		events:     pb.NewEventServiceClient(conn),
		sessions:   pb.NewSessionServiceClient(conn),
		prompts:    pb.NewPromptServiceClient(conn),
		cluster:    pb.NewClusterServiceClient(conn),
		work:       pb.NewWorkServiceClient(conn),
		retention:  pb.NewRetentionServiceClient(conn),
		redactions: redactions,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setSecurityHeaders(w)
		a.serve(w, r)
	})
}

func setSecurityHeaders(w http.ResponseWriter) {
	h := w.Header()
	h.Set("Content-Security-Policy", contentSecurityPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-store")
}

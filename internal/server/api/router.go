package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/sledmesh/sledmesh/internal/platform/origin"
	"github.com/sledmesh/sledmesh/internal/server/httpcall"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// router is a ServeMux that checks each request against its route's row in routeRules.
type router struct {
	server *Server
	mux    *http.ServeMux
	// err names the patterns that have no rule.
	err error
}

func (rt *router) HandleFunc(pattern string, handler http.HandlerFunc) { rt.Handle(pattern, handler) }

func (rt *router) Handle(pattern string, handler http.Handler) {
	rule, ok := routeRules[pattern]
	if !ok {
		rt.err = errors.Join(rt.err, fmt.Errorf("the route %q has no row in routeRules", pattern))
		return
	}
	s := rt.server
	rt.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if !rule.signed && s.gate.Open() {
			if err := s.checkOrigin(r, rule.role != anyone); err != nil {
				s.metrics.refuse(foreignOrigin)
				refuse(w, err)
				return
			}
		}
		switch caller, err := s.admit(rule.rule, r.Header["Authorization"]); {
		case err != nil:
			refuse(w, err)
		case rule.free:
			handler.ServeHTTP(w, r)
		case !s.beginRequest():
			refuse(w, s.status(context.Canceled))
		default:
			defer s.requests.Done()
			s.serveCharged(w, r, caller, handler)
		}
	})
}

// refuse writes an error in the same JSON form as the routes of the RPCs.
func refuse(w http.ResponseWriter, err error) {
	refuseWith(w, runtime.HTTPStatusFromCode(fault.From(err).Code), err)
}

func refuseWith(w http.ResponseWriter, httpStatus int, err error) {
	// Marshal fails only on text that is not UTF-8, and messages quote the caller's text with %q.
	body, _ := protojson.MarshalOptions{EmitUnpopulated: true}.Marshal(fault.From(err).GRPCStatus().Proto())
	if httpStatus == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	httpcall.SetRetryAfter(w, err)
	w.WriteHeader(httpStatus)
	_, _ = w.Write(body) // the caller may be gone
}

// checkOrigin stops other sites' web pages from using an API that asks for no token. private is
// false for routes that anyone may read, which other sites may link to.
func (s *Server) checkOrigin(r *http.Request, private bool) error {
	guard := origin.Guard{
		Allowed: s.opts.AllowHosts,
		Exposed: !OnLoopback(s.opts.HTTP), Advertised: s.opts.Roster.View().Self.PeerAddress,
	}
	switch err := guard.Check(r); {
	case err == nil, !private && errors.Is(err, origin.ErrOtherSite):
		return nil
	case errors.Is(err, origin.ErrOtherSite):
		return fault.New(codes.PermissionDenied, "this API asks for no token, so it refuses %v", err)
	default:
		return fault.New(codes.PermissionDenied, "this API asks for no token, so it refuses %v: "+
			"start the node with --allow-host, or create a token", err)
	}
}

// OnLoopback reports whether only this machine can reach a listener.
func OnLoopback(l net.Listener) bool { return l.Addr().(*net.TCPAddr).IP.IsLoopback() }

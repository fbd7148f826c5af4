package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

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

// checkOrigin stops other sites' web pages from using an API that asks for no token. A browser
// reveals such a page in the Origin or Sec-Fetch-Site header. A page whose own host name has been
// pointed at this machine (DNS rebinding) is revealed by the Host header. private is false for
// routes that anyone may read, which other sites may link to.
func (s *Server) checkOrigin(r *http.Request, private bool) error {
	if host := hostName(r.Host); !s.ownHost(host) {
		return fault.New(codes.PermissionDenied, "this API asks for no token, so it refuses the host name %.100q: "+
			"start the node with --allow-host, or create a token", host)
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		if site := r.Header.Get("Sec-Fetch-Site"); private && (site == "cross-site" || site == "same-site") {
			return fault.New(codes.PermissionDenied,
				"this API asks for no token, so it refuses requests that another site makes")
		}
		return nil
	}
	u, err := url.Parse(origin)
	if err == nil && u.Host != "" && (strings.EqualFold(u.Host, r.Host) || s.allowed(hostName(u.Host))) {
		return nil
	}
	return fault.New(codes.PermissionDenied, "this API asks for no token, so it refuses pages of %.100q: "+
		"start the node with --allow-host, or create a token", origin)
}

func hostName(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

func (s *Server) allowed(host string) bool {
	return slices.ContainsFunc(s.opts.AllowHosts, func(name string) bool { return hostName(name) == host })
}

// ownHost reports whether a Host header names this node in a way that another site cannot forge.
func (s *Server) ownHost(host string) bool {
	ip, err := netip.ParseAddr(host)
	if host == "" || host == "localhost" || ip.IsLoopback() || s.allowed(host) { // no browser leaves Host out
		return true
	}
	if OnLoopback(s.opts.HTTP) {
		return false
	}
	machine, _ := os.Hostname()
	return err == nil || host == hostName(machine) || host == hostName(s.opts.Roster.View().Self.PeerAddress)
}

// OnLoopback reports whether only this machine can reach a listener.
func OnLoopback(l net.Listener) bool { return l.Addr().(*net.TCPAddr).IP.IsLoopback() }

package api

import (
	"context"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/tap"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Rule is a row of either table.
type Rule struct {
	Role                  pb.TokenRole
	RefusesLimits, Signed bool
}

func RPCRules() map[string]Rule {
	rules := map[string]Rule{}
	for name, r := range rpcRules {
		rules[name] = Rule{Role: r.role, RefusesLimits: r.limited == refused}
	}
	return rules
}

func RouteRules() map[string]Rule {
	rules := map[string]Rule{}
	for pattern, r := range routeRules {
		rules[pattern] = Rule{r.role, r.limited == refused, r.signed}
	}
	return rules
}

// Mount returns the error that a node would fail to start with, if it had this route.
func Mount(pattern string) error {
	rt := &router{mux: http.NewServeMux()}
	rt.HandleFunc(pattern, http.NotFound)
	return rt.err
}

var HeaderTime = &headerTime

// Guard does all that surrounds a unary call, around a handler that does nothing.
func (s *Server) Guard(ctx context.Context, call *tap.Info, req any) error {
	ctx, err := s.admitCall(ctx, call)
	if err == nil {
		_, err = s.guardUnary(ctx, req, &grpc.UnaryServerInfo{FullMethod: call.FullMethodName}, func(context.Context, any) (any, error) { return nil, nil })
	}
	return err
}

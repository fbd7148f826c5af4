package api

import (
	"net/http"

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

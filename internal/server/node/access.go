package node

import (
	"context"
	"fmt"

	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/server/api"
)

// exposed reports whether the API listens beyond loopback. It goes by the addresses that were
// bound, since APIHost may be a name.
func (n *Node) exposed() bool {
	return !api.OnLoopback(n.listeners.grpc) || !api.OnLoopback(n.listeners.http)
}

// checkTLS comes before the join, so that a start which must fail uses up no invite.
func (n *Node) checkTLS() error {
	if c := n.config; n.exposed() && !c.Insecure && c.API.Certificate == nil {
		return fmt.Errorf("--api-host %s would open the API to the network, which needs TLS and tokens: "+
			"add --tls-cert-file, --tls-key-file and --admin-token-file, "+
			"or --insecure if all who can reach it are trusted", c.APIHost)
	}
	return nil
}

// checkTokens makes the admin token, if one was asked for, and refuses to expose an API without
// tokens. Once a cluster asks for tokens it always will, so one check at the start is enough.
func (n *Node) checkTokens(ctx context.Context) error {
	c := n.config
	if c.AdminTokenFile != "" {
		made, err := access.KeepAdminToken(n.Roster, c.AdminTokenFile, n.Now())
		if err != nil {
			return fmt.Errorf("--admin-token-file: %w", err)
		}
		if made {
			n.logger.Info("wrote a new admin token", "file", c.AdminTokenFile)
			n.Peers.SpreadRoster(ctx)
		}
	}
	switch tokens := n.Roster.View().NeedsTokens(); {
	case !n.exposed() || tokens && c.API.Certificate != nil:
	case !c.Insecure:
		return fmt.Errorf("--api-host %s would open the API to the network, and the cluster has no token: "+
			"add --admin-token-file FILE to make one, or --insecure if all who can reach it are trusted", c.APIHost)
	default:
		n.logger.Warn("--insecure: the API is on the network without full protection",
			"tokens", tokens, "tls", c.API.Certificate != nil)
	}
	return nil
}

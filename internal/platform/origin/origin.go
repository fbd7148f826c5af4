// Package origin stops other sites' web pages from using an HTTP server that asks for no token.
//
// A browser reveals such a page in the Origin or Sec-Fetch-Site header. A page whose own host name
// has been pointed at this machine (DNS rebinding) is revealed by the Host header.
package origin

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
)

// ErrOtherSite refuses a request that a browser marks as another site's, without naming the site.
var ErrOtherSite = errors.New("requests that another site makes")

// Guard describes a server.
type Guard struct {
	// Allowed are further host names to accept in Host and Origin, on any port.
	Allowed []string
	// Exposed says that the server listens beyond loopback. Host may then also be any IP address,
	// the machine's name, or the host of Advertised.
	Exposed    bool
	Advertised string
}

// Check returns nil unless r is foreign. The error's text completes the words "it refuses".
func (g Guard) Check(r *http.Request) error {
	if host := hostName(r.Host); !g.ownHost(host) {
		return fmt.Errorf("the host name %.100q", host)
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
			return ErrOtherSite
		}
		return nil
	}
	u, err := url.Parse(origin)
	if err == nil && u.Host != "" && (strings.EqualFold(u.Host, r.Host) || g.allowed(hostName(u.Host))) {
		return nil
	}
	return fmt.Errorf("pages of %.100q", origin)
}

func hostName(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

func (g Guard) allowed(host string) bool {
	return slices.ContainsFunc(g.Allowed, func(name string) bool { return hostName(name) == host })
}

// ownHost reports whether a Host header names this server in a way that another site cannot forge.
func (g Guard) ownHost(host string) bool {
	ip, err := netip.ParseAddr(host)
	if host == "" || host == "localhost" || ip.IsLoopback() || g.allowed(host) { // no browser leaves Host out
		return true
	}
	if !g.Exposed {
		return false
	}
	machine, _ := os.Hostname()
	return err == nil || host == hostName(machine) || host == hostName(g.Advertised)
}

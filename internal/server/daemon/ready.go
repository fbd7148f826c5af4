package daemon

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/server/node"
)

// readyCommand is the health check of an image that has no HTTP client.
type readyCommand struct {
	APIHost string `name:"api-host" help:"The node's --api-host. 0.0.0.0 and :: mean loopback." default:"127.0.0.1"`
	Port    int    `help:"The node's --port." default:"${port}"`
	TLS     bool   `name:"tls" help:"The node serves TLS. Its certificate is not checked."`
}

func (c *readyCommand) Run(in *invocation) error {
	scheme := "http"
	if c.TLS {
		scheme = "https"
	}
	host := node.BareHost(c.APIHost)
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1" // A listener on :: takes IPv4 too.
	}
	probe := url.URL{Scheme: scheme, Host: net.JoinHostPort(host, strconv.Itoa(c.Port+1)), Path: "/readyz"}
	req, err := http.NewRequestWithContext(in.ctx, http.MethodGet, probe.String(), nil)
	if err != nil {
		return err
	}
	req.Host = "localhost" // An API without tokens refuses names that it does not know.
	// The certificate need not name this address, and nothing secret is sent.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	client := http.Client{Timeout: 5 * time.Second, Transport: transport}
	resp, err := client.Do(req)
	if err != nil {
		return fmt.Errorf("not ready: %w", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		cause, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10))
		return fmt.Errorf("not ready: %s: %q", resp.Status, strings.TrimSpace(string(cause)))
	}
	return nil
}

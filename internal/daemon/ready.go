package daemon

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// readyCommand is the health check of an image that has no HTTP client.
type readyCommand struct {
	Port int  `help:"The node's --port." default:"${port}"`
	TLS  bool `name:"tls" help:"The node serves TLS. Its certificate is not checked."`
}

func (c *readyCommand) Run(in *invocation) error {
	scheme := "http"
	if c.TLS {
		scheme = "https"
	}
	req, err := http.NewRequestWithContext(in.ctx, http.MethodGet, fmt.Sprintf("%s://127.0.0.1:%d/readyz", scheme, c.Port+1), nil)
	if err != nil {
		return err
	}
	// No certificate names loopback, and nothing secret is sent.
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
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

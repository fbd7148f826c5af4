package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"runtime"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	"github.com/sledmesh/sledmesh/internal/agent/proxy"
)

type proxyCmd struct {
	Upstream  string   `required:"" placeholder:"URL" help:"The provider, such as https://api.openai.com. The path after /s/SESSION is appended to it."`
	Listen    string   `default:"127.0.0.1:7480" placeholder:"HOST:PORT" help:"Where to listen. Default: ${default}."`
	Mode      string   `enum:"watch,manage" default:"watch" help:"\"watch\" changes nothing and monitors the cache. \"manage\" adds events and mail, and compacts."`
	AllowHost []string `placeholder:"NAME" help:"Another host name by which clients may call the proxy."`
	compactionFlags
}

func (*proxyCmd) Help() string {
	return "Give an OpenAI client the base URL http://127.0.0.1:7480/s/SESSION/v1, and an Anthropic client " +
		"http://127.0.0.1:7480/s/SESSION. Coding agents name their own sessions, and need no /s/SESSION. " +
		"The flags from --window on are for --mode manage. It starts even if no node is running."
}

func (c *proxyCmd) Run(ctx context.Context, a *app) error {
	upstream, err := proxy.ParseUpstream(c.Upstream)
	if err != nil {
		return fmt.Errorf("--upstream: %w", err)
	}
	if c.Mode != "manage" && c.compactionFlags != (compactionFlags{}) {
		return errors.New("--window, --reserve, --compact-at, --keep, --summarizer and --strict need --mode manage")
	}
	a.client, err = a.newClient()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()
	if err := c.announce(a, listener.Addr().(*net.TCPAddr), upstream); err != nil {
		return err
	}
	// Each request is copied several times, so with its small heap the proxy would collect garbage at
	// nearly every one. This ballast is never touched, and takes no memory. It makes the collector wait
	// for 16 MiB or more, and lets the percentage be low, which keeps many open streams small.
	ballast := make([]byte, 32<<20)
	defer runtime.KeepAlive(ballast)
	defer debug.SetGCPercent(debug.SetGCPercent(50))
	return proxy.Serve(ctx, listener, proxy.Options{
		Upstream: upstream, Manage: c.Mode == "manage", AllowHosts: c.AllowHost,
		Sizing: c.sizing(), Summarizer: c.Summarizer, Strict: c.Strict, SummaryTime: summaryTime,
		Explain: phrase.ExplainSafely, Notice: a.notice,
		Call: func(ctx context.Context, extra time.Duration, do func(context.Context, *client.Client) error) error {
			reaching, cancel := a.deadline(ctx, 0)
			defer cancel()
			if _, err := reach(reaching, a.client); err != nil {
				return err
			}
			ctx, cancel = a.deadline(ctx, extra)
			defer cancel()
			return do(ctx, a.client)
		},
	})
}

// announce prints where the proxy listens. It leaves out the upstream's path and query, which may hold a key.
func (c *proxyCmd) announce(a *app, addr *net.TCPAddr, upstream *url.URL) error {
	host := net.ParseIP(upstream.Hostname())
	if upstream.Port() == strconv.Itoa(addr.Port) && (host.Equal(addr.IP) ||
		(host.IsLoopback() && addr.IP.IsUnspecified() || upstream.Hostname() == "localhost")) {
		return errors.New("--upstream is the proxy's own address; give the provider's")
	}
	if !addr.IP.IsLoopback() {
		a.notice("the proxy asks for no token: whoever can reach %s can use any session that it can", addr)
	}
	base, provider := "http://"+addr.String(), upstream.Scheme+"://"+upstream.Host
	if a.JSON {
		return json.NewEncoder(a.stdout).Encode(map[string]string{"url": base, "mode": c.Mode, "upstream": provider})
	}
	return a.say("Listening on %s in %s mode, for %s. The base URL is %[1]s/s/SESSION/v1", base, c.Mode, provider)
}

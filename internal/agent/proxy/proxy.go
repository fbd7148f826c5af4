// Package proxy stands between any LLM client and its provider, so that the client gets the prompt
// engine by changing its base URL.
//
// By default it watches: a request goes on as it came, and its usage is reported to the cache
// monitor afterwards. When it manages, the request's history is synced to a session, and the prompt
// that the node builds is sent in its place. Either way the reply passes unchanged and at once.
//
// The provider's key travels in a header or the query. Neither is ever stored, logged or sent to a node.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/platform/origin"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// maxBody is the largest request that a node takes. It also bounds the copy of a reply.
	maxBody = 32 << 20
	// workBytes bounds the requests that are with a node at one time. Each is in memory several times over.
	workBytes = 2 << 20
	// slowCall is how long a call counts against workBytes.
	slowCall = time.Second
	// remembered is how many sessions, and how many notices, the proxy keeps in mind.
	remembered = 10_000
	// grace is how long open requests, and then waiting reports, may take once the proxy is told to stop.
	grace = 3 * time.Second
)

// Options configures a proxy.
type Options struct {
	// Upstream is the provider's URL, from ParseUpstream. Nothing is sent anywhere else.
	Upstream *url.URL
	// Manage sends the built prompt in place of the client's request.
	Manage bool
	// AllowHosts are further host names to accept in the Host and Origin headers.
	AllowHosts []string

	// Sizing, Summarizer and Strict are as in BuildPromptRequest.
	Sizing     *pb.Sizing
	Summarizer string
	Strict     bool
	// SummaryTime is how much longer a call may take if it can ask a model for a summary.
	SummaryTime time.Duration

	// Call runs do with a deadline, which is later by extra. It fails at once if no node is running.
	Call func(ctx context.Context, extra time.Duration, do func(context.Context, *client.Client) error) error
	// Explain describes an error for a person.
	Explain func(error) string
	// Notice writes one line of the proxy's log. It is called concurrently.
	Notice func(format string, args ...any)
}

// ParseUpstream reads a provider's URL. Its errors do not repeat the URL, which may hold a key.
func ParseUpstream(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("want a URL that starts with https:// or http://, such as https://api.openai.com")
	case u.User != nil:
		return nil, errors.New("the URL holds a user name or a password; the client sends its own key")
	}
	return u, nil
}

type proxy struct {
	Options
	guard     origin.Guard
	transport *http.Transport
	spooler   *spooler
	reports   *reporter
	// work counts bytes, up to workBytes.
	work *semaphore.Weighted
	// offeredTools holds the sessions whose conversation has tools, and chained those whose last request
	// continued a response. noticed holds the notices given.
	offeredTools, chained, noticed *lru.Cache[string, struct{}]
}

// Serve answers on a TCP listener until ctx ends.
func Serve(ctx context.Context, listener net.Listener, opts Options) error {
	p := &proxy{
		Options:   opts,
		guard:     origin.Guard{Allowed: opts.AllowHosts, Exposed: !listener.Addr().(*net.TCPAddr).IP.IsLoopback()},
		transport: http.DefaultTransport.(*http.Transport).Clone(),
		spooler:   newSpooler(spoolMemory, spoolDisk),
		work:      semaphore.NewWeighted(workBytes),
	}
	p.transport.DisableCompression = true // or it would ask for gzip on the client's behalf
	p.transport.MaxIdleConnsPerHost = p.transport.MaxIdleConns
	p.offeredTools, _ = lru.New[string, struct{}](remembered) // fails only for a size under 1
	p.chained, _ = lru.New[string, struct{}](remembered)
	p.noticed, _ = lru.New[string, struct{}](remembered)
	p.reports = newReporter(p)
	defer p.transport.CloseIdleConnections()

	server := &http.Server{
		Handler: p, ErrorLog: silent, ReadHeaderTimeout: time.Minute, IdleTimeout: 10 * time.Minute,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if server.Shutdown(stopping) != nil {
		server.Close()
	}
	p.reports.close()
	return err
}

// silent takes net/http's complaints about connections that break, which the client sees for itself.
var silent = log.New(io.Discard, "", 0)

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := readCall(r, p.Upstream)
	if err := p.admit(r, c); err != nil {
		c.refuse(w, err)
		return
	}
	if strings.HasSuffix(strings.TrimRight(p.Upstream.Path, "/"), "/v1") && strings.HasPrefix(c.url.Path, "/v1/") {
		p.noticeOnce(`both the upstream URL and the client's path have "/v1", so the provider gets it twice: ` +
			"leave it out of --upstream")
	}
	switch {
	case c.format == "" || r.Method != http.MethodPost:
		p.forward(w, r, c, &upload{from: r.Body}, nil)
	case c.session == "":
		p.noticeOnce("requests that name no session pass through untouched: " +
			"put /s/SESSION in the base URL, or send the header " + sessionHeader)
		p.forward(w, r, c, &upload{from: r.Body}, nil)
	case p.Manage:
		p.manage(w, r, c)
	default:
		p.watch(w, r, c)
	}
}

// admit refuses what must not reach the upstream at all.
func (p *proxy) admit(r *http.Request, c *call) *refusal {
	if err := p.guard.Check(r); err != nil {
		return refusef(http.StatusForbidden, "it asks for no token, so it refuses %v (see --allow-host)", err)
	}
	switch {
	case r.Method == http.MethodConnect:
		return refusef(http.StatusMethodNotAllowed, "it opens no tunnels: make it the client's base URL")
	case strings.Contains(c.url.Path+"/", "/../"):
		return refusef(http.StatusBadRequest, `the path has "..", which could lead out of the upstream URL`)
	case r.Header.Get("Upgrade") == "websocket" && c.format != "" && c.session != "" && (p.Manage || c.codex):
		// On this status Codex changes to plain HTTP at once.
		return refusef(http.StatusUpgradeRequired, "it cannot read a conversation on a WebSocket: use HTTP")
	}
	return nil
}

// watch sends the request on as it arrives, and keeps a copy for the report.
func (p *proxy) watch(w http.ResponseWriter, r *http.Request, c *call) {
	if c.side {
		p.forward(w, r, c, &upload{from: r.Body}, nil)
		return
	}
	sent := p.spooler.open(r.ContentLength, r.Header)
	p.forward(w, r, c, &upload{from: r.Body, copy: sent}, &report{session: c.session, format: c.format, request: sent})
}

// forward sends a request to the upstream, and relays the reply. If rep is not nil, it is completed
// from the reply, and queued.
func (p *proxy) forward(w http.ResponseWriter, r *http.Request, c *call, body *upload, rep *report) {
	var reply *tap
	defer func() { // ReverseProxy panics when a stream breaks
		if reply != nil {
			reply.finish()
		} else if rep != nil {
			rep.discard()
		}
	}()
	relay := &httputil.ReverseProxy{
		Transport: p.transport, BufferPool: copyBuffers, ErrorLog: silent,
		Rewrite: func(pr *httputil.ProxyRequest) {
			p.rewrite(pr, c, body)
			if rep != nil {
				keepReadableEncodings(pr.Out.Header)
			}
		},
		ModifyResponse: func(resp *http.Response) error {
			w.Header()["Content-Type"] = nil // or net/http would guess one where the upstream gave none
			if rep != nil && resp.StatusCode == http.StatusOK {
				reply = p.newTap(resp, rep)
				resp.Body = reply
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			p.fail(w, r, c, refusef(http.StatusBadGateway, "no answer from %s: %v", p.Upstream.Host, err))
		},
	}
	relay.ServeHTTP(w, r)
}

func (p *proxy) rewrite(pr *httputil.ProxyRequest, c *call, body *upload) {
	pr.Out.URL = &url.URL{Path: c.url.Path, RawPath: c.url.RawPath, RawQuery: c.url.RawQuery}
	pr.SetURL(p.Upstream)
	if pr.Out.Body != nil {
		pr.Out.Body = body
	}
	pr.Out.Header.Del(sessionHeader)
	pr.Out.Header.Del(sideHeader)
	// ReverseProxy has dropped these, but they are the client's to send.
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := pr.In.Header[name]; ok {
			pr.Out.Header[name] = values
		}
	}
}

// fail logs a refusal and sends it, unless the client has hung up.
func (p *proxy) fail(w http.ResponseWriter, r *http.Request, c *call, err *refusal) {
	if r.Context().Err() != nil {
		panic(http.ErrAbortHandler)
	}
	p.Notice("%s", about(c.session, err.message))
	c.refuse(w, err)
}

func about(session, text string) string {
	if session == "" {
		return text
	}
	return fmt.Sprintf("session %.256q: %s", session, text)
}

// noticeOnce logs a line, unless it has done so before.
func (p *proxy) noticeOnce(text string) {
	if repeated, _ := p.noticed.ContainsOrAdd(text, struct{}{}); !repeated {
		p.Notice("%s", text)
	}
}

// withNode runs do once there is room for a request of a size. That keeps a burst of requests from
// filling memory. A call that is slow, as for a summary, stops counting, so that it holds up no others.
func (p *proxy) withNode(
	ctx context.Context, size int64, extra time.Duration, do func(context.Context, *client.Client) error,
) error {
	weight := min(max(size, workBytes/256), workBytes/2)
	return p.Call(ctx, extra, func(ctx context.Context, cl *client.Client) error {
		if err := p.work.Acquire(ctx, weight); err != nil {
			return err
		}
		release := sync.OnceFunc(func() { p.work.Release(weight) })
		defer release()
		defer time.AfterFunc(slowCall, release).Stop()
		return do(ctx, cl)
	})
}

// upload is a request's body on its way to the upstream. It lets go of its source at the end. That
// frees a built prompt while the reply streams. It also keeps the transport's last read away from
// the client's body, which the server closes as the reply begins.
type upload struct {
	from io.Reader
	copy *spool // may be nil
}

func (u *upload) Read(b []byte) (int, error) {
	if u.from == nil {
		return 0, io.EOF
	}
	n, err := u.from.Read(b)
	if u.copy != nil {
		_, _ = u.copy.Write(b[:n]) // the spool keeps its error for the report
	}
	if errors.Is(err, io.EOF) {
		u.from = nil
	}
	return n, err
}

func (*upload) Close() error { return nil }

// copyBuffers are a quarter of ReverseProxy's own size, since each open stream holds one.
var copyBuffers = &bufferPool{sync.Pool{New: func() any { return new([copyBufferSize]byte) }}}

const copyBufferSize = 8 << 10

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*[copyBufferSize]byte)[:] }
func (p *bufferPool) Put(b []byte) { p.pool.Put((*[copyBufferSize]byte)(b)) }

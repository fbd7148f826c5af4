package proxy

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// route is a format's path, its smallest request, and replies that read 2,000 of 2,100 tokens from the cache.
type route struct{ format, path, request, reply, stream string }

var (
	chat = route{
		client.OpenAIChat, "/v1/chat/completions",
		`{"model":"gpt-5","messages":[{"role":"user","content":"Hello."}]}`,
		`{"id":"1","choices":[],"usage":{"prompt_tokens":2100,"prompt_tokens_details":{"cached_tokens":2000}}}`,
		"data: {\"choices\":[{\"delta\":{\"content\":\"\\\"usage\\\":{}\"}}],\"usage\":null}\n\n" +
			"data: {\"choices\":[],\"usage\":{\"prompt_tokens\":2100,\"prompt_tokens_details\":{\"cached_tokens\":2000}}}\n\n" +
			"data: [DONE]\n\n",
	}
	responses = route{
		client.OpenAIResponses, "/v1/responses",
		`{"model":"gpt-5","input":"Hello."}`,
		`{"id":"1","output":[],"usage":{"input_tokens":2100,"input_tokens_details":{"cached_tokens":2000}}}`,
		"event: response.created\ndata: {\"type\":\"response.created\",\"response\":{\"usage\":null}}\n\n" +
			"event: response.completed\ndata: {\"type\":\"response.completed\",\"response\":{\"instructions\":\"" + strings.Repeat("long ", 20_000) +
			"\",\"usage\":{\"input_tokens\":2100,\"input_tokens_details\":{\"cached_tokens\":2000}}}}\n\n",
	}
	anthropic = route{
		client.Anthropic, "/v1/messages",
		`{"model":"claude-opus-4-5","max_tokens":100,"messages":[{"role":"user","content":"Hello."}]}`,
		`{"id":"1","type":"message","content":[],"usage":{"input_tokens":100,"cache_read_input_tokens":2000}}`,
		"event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"usage\":{\"input_tokens\":1,\"cache_read_input_tokens\":2000}}}\n\n" +
			": a comment\n\nevent: ping\ndata: {\"type\": \"ping\"}\n\n" +
			"event: message_delta\ndata: {\"type\":\"message_delta\",\"usage\":{\"input_tokens\":100,\"cache_read_input_tokens\":null,\"output_tokens\":5}}\n\n" +
			"event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n",
	}
	routes = []route{chat, responses, anthropic}
)

// received is a request as the upstream got it.
type received struct {
	method, uri, body string
	header            http.Header
}

// rig is a proxy between a test's requests and a mock upstream, with one node.
type rig struct {
	*testing.T
	url      string
	node     *nodetest.Node
	client   *client.Client
	upstream *httptest.Server
	// stop ends the proxy, once it has sent its reports.
	stop func()

	mu       sync.Mutex
	handler  http.Handler
	received []received
	log      []string
}

func manage(o *Options) { o.Manage = true }

func eachMode(t *testing.T, test func(*rig)) {
	t.Run("watch", func(t *testing.T) { test(start(t)) })
	t.Run("manage", func(t *testing.T) { test(start(t, manage)) })
}

func start(t *testing.T, configure ...func(*Options)) *rig {
	return startAt(t, nodetest.New(t).Alone("alpha"), configure...)
}

func startAt(t *testing.T, node *nodetest.Node, configure ...func(*Options)) *rig {
	r := &rig{T: t, node: node, client: must(client.New([]string{node.GRPCAddress}, client.Options{}))}
	t.Cleanup(func() { r.client.Close() })
	r.reply("application/json", "{}")
	r.upstream = httptest.NewServer(r)
	t.Cleanup(r.upstream.Close)
	opts := Options{
		Upstream: must(ParseUpstream(r.upstream.URL)), Explain: error.Error,
		Call: func(ctx context.Context, _ time.Duration, do func(context.Context, *client.Client) error) error {
			if _, err := r.client.Node(ctx); err != nil {
				return err
			}
			return do(ctx, r.client)
		},
		Notice: func(format string, args ...any) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.log = append(r.log, fmt.Sprintf(format, args...))
		},
	}
	for _, f := range configure {
		f(&opts)
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	r.url = "http://" + listener.Addr().String()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- Serve(ctx, listener, opts) }()
	r.stop = sync.OnceFunc(func() {
		plainClient.CloseIdleConnections()
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(r.stop)
	return r
}

// ServeHTTP is the upstream.
func (r *rig) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	req.Body = io.NopCloser(strings.NewReader(string(body)))
	r.mu.Lock()
	r.received = append(r.received, received{req.Method, req.RequestURI, string(body), req.Header})
	handler := r.handler
	r.mu.Unlock()
	handler.ServeHTTP(w, req)
}

func (r *rig) handle(handler http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handler = handler
}

func (r *rig) reply(contentType, body string) {
	r.handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		fmt.Fprint(w, body)
	})
}

func (r *rig) requests() []received {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.received
}

func (r *rig) last() received {
	r.Helper()
	all := r.requests()
	if len(all) == 0 {
		r.Fatalf("the upstream has had no request; the log is:\n%s", r.logged())
	}
	return all[len(all)-1]
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.log, "\n")
}

// plainClient adds no Accept-Encoding, and follows no redirect.
var plainClient = &http.Client{
	Transport:     &http.Transport{DisableCompression: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// open sends a request, with headers as names and values in turn. The caller closes the reply's body.
func (r *rig) open(ctx context.Context, method, path string, body io.Reader, headers ...string) (*http.Response, error) {
	req := must(http.NewRequestWithContext(ctx, method, r.url+path, body))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	return plainClient.Do(req)
}

type answer struct {
	status int
	body   string
	header http.Header
}

func (r *rig) do(method, path string, body io.Reader, headers ...string) answer {
	r.Helper()
	resp, err := r.open(r.Context(), method, path, body, headers...)
	if err != nil {
		r.Fatal(err)
	}
	defer resp.Body.Close()
	return answer{resp.StatusCode, string(must(io.ReadAll(resp.Body))), resp.Header}
}

func (r *rig) post(path, body string, headers ...string) answer {
	r.Helper()
	return r.do(http.MethodPost, path, strings.NewReader(body), headers...)
}

// ok posts a request that must succeed, and returns the reply.
func (r *rig) ok(path, body string, headers ...string) string {
	r.Helper()
	a := r.post(path, body, headers...)
	if a.status != http.StatusOK {
		r.Fatalf("status %d: %s", a.status, a.body)
	}
	return a.body
}

// reports returns the responses that the node has for a session, newest first.
func (r *rig) reports(session string) (list []*pb.ReportUsageResponse) {
	resp, _ := r.client.Prompts().ListUsage(r.Context(), &pb.ListUsageRequest{Session: session})
	for _, e := range resp.GetEntries() {
		if e.GetReport() != nil {
			list = append(list, e.GetReport())
		}
	}
	return list
}

func (r *rig) awaitReports(session string, n int) []*pb.ReportUsageResponse {
	r.Helper()
	nodetest.Eventually(r, fmt.Sprint(session, " has ", n, " reports"), func() bool { return len(r.reports(session)) >= n })
	return r.reports(session)
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got\n%.2000v\nwant\n%.2000v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func count(t testing.TB, text, part string, want int) {
	t.Helper()
	if got := strings.Count(text, part); got != want {
		t.Errorf("%q is %d times, not %d, in\n%.3000s", part, got, want, text)
	}
}

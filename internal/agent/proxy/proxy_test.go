package proxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

// refused checks that an answer is the proxy's own error, in a provider's shape.
func refused(t testing.TB, a answer, rt route, status int, cause string) {
	t.Helper()
	body := gjson.Parse(a.body)
	shaped := body.Get("error.param").Exists() && body.Get("error.code").Exists() && !body.Get("type").Exists()
	if rt.format == anthropic.format {
		shaped = body.Get("type").Str == "error"
	}
	if a.status != status || !shaped || body.Get("error.type").Str == "" ||
		a.header.Get("Content-Type") != "application/json" || !strings.Contains(body.Get("error.message").Str, cause) {
		t.Errorf("%s: got %d %.300s, want %d and %q", rt.format, a.status, a.body, status, cause)
	}
}

func TestHeadersRepliesAndErrorsPassUnchanged(t *testing.T) {
	eachMode(t, func(r *rig) {
		sent := []string{
			"Authorization", "Bearer k", "Anthropic-Beta", "a", "Anthropic-Beta", "b", "X-Unknown", "1",
			"X-Forwarded-For", "192.0.2.1", "User-Agent", "loop/1", "Accept-Encoding", "gzip, deflate",
		}
		for _, rt := range routes {
			for _, status := range []int{200, 307, 400, 429, 529} {
				const body = "{ \"error\" :\t\"as it was\" }\n"
				r.handle(func(w http.ResponseWriter, _ *http.Request) {
					w.Header()["Content-Type"] = nil
					w.Header()["X-Limit"] = []string{"1", "2"}
					w.Header().Set("Location", r.upstream.URL+"/elsewhere")
					w.WriteHeader(status)
					fmt.Fprint(w, body)
				})
				a := r.post("/s/demo"+rt.path+"?beta=true&a=b;c", rt.request, append(sent, sessionHeader, "demo")...)
				equal(r, "status", a.status, status)
				equal(r, "body", a.body, body)
				equal(r, "reply headers", fmt.Sprint(a.header["X-Limit"], a.header["Content-Type"]), "[1 2] []")
				got, want := r.last(), http.Header{"Content-Length": {fmt.Sprint(len(r.last().body))}}
				for i := 0; i < len(sent); i += 2 {
					want.Add(sent[i], sent[i+1])
				}
				equal(r, "URI", got.uri, rt.path+"?beta=true&a=b;c")
				equal(r, "request headers", cmp.Diff(want, got.header), "")
			}
		}
	})
}

func TestOtherRoutesAndRequestsWithNoSessionPassThrough(t *testing.T) {
	eachMode(t, func(r *rig) {
		r.node.Log("story")
		r.reply("application/json", chat.reply)
		for _, request := range []string{
			"GET /v1/models", "HEAD /api/hello", "POST /v1/messages/count_tokens", "POST /v1/embeddings", "GET /v1/responses",
			"POST /v1/responses/compact", "DELETE /v1/files/a%2Fb", "POST /v1/threads/t/messages", "POST //v1/files",
		} {
			method, path, _ := strings.Cut(request, " ")
			r.do(method, "/s/demo"+path, strings.NewReader(chat.request))
			got := r.last()
			equal(r, "request", got.method+" "+got.uri+" "+got.body, request+" "+chat.request)
		}
		equal(r, "log", r.logged(), "")
		for _, rt := range routes {
			r.ok(rt.path, rt.request)
			equal(r, "body", r.last().body, rt.request)
		}
		r.stop()
		count(r, r.logged(), "name no session", 1)
		equal(r, "reports", len(r.reports("demo")), 0)
	})
}

func TestThePathIsAppendedToTheUpstreamURL(t *testing.T) {
	r := start(t, func(o *Options) { o.Upstream = must(ParseUpstream(o.Upstream.String() + "/api/v1/?version=1")) })
	r.reply("application/json", anthropic.reply)
	r.ok("/s/demo/messages?beta=true", anthropic.request)
	equal(t, "URI", r.last().uri, "/api/v1/messages?version=1&beta=true")
	r.awaitReports("demo", 1)
	r.ok("/s/demo/v1/messages", anthropic.request)
	count(t, r.logged(), `have "/v1"`, 1)
}

func TestEachEventOfAStreamArrivesBeforeTheNextIsSent(t *testing.T) {
	eachMode(t, func(r *rig) {
		for _, rt := range routes {
			events, arrived := strings.SplitAfter(rt.stream, "\n\n"), make(chan struct{}, 10)
			r.handle(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
				for _, event := range events {
					fmt.Fprint(w, event)
					w.(http.Flusher).Flush()
					<-arrived
				}
			})
			resp := must(r.open(r.Context(), "POST", "/s/"+rt.format+rt.path, strings.NewReader(rt.request))) //nolint:bodyclose // the linter cannot see through must
			for i, event := range events {
				if i == len(events)-1 { // a client may stop at the last event, though the upstream has not closed
					equal(r, "read", r.awaitReports(rt.format, 1)[0].GetReadTokens(), 2000)
				}
				got := make([]byte, len(event))
				must(io.ReadFull(resp.Body, got))
				equal(r, "event", string(got), event)
				arrived <- struct{}{}
			}
			resp.Body.Close()
		}
	})
}

// hangUp sends a request, and goes away once the upstream has written start. It returns when the upstream has noticed.
func (r *rig) hangUp(path, body, start string) {
	reached, cancelled := make(chan struct{}), make(chan struct{})
	r.handle(func(w http.ResponseWriter, req *http.Request) {
		if start != "" {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w, start)
			w.(http.Flusher).Flush()
		} else {
			close(reached)
		}
		<-req.Context().Done()
		close(cancelled)
	})
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() { <-reached; cancel() }()
	if resp, err := r.open(ctx, "POST", path, strings.NewReader(body)); err == nil {
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			r.Fatal(resp.Status, r.logged())
		}
		must(io.ReadFull(resp.Body, make([]byte, len(start))))
		close(reached)
	}
	<-cancelled
}

func TestHangingUpCancelsTheUpstreamCallAndKeepsTheUsageSoFar(t *testing.T) {
	eachMode(t, func(r *rig) {
		r.hangUp("/s/demo/v1/messages", anthropic.request, "")
		r.hangUp("/s/demo/v1/messages", anthropic.request, strings.SplitAfter(anthropic.stream, "\n\n")[0])
		equal(r, "read", r.awaitReports("demo", 1)[0].GetReadTokens(), 2000)
		r.stop()
		equal(r, "reports", len(r.reports("demo")), 1)
		equal(r, "log", r.logged(), "")
	})
}

func TestAStreamThatBreaksIsBrokenForTheClientToo(t *testing.T) {
	eachMode(t, func(r *rig) {
		r.handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w, "data: {}\n\n")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})
		resp := must(r.open(r.Context(), "POST", "/s/demo"+chat.path, strings.NewReader(chat.request))) //nolint:bodyclose // the linter cannot see through must
		defer resp.Body.Close()
		if text, err := io.ReadAll(resp.Body); err == nil || string(text) != "data: {}\n\n" {
			r.Errorf("read %q, %v", text, err)
		}
	})
}

func TestForeignPagesAndOtherDestinationsAreRefused(t *testing.T) {
	r := start(t, func(o *Options) { o.AllowHosts = []string{"sleds.example"} })
	for _, rt := range routes {
		for _, header := range [][]string{
			{"Origin", "https://pages.example"}, {"Origin", "null"}, {"Host", "pages.example"}, {"Sec-Fetch-Site", "cross-site"},
		} {
			refused(t, r.post("/s/demo"+rt.path, rt.request, header...), rt, 403, "refuses")
		}
		refused(t, r.post("/s/demo/%2e%2e"+rt.path, rt.request), rt, 400, `".."`)
	}
	refused(t, r.do("GET", "/v1/models", nil, "Origin", "null", "Anthropic-Version", "1"), anthropic, 403, "refuses")
	refused(t, r.do("CONNECT", "", nil), chat, 405, "tunnels")
	equal(t, "requests sent on", len(r.requests()), 0)
	r.ok("/v1/models", "", "Origin", r.url)
	r.ok("/v1/models", "", "Host", "sleds.example:1")

	// A request in the form that a forward proxy takes still goes to the upstream.
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("another server was called") }))
	defer other.Close()
	forwarded := &http.Transport{Proxy: http.ProxyURL(must(ParseUpstream(r.url))), DisableKeepAlives: true}
	must(forwarded.RoundTrip(must(http.NewRequest(http.MethodGet, other.URL+"/v1/files", nil)))).Body.Close() //nolint:bodyclose // the linter cannot see through must
	equal(t, "URI", r.last().uri, "/v1/files")
}

func TestCodexIsToldToUseHTTPAndOtherWebSocketsPass(t *testing.T) {
	r := start(t)
	upgrade := []string{"Connection", "Upgrade", "Upgrade", "websocket"}
	refused(t, r.do("GET", responses.path, nil, append(upgrade, "Thread-Id", "t")...), responses, 426, "use HTTP")
	r.handle(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello\n")
	})
	resp := must(r.open(t.Context(), "GET", "/s/demo/v1/realtime", nil, upgrade...)) //nolint:bodyclose // the linter cannot see through must
	defer resp.Body.Close()
	equal(t, "first line", must(bufio.NewReader(resp.Body).ReadString('\n')), "hello\n")
}

func TestTheKeyIsNeitherLoggedNorStored(t *testing.T) {
	eachMode(t, func(r *rig) {
		const key = "sk-dummy-0123456789"
		headers := []string{"Authorization", "Bearer " + key, "X-Api-Key", key}
		r.reply("application/json", chat.reply)
		r.ok("/s/demo"+chat.path+"?key="+key, chat.request, headers...)
		r.post("/s/demo"+chat.path+"?key="+key, "{", headers...)
		r.ok(chat.path+"?key="+key, chat.request, headers...)
		r.awaitReports("demo", 1)
		r.handle(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		for _, rt := range routes {
			a := r.post("/s/demo"+rt.path+"?key="+key, rt.request, headers...)
			refused(r, a, rt, 502, "no answer from 127.0.0.1:")
			count(r, a.body, key, 0)
		}
		r.stop()
		count(r, r.logged(), key, 0)

		var stored strings.Builder
		data := os.DirFS(r.node.Config.Dir)
		_ = fs.WalkDir(data, ".", func(path string, _ fs.DirEntry, _ error) error {
			text, _ := fs.ReadFile(data, path)
			stored.Write(text)
			return nil
		})
		if !strings.Contains(stored.String(), "gpt-5") || strings.Contains(stored.String(), key) {
			r.Error("the node's files must hold the model's name, and not the key")
		}
	})
}

func TestASessionIsNamedByTheURLAHeaderOrTheAgent(t *testing.T) {
	for _, test := range []struct{ path, headers, want string }{
		{"/s/a%2Fb%20c", "", "a/b c"},
		{"/s/a", "X-Sledmesh-Session b X-Claude-Code-Session-Id c", "a"},
		{"", "X-Sledmesh-Session b X-Claude-Code-Session-Id c", "b"},
		{"", "X-Claude-Code-Session-Id c", "c"},
		{"", "X-Claude-Code-Session-Id c X-Claude-Code-Agent-Id sub", "c/sub"},
		{"/s/a", "X-Claude-Code-Session-Id c X-Claude-Code-Agent-Id sub", "a/sub"},
		{"", "session-id t thread-id t", "t"},
		{"/s/a", "session-id t thread-id t", "a"},
		{"", "session-id t thread-id sub", "t/sub"},
		{"", "session_id old", "old"},
		{"", "x-session-affinity o", "o"},
		{"", "X-Session-Id sub x-parent-session-id o", "o/sub"},
		{"", "x-opencode-session o", "o"},
		{"/s/", "", ""},
	} {
		req := httptest.NewRequest(http.MethodPost, test.path+chat.path, nil)
		for fields := strings.Fields(test.headers); len(fields) > 0; fields = fields[2:] {
			req.Header.Set(fields[0], fields[1])
		}
		c := readCall(req, must(ParseUpstream("https://provider.example")))
		equal(t, fmt.Sprint(test), c.session+" "+c.url.Path, test.want+" "+chat.path)
	}
}

func TestStoppingLetsAnOpenRequestFinishAndReportsIt(t *testing.T) {
	r := start(t)
	r.handle(func(w http.ResponseWriter, _ *http.Request) {
		go r.stop()
		nodetest.Eventually(t, "the proxy stops listening", func() bool {
			resp, err := r.open(t.Context(), "CONNECT", "", nil)
			return err != nil || resp.Body.Close() != nil
		})
		fmt.Fprint(w, chat.reply)
	})
	equal(t, "reply", r.ok("/s/demo"+chat.path, chat.request), chat.reply)
	r.stop()
	equal(t, "reports", len(r.reports("demo")), 1)
}

package api_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const mib = 1 << 20

func nodeWithMemory(t *testing.T, bytes int) (*nodetest.Node, *budget.Budget) {
	memory := budget.New(bytes)
	return nodetest.New(t).Alone("alpha", func(c *node.Config) { c.Memory = memory }), memory
}

// batchOf returns an append of about size bytes, and the same as JSON.
func batchOf(size int) (*pb.AppendEventsRequest, string) {
	note := strings.Repeat("x", 4000)
	event := `{"story":"s","note":"` + note + `"}`
	return &pb.AppendEventsRequest{Events: slices.Repeat([]*pb.Event{{Story: "s", Note: note}}, size/4000)},
		`{"events":[` + strings.Repeat(event+",", size/4000-1) + event + "]}"
}

func dialWith(t *testing.T, n *nodetest.Node, options ...grpc.DialOption) *grpc.ClientConn {
	conn := sure(grpc.NewClient(n.GRPCAddress, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	t.Cleanup(func() { conn.Close() })
	return conn
}

func wantRetry(t *testing.T, what string, err error, reason fault.Reason) {
	t.Helper()
	if err == nil {
		t.Errorf("%s succeeded", what)
	} else if e := fault.From(err); e.Code != codes.ResourceExhausted || e.Reason != reason || e.RetryDelay <= 0 {
		t.Errorf("%s: got %+v", what, e)
	}
}

func wantRetryAfter(t *testing.T, resp *http.Response) {
	t.Helper()
	defer resp.Body.Close()
	text := string(sure(io.ReadAll(resp.Body)))
	if resp.StatusCode != http.StatusTooManyRequests || resp.Header.Get("Retry-After") != "1" || !strings.Contains(text, "RetryInfo") {
		t.Errorf("%s: %s, Retry-After %q: %.300s", resp.Request.URL.Path, resp.Status, resp.Header.Get("Retry-After"), text)
	}
}

func eventsHeld(t *testing.T, n *nodetest.Node) uint64 {
	return sure(n.ClusterClient.ListSleds(t.Context(), &pb.ListSledsRequest{})).GetSleds()[0].GetEvents()
}

func TestWithoutMemoryLargeCallsAndStreamsAreRefusedAndSmallOnesGoOn(t *testing.T) {
	n, memory := nodeWithMemory(t, 64*mib)
	frames := sure(n.EventClient.StreamAppendEvents(t.Context()))
	wantMetric(t, n, "", "sledmesh_streams 1")
	hog := memory.Open(&budget.Caller{})
	hog.Add(56 * mib)

	batch, asJSON := batchOf(2 * mib)
	wantRetry(t, "a large append", failure(n.EventClient.AppendEvents(t.Context(), batch)), fault.NoMemory)
	_ = frames.Send(&pb.StreamAppendEventsRequest{Calls: []*pb.AppendEventsRequest{batch}}) // Recv has the reason
	wantRetry(t, "a large frame", failure(frames.Recv()), fault.NoMemory)
	wantRetry(t, "a watch", failure(sure(n.EventClient.WatchEvents(t.Context(), &pb.WatchEventsRequest{})).Recv()), fault.NoMemory)
	for request, body := range map[string]string{
		"POST /v1/events": asJSON, "POST /v1/cloudevents": asJSON[:200<<10], "POST /v1/events:stream": `{"calls":[]}`,
		"GET /v1/events:watch": "", "GET /v1/node/backup": "", "GET /dashboard/live?view=fleet": "",
	} {
		wantRetryAfter(t, begin(t.Context(), n, request, "", body)) //nolint:bodyclose // wantRetryAfter closes it
	}
	chunked := io.MultiReader(strings.NewReader(asJSON[:300<<10]))                                        // hides its length
	wantRetryAfter(t, sure(http.Post("http://"+n.HTTPAddress+"/v1/events", "application/json", chunked))) //nolint:bodyclose // wantRetryAfter closes it
	if held := eventsHeld(t, n); held != 0 {
		t.Fatalf("refused calls logged %d events", held)
	}

	retries := make(chan error, 100)
	c := sure(client.New([]string{n.GRPCAddress}, client.Options{OnRetry: func(err error) { retries <- err }}))
	defer c.Close()
	small, smallJSON := batchOf(4000)
	sure(c.Append(t.Context(), small))
	sure(c.Session("s").Next(t.Context(), nil))
	if code, text := fetch(t, n, "POST /v1/events", "", smallJSON); code != http.StatusOK || len(retries) > 0 {
		t.Fatalf("small calls: %d %s, and %d retries", code, text, len(retries))
	}

	go func() {
		wantRetry(t, "the client's first attempt", <-retries, fault.NoMemory)
		hog.Close()
	}()
	sure(c.Append(t.Context(), batch))
	if held, want := eventsHeld(t, n), uint64(len(batch.GetEvents())+2); held != want {
		t.Errorf("the log has %d events, want %d", held, want)
	}
}

func TestACallerThatSendsItsWholeBodyFirstStillReadsTheRefusal(t *testing.T) {
	n, memory := nodeWithMemory(t, 256*mib)
	memory.Open(&budget.Caller{}).Add(224 * mib)
	_, body := batchOf(20 * mib) // more than the sockets hold
	for _, path := range []string{"/v1/events", "/v1/cloudevents"} {
		conn := sure(net.Dial("tcp", n.HTTPAddress))
		defer conn.Close()
		req := sure(http.NewRequest(http.MethodPost, "http://localhost"+path, strings.NewReader(body)))
		if err := req.Write(conn); err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		wantRetryAfter(t, sure(http.ReadResponse(bufio.NewReader(conn), req))) //nolint:bodyclose // wantRetryAfter closes it
	}
}

func TestARequestThatCanNeverFitHasNoRetryDelay(t *testing.T) {
	n, _ := nodeWithMemory(t, 8*mib)
	batch, asJSON := batchOf(2 * mib)
	err := failure(n.EventClient.AppendEvents(t.Context(), batch))
	wantCode(t, err, codes.ResourceExhausted, "raise the node's --max-memory")
	resp := begin(t.Context(), n, "POST /v1/events", "", asJSON)
	defer resp.Body.Close()
	if fault.From(err).RetryDelay != 0 || resp.StatusCode != http.StatusTooManyRequests || resp.Header.Get("Retry-After") != "" {
		t.Errorf("got %+v, and %s with %v", fault.From(err), resp.Status, resp.Header)
	}
}

// askWithoutReading lists events, and leaves the reply unread.
func askWithoutReading(ctx context.Context, conn *grpc.ClientConn) {
	call := sure(conn.NewStream(ctx, &grpc.StreamDesc{}, pb.EventService_ListEvents_FullMethodName))
	_ = call.SendMsg(&pb.ListEventsRequest{}) // the tests look at the node
}

func TestUnreadRepliesAreChargedUntilTheirCallerGoes(t *testing.T) {
	n, memory := nodeWithMemory(t, 1024*mib)
	batch, _ := batchOf(8 * mib)
	sure(n.EventClient.AppendEvents(t.Context(), batch))
	const idle = 256 << 10 // a few connections
	for name, hold := range map[string]func(context.Context) (hangUp func()){
		"a cancelled page": func(ctx context.Context) func() {
			askWithoutReading(ctx, dialWith(t, n, grpc.WithStaticStreamWindowSize(64<<10)))
			return func() {}
		},
		"a page whose connection closes": func(context.Context) func() {
			conn := dialWith(t, n, grpc.WithStaticStreamWindowSize(64<<10))
			askWithoutReading(t.Context(), conn)
			return func() { conn.Close() }
		},
		"a watch": func(ctx context.Context) func() {
			conn := dialWith(t, n, grpc.WithStaticStreamWindowSize(64<<10))
			for range 8 {
				sure(pb.NewEventServiceClient(conn).WatchEvents(ctx, &pb.WatchEventsRequest{}))
			}
			return func() { conn.Close() }
		},
		"a watch over HTTP": func(ctx context.Context) func() {
			resp := begin(ctx, n, "GET /v1/events:watch", "", "") //nolint:bodyclose // the function below closes it
			return func() { resp.Body.Close() }
		},
		"a request that never arrives": func(context.Context) func() {
			conn := sure(net.Dial("tcp", n.HTTPAddress))
			fmt.Fprintf(conn, "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n{", mib)
			return func() { conn.Close() }
		},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		hangUp := hold(ctx)
		nodetest.Eventually(t, name+" is charged", func() bool { return memory.Stats().Used > 2*idle })
		cancel()
		hangUp()
		nodetest.Eventually(t, name+" is given back", func() bool { return memory.Stats().Used < idle })
	}
}

func TestCancelledCallsLeakNothing(t *testing.T) {
	n, memory := nodeWithMemory(t, 1024*mib)
	batch, _ := batchOf(40_000)
	sure(n.EventClient.AppendEvents(t.Context(), batch))
	const connection = 64 << 10
	for i := range 1000 {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Duration(i)*time.Microsecond, cancel)
		_, _ = n.EventClient.ListEvents(ctx, &pb.ListEventsRequest{}) // it may or may not be in time
	}
	nodetest.Eventually(t, "only the connection is charged", func() bool { return memory.Stats().Used == connection })
}

func TestStalledCallersGiveWayToOneThatWaits(t *testing.T) {
	n, memory := nodeWithMemory(t, 64*mib)
	for range 2 {
		stalled := sure(net.Dial("tcp", n.HTTPAddress))
		defer stalled.Close()
		fmt.Fprintf(stalled, "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n{", 6*mib)
	}
	nodetest.Eventually(t, "they hold the budget", func() bool { return memory.Stats().Used > 48*mib })
	c := sure(client.New([]string{n.GRPCAddress}, client.Options{}))
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // less than a body has to arrive
	defer cancel()
	batch, _ := batchOf(10 * mib)
	wantCode(t, failure(c.Append(ctx, batch)), codes.OK, "")
	wantMetric(t, n, "", "sledmesh_memory_evictions_total 2")
}

// slowLink sends 160 KB a second, and records the most that it has sent without hearing anything.
type slowLink struct {
	net.Conn
	unanswered, most atomic.Int64
}

func (l *slowLink) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * time.Second / 160_000)
	l.most.Store(max(l.most.Load(), l.unanswered.Add(int64(len(p)))))
	return l.Conn.Write(p)
}

func (l *slowLink) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	l.unanswered.Store(0)
	return n, err
}

// A client's keepalive gives up on a node that is silent, and its pings queue behind its request.
func TestTheNodeIsNotSilentDuringASlowUpload(t *testing.T) {
	n := nodetest.New(t).Alone("alpha")
	link := &slowLink{Conn: sure(net.Dial("tcp", n.GRPCAddress))}
	conn := dialWith(t, n, grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return link, nil }))
	batch, _ := batchOf(800_000)
	sure(pb.NewEventServiceClient(conn).AppendEvents(t.Context(), batch))
	if most := link.most.Load(); most > 400_000 {
		t.Errorf("the node was silent for %d bytes", most)
	}
}

func TestASledWithoutMemoryRefusesALargeAppendThatAMemberForwards(t *testing.T) {
	cluster, memory := nodetest.New(t, "hub"), budget.New(64*mib)
	alpha := cluster.Add("alpha", func(c *node.Config) { c.Memory = memory })
	cluster.Converge()
	forward := func(size int) error {
		batch, _ := batchOf(size)
		batch.Sled = "alpha"
		return failure(cluster.Node("hub").EventClient.AppendEvents(t.Context(), batch))
	}
	hog := memory.Open(&budget.Caller{})
	hog.Add(56 * mib)
	wantRetry(t, "a large append", forward(mib), fault.NoMemory)
	wantCode(t, forward(4000), codes.OK, "")
	if held := eventsHeld(t, alpha); held != 1 {
		t.Errorf("the log has %d events", held)
	}
	hog.Close()
	wantCode(t, forward(mib), codes.OK, "")
}

package api_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/server/api"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestStreamsPastTheLimitAreRefusedUntilOneEnds(t *testing.T) {
	n := nodetest.New(t).Alone("alpha", func(c *node.Config) { c.API.MaxStreams = 1 })
	watch := func(ctx context.Context) error {
		return failure(sure(n.EventClient.WatchEvents(ctx, &pb.WatchEventsRequest{})).Recv())
	}
	first, cancel := context.WithCancel(t.Context())
	defer cancel()
	wantCode(t, watch(first), codes.OK, "")
	wantCode(t, watch(t.Context()), codes.ResourceExhausted, "--max-streams")
	wantCode(t, failure(n.SessionClient.AssemblePromptContext(t.Context(), &contextRequest{Session: "s", Wait: durationpb.New(time.Minute)})), codes.ResourceExhausted, "--max-streams")
	if code, text := fetch(t, n, "GET /v1/events:watch", "", ""); code != http.StatusTooManyRequests {
		t.Errorf("over HTTP: %d %s", code, text)
	}
	wantCode(t, ping(t, n, ""), codes.OK, "")
	wantMetric(t, n, "", `sledmesh_refusals_total{reason="streams"} 3`)
	cancel()
	wantMetric(t, n, "", "sledmesh_streams 0")
	wantCode(t, watch(t.Context()), codes.OK, "")
}

func TestConnectionsPastTheLimitAreClosedAtOnce(t *testing.T) {
	n := nodetest.New(t).Alone("alpha", func(c *node.Config) { c.API.MaxConnections = 2 })
	dial := func() (net.Conn, error) { // a server that accepts it sends its settings
		conn := sure(net.Dial("tcp", n.GRPCAddress))
		t.Cleanup(func() { conn.Close() })
		return conn, failure(conn.Read(make([]byte, 1)))
	}
	first, _ := sure(dial()), sure(dial())
	if _, err := dial(); err == nil {
		t.Fatal("a third connection was served")
	}
	wantMetric(t, n, "", `sledmesh_connections_refused_total{port="grpc"} 1`)
	first.Close()
	wantMetric(t, n, "", `sledmesh_connections{port="grpc"} 1`)
	sure(dial())
}

func TestAConnectionThatSendsNoHeadersIsClosed(t *testing.T) {
	usual := *api.HeaderTime
	t.Cleanup(func() { *api.HeaderTime = usual })
	*api.HeaderTime = 50 * time.Millisecond
	n := nodetest.New(t).Alone("alpha")
	for address, start := range map[string]string{n.GRPCAddress: "PRI * ", n.HTTPAddress: "GET / HTTP/1.1\r\nHost: "} {
		conn := sure(net.Dial("tcp", address))
		defer conn.Close()
		fmt.Fprint(conn, start)
		wantCode(t, conn.SetDeadline(time.Now().Add(time.Minute)), codes.OK, "")
		if _, err := io.ReadAll(conn); os.IsTimeout(err) {
			t.Errorf("%q keeps its connection", start)
		}
	}
}

func TestARequestPastALimitIsRefusedBeforeItIsHeld(t *testing.T) {
	n := nodetest.New(t).Alone("alpha")
	conn := sure(net.Dial("tcp", n.HTTPAddress))
	defer conn.Close()
	fmt.Fprintf(conn, "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", 64<<20+1)
	if line := sure(bufio.NewReader(conn).ReadString('\n')); !strings.Contains(line, " 413 ") {
		t.Errorf("a body of over 64 MiB: %s", line)
	}
	if code, _ := fetch(t, n, "GET /v1/node", "", "", "X-Long", strings.Repeat("x", 80<<10)); code != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("a header of 80 KiB: %d", code)
	}

	const empties = 2_000_000 // which would decode to over 400 MB
	req, body := &pb.AppendEventsRequest{}, `{"events":[{}`+strings.Repeat(",{}", empties)+"]}"
	req.ProtoReflect().SetUnknown(slices.Repeat([]byte{1<<3 | 2, 0}, empties))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	wantCode(t, failure(n.EventClient.AppendEvents(t.Context(), req)), codes.InvalidArgument, "more than 250000 fields")
	stream := sure(n.EventClient.StreamAppendEvents(t.Context()))
	wantCode(t, stream.Send(&pb.StreamAppendEventsRequest{Calls: []*pb.AppendEventsRequest{req}}), codes.OK, "")
	wantCode(t, failure(stream.Recv()), codes.InvalidArgument, "more than 250000 fields")
	raw := sure(net.Dial("tcp", n.HTTPAddress))
	defer raw.Close()
	go fmt.Fprintf(raw, "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", len(body), body[:1<<20])
	resp, err := http.ReadResponse(bufio.NewReader(raw), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if text := string(sure(io.ReadAll(resp.Body))); resp.StatusCode != http.StatusBadRequest || !strings.Contains(text, "more than 250000 fields") {
		t.Errorf("as JSON: %d %s", resp.StatusCode, text)
	}
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; spent > 150<<20 {
		t.Errorf("refusing them took %d MB", spent>>20)
	}
}

func TestTheFullestBatchIsWithinTheLimits(t *testing.T) {
	n := nodetest.New(t).Alone("alpha")
	frame := &pb.StreamAppendEventsRequest{}
	for i := range 10_000 {
		frame.Calls = append(frame.Calls, &pb.AppendEventsRequest{Sled: "alpha", RequestId: fmt.Sprint(i), Copies: 1, Events: []*pb.Event{{
			Sled: "a", Run: "r", Seq: 1, Time: &timestamppb.Timestamp{Seconds: 1, Nanos: 1}, Project: "p", Story: "s", FromStage: "a", ToStage: "b",
			Label: "l", Note: "n", IdempotencyKey: fmt.Sprint(i), Session: "s", Revision: 1,
		}}})
	}
	stream := sure(n.EventClient.StreamAppendEvents(t.Context()))
	wantCode(t, stream.Send(frame), codes.OK, "")
	if outcomes := sure(stream.Recv()).GetOutcomes(); len(outcomes) != 10_000 || outcomes[9999].GetError() != nil {
		t.Errorf("%d outcomes", len(outcomes))
	}
	event := `{"story":"s","note":"\\\"` + strings.Repeat(",", 4000) + `"}` // commas in text are no fields
	if code, text := fetch(t, n, "POST /v1/events", "", `{"events":[`+strings.Repeat(event+",", 99)+event+"]}"); code != http.StatusOK {
		t.Errorf("%d %.200s", code, text)
	}
}

// asIfExposed is a loopback listener that claims to be on every interface.
type asIfExposed struct{ net.Listener }

func (asIfExposed) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero} }

func TestAnAPIWithoutTokensKnowsItsOwnNames(t *testing.T) {
	n := nodetest.New(t).Alone("alpha", func(c *node.Config) { c.API.AllowHosts = []string{"Sleds.Example"} })
	port := sure(net.Listen("tcp", "127.0.0.1:0"))
	serveAgain(t, n, asIfExposed{port})
	exposed := &nodetest.Node{Node: &node.Node{HTTPAddress: port.Addr().String()}}

	for _, c := range []struct {
		n                      *nodetest.Node
		request, header, value string
		want                   int
	}{
		{n, "GET /v1/node", "Host", "LOCALHOST:9000", 200},
		{n, "GET /v1/node", "Host", "[::1]:7401", 200},
		{n, "GET /v1/node", "Host", "sleds.example.:80", 200},
		{n, "GET /v1/node", "Host", "localhost.pages.example", 403},
		{n, "GET /v1/node", "Host", "192.0.2.1", 403},
		{n, "GET /v1/node", "Origin", "http://" + n.HTTPAddress, 200},
		{n, "GET /v1/node", "Origin", "https://sleds.example", 200},
		{n, "GET /v1/node", "Origin", "http://127.0.0.1:1", 403},
		{n, "GET /v1/node", "Origin", "null", 403},
		{n, "GET /v1/node", "Sec-Fetch-Site", "same-origin", 200},
		{n, "GET /v1/node/backup", "Sec-Fetch-Site", "cross-site", 403},
		{n, "GET /readyz", "Sec-Fetch-Site", "cross-site", 200},
		{exposed, "GET /v1/node", "Host", "192.0.2.1:7401", 200},
		{exposed, "GET /v1/node", "Host", "pages.example", 403},
		{exposed, "GET /v1/node", "Origin", "http://192.0.2.1", 403},
	} {
		if code, text := fetch(t, c.n, c.request, "", "", c.header, c.value); code != c.want {
			t.Errorf("%s with %s: %s got %d %.200s", c.request, c.header, c.value, code, text)
		}
	}
}

// serveAgain starts a second API over a node's data.
func serveAgain(t testing.TB, n *nodetest.Node, httpPort net.Listener) *api.Server {
	server := sure(api.Serve(api.Options{
		Store: n.Store, Roster: n.Roster, Peers: n.Peers, Now: n.Now,
		Events: n.Events, Sessions: n.Sessions, Conversations: n.Conversations,
		GRPC: sure(net.Listen("tcp", "127.0.0.1:0")), HTTP: httpPort, Metrics: prometheus.NewRegistry(), Logger: slog.New(slog.DiscardHandler),
	}))
	t.Cleanup(server.Close)
	return server
}

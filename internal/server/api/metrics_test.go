package api_test

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestCallsInFramesAreCountedUnderTheirUnaryNames(t *testing.T) {
	n := nodetest.New(t).Alone("alpha")
	good, bad := &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "x"}}}, &pb.AppendEventsRequest{Events: []*pb.Event{{}}}
	stream := sure(n.EventClient.StreamAppendEvents(t.Context()))
	wantCode(t, stream.Send(&pb.StreamAppendEventsRequest{Calls: []*pb.AppendEventsRequest{good, bad, good}}), codes.OK, "")
	sure(stream.Recv())
	declined := &contextCall{Session: "c", Start: pb.Start_START_SNAPSHOT}
	sure(contextFrame(t.Context(), n, &contextCall{Session: "a"}, &contextCall{}, &contextCall{Session: "b"}, declined))
	for _, method := range []string{"AppendEvents", "AssemblePromptContext"} {
		wantMetric(t, n, "", `sledmesh_calls_total{code="OK",method="`+method+`"} 2`)
		wantMetric(t, n, "", `sledmesh_calls_total{code="INVALID_ARGUMENT",method="`+method+`"} 1`)
	}
}

func TestIngestsRefusalsAreCounted(t *testing.T) {
	n := nodetest.New(t).Alone("alpha", func(c *node.Config) { c.API.GitHubSecret = "secret" })
	for _, signature := range []string{"", "sha256=" + strings.Repeat("0", 64)} {
		if code, text := fetch(t, n, "POST /v1/webhooks/github", "", "{}", "X-Hub-Signature-256", signature); code != http.StatusUnauthorized {
			t.Errorf("%d %s", code, text)
		}
	}
	wantMetric(t, n, "", `sledmesh_refusals_total{reason="signature"} 2`)
	wantMetric(t, n, "", `sledmesh_refusals_total{reason="deliveries"} 0`)

	conn := sure(net.Dial("tcp", n.HTTPAddress))
	defer conn.Close()
	fmt.Fprintf(conn, "POST /v1/cloudevents HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", 25<<20+1)
	wantMetric(t, n, "", `sledmesh_refusals_total{reason="size"} 1`)
}

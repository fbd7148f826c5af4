package api_test

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

var oneEvent = &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "s", ToStage: "qa"}}}

func nodeWithRate(t *testing.T, callsPerSecond uint32) (n *nodetest.Node, admin, limited string) {
	n = nodetest.New(t).Alone("alpha")
	admin = mint(n, adminRole)
	made := sure(n.ClusterClient.CreateToken(as(t, admin), &pb.CreateTokenRequest{Role: writeRole, CallsPerSecond: callsPerSecond}))
	if made.GetInfo().GetCallsPerSecond() != callsPerSecond {
		t.Fatalf("got %v", made.GetInfo())
	}
	return n, admin, made.GetSecret()
}

func TestEachCallOfAFrameCountsAgainstItsTokensRate(t *testing.T) {
	n, admin, limited := nodeWithRate(t, 3)
	stream := sure(n.EventClient.StreamAppendEvents(as(t, limited)))
	wantCode(t, stream.Send(&pb.StreamAppendEventsRequest{Calls: slices.Repeat([]*pb.AppendEventsRequest{oneEvent}, 5)}), codes.OK, "")
	for i, outcome := range sure(stream.Recv()).GetOutcomes() {
		if i >= 3 {
			wantRetry(t, "a call past the rate", fault.FromProto(outcome.GetError()), fault.RateLimited)
		} else if outcome.GetError() != nil {
			t.Errorf("call %d: %v", i, outcome)
		}
	}
	if held := len(sure(n.EventClient.ListEvents(as(t, admin), &pb.ListEventsRequest{})).GetEvents()); held != 3 {
		t.Errorf("%d events were logged", held)
	}
	wantMetric(t, n, admin, `sledmesh_refusals_total{reason="rate"} 2`)
	got := sure(contextFrame(as(t, limited), n, &contextCall{Session: "a"}, &contextCall{Session: "b"}, &contextCall{Session: "c"}, &contextCall{Session: "d"}))
	wantRetry(t, "a context call past the rate", fault.FromProto(got.GetOutcomes()[3].GetError()), fault.RateLimited)
}

func TestATokensRateHoldsOverGRPCAndHTTPAndSparesOthers(t *testing.T) {
	n, admin, limited := nodeWithRate(t, 1)
	nodetest.Eventually(t, "a call is refused", func() bool {
		err := failure(n.EventClient.ListEvents(as(t, limited), &pb.ListEventsRequest{}))
		return err != nil && fault.From(err).Reason == fault.RateLimited && fault.From(err).RetryDelay > 0
	})
	nodetest.Eventually(t, "a request is refused", func() bool {
		resp := begin(t.Context(), n, "GET /v1/events", limited, "")
		defer resp.Body.Close()
		return resp.StatusCode == http.StatusTooManyRequests && resp.Header.Get("Retry-After") == "1"
	})
	for range 20 {
		sure(n.EventClient.ListEvents(as(t, admin), &pb.ListEventsRequest{}))
		wantCode(t, ping(t, n, limited), codes.OK, "")
	}
}

func TestTheClientWaitsOutATokensRate(t *testing.T) {
	n, _, limited := nodeWithRate(t, 1)
	retries := 0
	c := sure(client.New([]string{n.GRPCAddress}, client.Options{Token: limited, OnRetry: func(error) { retries++ }}))
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	start := time.Now()
	sure(c.Append(ctx, oneEvent))
	sure(c.Append(ctx, oneEvent))
	// A frame declines this call. If that used up the rate, the call could never be made alone.
	told := sure(c.Session("s").Next(ctx, &contextCall{Start: pb.Start_START_SNAPSHOT}))
	if took := time.Since(start); took < 1900*time.Millisecond || retries > 2 || len(told.GetLines()) != 1 {
		t.Errorf("three calls took %v and %d retries, and told of %q", took, retries, told.GetLines())
	}
}

func TestOneCallerCannotTakeEveryStream(t *testing.T) {
	n := nodetest.New(t).Alone("alpha", func(c *node.Config) { c.API.MaxStreams = 4 })
	watch := func(events pb.EventServiceClient, token string) error {
		return failure(sure(events.WatchEvents(as(t, token), &pb.WatchEventsRequest{})).Recv())
	}
	takeAll := func(token string) {
		for range 3 {
			wantCode(t, watch(n.EventClient, token), codes.OK, "")
		}
		wantCode(t, watch(n.EventClient, token), codes.ResourceExhausted, "the limit for one caller")
	}
	other := pb.NewEventServiceClient(dialWith(t, n))
	takeAll("")
	wantCode(t, watch(other, ""), codes.OK, "")

	admin, greedy := mint(n, adminRole), mint(n, readRole)
	wantMetric(t, n, admin, "sledmesh_streams 0") // the first token ends them
	takeAll(greedy)
	wantCode(t, watch(other, greedy), codes.ResourceExhausted, "the limit for one caller")
	wantCode(t, watch(other, admin), codes.OK, "")

	c := sure(client.New([]string{n.GRPCAddress}, client.Options{Token: admin}))
	defer c.Close()
	sure(c.Append(t.Context(), oneEvent))
	if told := sure(c.Session("s").Next(t.Context(), nil)); len(told.GetLines()) != 1 {
		t.Errorf("at the limit of streams, the client was told %q", told.GetLines())
	}
}

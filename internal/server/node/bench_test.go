package node_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

var oneEvent = []*pb.Event{{Story: "42_login", FromStage: "backlog", ToStage: "coding", Label: "DepsMet", Note: strings.Repeat("x", 170)}}

// Unary calls over loopback to a sled that replicates to a gateway, all in this process.
func BenchmarkDurableAppendsFrom64Callers(b *testing.B) {
	sled := nodetest.New(b, "gateway", "alpha").Node("alpha")
	b.SetParallelism((63 + runtime.GOMAXPROCS(0)) / runtime.GOMAXPROCS(0))
	b.ResetTimer()
	b.RunParallel(func(p *testing.PB) {
		for p.Next() {
			if _, err := sled.EventClient.AppendEvents(b.Context(), &pb.AppendEventsRequest{Events: oneEvent}); err != nil {
				b.Error(err)
				return
			}
		}
	})
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "appends/s")
}

func BenchmarkAnEventReachesAGatewaysWatcher(b *testing.B) {
	c := nodetest.New(b, "gateway", "alpha")
	stream := must(c.Node("gateway").EventClient.WatchEvents(b.Context(), &pb.WatchEventsRequest{}))(b)
	var took []time.Duration
	for b.Loop() {
		start := time.Now()
		must(c.Node("alpha").EventClient.AppendEvents(b.Context(), &pb.AppendEventsRequest{Events: oneEvent}))(b)
		for seen := 0; seen == 0; {
			seen = len(must(stream.Recv())(b).GetEvents())
		}
		took = append(took, time.Since(start))
	}
	slices.Sort(took)
	b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
}

// Each call is a new session's, and reads the ten oldest events.
func BenchmarkAContextCallByLengthOfLog(b *testing.B) {
	for _, length := range []int{10_000, 1_000_000} {
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			n := nodetest.New(b, "alpha").Node("alpha")
			for range length / 1000 {
				must(n.Events.Append(b.Context(), &pb.AppendEventsRequest{Events: slices.Repeat(oneEvent, 1000)}))(b)
			}
			for i := 0; b.Loop(); i++ {
				if resp := must(n.SessionClient.AssemblePromptContext(b.Context(), &ask{Session: fmt.Sprint(i), MaxEvents: 10}))(b); len(resp.GetEvents()) != 10 {
					b.Fatalf("got %v", resp)
				}
			}
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "heap-MiB")
		})
	}
}

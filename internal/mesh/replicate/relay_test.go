package replicate_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestInACrowdASpokeDoesNotFetchWhatTheNextRelayBrings(t *testing.T) {
	withSpokes(t, two[:1], func(t *testing.T, c *cluster, x, _ *member) {
		for i := range 20 {
			c.AddOutboundOnly(fmt.Sprint("away", i)).Stop()
		}
		c.Settle()
		var hellos, fetches atomic.Int64
		c.SetFilter(func(_ context.Context, from, _ string, req *wire.ExchangeRequest) error {
			if from == x.Name && req.GetHello() != nil {
				hellos.Add(1)
			} else if from == x.Name && req.GetFetch() != nil {
				fetches.Add(1)
			}
			return nil
		})
		for range 400 {
			c.Member("a").Log("story")
			time.Sleep(10 * time.Millisecond)
		}
		moment()
		if held := x.Store.Heads()["a"]; hellos.Load() < 2 || fetches.Load() > 0 || held[0].Seq != 400 {
			t.Errorf("after %d hellos and %d fetches, x holds %v", hellos.Load(), fetches.Load(), held)
		}
	})
}

func TestAnAppendForASpokeThatIsAwaySaysSo(t *testing.T) {
	withSpokes(t, two, func(t *testing.T, c *cluster, x, y *member) {
		x.Stop()
		c.Settle()
		_, err := y.Peers.Forward(t.Context(), "x", &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "story"}}})
		wantRefusal(t, err, codes.Unavailable, `sled "x" is away`)
	})
}

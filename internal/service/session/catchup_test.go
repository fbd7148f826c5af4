package session_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const history = 6001

// halfLoaded gives a a history in which the story "x" is finished only by the last event, and adds a member
// that gets just the start of it. old is a session that has read everything. finish lets the rest through.
func halfLoaded(t *testing.T, c *enginetest.Cluster) (b *enginetest.Member, lendsSnapshots *atomic.Bool, finish func()) {
	a := c.Member("a")
	a.Log(slices.Repeat([]string{"x"}, history-1)...)
	sure(a.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "x", ToStage: "done"}}}))
	told(t, a, &request{Session: "old", Start: pb.Start_START_NOW})
	lendsSnapshots = &atomic.Bool{}
	lendsSnapshots.Store(true)
	loaded := make(chan struct{})
	c.SetFilter(func(ctx context.Context, _, _ string, req *wire.ExchangeRequest) error {
		if req.GetSnapshot() != nil && !lendsSnapshots.Load() {
			return enginetest.ErrRefused
		}
		if req.GetFetch().GetFirst() > 1 || req.GetPush().GetSegment().GetFirst() > 1 {
			select {
			case <-loaded:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	b = c.Add("b")
	if p := b.Peers.CatchingUp(); p.GetTotalEvents() != history || p.GetEvents() == 0 || p.GetEvents() > history/2 {
		t.Fatalf("b reports %v", p)
	}
	return b, lendsSnapshots, func() {
		close(loaded)
		c.Settle()
		if p := b.Peers.CatchingUp(); p != nil {
			t.Errorf("b still reports %v", p)
		}
	}
}

func TestSessionsOnAMemberThatIsCatchingUpTakeNoHistoryForNews(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		b, _, finish := halfLoaded(t, c)
		snapshot := told(t, b, &request{Session: "snapshot", Start: pb.Start_START_SNAPSHOT}, "x")
		if snapshot.GetEvents()[0].GetToStage() != "done" || !snapshot.GetCoverage().GetCatchingUp() {
			t.Errorf("the snapshot is %v", snapshot)
		}
		told(t, b, &request{Session: "now", Start: pb.Start_START_NOW})
		if old := told(t, b, &request{Session: "old"}); !old.GetCoverage().GetCatchingUp() {
			t.Errorf("the old session is told %v", old)
		}
		c.Member("a").Log("news")
		finish()
		for _, id := range []string{"snapshot", "now", "old"} {
			if resp := told(t, b, &request{Session: id}, "news"); resp.GetCoverage().GetCatchingUp() {
				t.Errorf("%s is told %v", id, resp)
			}
		}
	})
}

func TestABorrowedSnapshotStartsWithTheSessionsMailOnce(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		b, _, finish := halfLoaded(t, c)
		a := c.Member("a")
		sure(a.Sessions.Update(t.Context(), &pb.UpdateSessionRequest{Session: "s"}))
		sure(a.Work.Send(t.Context(), &pb.SendMailRequest{Session: "old", To: "s", Text: "hello"}))
		resp := told(t, b, &request{Session: "s", Start: pb.Start_START_SNAPSHOT}, "", "x")
		if !strings.Contains(resp.GetLines()[0], "hello") {
			t.Errorf("got %v", resp)
		}
		finish()
		told(t, b, &request{Session: "s"})
	})
}

func TestWithoutABorrowedSnapshotASessionGetsAnOldOneAndThenTheRest(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		b, lendsSnapshots, finish := halfLoaded(t, c)
		lendsSnapshots.Store(false)
		first := told(t, b, &request{Session: "s", Start: pb.Start_START_SNAPSHOT}, "x")
		finish()
		next := sure(b.Sessions.Context(t.Context(), &request{Session: "s", MaxEvents: 1}))
		if !first.GetCoverage().GetCatchingUp() || next.GetEvents()[0].GetSeq() != first.GetEvents()[0].GetSeq()+1 {
			t.Errorf("got %v, and then %v", first, next)
		}
	})
}

func TestAMemberThatIsCatchingUpGivesOutNoFinishedStory(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		b, _, finish := halfLoaded(t, c)
		next := &pb.ClaimNextRequest{Session: "s", Stage: "coding"}
		resp, err := b.Work.Next(t.Context(), next)
		if fault.From(err).Code != codes.Unavailable || !strings.Contains(fmt.Sprint(err), "catching up") {
			t.Errorf("got %v, %v", resp, err)
		}
		finish()
		if resp := sure(b.Work.Next(t.Context(), next)); resp.GetClaim() != nil {
			t.Errorf("got %v", resp)
		}
	})
}

package replicate_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// withLongMarks runs test once x has a session that has read from 200 sleds. call gives it one more event.
func withLongMarks(t *testing.T, test func(t *testing.T, c *cluster, call func())) {
	withSpokes(t, two, func(t *testing.T, c *cluster, x, _ *member) {
		wantTold(t, x, "s", false)
		session, err := x.Store.Lock(t.Context(), entity.SessionKey("s"))
		check(t, err)
		session.Marks = crdt.Marks{}
		for i := range 200 {
			session.Marks[fmt.Sprint("sled-", i)] = []crdt.Pos{{Run: 1, Seq: 1}}
		}
		check(t, session.Commit())
		session.Unlock()
		moment()
		calls := 0
		test(t, c, func() {
			calls++
			x.Log("story")
			req := &pb.AssemblePromptContextRequest{Session: "s", RequestId: fmt.Sprint(calls)}
			_, err := x.Sessions.Context(t.Context(), req)
			check(t, err)
			moment()
			for _, hub := range two {
				if got := stored(t, c.Member(hub), "s").ToWire(nil); !proto.Equal(got, stored(t, x, "s").ToWire(nil)) {
					t.Fatalf("after call %d, %s has another session: %v", calls, hub, got)
				}
			}
		})
	})
}

// noRepair refuses the calls that fetch entities, and shows the others to f.
func noRepair(c *cluster, f func(*wire.ExchangeRequest)) {
	c.SetFilter(func(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
		if req.GetCompare() != nil {
			return context.Canceled
		}
		f(req)
		return nil
	})
}

func TestAPushOfASessionDoesNotGrowWithTheSledsThatItHasRead(t *testing.T) {
	withLongMarks(t, func(t *testing.T, c *cluster, call func()) {
		var bytes atomic.Int64
		noRepair(c, func(req *wire.ExchangeRequest) { bytes.Add(int64(proto.Size(req.GetPush()))) })
		for range 12 {
			call()
		}
		if each := bytes.Load() / 12; each > 1000 {
			t.Errorf("members pushed %d bytes for each call and its event", each)
		}
	})
}

func TestAMemberThatLacksTheBaseOfAnAdvanceIsPushedTheWholeSession(t *testing.T) {
	withLongMarks(t, func(t *testing.T, c *cluster, call func()) {
		var advances atomic.Int64
		noRepair(c, func(req *wire.ExchangeRequest) {
			for _, advance := range req.GetPush().GetAdvances() {
				advance.Base++
				advances.Add(1)
			}
		})
		call()
		if advances.Load() == 0 {
			t.Error("no advance was sent")
		}
	})
}

package session_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// start makes a call in the background, and returns once everything is idle.
func start(t *testing.T, m *enginetest.Member, req *request) <-chan *response {
	done := make(chan *response, 1)
	go func() {
		resp, err := m.Sessions.Context(t.Context(), req)
		if err != nil {
			t.Errorf("%v: %v", req, err)
		}
		done <- resp
	}()
	synctest.Wait()
	return done
}

func wantReply(t *testing.T, done <-chan *response, want ...string) *response {
	t.Helper()
	resp := <-done
	if got := enginetest.Stories(resp.GetEvents()); !slices.Equal(got, want) || resp.GetMayRepeat() {
		t.Errorf("told %q (may repeat: %v); want %q", got, resp.GetMayRepeat(), want)
	}
	return resp
}

var minute = durationpb.New(time.Minute)

func setScope(t *testing.T, m *enginetest.Member, id, scope string) {
	sure(m.Sessions.Update(t.Context(), &pb.UpdateSessionRequest{Session: id, Settings: &pb.SessionSettings{Scope: scope}}))
}

func TestAnEventWritesOnlyTheSessionsThatItIsFor(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a, begun := c.Member("a"), time.Now()
		var calls []<-chan *response
		for i := range 50 {
			calls = append(calls, start(t, a, &request{Session: fmt.Sprint(i), Scope: fmt.Sprint("story:", i), Wait: minute}))
		}
		var writes atomic.Int64
		a.Store.OnWrite(func(entity.Key, bool) { writes.Add(1) })
		for range 20 {
			a.Log("other")
			time.Sleep(time.Second)
		}
		setScope(t, a, "bystander", "sleds:a")
		a.Log("7")
		wantReply(t, calls[7], "7")
		time.Sleep(time.Second)
		if n := writes.Load(); n != 2 || time.Since(begun) > 30*time.Second {
			t.Errorf("%d writes after %v; want one for the bystander and one for the reply", n, time.Since(begun))
		}

		wantReply(t, calls[8])
		told(t, a, &request{Session: "8"}) // what its filter dropped is gone for good
		time.Sleep(time.Second)
	})
}

func TestAWaitingCallSkipsNothingOutsideItsSleds(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		call := start(t, a, &request{Session: "s", Scope: "sleds:a", Wait: minute})
		c.Member("b").Log("elsewhere")
		time.Sleep(time.Second)
		a.Log("here")
		wantReply(t, call, "here")
		told(t, a, &request{Session: "s"}, "elsewhere")
	})
}

func TestAWaitingCallFollowsAChangeOfScope(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, begun := c.Member("a"), time.Now()
		setScope(t, a, "s", "story:x")
		call := start(t, a, &request{Session: "s", Wait: minute})
		setScope(t, c.Member("b"), "s", "story:y")
		a.Log("x", "y")
		wantReply(t, call, "y")
		if waited := time.Since(begun); waited > time.Second {
			t.Errorf("it waited %v", waited)
		}
	})
}

func TestAWaitingPeekOrCursorMissesNothingAmongManyOtherEvents(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a, others := c.Member("a"), slices.Repeat([]string{"other"}, 3000)
		peek := start(t, a, &request{Session: "peek", Scope: "story:x", Wait: minute, Peek: true})
		cursor := start(t, a, &request{Session: "cursor", Scope: "story:x", Wait: minute, Cursor: "start"})
		a.Log(others...)
		a.Log(slices.Concat(others, []string{"x"}, others)...)
		wantReply(t, peek, "x")
		told(t, a, &request{Session: "peek", Scope: "story:x"}, "x")
		told(t, a, &request{Session: "cursor", Cursor: wantReply(t, cursor, "x").GetCursor()})
	})
}

package session_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func wantError(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if err == nil || fault.From(err).Code != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want %v with %q", err, code, text)
	}
}

func wantFirstHome(t *testing.T, c *enginetest.Cluster, want string, on ...string) {
	t.Helper()
	for _, name := range on {
		if got := c.Member(name).Roster.View().FirstHome(); got != want {
			t.Errorf("%s takes %s for the first home; want %s", name, got, want)
		}
	}
}

func TestANewSessionStartsExactlyAndSoonWhileTheFirstHomeIsSilent(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		b.Log("x")
		c.Silence("a")
		began := time.Now()
		peek := told(t, b, &request{Session: "peeks", NewSession: true, Peek: true, Strict: true}, "x")
		if err := b.Sessions.Commit(t.Context(), &pb.CommitRequest{Session: "peeks", Cursor: peek.GetCursor()}); err != nil {
			t.Fatal(err)
		}
		sure(b.Sessions.Update(t.Context(), &pb.UpdateSessionRequest{Session: "set", NewSession: true}))
		told(t, b, &request{Session: "set", Strict: true}, "x")
		if took := time.Since(began); took > 100*time.Millisecond || peek.GetProvisional() {
			t.Errorf("two sessions took %v to start, and the first got %v", took, peek)
		}
		if !sure(b.Sessions.Context(t.Context(), &request{Session: "unsaid"})).GetMayRepeat() {
			t.Error("a session that is not said to be new is not flagged")
		}
		c.SetFilter(nil)
		c.Settle()
		told(t, a, &request{Session: "peeks", Strict: true})
	})
}

func TestTheFirstHomeCorrectsACallerWhoseSessionIsNotNew(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		c.Member("a").Log("x")
		c.Settle()
		c.SetFilter(onlyHandOvers)
		told(t, c.Member("b"), &request{Session: "s", NewSession: true}, "x")
		told(t, c.Member("c"), &request{Session: "s", NewSession: true})
	})
}

func TestASessionThatANodeKnowsIsNeverTakenOverAsNew(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		told(t, c.Member("a"), &request{Session: "s"})
		c.Settle()
		c.Cut("a")
		c.Member("b").Log("x")
		if !sure(c.Member("b").Sessions.Context(t.Context(), &request{Session: "s", NewSession: true})).GetMayRepeat() {
			t.Error("the reply is not flagged")
		}
		wantHome(t, c.Member("b"), "s", "a")
	})
}

func TestASessionThatStartedOnBothSidesOfAPartitionHasOneHomeAfterIt(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		c.Cut("b")
		a.Log("x")
		b.Log("y")
		told(t, a, &request{Session: "s", NewSession: true}, "x")
		told(t, b, &request{Session: "s", NewSession: true}, "y")
		c.SetFilter(nil)
		a.Log("z")
		c.Settle()
		told(t, a, &request{Session: "s", Strict: true}, "z")
		told(t, b, &request{Session: "s", Strict: true})
		told(t, c.Member("c"), &request{Session: "s", Strict: true})
	})
}

func TestAMovedFirstHomeServesNewSessionsWithoutTheOldOne(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		a, other := c.Member("a"), c.Member("c")
		a.Log("x")
		if former := sure(other.Peers.MoveFirstHome(t.Context(), "b", false)); former != "a" {
			t.Errorf("the former first home is %s", former)
		}
		c.Settle()
		a.Stop()
		told(t, other, &request{Session: "s", Strict: true}, "x")
		sure(other.Work.Claim(t.Context(), &pb.CreateClaimRequest{Session: "s", Story: "x", Strict: true}))

		if err := a.Start(); err != nil {
			t.Fatal(err)
		}
		wantFirstHome(t, c, "b", three...)
		if err := other.Peers.Retire(t.Context(), "b"); err != nil {
			t.Fatal(err)
		}
		c.Settle()
		if err := c.Member("b").Join(other); err != nil {
			t.Fatal(err)
		}
		c.Settle()
		wantFirstHome(t, c, "a", three...)
	})
}

// Nothing is pushed and every call takes time. So only the move itself can tell the next first home of a session.
func TestNoSessionOrClaimIsGivenTwiceWhileTheFirstHomeMoves(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		c.Member("a").Log("x")
		c.Settle()
		c.SetFilter(func(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
			time.Sleep(2 * time.Millisecond)
			if push := req.GetPush(); len(push.GetEntities()) > 0 && push.GetEntities()[0].GetKey() != "r" {
				push.Entities = nil
			}
			return nil
		})
		var wg sync.WaitGroup
		var moved atomic.Bool
		wg.Go(func() {
			defer moved.Store(true)
			for i := 1; i <= 6; i++ {
				sure(c.Member(three[i/2%3]).Peers.MoveFirstHome(t.Context(), three[i%3], false))
				c.Member(three[i/2%3]).Peers.Refresh(t.Context())
			}
		})
		var events, grants [1000]atomic.Int32
		rounds := 0
		for ; !moved.Load(); rounds++ {
			i := rounds
			for n, name := range three {
				wg.Go(func() {
					time.Sleep(time.Duration((n+i)%3) * 15 * time.Millisecond)
					m, id := c.Member(name), fmt.Sprint("s", i)
					events[i].Add(int32(len(sure(m.Sessions.Context(t.Context(), &request{Session: id, Strict: true})).GetEvents())))
					_, err := m.Work.Claim(t.Context(), &pb.CreateClaimRequest{Session: name, Project: id, Story: "y", Strict: true})
					if err == nil {
						grants[i].Add(1)
					}
				})
			}
			time.Sleep(3 * time.Millisecond)
		}
		wg.Wait()
		for i := range rounds {
			if events[i].Load() != 1 || grants[i].Load() != 1 {
				t.Errorf("round %d: the event was told %d times, and the claim granted %d times", i, events[i].Load(), grants[i].Load())
			}
		}
		wantFirstHome(t, c, "a", three...)
	})
}

func TestAMoveThatCannotBeExactChangesNothing(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		b := c.Member("b")
		move := func(to string) error {
			_, err := b.Peers.MoveFirstHome(t.Context(), to, false)
			return err
		}
		wantError(t, move("bb"), codes.NotFound, "known: a, b, c")
		c.SetFilter(func(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
			if req.GetCompare() != nil {
				return enginetest.ErrRefused
			}
			return nil
		})
		wantError(t, move("c"), codes.Unavailable, "has not yet copied")
		told(t, b, &request{Session: "s", Strict: true})
		c.Cut("c")
		c.Settle()
		wantError(t, move("c"), codes.Unavailable, `"c" is down`)
		c.Cut("a")
		c.Settle()
		wantError(t, move("c"), codes.Unavailable, "--force")
		c.SetFilter(nil)
		c.Settle()
		wantFirstHome(t, c, "a", three...)
	})
}

func TestAForcedMoveNeedsNoFirstHome(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		c.Cut("a")
		c.Settle()
		sure(c.Member("b").Peers.MoveFirstHome(t.Context(), "c", true))
		told(t, c.Member("b"), &request{Session: "s", Strict: true})
		c.SetFilter(nil)
		c.Settle()
		wantFirstHome(t, c, "c", three...)
	})
}

func TestTheFirstHomeStaysWhileAMemberCouldNotFollowIt(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		c.Add("old", func(config *node.EngineConfig) { config.Features = []string{} })
		synctest.Wait()
		_, err := c.Member("a").Peers.MoveFirstHome(t.Context(), "b", false)
		wantError(t, err, codes.FailedPrecondition, "upgrade or retire old")
	})
}

func TestNewSessionsWaitWhileTheNextFirstHomeCopiesTheLastOnes(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		c.Member("a").Log("x")
		c.Settle()
		var catchUps, events atomic.Int32
		var wg sync.WaitGroup
		c.SetFilter(func(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
			if !req.GetCatchUp() || catchUps.Add(1) != 2 {
				return nil
			}
			for _, name := range three {
				wg.Go(func() {
					resp := sure(c.Member(name).Sessions.Context(t.Context(), &request{Session: "s", Strict: true}))
					events.Add(int32(len(resp.GetEvents())))
				})
			}
			time.Sleep(time.Second)
			framed := c.Member("a").Sessions.ContextAll(t.Context(), []*request{{Session: "framed"}})[0]
			if events.Load() > 0 || framed.Err == nil {
				t.Error("a new session was served during the copy")
			}
			return nil
		})
		sure(c.Member("a").Peers.MoveFirstHome(t.Context(), "b", false))
		wg.Wait()
		if events.Load() != 1 {
			t.Errorf("the event was told %d times", events.Load())
		}
	})
}

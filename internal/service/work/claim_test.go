package work_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func claim(t *testing.T, m *member, session, story string, paths ...string) (*pb.CreateClaimResponse, error) {
	return m.Work.Claim(t.Context(), &pb.CreateClaimRequest{Session: session, Story: story, Repository: "r", Paths: paths})
}

func next(t *testing.T, m *member, session, requestID string) *pb.Claim {
	return sure(m.Work.Next(t.Context(), &pb.ClaimNextRequest{Session: session, Stage: "backlog", ToStage: "coding", RequestId: requestID})).GetClaim()
}

// claims lists a member's claims, the ended ones too.
func claims(t *testing.T, m *member) (rows []string) {
	for _, c := range sure(m.Work.ListClaims(t.Context(), &pb.ListClaimsRequest{IncludeEnded: true})).GetClaims() {
		row := fmt.Sprint(c.GetSession(), " ", c.GetStory(), c.GetPaths(), " ", strings.TrimPrefix(c.GetState().String(), "CLAIM_STATE_"))
		if c.GetProvisional() {
			row += " provisional"
		}
		rows = append(rows, row)
	}
	slices.Sort(rows)
	return rows
}

func TestOfManyAskersOnEverySledExactlyOneGetsAClaim(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *cluster) {
		var fence uint64
		for round := range 10 {
			var askers sync.WaitGroup
			granted := make(chan *pb.Claim, 9)
			for i := range 9 {
				askers.Go(func() {
					story := []string{"x", "", fmt.Sprint("own", i)}[i/3]
					resp, err := claim(t, c.Member(three[i%3]), fmt.Sprint("s", i), story, []string{"src/**", "**/a.go"}[i%2])
					if err == nil {
						granted <- resp.GetClaim()
					} else if e := fault.From(err); e.Reason != fault.Claimed || e.Metadata["until"] == "" {
						t.Error(err)
					}
				})
			}
			askers.Wait()
			won := <-granted
			if len(granted) > 0 || won.GetProvisional() || won.GetFence() <= fence {
				t.Fatalf("round %d: %d more grants beside %v, after fence %d", round, len(granted), won, fence)
			}
			fence = won.GetFence()
			c.Settle()
			if rows := claims(t, c.Member("b")); len(rows) != 1 {
				t.Fatalf("a refused claim left part of itself: %q", rows)
			}
			sure(c.Member(three[round%3]).Work.Release(t.Context(), &pb.ReleaseClaimsRequest{Session: won.GetSession()}))
		}
	})
}

func TestClaimingAgainRenewsAndNewPathsGetANewFence(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		first := sure(claim(t, a, "s", "x", "a.go")).GetClaim()
		time.Sleep(10 * time.Minute)
		again := sure(claim(t, b, "s", "x")).GetClaim()
		time.Sleep(10 * time.Minute)
		wantAll(t, claims(t, a), "s x[a.go] HELD")
		more := sure(claim(t, b, "s", "x", "docs/")).GetClaim()
		if again.GetId() != first.GetId() || again.GetFence() != first.GetFence() || more.GetFence() <= first.GetFence() {
			t.Errorf("got %v, %v and %v", first, again, more)
		}
		check := &pb.CheckPathsRequest{Session: "t", Repository: "r", Paths: []string{"b.go", "./docs/a/b.md"}}
		if held := sure(b.Work.CheckPaths(t.Context(), check)).GetHeld(); len(held) != 1 || held[0].GetClaim().GetStory() != "x" {
			t.Errorf("held: %v", held)
		}
		check.Session = "s"
		if held := sure(b.Work.CheckPaths(t.Context(), check)).GetHeld(); held != nil {
			t.Errorf("a session is kept from its own paths: %v", held)
		}
	})
}

func TestAfterAPartitionTheFirmClaimWinsAndEachLoserGetsMail(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		sure(claim(t, a, "kept", "k"))
		c.Settle()
		c.SetFilter(func(context.Context, string, string, *wire.ExchangeRequest) error { return enginetest.ErrRefused })
		wantError(t, failure(b.Work.Claim(t.Context(), &pb.CreateClaimRequest{Session: "s", Story: "x", Strict: true})),
			codes.Unavailable, `home is "a"`)
		wantError(t, failure(claim(t, b, "s", "k")), codes.AlreadyExists, `session "kept" holds "k" until`)
		for _, m := range []*member{b, c.Member("c"), a} {
			if got := sure(claim(t, m, "on-"+m.Name, "x")).GetClaim(); got.GetProvisional() != (m != a) {
				t.Errorf("%s granted %v", m.Name, got)
			}
		}
		sure(claim(t, b, "alone", "y"))
		c.SetFilter(nil)
		c.Settle()
		for _, name := range three {
			wantAll(t, claims(t, c.Member(name)), "alone y[] HELD", "kept k[] HELD", "on-a x[] HELD",
				"on-b x[] CONTESTED provisional", "on-c x[] CONTESTED provisional")
		}
		for session, want := range map[string]int{"on-a": 0, "on-b": 1, "on-c": 1, "alone": 0} {
			if got := read(t, b, &request{Session: session}); len(got) != want || want > 0 && !strings.Contains(got[0], `"on-a" holds it`) {
				t.Errorf("%s was told %q", session, got)
			}
		}
	})
}

func TestNoClockFreesAClaimEarlyAndHeartbeatsKeepIt(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		var ahead atomic.Int64
		a, fast := c.Member("a"), c.Add("fast", func(c *node.EngineConfig) {
			c.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
		})
		sure(claim(t, a, "s", "x"))
		for range 4 {
			ahead.Add(int64(24 * time.Hour))
			time.Sleep(15*time.Minute - time.Second)
			wantError(t, failure(claim(t, fast, "t", "x")), codes.AlreadyExists, "holds")
			report(t, a, "s", "", working)
		}
		time.Sleep(15*time.Minute + 2*time.Second)
		wantAll(t, claims(t, fast), "s x[] LAPSED")
		report(t, a, "s", "", working)
		wantAll(t, claims(t, a), "s x[] HELD")

		time.Sleep(16 * time.Minute)
		restart(t, fast)
		sure(claim(t, fast, "t", "x"))
		c.Settle()
		report(t, a, "s", "", working)
		wantAll(t, claims(t, a), "t x[] HELD")
		wantAll(t, read(t, a, &request{Session: "s"}), `Your claim on "x" lapsed, and session "t" has claimed it.`)
		report(t, a, "t", "", gone)
		wantAll(t, claims(t, a))
	})
}

func TestAHeartbeatJustAfterARestartRenewsAClaim(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		sure(claim(t, a, "s", "x"))
		time.Sleep(14 * time.Minute)
		restart(t, a)
		report(t, a, "s", "", working)
		time.Sleep(2 * time.Minute)
		wantError(t, failure(claim(t, b, "t", "x")), codes.AlreadyExists, "holds")
	})
}

func TestOnlyTheHolderReleasesUnlessItIsForcedAndThenTold(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		sure(claim(t, a, "s", "x", "a.go"))
		req := &pb.ReleaseClaimsRequest{Session: "t", Story: "x"}
		wantError(t, failure(b.Work.Release(t.Context(), req)), codes.AlreadyExists, `"s" holds`)
		req.Force = true
		if got := sure(b.Work.Release(t.Context(), req)).GetClaims(); len(got) != 1 || len(got[0].GetPaths()) != 1 {
			t.Errorf("released %v", got)
		}
		sure(claim(t, a, "u", "x", "a.go"))
		c.Settle()
		wantAll(t, read(t, a, &request{Session: "s"}), `Your claim on "x" was released by "t".`)
	})
}

func TestNextGivesEachStoryOnceAndTheLongestWaitingFirst(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		for i := 150; i > 0; i-- {
			move(t, a, []string{"web", "api"}[i%2], fmt.Sprint(i), "backlog")
		}
		move(t, a, "web", "150", "") // a note does not send it to the back
		sure(claim(t, a, "other", "149"))
		c.Settle()
		wantAll(t, []string{next(t, a, "s", "1").GetStory(), next(t, a, "s", "1").GetStory(), next(t, a, "s", "2").GetStory()},
			"150", "150", "148")
		var askers sync.WaitGroup
		var taken sync.Map
		var grants atomic.Int64
		for i := range 6 {
			askers.Go(func() {
				m, session := c.Member(three[i%3]), fmt.Sprint("s", i)
				for got := next(t, m, session, ""); got != nil; got = next(t, m, session, "") {
					grants.Add(1)
					if _, twice := taken.LoadOrStore(got.GetStory(), true); twice {
						t.Errorf("story %s was given twice", got.GetStory())
					}
				}
			})
		}
		askers.Wait()
		c.Settle()
		moved := sure(a.Events.List(t.Context(), &pb.ListEventsRequest{Scope: "label:Claimed"})).GetEvents()
		if grants.Load() != 147 || len(moved) != 149 {
			t.Errorf("%d grants and %d moves", grants.Load(), len(moved))
		}
	})
}

func TestARetryOfNextWhoseStoryWasLostGetsAnother(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		move(t, a, "", "x", "backlog")
		move(t, a, "", "y", "backlog")
		c.Settle()
		first := next(t, b, "s", "1")
		c.Settle()
		// Copies are slow, so b hears of the new holder only when it asks the home.
		c.SetFilter(func(ctx context.Context, _, _ string, req *wire.ExchangeRequest) error {
			if req.GetHandOver() == nil {
				time.Sleep(time.Second)
			}
			return ctx.Err()
		})
		sure(a.Work.Release(t.Context(), &pb.ReleaseClaimsRequest{Session: "t", Story: "x", Force: true}))
		sure(claim(t, a, "t", "x"))
		wantAll(t, []string{first.GetStory(), next(t, b, "s", "1").GetStory()}, "x", "y")
	})
}

func TestNextDoesNotGiveOutAStoryWhoseMoveHasNotArrived(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		move(t, a, "", "x", "backlog")
		sure(claim(t, a, "s", "other"))
		c.Settle()
		c.SetFilter(func(ctx context.Context, _, _ string, req *wire.ExchangeRequest) error {
			if req.GetPush().GetSegment() != nil || req.GetFetch() != nil {
				time.Sleep(time.Second)
			}
			return ctx.Err()
		})
		next(t, a, "s", "")
		sure(a.Work.Release(t.Context(), &pb.ReleaseClaimsRequest{Session: "s"}))
		if got := next(t, b, "t", ""); got != nil {
			t.Errorf("got %v", got)
		}
	})
}

func TestAPrintedNameIsOneStoryBeforeAndAfterItsFirstEvent(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		sure(claim(t, a, "s", "web/x"))
		move(t, a, "web", "x", "backlog")
		wantError(t, failure(claim(t, a, "t", "web/x")), codes.AlreadyExists, "holds")
		wantError(t, failure(claim(t, a, "t", "x")), codes.AlreadyExists, "holds")
		wantError(t, failure(a.Work.Claim(t.Context(), &pb.CreateClaimRequest{Session: "t", Project: "web", Story: "x"})),
			codes.AlreadyExists, "holds")
		if got := next(t, a, "t", ""); got != nil {
			t.Errorf("got %v", got)
		}
	})
}

func TestPastClaimsCostNothing(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		sizeAfter := func(first, last int) int {
			for i := first; i < last; i++ {
				move(t, a, "", fmt.Sprint("released", i), "backlog")
				sure(claim(t, a, "s", fmt.Sprint("released", i)))
				sure(claim(t, a, "left", fmt.Sprint("lapsed", i)))
				sure(a.Work.Release(t.Context(), &pb.ReleaseClaimsRequest{Session: "s"}))
			}
			time.Sleep(16 * time.Minute)
			return proto.Size(sure(a.Store.Peek(entity.StoryClaimsKey(""))).Claims)
		}
		if few, many := sizeAfter(1000, 1100), sizeAfter(1100, 1400); many > few*11/10 {
			t.Errorf("the table grew from %d to %d bytes", few, many)
		}
	})
}

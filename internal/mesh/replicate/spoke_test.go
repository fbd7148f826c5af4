package replicate_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type (
	cluster = enginetest.Cluster
	member  = enginetest.Member
)

var fiveHubs = []string{"a", "b", "c", "d", "e"}

// withSpokes runs test with some hubs and the spokes x and y.
func withSpokes(t *testing.T, hubs []string, test func(t *testing.T, c *cluster, x, y *member)) {
	t.Helper()
	enginetest.Run(t, hubs, func(t *testing.T, c *cluster) {
		x, y := c.AddOutboundOnly("x"), c.AddOutboundOnly("y")
		c.Settle()
		test(t, c, x, y)
	})
}

// hubsOf names the hubs that a spoke calls by itself.
func hubsOf(c *cluster, spoke *member) []string {
	var called sync.Map
	c.SetFilter(func(_ context.Context, from, to string, _ *wire.ExchangeRequest) error {
		if from == spoke.Name {
			called.Store(to, true)
		}
		return nil
	})
	c.Settle()
	c.SetFilter(nil)
	var names []string
	for name := range called.Range {
		names = append(names, name.(string))
	}
	slices.Sort(names)
	return names
}

// inEveryLayout runs test with one hub, with two, and with two spokes that share none of five.
func inEveryLayout(t *testing.T, test func(t *testing.T, c *cluster, x, y *member)) {
	t.Run("one hub", func(t *testing.T) { withSpokes(t, two[:1], test) })
	t.Run("two hubs", func(t *testing.T) { withSpokes(t, two, test) })
	t.Run("no hub in common", func(t *testing.T) {
		enginetest.Run(t, fiveHubs, func(t *testing.T, c *cluster) {
			var spokes []*member
			var hubs [][]string
			for i := 0; ; i++ {
				y := c.AddOutboundOnly(fmt.Sprint("spoke", i))
				c.Settle()
				own := hubsOf(c, y)
				if apart := slices.IndexFunc(hubs, func(other []string) bool {
					return !slices.Contains(other, own[0]) && !slices.Contains(other, own[1])
				}); apart >= 0 {
					test(t, c, spokes[apart], y)
					return
				}
				spokes, hubs = append(spokes, y), append(hubs, own)
			}
		})
	})
}

// moment is too short for a hello to come by itself, so what arrives in it was pushed.
func moment() {
	time.Sleep(200 * time.Millisecond)
	synctest.Wait()
}

func wantTold(t *testing.T, m *member, session string, mayRepeat bool, want ...string) *pb.AssemblePromptContextResponse {
	t.Helper()
	resp, err := m.Sessions.Context(t.Context(), &pb.AssemblePromptContextRequest{Session: session})
	check(t, err)
	if got := enginetest.Stories(resp.GetEvents()); !slices.Equal(got, want) || resp.GetMayRepeat() != mayRepeat {
		t.Errorf("%s told %q, may_repeat %v; want %q, %v", m.Name, got, resp.GetMayRepeat(), want, mayRepeat)
	}
	return resp
}

func wantRefusal(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if err == nil || fault.From(err).Code != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want %v with %q", err, code, text)
	}
}

func stored(t *testing.T, m *member, session string) *entity.State {
	t.Helper()
	st, err := m.Store.Peek(entity.SessionKey(session))
	check(t, err)
	return &st
}

func TestASpokeKeepsTwoHubsAndReplacesOneThatStops(t *testing.T) {
	withSpokes(t, fiveHubs, func(t *testing.T, c *cluster, x, y *member) {
		first := hubsOf(c, x)
		if len(first) != 2 || len(x.Peers.Down()) > 0 {
			t.Fatalf("x calls %q, and sees %q down", first, x.Peers.Down())
		}
		for _, name := range first {
			c.Member(name).Stop()
		}
		c.Settle()
		c.Settle()
		y.Log("story")
		moment()
		wantStories(t, x, "story")
		if down := slices.Sorted(slices.Values(x.Peers.Down())); !slices.Equal(down, first) {
			t.Errorf("x sees %q down; want %q", down, first)
		}
		for _, name := range first {
			check(t, c.Member(name).Start())
		}
		c.Settle()
		if again := hubsOf(c, x); !slices.Equal(again, first) {
			t.Errorf("x calls %q; want %q again", again, first)
		}
	})
}

func TestHubsRelayWhatSpokesWriteWithoutWaitingForAHello(t *testing.T) {
	inEveryLayout(t, func(t *testing.T, c *cluster, x, y *member) {
		ctx := t.Context()
		check(t, x.Peers.UseFeature(ctx, feature.Work))
		c.Settle()
		x.Log("story")
		_, err := x.Work.Report(ctx, &pb.ReportPresenceRequest{Session: "s", Name: "ann", State: pb.AgentState_AGENT_STATE_IDLE})
		check(t, err)
		_, err = x.Work.UpdateBrief(ctx, &pb.UpdateBriefRequest{Session: "s", Story: "story", Text: "the goal"})
		check(t, err)
		moment()
		for _, m := range []*member{c.Member("a"), y} {
			wantStories(t, m, "story")
			brief, err := m.Work.GetBrief(ctx, &pb.GetBriefRequest{Story: "story"})
			check(t, err)
			if ann := m.Agents.Named("ann"); ann == nil || ann.Sled != x.Name || brief.GetBrief().GetText() != "the goal\n" {
				t.Errorf("%s has the agent %+v, and the brief %v", m.Name, ann, brief)
			}
		}
	})
}

func TestASpokeGetsEachEventOnce(t *testing.T) {
	withSpokes(t, two, func(t *testing.T, c *cluster, x, y *member) {
		var arrivals atomic.Int64
		c.SetFilter(func(_ context.Context, from, to string, req *wire.ExchangeRequest) error {
			if to == "y" && (req.GetPush().GetSegment() != nil || req.GetPush().GetRelayed() != nil) ||
				from == "y" && req.GetFetch() != nil {
				arrivals.Add(1)
			}
			return nil
		})
		for _, m := range []*member{x, c.Member("a"), c.Member("b")} {
			m.Log(m.Name)
			c.Settle()
		}
		wantStories(t, y, "a", "b", "x")
		if arrivals.Load() != 3 {
			t.Errorf("3 events took %d calls", arrivals.Load())
		}
	})
}

func TestSpokesHandASessionOverAndForwardAppends(t *testing.T) {
	inEveryLayout(t, func(t *testing.T, c *cluster, x, y *member) {
		for i, m := range []*member{x, y, c.Member("a"), y, x} {
			story := fmt.Sprint("story", i)
			resp, err := m.Events.Append(t.Context(), &pb.AppendEventsRequest{Sled: x.Name, Events: []*pb.Event{{Story: story}}})
			check(t, err)
			if resp.GetSled() != x.Name {
				t.Errorf("%s logged it", resp.GetSled())
			}
			wantTold(t, m, "s", false, story)
		}
	})
}

func TestASpokeHoldsOnlyTheSessionsThatItHasUsedAndKeepsThoseCurrent(t *testing.T) {
	withSpokes(t, two, func(t *testing.T, c *cluster, x, y *member) {
		a, b := c.Member("a"), c.Member("b")
		setPersona(t, x, "mine", "reviewer")
		setPersona(t, a, "theirs", "reviewer")
		c.Settle()
		if !stored(t, b, "mine").Exists || stored(t, y, "mine").Exists || stored(t, x, "theirs").Exists {
			t.Error("a session is not where it should be")
		}
		if shown, err := y.Sessions.Get(t.Context(), "mine"); err != nil || shown.GetHome() != "x" {
			t.Errorf("y shows %v: %v", shown, err)
		}

		// The hubs forget what x holds, and it misses a deletion.
		x.Stop()
		for _, hub := range []*member{a, b} {
			hub.Stop()
			check(t, hub.Start())
		}
		check(t, a.Sessions.Delete(t.Context(), "mine"))
		check(t, x.Start())
		c.Settle()
		if st := stored(t, x, "mine"); st.Exists || st.Generation != 1 || stored(t, x, "theirs").Exists {
			t.Errorf("x has %+v", st)
		}

		c.SetFilter(func(_ context.Context, from, to string, req *wire.ExchangeRequest) error {
			if req.GetHello() == nil {
				t.Errorf("though all agree, %s sends %s %v", from, to, req)
			}
			return nil
		})
		c.Settle()
		c.SetFilter(nil)
	})
}

func TestASpokeThatIsOfflineIsAwayAndWorksAlone(t *testing.T) {
	inEveryLayout(t, func(t *testing.T, c *cluster, x, y *member) {
		a := c.Member("a")
		wantTold(t, x, "s", false)
		c.Silence(x.Name)
		c.Settle()
		c.Settle()
		x.Log("offline")
		wantTold(t, x, "s", false, "offline")
		for _, m := range []*member{a, y} {
			all, err := m.Events.List(t.Context(), &pb.ListEventsRequest{})
			check(t, err)
			named, err := m.Events.List(t.Context(), &pb.ListEventsRequest{Scope: "sleds:" + x.Name})
			check(t, err)
			if all.GetCoverage().String() != "" || !slices.Equal(named.GetCoverage().GetAway(), []string{x.Name}) {
				t.Errorf("%s gives the coverage %v, and %v for x alone", m.Name, all.GetCoverage(), named.GetCoverage())
			}
		}
		if !x.Peers.Away() || y.Peers.Away() {
			t.Errorf("x is away: %v; y: %v", x.Peers.Away(), y.Peers.Away())
		}
		y.Log("online")
		began := time.Now()
		wantTold(t, y, "s", true, "online")
		if waited := time.Since(began); waited > 0 {
			t.Errorf("the call waited %v for a home that is away", waited)
		}
		c.SetFilter(nil)
		c.Settle()
		wantStories(t, x, "offline", "online")
		wantTold(t, y, "s", false)
	})
}

func TestAClaimIsFirmThoughTheLastSpokeToClaimIsAway(t *testing.T) {
	inEveryLayout(t, func(t *testing.T, c *cluster, x, y *member) {
		claim := func(m *member, story string) error {
			_, err := m.Work.Claim(t.Context(), &pb.CreateClaimRequest{Session: m.Name, Story: story, Strict: true})
			return err
		}
		check(t, claim(y, "one"))
		wantRefusal(t, claim(x, "one"), codes.AlreadyExists, y.Name)
		moment()
		x.Stop()
		check(t, claim(y, "two"))
		moment()
		y.Stop()
		check(t, claim(c.Member("a"), "three"))
	})
}

func TestASpokeThatHasNotHeardOfAHandOverAsksItsHubWhenTheFormerHomeIsAway(t *testing.T) {
	withSpokes(t, two[:1], func(t *testing.T, c *cluster, x, y *member) {
		a := c.Member("a")
		a.Log("one")
		moment()
		wantTold(t, x, "s", false, "one")
		wantTold(t, y, "s", false)
		a.Log("two")
		c.Settle()
		held, err := x.Store.Lock(t.Context(), entity.SessionKey("s")) // so that x hears nothing of the session
		check(t, err)
		var told sync.WaitGroup
		told.Go(func() { wantTold(t, x, "s", false) })
		synctest.Wait()
		wantTold(t, a, "s", false, "two")
		y.Stop()
		held.Unlock()
		told.Wait()
	})
}

func TestAnAgentThatLeavesOverASlowLinkGivesUpItsClaims(t *testing.T) {
	withSpokes(t, two[:1], func(t *testing.T, c *cluster, x, _ *member) {
		_, err := x.Work.Claim(t.Context(), &pb.CreateClaimRequest{
			Session: "s", Story: "one", Repository: "shop", Paths: []string{"src/**"},
		})
		check(t, err)
		c.Settle()
		busyUntil := time.Now().Add(6 * time.Second)
		c.SetFilter(func(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
			if req.GetHandOver() != nil {
				time.Sleep(time.Until(busyUntil))
			}
			return nil
		})
		_, err = x.Work.Report(t.Context(), &pb.ReportPresenceRequest{Session: "s", State: pb.AgentState_AGENT_STATE_GONE})
		check(t, err)
		c.Settle()
		left, err := c.Member("a").Work.ListClaims(t.Context(), &pb.ListClaimsRequest{})
		if err != nil || len(left.GetClaims()) > 0 {
			t.Errorf("the claims are %v, %v", left.GetClaims(), err)
		}
	})
}

func TestCopiesCountSpokesAndHubsThatAreNotConnected(t *testing.T) {
	inEveryLayout(t, func(t *testing.T, c *cluster, x, y *member) {
		everyone := len(x.Roster.View().Members)
		logWith := func(m *member, copies int) error {
			_, err := m.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{{Story: m.Name}}, Copies: uint32(copies)})
			return err
		}
		check(t, logWith(c.Member("a"), everyone))
		check(t, logWith(x, everyone))
		wantStories(t, y, "a", x.Name)
		y.Stop()
		check(t, logWith(x, everyone-1))
		wantRefusal(t, logWith(x, everyone), codes.DeadlineExceeded, fmt.Sprintf("only %d of %d", everyone-1, everyone))
	})
}

func TestARunIsLostWithoutAskingOtherSpokesButNotWithoutItsOwn(t *testing.T) {
	inEveryLayout(t, func(t *testing.T, c *cluster, x, y *member) {
		y.Stop()
		c.Settle()
		for _, m := range []*member{c.Member("a"), x} {
			if !m.Peers.RunLost(t.Context(), x.Name, 1) || m.Peers.RunLost(t.Context(), y.Name, 1) {
				t.Errorf("%s is wrong about a lost run", m.Name)
			}
		}
	})
}

func TestRetiringASpokeKeepsWhatOnlyItHeld(t *testing.T) {
	inEveryLayout(t, func(t *testing.T, c *cluster, x, y *member) {
		c.SetFilter(func(_ context.Context, from, _ string, req *wire.ExchangeRequest) error {
			if from == y.Name && req.GetPush() != nil {
				return enginetest.ErrRefused
			}
			return nil
		})
		y.Log("last")
		check(t, x.Peers.Retire(t.Context(), y.Name))
		c.Settle()
		wantStories(t, x, "last")
		if y.Roster.View().Self.Active() {
			t.Error("y has not heard")
		}
	})
}

func TestRetiringAMemberThatHasJustComeBackKeepsWhatOnlyItHeld(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		c.Cut("b")
		b.Log("only here")
		c.Settle()
		c.SetFilter(nil)
		check(t, a.Peers.Retire(t.Context(), "b"))
		wantStories(t, a, "only here")
	})
}

func TestASpokeCannotRetireTheOnlyHubWhileItRuns(t *testing.T) {
	withSpokes(t, two[:1], func(t *testing.T, _ *cluster, x, _ *member) {
		wantRefusal(t, x.Peers.Retire(t.Context(), "a"), codes.Unavailable, "no other hub")
	})
}

func TestAnInviteeCannotTakeASpokesName(t *testing.T) {
	withSpokes(t, two, func(t *testing.T, c *cluster, x, _ *member) {
		a, thief := c.Member("a"), c.Alone("x")
		wantRefusal(t, thief.Join(a), codes.AlreadyExists, "outbound-only member")
		x.Stop()
		c.Settle()
		wantRefusal(t, thief.Join(a), codes.AlreadyExists, "sledctl retire x")
		check(t, a.Peers.Retire(t.Context(), "x"))
		check(t, thief.Join(a))
	})
}

func TestASpokeNeedsEveryMemberToSupportIt(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b, x := c.Member("a"), c.Member("b"), c.Alone("x")
		old := c.Add("old", older)
		restartOutboundOnly := func(m *member) error {
			m.Stop()
			m.OutboundOnly = true
			return m.Start()
		}
		check(t, restartOutboundOnly(x))
		wantUpgradeOf(t, x.Join(a), "old")
		wantUpgradeOf(t, restartOutboundOnly(b), "old")
		wantFormatRaised(t, false, a, b, x, old)

		check(t, restartAs(old, func(c *node.EngineConfig) { c.Features = feature.Supported }))
		c.Settle()
		check(t, x.Join(a))
		wantFormatRaised(t, true, a, x, old)
	})
}

func TestAMemberChangesItsRoleUnlessThatMovesTheFirstHome(t *testing.T) {
	withSpokes(t, three, func(t *testing.T, c *cluster, x, y *member) {
		a, b := c.Member("a"), c.Member("b")
		restart := func(m *member, outboundOnly bool) error {
			m.Stop()
			m.OutboundOnly = outboundOnly
			return m.Start()
		}
		wantRefusal(t, restart(a, true), codes.FailedPrecondition, "is the first home")
		check(t, restart(a, false))
		check(t, restart(b, true))
		check(t, restart(x, false))
		c.Settle()
		for _, m := range []*member{b, x, y} {
			m.Log(m.Name)
			moment()
			wantTold(t, m, "s", false, m.Name)
		}

		check(t, x.Peers.Retire(t.Context(), "a"))
		c.Settle()
		if first := y.Roster.View().FirstHome(); first != "c" {
			t.Errorf("the first home is %q", first)
		}
		wantRefusal(t, restart(b, false), codes.FailedPrecondition, `place of the first home, "c"`)
		_, _, err := y.Roster.Invite(time.Hour, 1)
		wantRefusal(t, err, codes.FailedPrecondition, "make the invite on c or x")
	})
}

func TestASpokeTakesThePlaceOfTheOnlyHubOnceThatIsLost(t *testing.T) {
	withSpokes(t, two[:1], func(t *testing.T, c *cluster, x, y *member) {
		c.Member("a").Stop()
		x.Stop()
		x.OutboundOnly = false
		check(t, x.Start())
		c.Settle()
		check(t, x.Peers.Retire(t.Context(), "a"))
		y.Peers.AddSeed(x.Roster.View().Self.PeerAddress)
		y.Log("story")
		c.Settle()
		wantTold(t, x, "s", false, "story")
		wantTold(t, y, "s", false)
	})
}

func TestTheWaitForAHomeFollowsTheRoundTrip(t *testing.T) {
	withSpokes(t, two[:1], func(t *testing.T, c *cluster, x, y *member) {
		var roundTrip atomic.Int64
		c.SetFilter(func(ctx context.Context, from, to string, _ *wire.ExchangeRequest) error {
			if from == "x" || to == "x" {
				select {
				case <-time.After(time.Duration(roundTrip.Load())):
				case <-ctx.Done():
				}
			}
			return ctx.Err()
		})
		roundTrip.Store(int64(150 * time.Millisecond))
		c.Settle()
		c.Settle()
		c.Settle()
		roundTrip.Store(int64(time.Second)) // as if packets were lost
		for i, m := range []*member{x, y, x} {
			m.Log(fmt.Sprint(i))
			wantTold(t, m, "s", false, fmt.Sprint(i))
			time.Sleep(3 * time.Second)
		}

		roundTrip.Store(0)
		c.Settle()
		roundTrip.Store(int64(time.Hour))
		y.Log("late")
		began := time.Now()
		wantTold(t, y, "s", true, "late")
		if waited := time.Since(began); waited != 250*time.Millisecond {
			t.Errorf("the call waited %v for a home that was near", waited)
		}
	})
}

func TestASpokeCannotSpeakForAnotherMember(t *testing.T) {
	withSpokes(t, two, func(t *testing.T, c *cluster, x, y *member) {
		a, xSelf, ySelf := c.Member("a"), x.Roster.View().Self, y.Roster.View().Self
		handOver := &wire.ExchangeRequest_HandOver{HandOver: &wire.HandOver{Session: &wire.Entity{Key: "ss"}}}
		for _, req := range []*wire.ExchangeRequest{
			{Call: handOver, From: ySelf.ID},
			{Call: handOver, From: ySelf.ID, To: c.Member("b").Roster.View().Self.ID},
			{Call: &wire.ExchangeRequest_CatchUp{CatchUp: true}, To: ySelf.ID},
		} {
			if resp := a.Peers.Serve(t.Context(), xSelf.Key, req); !strings.Contains(string(resp.GetError()), "cannot be passed on") {
				t.Errorf("%v got %v", req, resp)
			}
		}
	})
}
func TestASpokeThatLacksASessionAnswersByItsSettingsAndMarks(t *testing.T) {
	withSpokes(t, two, func(t *testing.T, c *cluster, x, y *member) {
		a := c.Member("a")
		_, err := a.Sessions.Update(t.Context(), &pb.UpdateSessionRequest{Session: "s", Settings: &pb.SessionSettings{Scope: "story:in*"}})
		check(t, err)
		a.Log("in1")
		cursor := wantTold(t, a, "s", false, "in1").GetCursor()
		a.Log("out", "in2")
		moment()

		req := &pb.AssemblePromptContextRequest{Session: "s", Cursor: cursor, Peek: true}
		if inFrame := x.Sessions.ContextAll(t.Context(), []*pb.AssemblePromptContextRequest{req})[0]; inFrame.Err == nil {
			t.Errorf("a frame was answered without the session: %v", inFrame.Response)
		}
		resp, err := x.Sessions.Context(t.Context(), req)
		check(t, err)
		if got := enginetest.Stories(resp.GetEvents()); !slices.Equal(got, []string{"in2"}) {
			t.Errorf("with a cursor, x told %q", got)
		}
		a.Stop()
		wantTold(t, y, "s", true, "in2")
	})
}

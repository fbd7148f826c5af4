package replicate_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

var (
	two   = []string{"a", "b"}
	three = []string{"a", "b", "c"}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantStories(t *testing.T, m *enginetest.Member, want ...string) {
	t.Helper()
	page, err := m.Events.List(t.Context(), &pb.ListEventsRequest{})
	check(t, err)
	got := enginetest.Stories(page.GetEvents())
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("%s holds %q; want %q", m.Name, got, want)
	}
}

func setPersona(t *testing.T, m *enginetest.Member, session, persona string) {
	t.Helper()
	_, err := m.Sessions.Update(t.Context(), &pb.UpdateSessionRequest{
		Session: session, Settings: &pb.SessionSettings{Persona: persona},
	})
	check(t, err)
}

func dropPushes(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
	if req.GetPush() != nil {
		return enginetest.ErrRefused
	}
	return nil
}

func TestAPushBringsAnEventWithoutWaitingForAHello(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		c.Member("a").Log("x")
		synctest.Wait() // no time passes
		wantStories(t, c.Member("b"), "x")
		wantStories(t, c.Member("c"), "x")
	})
}

func TestRepairAloneBringsEventsAndSessions(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		c.SetFilter(dropPushes)
		a.Log("x")
		b.Log("y")
		for i := range 300 {
			setPersona(t, a, fmt.Sprint("session-", i), "reviewer")
		}
		c.Settle()
		wantStories(t, a, "x", "y")
		wantStories(t, b, "x", "y")
		listed, err := b.Sessions.List(t.Context(), &pb.ListSessionsRequest{PageSize: 1000})
		check(t, err)
		if len(listed.GetSessions()) != 300 || a.Store.Digest() != b.Store.Digest() {
			t.Errorf("b holds %d of 300 sessions", len(listed.GetSessions()))
		}
	})
}

func TestAMemberPassesOnEveryRunOfASledThatHasStopped(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		c.Cut("c")
		for _, story := range []string{"x", "y", "z"} {
			a.Log(story)
			c.Settle()
			a.Stop()
			check(t, a.Start())
		}
		a.Stop()
		c.SetFilter(nil)
		c.Settle()
		wantStories(t, c.Member("c"), "x", "y", "z")
	})
}

func TestMembersThatAgreeOnlySayHello(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		c.Member("a").Log("x")
		setPersona(t, c.Member("b"), "s", "reviewer")
		c.Settle()
		wantOnlyIdleHellos(t, c)
	})
}

// wantOnlyIdleHellos watches two members for a minute.
func wantOnlyIdleHellos(t *testing.T, c *enginetest.Cluster) {
	t.Helper()
	var hellos, others atomic.Int64
	c.SetFilter(func(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
		if req.GetHello() != nil {
			hellos.Add(1)
		} else {
			others.Add(1)
		}
		return nil
	})
	time.Sleep(time.Minute)
	if hellos.Load() < 12 || hellos.Load() > 18 || others.Load() > 0 {
		t.Errorf("%d hellos and %d other calls in a minute; want 6 to 9 hellos each way", hellos.Load(), others.Load())
	}
}

func TestASilentMemberIsDownUntilItAnswersAgain(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		a, silent := c.Member("a"), c.Member("c").Roster.View().Self
		c.Silence("c")
		c.Settle()
		if down, status := a.Peers.Down(), a.Peers.Status(silent); !slices.Equal(down, []string{"c"}) ||
			!strings.Contains(status.Problem, "no answer in time") {
			t.Errorf("down: %v, because %q", down, status.Problem)
		}
		c.SetFilter(nil)
		c.Settle()
		if down, status := a.Peers.Down(), a.Peers.Status(silent); down != nil || status.Problem != "" {
			t.Errorf("down: %v, because %q", down, status.Problem)
		}
	})
}

func TestCopiesCountOnlyTheMembersThatHoldTheEvent(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		c.Cut("c")
		a.Log("x")
		copies := func() int {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			return a.Peers.WaitCopies(ctx, []crdt.Pos{a.Store.OwnHead()}, 3)
		}
		if n := copies(); n != 2 {
			t.Errorf("%d copies in a partition; want 2", n)
		}
		c.SetFilter(nil)
		if n := copies(); n != 3 {
			t.Errorf("%d copies after it; want 3", n)
		}
	})
}

func TestARunIsLostOnlyOnceEveryMemberHasSaidThatItLacksIt(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		c.Cut("c")
		if a.Peers.RunLost(t.Context(), "b", 42) {
			t.Error("the run is lost, though c may hold it")
		}
		c.SetFilter(nil)
		c.Settle()
		if !a.Peers.RunLost(t.Context(), "b", 42) {
			t.Error("the run is not lost, though nobody holds it")
		}
	})
}

func TestAForwardWithoutAnAnswerHasAnUnknownOutcome(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, req := c.Member("a"), &pb.AppendEventsRequest{Events: []*pb.Event{{}}}
		_, err := a.Peers.Forward(t.Context(), "b", req)
		if e := fault.From(err); e.Code != codes.InvalidArgument || e.Field != "events[0].story" || e.Reason != "" {
			t.Errorf("a refusal arrived as %+v", e)
		}
		c.Cut("b")
		_, err = a.Peers.Forward(t.Context(), "b", req)
		if e := fault.From(err); e.Code != codes.Unavailable || e.Reason != fault.OutcomeUnknown {
			t.Errorf("silence arrived as %+v", e)
		}
	})
}

func TestAMemberRetiredInItsAbsenceLearnsOfItAndGetsNoEvents(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		b.Stop()
		c.Settle()
		check(t, a.Peers.Retire(t.Context(), "b"))
		a.Log("x")
		check(t, b.Start())
		c.Settle()
		if b.Roster.View().Self.Active() {
			t.Error("b does not know that it is retired")
		}
		wantStories(t, b)
	})
}

func TestAMalformedRecordIsRefusedAndTheOthersInItsPushAreKept(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		push := &wire.Push{Entities: []*wire.Entity{
			{Key: string(entity.SessionKey("bad")), Session: &wire.SessionState{Exists: true, Marks: []byte{0xff}}},
			{Key: string(entity.SessionKey("good")), Session: &wire.SessionState{Exists: true}},
		}}
		resp := a.Peers.Serve(t.Context(), b.Roster.View().Self.Key,
			&wire.ExchangeRequest{Call: &wire.ExchangeRequest_Push{Push: push}})
		_, errBad := a.Sessions.Get(t.Context(), "bad")
		_, errGood := a.Sessions.Get(t.Context(), "good")
		if resp.GetError() == nil || errBad == nil || errGood != nil {
			t.Errorf("the push gave %q, the bad session %v and the good one %v", resp.GetError(), errBad, errGood)
		}
	})
}

func TestAFieldOfALaterVersionSpreadsAndThenNeedsNoRepair(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b, key := c.Member("a"), c.Member("b"), entity.SessionKey("s")
		field := protowire.AppendBytes(protowire.AppendTag(nil, 99, protowire.BytesType), []byte("later"))
		state := &wire.SessionState{Exists: true}
		state.ProtoReflect().SetUnknown(field)
		x, err := a.Store.Lock(t.Context(), key)
		check(t, err)
		err = errors.Join(x.MergeCopy(&wire.Entity{Session: state}, a.Store.MergeMarks), x.Commit())
		x.Unlock()
		check(t, err)

		setPersona(t, b, "s", "reviewer") // b rewrites the record
		b.Stop()
		check(t, b.Start())
		c.Settle()
		for _, m := range []*enginetest.Member{a, b} {
			held, err := m.Store.Export(key, false)
			check(t, err)
			if got := held.GetSession().ProtoReflect().GetUnknown(); !slices.Equal(got, field) {
				t.Errorf("%s holds %q; want %q", m.Name, got, field)
			}
		}
		wantOnlyIdleHellos(t, c)
	})
}

func TestAMemberThatAnswersOtherCallsIsNotDownWhileItsHellosAreSlow(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		c.SetFilter(func(ctx context.Context, _, _ string, req *wire.ExchangeRequest) error {
			if req.GetHello() != nil {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		for range 60 {
			a.Log("x")
			time.Sleep(500 * time.Millisecond)
			if down := a.Peers.Down(); down != nil {
				t.Fatalf("%v is down", down)
			}
		}
	})
}

package session_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

func wantNobodyDown(t *testing.T, m *enginetest.Member) {
	t.Helper()
	if down := m.Peers.Down(); down != nil {
		t.Errorf("%s calls %v down", m.Name, down)
	}
}

func TestABusyHomeIsWaitedForAndIsNotDown(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		a.Log("x")
		c.Settle()
		locked := sure(a.Store.Lock(t.Context(), entity.SessionKey("busy")))
		call := start(t, b, &request{Session: "busy", Strict: true})
		for range 99 { // just under the ten seconds that a call waits
			time.Sleep(100 * time.Millisecond)
			wantNobodyDown(t, b)
		}
		told(t, b, &request{Session: "other", Strict: true}, "x")
		locked.Unlock()
		wantReply(t, call, "x")
	})
}

func TestAHomeThatStaysBusyIsLeftAfterTenSecondsAndIsNotDown(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		a.Log("x")
		c.Settle()
		defer sure(a.Store.Lock(t.Context(), entity.SessionKey("stuck"))).Unlock()
		_, err := b.Sessions.Context(t.Context(), &request{Session: "stuck", Strict: true})
		if fault.From(err).Code != codes.Unavailable || !strings.Contains(err.Error(), "busy for 10s") {
			t.Errorf("a strict call got %v", err)
		}
		begun := time.Now()
		resp := sure(b.Sessions.Context(t.Context(), &request{Session: "stuck"}))
		if waited := time.Since(begun); waited != 10*time.Second || !resp.GetMayRepeat() || len(resp.GetEvents()) != 1 {
			t.Errorf("waited %v for %v", waited, resp)
		}
		wantNobodyDown(t, b)
	})
}

func TestASlowHomeIsNotDownAndASilentOneIsAfter250Milliseconds(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		b := c.Member("b")
		c.SetFilter(func(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
			if req.GetHandOver() != nil {
				time.Sleep(time.Second) // as a slow disk would
			}
			return nil
		})
		told(t, b, &request{Session: "slow", Strict: true})
		wantNobodyDown(t, b)

		c.Settle()
		c.Silence("a")
		for _, want := range []time.Duration{250 * time.Millisecond, 0} {
			begun := time.Now()
			resp := sure(b.Sessions.Context(t.Context(), &request{Session: "silent"}))
			if waited := time.Since(begun); waited != want || !slices.Equal(resp.GetCoverage().GetDown(), one) {
				t.Errorf("waited %v for %v; want %v", waited, resp, want)
			}
		}
	})
}

func TestAHandOverPassesTheCallsThatQueueAtTheHome(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		var queue sync.WaitGroup
		defer queue.Wait()
		for range 3000 {
			queue.Go(func() {
				defer sure(a.Store.Lock(t.Context(), entity.SessionKey("s"))).Unlock()
				time.Sleep(time.Millisecond)
			})
		}
		synctest.Wait()
		begun := time.Now()
		told(t, c.Member("b"), &request{Session: "s", Strict: true})
		if waited := time.Since(begun); waited > 2*time.Millisecond {
			t.Errorf("it waited %v", waited)
		}
	})
}

func TestTwoMembersThatEachThinkTheOtherIsTheHomeBothGetAnAnswer(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		told(t, a, &request{Session: "s"})
		a.Log("x")
		c.Settle()
		c.SetFilter(func(ctx context.Context, from, to string, req *wire.ExchangeRequest) error {
			time.Sleep(time.Millisecond) // so that both hold their lock before either question arrives
			return onlyHandOvers(ctx, from, to, req)
		})
		lost := &wire.HandOver{Session: sure(b.Store.Export(entity.SessionKey("s"), false))}
		if _, _, err := a.Sessions.HandOver(t.Context(), "b", lost); err != nil {
			t.Fatal(err)
		}
		atA, atB := start(t, a, &request{Session: "s", Strict: true}), start(t, b, &request{Session: "s", Strict: true})
		if n := len((<-atA).GetEvents()) + len((<-atB).GetEvents()); n != 1 {
			t.Errorf("the event was told %d times", n)
		}
	})
}

// slowEvents makes each backlog and snapshot take a second to read.
type slowEvents struct {
	*feed.Feed
	reads int
	// backlogs also counts the short reads.
	backlogs atomic.Int64
}

func (e *slowEvents) Backlog(ctx context.Context, sc scope.Scope, marks crdt.Marks) *feed.Backlog {
	e.backlogs.Add(1)
	backlog := e.Feed.Backlog(ctx, sc, marks)
	for i, source := range backlog.Sources {
		n := 0
		backlog.Sources[i] = func() (*crdt.Event, error) {
			n++
			if n == feed.ScanSlice-1 {
				e.reads++
				time.Sleep(time.Second)
			}
			return source()
		}
	}
	return backlog
}

func (e *slowEvents) Snapshot(ctx context.Context, sc scope.Scope, opts assemble.Options) (assemble.Block, error) {
	e.reads++
	time.Sleep(time.Second)
	return e.Feed.Snapshot(ctx, sc, opts)
}

// slowReader gives a member's sessions a long backlog that ends in the story x.
func slowReader(m *enginetest.Member) *slowEvents {
	m.Log(append(slices.Repeat([]string{"other"}, 2*feed.ScanSlice), "x")...)
	events := &slowEvents{Feed: m.Events}
	m.Sessions = session.New(session.Options{Store: m.Store, Events: events, Roster: m.Roster, Peers: m.Peers, Now: m.Now})
	return events
}

func TestALongReadHoldsNoLockAndIsMadeOnceForAllTheCallsOfASession(t *testing.T) {
	for name, req := range map[string]*request{
		"filter":   {Session: "s", Scope: "story:x"},
		"digest":   {Session: "s", Scope: "story:x", Digest: true},
		"snapshot": {Session: "s", Scope: "story:x", Start: pb.Start_START_SNAPSHOT},
	} {
		enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
			a := c.Member("a")
			events := slowReader(a)
			first, second := start(t, a, req), start(t, a, req)
			if x := sure(a.Store.TryLock(entity.SessionKey("s"))); x == nil {
				t.Errorf("%s: the session is locked", name)
			} else {
				x.Unlock()
			}
			wantReply(t, first, "x")
			wantReply(t, second)
			if events.reads != 1 {
				t.Errorf("%s: %d long reads", name, events.reads)
			}
		})
	}
}

func TestCallsThatEachNeedALongReadDoNotStartAgainAfterEveryOther(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		const callers = 20
		a := c.Member("a")
		events := slowReader(a)
		var calls []<-chan *response
		for range callers {
			calls = append(calls, start(t, a, &request{Session: "s", Scope: "story:x", Peek: true}))
		}
		for _, call := range calls {
			wantReply(t, call, "x")
		}
		if n := events.backlogs.Load(); n > 4*callers {
			t.Errorf("%d peeks read the log %d times", callers, n)
		}
	})
}

func TestALongReadIsDroppedIfAnotherNodeServesTheSessionMeanwhile(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, req := c.Member("a"), &request{Session: "s", Scope: "story:x", Digest: true, Strict: true}
		slowReader(a)
		c.Settle()
		call := start(t, a, req)
		done := start(t, c.Member("b"), req)
		wantReply(t, done, "x")
		wantReply(t, call)
	})
}

func TestACallThatCreatesNoSessionLeavesNoRecord(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, ctx := c.Member("a"), t.Context()
		a.Log("x")
		c.Settle()
		for _, m := range []*enginetest.Member{a, c.Member("b")} {
			told(t, m, &request{Session: "s", Peek: true, Strict: true}, "x")
			told(t, m, &request{Session: "s", Peek: true, Start: pb.Start_START_SNAPSHOT}, "x")
			m.Sessions.ContextAll(ctx, []*request{{Session: "s", Peek: true}})
			_, compactErr := m.Conversations.Compact(ctx, &pb.CompactRequest{Session: "s"})
			_, buildErr := m.Conversations.Build(ctx, &pb.BuildPromptRequest{
				Session: "s", Format: "anthropic", Model: "m", SkipEvents: true,
			})
			_, appendErr := m.Conversations.Append(ctx, &pb.AppendMessagesRequest{
				Session: "s", Format: "anthropic", Messages: `{"role":"user","content":"hi"}`, Position: new(uint64(3)),
			})
			if slices.Contains([]error{m.Sessions.Delete(ctx, "s"), compactErr, buildErr, appendErr}, nil) {
				t.Errorf("a call on an unknown session worked on %s", m.Name)
			}
			c.Settle()
			if err := a.Store.EachRecord(func(_ entity.Key, record *wire.SessionState) {
				t.Errorf("calls on %s left the record %v", m.Name, record)
			}); err != nil {
				t.Fatal(err)
			}
		}

		// A peek that fixes a starting point does create the session, and so takes it first.
		told(t, c.Member("b"), &request{Session: "s", Peek: true, Start: pb.Start_START_SNAPSHOT, Scope: "story:none"})
		c.Settle()
		wantHome(t, a, "s", "b")
	})
}

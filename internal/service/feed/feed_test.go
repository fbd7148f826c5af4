package feed_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

var (
	one = []string{"a"}
	two = []string{"a", "b"}
)

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantStories(t *testing.T, events []*pb.Event, want ...string) {
	t.Helper()
	if got := enginetest.Stories(events); !slices.Equal(got, want) {
		t.Errorf("got the stories %q; want %q", got, want)
	}
}

func TestEachAppendOfAGroupHasItsOwnOutcome(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		outcomes := a.Events.AppendAll(t.Context(), []*pb.AppendEventsRequest{
			{Events: []*pb.Event{{Story: "here"}}},
			{Events: []*pb.Event{{Story: "refused"}, {}}},
			{Events: []*pb.Event{{Story: "there"}}, Sled: "B"},
			{Events: []*pb.Event{{Story: "nowhere"}}, Sled: "c"},
			{Events: []*pb.Event{{Story: "too safe"}}, Copies: 3},
		})
		var got []string
		for _, o := range outcomes {
			if o.Err != nil {
				got = append(got, fault.From(o.Err).Code.String())
			} else {
				got = append(got, o.Response.GetSled())
			}
		}
		if want := []string{"a", "InvalidArgument", "b", "NotFound", "FailedPrecondition"}; !slices.Equal(got, want) {
			t.Errorf("got %q; want %q", got, want)
		}
		// The forwarded event can be read at once.
		wantStories(t, sure(a.Events.List(t.Context(), &pb.ListEventsRequest{})).GetEvents(), "here", "there")
	})
}

func TestPagesOfLargeEventsAreBoundedInBytesAndMissNothing(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a, req := c.Member("a"), &pb.AppendEventsRequest{}
		var want []string
		for i := range 700 {
			want = append(want, fmt.Sprint(i))
			req.Events = append(req.Events, &pb.Event{Story: want[i], Note: strings.Repeat("n", 4000)})
		}
		sure(a.Events.Append(t.Context(), req))
		var got []*pb.Event
		for next := (&pb.ListEventsRequest{PageSize: 1000}); ; {
			page := sure(a.Events.List(t.Context(), next))
			if size := proto.Size(page); size > 1100<<10 {
				t.Errorf("a page has %d bytes", size)
			}
			got = append(got, page.GetEvents()...)
			next.PageToken = page.GetNextPageToken()
			if next.PageToken == "" {
				break
			}
		}
		wantStories(t, got, want...)
	})
}

func TestCoverageNamesOnlyTheSledsInScope(t *testing.T) {
	enginetest.Run(t, []string{"a", "b", "c"}, func(t *testing.T, c *enginetest.Cluster) {
		c.Cut("a")
		c.Settle()
		for text, want := range map[string]*pb.Coverage{
			"all":          {Down: []string{"b", "c"}},
			"sleds:a":      {},
			"sleds:c,typo": {Down: []string{"c"}, Unknown: []string{"typo"}},
		} {
			if got := c.Member("a").Events.Coverage(sure(scope.Parse(text)), nil); !proto.Equal(got, want) {
				t.Errorf("%s: got %v; want %v", text, got, want)
			}
		}
	})
}

func TestEventsUnderAMarkInAnUnknownRunAreHeldBackUntilThatRunIsLost(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		a.Log("1", "2", "3")
		marks := crdt.Marks{"a": {{Run: 42, Seq: 2}}}
		read := func() (*feed.Backlog, []crdt.Event) {
			backlog := a.Events.Backlog(t.Context(), scope.Scope{}, marks)
			return backlog, sure(assemble.Page(backlog.Sources, assemble.Options{MaxBytes: 8000})).Events
		}

		c.Cut("b") // it may hold the run
		backlog, events := read()
		wantStories(t, feed.ToProto(events))
		if ahead := a.Events.Coverage(scope.Scope{}, backlog).GetAhead(); backlog.Count != 3 || !slices.Equal(ahead, one) {
			t.Errorf("%d events wait, and %v are ahead", backlog.Count, ahead)
		}

		c.SetFilter(nil)
		c.Settle()
		backlog, events = read()
		wantStories(t, feed.ToProto(events), "1", "2", "3")
		if !backlog.MayRepeat(events[1:2]) || backlog.MayRepeat(events[2:]) {
			t.Error("exactly the events up to the mark's seq may repeat")
		}
	})
}

// watch starts a watch, which ends with the test. next returns what it has sent since the last look.
func watch(t *testing.T, m *enginetest.Member, req *pb.WatchEventsRequest) (next func() []*pb.WatchEventsResponse) {
	ctx, cancel := context.WithCancel(t.Context())
	sent, done := make(chan *pb.WatchEventsResponse, 100), make(chan error)
	go func() {
		done <- m.Events.Watch(ctx, req, func(resp *pb.WatchEventsResponse) error {
			sent <- resp
			return nil
		})
	}()
	t.Cleanup(func() {
		cancel()
		if err := <-done; fault.From(err).Code != codes.Canceled {
			t.Errorf("the watch ended with %v", err)
		}
	})
	return func() (all []*pb.WatchEventsResponse) {
		time.Sleep(10 * time.Millisecond)
		for synctest.Wait(); len(sent) > 0; synctest.Wait() {
			all = append(all, <-sent)
		}
		return all
	}
}

func eventsOf(sent []*pb.WatchEventsResponse) (events []*pb.Event) {
	for _, resp := range sent {
		events = append(events, resp.GetEvents()...)
	}
	return events
}

func TestAWatchSendsItsTailThenNewsAndResumesFromItsCursor(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		a.Log("web-1", "web-2", "web-3")
		next := watch(t, a, &pb.WatchEventsRequest{Scope: "story:web-*", Tail: proto.Uint32(1)})
		first := next()
		wantStories(t, eventsOf(first), "web-3")
		b.Log("api-1", "web-4")
		wantStories(t, eventsOf(next()), "web-4")

		resumed := watch(t, b, &pb.WatchEventsRequest{Cursor: first[0].GetCursor()})
		wantStories(t, eventsOf(resumed()), "api-1", "web-4")
	})
}

func TestAWatchSaysWhenASledGoesDown(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		next := watch(t, c.Member("a"), &pb.WatchEventsRequest{})
		next()
		c.Cut("b")
		c.Settle()
		if sent := next(); len(sent) != 1 || !slices.Equal(sent[0].GetCoverage().GetDown(), []string{"b"}) {
			t.Errorf("the watch sent %v", sent)
		}
	})
}

func TestAWatchWhoseEventsAreHeldBackStillSaysWhenASledGoesDown(t *testing.T) {
	enginetest.Run(t, []string{"a", "b", "c"}, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		a.Log("held back")
		c.Cut("c") // it may hold the cursor's run
		c.Settle()
		from := cursor.Cursor{Cluster: a.Roster.View().Cluster, Marks: crdt.Marks{"a": {{Run: 42, Seq: 1}}}}
		next := watch(t, a, &pb.WatchEventsRequest{Cursor: from.String()})
		c.Settle()
		wantStories(t, eventsOf(next()))
		c.Cut("a")
		c.Settle()
		if sent := next(); len(sent) != 1 || !slices.Equal(sent[0].GetCoverage().GetDown(), []string{"b", "c"}) {
			t.Errorf("the watch sent %v", sent)
		}
	})
}

func TestASnapshotCoversExactlyTheEventsThatItReflects(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		a.Log("x", "y", "x")
		block := sure(a.Events.Snapshot(t.Context(), scope.Scope{}, assemble.Options{MaxBytes: 8000}))
		a.Log("z")
		wantStories(t, feed.ToProto(block.Events), "y", "x")
		if unread := a.Events.Unread(scope.Scope{}, block.Read); unread != 1 {
			t.Errorf("%d events follow the snapshot; want 1", unread)
		}
	})
}

func TestEveryScanStopsWhenItsCallerHasGone(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		stories := make([]string, 2*feed.ScanSlice)
		for i := range stories {
			stories[i] = fmt.Sprint(i)
		}
		a.Log(stories...)
		sure(a.Sessions.Update(t.Context(), &pb.UpdateSessionRequest{
			Session: "s", Settings: &pb.SessionSettings{Scope: "story:none"},
		}))
		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		_, list := a.Events.List(gone, &pb.ListEventsRequest{Scope: "story:none"})
		_, board := a.Events.Stories(gone, &pb.ListStoriesRequest{Scope: "story:none"})
		_, snapshot := a.Events.Snapshot(gone, scope.Scope{}, assemble.Options{})
		_, _, waiting := a.Sessions.Waiting(gone, "s")
		_, sessions := a.Sessions.List(gone, &pb.ListSessionsRequest{})
		for i, err := range []error{list, board, snapshot, waiting, sessions} {
			if !errors.Is(err, context.Canceled) {
				t.Errorf("scan %d ended with %v", i, err)
			}
		}
	})
}

package feed_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// wantBoard checks each story's "project|story=stage", and reads them one to a page.
func wantBoard(t *testing.T, m *enginetest.Member, req *pb.ListStoriesRequest, want ...string) {
	t.Helper()
	var got []string
	for req.PageSize = 1; ; {
		page := sure(m.Events.Stories(t.Context(), req))
		for _, e := range page.GetStories() {
			got = append(got, e.GetProject()+"|"+e.GetStory()+"="+e.GetToStage())
		}
		req.PageToken = page.GetNextPageToken()
		if req.PageToken == "" {
			break
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("%v on %s: got %q; want %q", req, m.Name, got, want)
	}
}

func TestTheLaterMoveWinsAfterAHealThoughTheOtherSideMadeMore(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		laptop, fleet := c.Member("b"), c.Member("a")
		c.Cut("b")
		logAll(t, laptop, &pb.Event{Story: "s", ToStage: "coding"}, &pb.Event{Story: "s", ToStage: "blocked"})
		c.Settle()
		logAll(t, fleet, &pb.Event{Story: "s", ToStage: "done", Time: second(1)}) // its own time does not count
		c.Settle()
		logAll(t, laptop, &pb.Event{Story: "s", Note: "still here"})
		c.SetFilter(nil)
		c.Settle()
		wantBoard(t, laptop, &pb.ListStoriesRequest{}, "|s=done")
		wantBoard(t, fleet, &pb.ListStoriesRequest{}, "|s=done")
		wantBoard(t, fleet, &pb.ListStoriesRequest{Scope: "sleds:b"}, "|s=blocked")
	})
}

func TestANoteKeepsTheStageAndItsTimeAndEndsIdleness(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b, moved := c.Member("a"), c.Member("b"), time.Now()
		logAll(t, a, &pb.Event{Story: "noted", ToStage: "qa"}, &pb.Event{Story: "quiet", ToStage: "qa"},
			&pb.Event{Story: "other", ToStage: "coding"}, &pb.Event{Story: "bare"})
		c.Settle()
		logAll(t, b, &pb.Event{Story: "noted", Note: "FYI"})
		b.Stop()
		sure(0, b.Start())
		idle := durationpb.New(10 * time.Second)
		wantBoard(t, b, &pb.ListStoriesRequest{Stage: "qa"}, "|noted=qa", "|quiet=qa")
		wantBoard(t, b, &pb.ListStoriesRequest{Search: "QA"}, "|noted=qa", "|quiet=qa")
		wantBoard(t, b, &pb.ListStoriesRequest{Idle: idle}, "|bare=", "|other=coding", "|quiet=qa")
		wantBoard(t, b, &pb.ListStoriesRequest{Idle: idle, Stage: "qa"}, "|quiet=qa")
		all := sure(b.Events.Stories(t.Context(), &pb.ListStoriesRequest{})).GetStories()
		if bare, noted := all[0], all[1]; bare.GetStageTime() != nil || noted.GetNote() != "FYI" ||
			!noted.GetStageTime().AsTime().Equal(moved) {
			t.Errorf("got %v", all)
		}
		if _, err := b.Events.Stories(t.Context(), &pb.ListStoriesRequest{Idle: durationpb.New(-1)}); err == nil {
			t.Error("a negative idle time was accepted")
		}
	})
}

func TestAPrintedNameInAScopeYieldsToAStoryOfThatVeryName(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		logAll(t, a, &pb.Event{Project: "web", Story: "44"}, &pb.Event{Project: "api", Story: "44"})
		wantBoard(t, a, &pb.ListStoriesRequest{Scope: "story:web/44"}, "web|44=")
		logAll(t, c.Member("b"), &pb.Event{Story: "web/44", Label: "x; story:web/44"})
		c.Settle()
		for text, want := range map[string][]string{
			"story:web/44":                         {"|web/44="},
			"story:web/44,api/44":                  {"|web/44=", "api|44="},
			"story:web/4*":                         {"|web/44=", "web|44="},
			"project:web; story:web/44":            {"web|44="},
			"sleds:a; story:web/44":                {"web|44="},
			`story:web/44; label:x\; story:web/44`: {"|web/44="},
		} {
			wantBoard(t, a, &pb.ListStoriesRequest{Scope: text}, want...)
			if got := sure(a.Events.List(t.Context(), &pb.ListEventsRequest{Scope: text})); len(got.GetEvents()) != len(want) {
				t.Errorf("%s lists %v", text, got.GetEvents())
			}
		}
	})
}

func TestAPrintedNameWakesAWatchAndAWaitingSession(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		for _, text := range []string{"story:web/44", "story:web/4*", "story:web/*4"} {
			next := watch(t, a, &pb.WatchEventsRequest{Scope: text, Tail: new(uint32(0))})
			told := make(chan *pb.AssemblePromptContextResponse, 1)
			go func() {
				told <- sure(a.Sessions.Context(t.Context(), &pb.AssemblePromptContextRequest{
					Session: text, Scope: text, Start: pb.Start_START_NOW, Wait: durationpb.New(time.Minute),
				}))
			}()
			next()
			logAll(t, a, &pb.Event{Project: "api", Story: "44"}, &pb.Event{Project: "web", Story: "44"})
			wantStories(t, eventsOf(next()), "44")
			if len(told) == 0 {
				t.Errorf("the session under %s still waits", text)
			}
			wantStories(t, (<-told).GetEvents(), "44")
		}
	})
}

func TestANameResolvesToItsOwnStoryFirst(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		logAll(t, a, &pb.Event{Project: "web", Story: "44"}, &pb.Event{Project: "api", Story: "web/44"},
			&pb.Event{Project: "acme/web", Story: "fix/1"}, &pb.Event{Story: "44"})
		for asked, want := range map[[2]string]string{
			{"", "web/44"}: "web|44", {"api", "web/44"}: "api|web/44", {"web", "44"}: "web|44",
			{"api", "acme/web/fix/1"}: "acme/web|fix/1", {"", "api/45"}: "|api/45 new", {"api", "44"}: "api|44 new ,web",
		} {
			resp := sure(a.Events.Resolve(t.Context(), &pb.ResolveStoryRequest{Project: asked[0], Name: asked[1]}))
			got := resp.GetProject() + "|" + resp.GetStory()
			if !resp.GetExists() {
				got = strings.TrimSpace(got + " new " + strings.Join(resp.GetOtherProjects(), ","))
			}
			if got != want {
				t.Errorf("%q is %q; want %q", asked, got, want)
			}
		}
	})
}

func TestASnapshotShowsStagesBehindNotesAndIsRepeatedFromItsReceipt(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		logAll(t, a, &pb.Event{Story: "open", ToStage: "blocked"})
		c.Settle()
		logAll(t, c.Member("b"), &pb.Event{Story: "open", Note: "FYI"}, &pb.Event{Story: "shut", ToStage: "done"})
		c.Settle()
		for most, want := range [][]string{{"open", "open", "shut"}, {"open"}, {"open", "shut"}} {
			req := &pb.AssemblePromptContextRequest{
				Session: strings.Repeat("s", most+1), Start: pb.Start_START_SNAPSHOT, RequestId: "r", MaxEvents: int32(most),
			}
			first := sure(a.Sessions.Context(t.Context(), req))
			wantStories(t, first.GetEvents(), want...)
			again := sure(a.Sessions.Context(t.Context(), req))
			if again.GetText() != first.GetText() || !strings.Contains(first.GetText(), "open: -> blocked") {
				t.Errorf("got\n%s\nand then\n%s", first.GetText(), again.GetText())
			}
		}
	})
}

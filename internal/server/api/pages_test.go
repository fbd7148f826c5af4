package api_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func longStories(n int) *pb.AppendEventsRequest {
	batch := &pb.AppendEventsRequest{}
	for i := range n {
		batch.Events = append(batch.Events, &pb.Event{Story: fmt.Sprintf("%04d", i), Note: strings.Repeat("x", 4096)})
	}
	return batch
}

func TestWithoutMemoryPagesGetShorterAndMissNothing(t *testing.T) {
	n, memory := nodeWithMemory(t, 1024*mib)
	sure(n.EventClient.AppendEvents(t.Context(), longStories(100)))
	if page := sure(n.EventClient.ListEvents(t.Context(), &pb.ListEventsRequest{})); len(page.GetEvents()) != 100 {
		t.Fatalf("with room, a page has %d events", len(page.GetEvents()))
	}
	watch := sure(n.EventClient.WatchEvents(t.Context(), &pb.WatchEventsRequest{Tail: new(uint32(0))}))
	sure(watch.Recv())
	memory.Open(&budget.Caller{}).Add(900 * mib)
	sure(n.EventClient.AppendEvents(t.Context(), longStories(40)))

	var eventsToken, storiesToken string
	for name, c := range map[string]struct {
		want int
		next func() []*pb.Event
	}{
		"events": {140, func() []*pb.Event {
			page := sure(n.EventClient.ListEvents(t.Context(), &pb.ListEventsRequest{PageToken: eventsToken}))
			eventsToken = page.GetNextPageToken()
			return page.GetEvents()
		}},
		"stories": {100, func() []*pb.Event {
			page := sure(n.EventClient.ListStories(t.Context(), &pb.ListStoriesRequest{PageToken: storiesToken}))
			storiesToken = page.GetNextPageToken()
			return page.GetStories()
		}},
		"watch": {40, func() []*pb.Event { return sure(watch.Recv()).GetEvents() }},
	} {
		for got := 0; got < c.want; {
			page := c.next()
			if len(page) == 0 || len(page) > 2 {
				t.Fatalf("%s: a page has %d events", name, len(page))
			}
			for _, e := range page {
				if want := fmt.Sprintf("%04d", got%100); e.GetStory() != want {
					t.Fatalf("%s: got %s, want %s", name, e.GetStory(), want)
				}
				got++
			}
		}
	}
}

func TestABlockThatFindsNoMemoryMovesNoMarks(t *testing.T) {
	n, memory := nodeWithMemory(t, 1024*mib)
	sure(n.EventClient.AppendEvents(t.Context(), longStories(1000)))
	calls := []*contextCall{{Session: "digest", Digest: true}, {Session: "snapshot", Start: pb.Start_START_SNAPSHOT}}
	hog := memory.Open(&budget.Caller{})
	hog.Add(900 * mib)
	for _, call := range calls {
		wantRetry(t, call.GetSession(), failure(n.SessionClient.AssemblePromptContext(t.Context(), call)), fault.NoMemory)
	}
	hog.Add(124*mib - 512<<10)
	calls = append(calls, &contextCall{Session: "page", MaxBytes: 256 << 10})
	wantRetry(t, "a page", failure(n.SessionClient.AssemblePromptContext(t.Context(), calls[2])), fault.NoMemory)
	hog.Close()
	for _, call := range calls {
		told := sure(n.SessionClient.AssemblePromptContext(t.Context(), call))
		if all := len(told.GetEvents()) + int(told.GetOmitted()+told.GetRemaining()); all != 1000 {
			t.Errorf("afterwards the %s accounts for %d events", call.GetSession(), all)
		}
	}
}

func TestAThousandSessionsWithLongScopesFitADefaultClient(t *testing.T) {
	n, _ := nodeWithMemory(t, 1024*mib)
	var stories []string
	for i := range 17 {
		stories = append(stories, fmt.Sprintf("%03d", i)+strings.Repeat("x", 236))
	}
	settings := &pb.SessionSettings{Scope: "all; story:" + strings.Join(stories, ",")}
	var updates errgroup.Group
	updates.SetLimit(32)
	for i := range 1000 {
		updates.Go(func() error {
			return failure(n.SessionClient.UpdateSession(t.Context(), &pb.UpdateSessionRequest{Session: fmt.Sprintf("%0200d", i), Settings: settings}))
		})
	}
	wantCode(t, updates.Wait(), codes.OK, "")
	seen := map[string]bool{}
	for req := (&pb.ListSessionsRequest{PageSize: 1000}); len(seen) == 0 || req.GetPageToken() != ""; {
		page := sure(n.SessionClient.ListSessions(t.Context(), req))
		for _, s := range page.GetSessions() {
			seen[s.GetId()] = true
		}
		req.PageToken = page.GetNextPageToken()
	}
	if len(seen) != 1000 {
		t.Errorf("%d sessions were listed", len(seen))
	}
}

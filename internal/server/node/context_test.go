package node_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestASessionIsToldOfEachEventOnce(t *testing.T) {
	n := single(t)
	told(t, n, &ask{Session: "s"})
	at := timestamppb.New(time.Date(2026, 3, 2, 9, 14, 7, 0, time.UTC))
	appendTo(t, n,
		&pb.Event{Story: "42_login", FromStage: "backlog", ToStage: "coding", Label: "DepsMet", Time: at},
		&pb.Event{Story: "43_search", FromStage: "coding", ToStage: "qa", Label: "GatesPassed", Time: at})
	want := `<system-reminder>
2026-03-02T09:14:07Z alpha 42_login: backlog -> coding (DepsMet)
2026-03-02T09:14:07Z alpha 43_search: coding -> qa (GatesPassed)
</system-reminder>
`
	if got := told(t, n, &ask{Session: "s"}, "42_login", "43_search"); got.GetText() != want || got.GetMayRepeat() {
		t.Errorf("got %v", got)
	}
	told(t, n, &ask{Session: "s"})

	n.Log("44")
	told(t, n, &ask{Session: "s"}, "44")
	told(t, n, &ask{Session: "!room:example.org"}, "42_login", "43_search", "44")
}

func TestPagesCountWhatRemainsAndALongEventNeverBlocks(t *testing.T) {
	n := single(t)
	appendTo(t, n, &pb.Event{Story: "long", Note: strings.Repeat("x", 4096)})
	n.Log("a", "b", "c")
	if got := told(t, n, &ask{Session: "s", MaxBytes: 200}, "long"); len(got.GetText()) > 200 || !strings.Contains(got.GetText(), "[cut]") || got.GetRemaining() != 3 {
		t.Errorf("got %v", got)
	}
	if got := told(t, n, &ask{Session: "s", MaxEvents: 2}, "a", "b"); got.GetRemaining() != 1 {
		t.Errorf("%d remain", got.GetRemaining())
	}
}

func TestARetryGetsTheSameReplyEvenAfterARestart(t *testing.T) {
	n := single(t)
	var replies []*reply
	for i := range 9 {
		n.Log("old", "s", "s")
		replies = append(replies, told(t, n, &ask{Session: "s", RequestId: fmt.Sprint(i), Digest: true, MaxEvents: 2}, "old", "s"))
	}
	n.Stop()
	n.Start()
	n.Log("new")
	for i, first := range replies[1:] {
		if again := told(t, n, &ask{Session: "s", RequestId: fmt.Sprint(i + 1)}, "old", "s"); !proto.Equal(again, first) {
			t.Errorf("got %v, then %v", first, again)
		}
	}
	told(t, n, &ask{Session: "s", RequestId: "0"}, "new") // only the last 8 are kept
}

func TestACursorIsAnsweredAloneAndMergedIntoTheMarks(t *testing.T) {
	n := single(t)
	n.Log("a")
	first := told(t, n, &ask{Session: "s", Cursor: "start"}, "a")
	n.Log("b")
	told(t, n, &ask{Session: "s", Cursor: first.GetCursor()}, "b") // and this reply is lost
	second := told(t, n, &ask{Session: "s", Cursor: first.GetCursor()}, "b")
	told(t, n, &ask{Session: "s", Cursor: second.GetCursor()})
	told(t, n, &ask{Session: "s"})
}

func TestAPeekAdvancesNothingUntilItIsCommitted(t *testing.T) {
	n := single(t)
	n.Log("a")
	told(t, n, &ask{Session: "s", Peek: true}, "a")
	peek := told(t, n, &ask{Session: "s", Peek: true}, "a")
	n.Log("b")
	for range 2 {
		must(n.SessionClient.Commit(t.Context(), &pb.CommitRequest{Session: "s", Cursor: peek.GetCursor()}))(t)
	}
	got := must(n.SessionClient.GetSession(t.Context(), &pb.GetSessionRequest{Session: "s"}))(t).GetSession()
	if got.GetWaiting() != 1 || !slices.Equal(got.GetLastToldLines(), peek.GetLines()) {
		t.Errorf("got %v", got)
	}
	told(t, n, &ask{Session: "s"}, "b")
}

func TestANewSessionStartsNowOrWithASnapshot(t *testing.T) {
	n := single(t)
	appendTo(t, n, &pb.Event{Story: "a", ToStage: "coding"}, &pb.Event{Story: "b", ToStage: "qa"}, &pb.Event{Story: "a", ToStage: "done"})
	told(t, n, &ask{Session: "now", Start: pb.Start_START_NOW})
	told(t, n, &ask{Session: "peeks", Start: pb.Start_START_NOW, Peek: true})
	if got := told(t, n, &ask{Session: "snapshot", Start: pb.Start_START_SNAPSHOT}, "b", "a"); got.GetEvents()[1].GetToStage() != "done" {
		t.Errorf("got %v", got)
	}
	// Story "a" moved last, but it is finished, so "b" gets the room.
	if got := told(t, n, &ask{Session: "short", Start: pb.Start_START_SNAPSHOT, MaxEvents: 1}, "b"); got.GetLines()[1] != "(1 older story left out)" {
		t.Errorf("got %v", got)
	}
	n.Log("c")
	for _, session := range []string{"now", "peeks", "snapshot", "short"} {
		told(t, n, &ask{Session: session, Start: pb.Start_START_NOW}, "c") // it has started already
	}
}

func TestFiltersDropEventsForGoodAndASessionIsNotToldItsOwn(t *testing.T) {
	n := single(t)
	appendTo(t, n,
		&pb.Event{Project: "web", Story: "pr-1", Label: "Merged"}, &pb.Event{Project: "web", Story: "pr-2", Label: "Merged", Session: "s"},
		&pb.Event{Project: "api", Story: "pr-3", Label: "Merged"}, &pb.Event{Project: "web", Story: "bug-4", Label: "Merged"},
		&pb.Event{Project: "web", Story: "pr-5", Label: "Opened", Session: "echo"})
	configure(t, n, "s", &pb.SessionSettings{Scope: "all; project:web; story:pr-*; label:Merged"})
	told(t, n, &ask{Session: "s"}, "pr-1")
	must(n.SessionClient.UpdateSession(t.Context(), &pb.UpdateSessionRequest{Session: "s", UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"scope"}}}))(t)
	told(t, n, &ask{Session: "s"})
	n.Log("unfiltered")
	told(t, n, &ask{Session: "s"}, "unfiltered")

	configure(t, n, "echo", &pb.SessionSettings{IncludeOwnEvents: true})
	told(t, n, &ask{Session: "echo", Scope: "label:Opened"}, "pr-5")
}

func TestACallWaitsForNewsThatIsForIt(t *testing.T) {
	n := single(t)
	told(t, n, &ask{Session: "s", Wait: durationpb.New(time.Millisecond)})
	requests := []*ask{{Session: "plain"}, {Session: "peek", Peek: true}, {Session: "cursor", Cursor: "start"}}
	replies := make(chan *reply)
	for _, req := range requests {
		req.Scope, req.Wait = "story:wanted", durationpb.New(time.Minute)
		go func() {
			resp, _ := n.SessionClient.AssemblePromptContext(t.Context(), req)
			replies <- resp
		}()
	}
	for range 20 {
		n.Log("other")
	}
	n.Log("wanted")
	for range requests {
		if got := storiesOf((<-replies).GetEvents()); !slices.Equal(got, []string{"wanted"}) {
			t.Errorf("got %q", got)
		}
	}
}

func TestDeletingASessionVoidsItsCursorsAndFreesItsID(t *testing.T) {
	n := single(t)
	n.Log("a")
	configure(t, n, "s", &pb.SessionSettings{Persona: "qa"})
	old := told(t, n, &ask{Session: "s", RequestId: "r"}, "a")
	must(n.SessionClient.DeleteSession(t.Context(), &pb.DeleteSessionRequest{Session: "s"}))(t)

	_, err := n.SessionClient.GetSession(t.Context(), &pb.GetSessionRequest{Session: "s"})
	refused(t, err, codes.NotFound, `no session "s"`)
	_, err = n.SessionClient.AssemblePromptContext(t.Context(), &ask{Session: "s", Cursor: old.GetCursor()})
	refused(t, err, codes.InvalidArgument, "cursor: is from before the session was deleted")
	n.Log("b")
	told(t, n, &ask{Session: "s", RequestId: "r"}, "a", "b")
	if got := configure(t, n, "s", nil).GetSession(); got.GetGeneration() != 1 || got.GetSettings().GetPersona() != "" {
		t.Errorf("got %v", got)
	}
}

func TestListsPageThroughEverythingOnce(t *testing.T) {
	n := single(t)
	names := []string{"a", "a\x00", "a/b", "b", "語"}
	n.Log(names...)
	for _, name := range names {
		configure(t, n, name, nil)
	}
	for list, page := range map[string]func(token string) ([]string, string){
		"events": func(token string) ([]string, string) {
			resp := must(n.EventClient.ListEvents(t.Context(), &pb.ListEventsRequest{PageSize: 2, PageToken: token}))(t)
			return storiesOf(resp.GetEvents()), resp.GetNextPageToken()
		},
		"stories": func(token string) ([]string, string) {
			resp := must(n.EventClient.ListStories(t.Context(), &pb.ListStoriesRequest{PageSize: 2, PageToken: token}))(t)
			return storiesOf(resp.GetStories()), resp.GetNextPageToken()
		},
		"sessions": func(token string) (ids []string, _ string) {
			resp := must(n.SessionClient.ListSessions(t.Context(), &pb.ListSessionsRequest{PageSize: 2, PageToken: token}))(t)
			for _, s := range resp.GetSessions() {
				ids = append(ids, s.GetId())
			}
			return ids, resp.GetNextPageToken()
		},
	} {
		got, token := page("")
		for pages := 1; token != "" && pages < 3; pages++ {
			var more []string
			more, token = page(token)
			got = append(got, more...)
		}
		if !slices.Equal(got, names) || token != "" {
			t.Errorf("%s: got %q, and then the token %q", list, got, token)
		}
	}
}

func TestAPeekWithAStartingPointLeavesAStartedSessionsBacklog(t *testing.T) {
	n := single(t)
	told(t, n, &ask{Session: "s"})
	n.Log("waiting")
	told(t, n, &ask{Session: "s", Peek: true, Cursor: "start", Start: pb.Start_START_NOW})
	told(t, n, &ask{Session: "s", Peek: true, Cursor: "start", Start: pb.Start_START_SNAPSHOT, Scope: "story:other"})
	told(t, n, &ask{Session: "s"}, "waiting")
}

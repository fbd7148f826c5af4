package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/internal/server/access"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// What a release stored opens, whole, in every later one. testdata/write-data-dir wrote these directories.
func TestADataDirectoryOfEachFormatOpensWhole(t *testing.T) {
	for _, format := range []string{"format-1"} {
		t.Run(format, func(t *testing.T) { opensWhole(t, filepath.Join("testdata", format)) })
	}
}

func opensWhole(t *testing.T, fixture string) {
	fs, ctx := vfs.NewMem(), t.Context()
	if !must(vfs.Clone(vfs.Default, fs, filepath.Join(fixture, "data"), "/data"))(t) {
		t.Fatal("it is missing")
	}
	e := openEngine(t, fs, "alpha")
	defer e.Close()
	file := func(name string) string { return string(must(os.ReadFile(filepath.Join(fixture, name)))(t)) }
	same := func(what string, got []string, want ...string) {
		t.Helper()
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", what, got, want)
		}
	}
	spell := func(events []*pb.Event) (lines []string) {
		for _, e := range events {
			lines = append(lines, strings.Join([]string{
				e.GetTime().AsTime().Format(time.RFC3339), e.GetSled(), fmt.Sprint(e.GetSeq()), e.GetProject(), e.GetStory(),
				e.GetFromStage(), e.GetToStage(), e.GetLabel(), e.GetNote(), e.GetIdempotencyKey(),
			}, "|"))
		}
		return lines
	}

	var members []string
	for _, m := range e.Roster.View().Members {
		members = append(members, fmt.Sprint(m.Name, " ", m.Active()))
	}
	same("roster", members, "alpha true", "beta true", "gone false")
	if tokens := access.List(e.Roster.View()); len(tokens) != 1 || tokens[0].GetName() != "operator" {
		t.Errorf("tokens: %v", tokens)
	}

	setup, started := "2026-03-01T08:00:00Z|gone|1||1_setup||done|Merged||", "2026-03-02T09:14:07Z|alpha|1|web|42_login|backlog|coding|DepsMet|first try|k1"
	search, merged := "2026-03-02T10:00:00Z|beta|1||43_search|coding|qa|GatesPassed||", "2026-03-03T12:00:00Z|alpha|2|web|42_login|coding|done|Merged||"
	same("events", spell(must(e.Events.List(ctx, &pb.ListEventsRequest{}))(t).GetEvents()), setup, started, search, merged)
	same("stories", spell(must(e.Events.Stories(t.Context(), &pb.ListStoriesRequest{}))(t).GetStories()), setup, search, merged)
	again := &pb.Event{Project: "web", Story: "42_login", FromStage: "backlog", ToStage: "coding", Label: "DepsMet", IdempotencyKey: "k1"}
	if got := must(e.Events.Append(ctx, &pb.AppendEventsRequest{Events: []*pb.Event{again}}))(t); !got.GetResults()[0].GetDuplicate() {
		t.Errorf("an idempotency key is forgotten: %v", got)
	}

	var sessions []string
	for _, s := range must(e.Sessions.List(ctx, &pb.ListSessionsRequest{}))(t).GetSessions() {
		sessions = append(sessions, fmt.Sprint(s.GetId(), "|", s.GetSettings().GetPersona(), "|", s.GetSettings().GetScope(), "|", s.GetHome()))
	}
	same("sessions", sessions, "chat|reviewer|sleds:beta|alpha", "planner||sleds:alpha,beta|alpha")
	same("receipt", []string{must(e.Sessions.Context(ctx, &ask{Session: "planner", RequestId: "r1"}))(t).GetText()}, file("receipt.txt"))
	same("marks", spell(must(e.Sessions.Context(ctx, &ask{Session: "planner"}))(t).GetEvents()), merged)
	same("cursor", spell(must(e.Sessions.Context(ctx, &ask{Session: "planner", Cursor: file("cursor.txt")}))(t).GetEvents()), merged)
	if got := must(e.Sessions.Update(ctx, &pb.UpdateSessionRequest{Session: "deleted"}))(t); got.GetSession().GetGeneration() != 1 {
		t.Errorf("a deletion is forgotten: %v", got)
	}

	messages := fmt.Sprint(must(e.Conversations.List(ctx, &pb.ListMessagesRequest{Session: "chat"}))(t))
	for _, text := range []string{"Question 1: 1 2 3", "Answer 3.", "Is the search ready?", "43_search"} {
		if !strings.Contains(messages, text) {
			t.Errorf("the transcript lacks %q", text)
		}
	}
	if got := must(e.Conversations.ListUsage(ctx, &pb.ListUsageRequest{Session: "chat"}))(t).GetEntries(); len(got) != 2 {
		t.Errorf("want a compaction and a report, got %v", got)
	}
	built := must(e.Conversations.Build(ctx, &pb.BuildPromptRequest{Session: "chat", Format: "openai-chat", Model: "gpt-5"}))(t)
	same("prompt", []string{built.GetBody() + "\n"}, file("prompt.json"))
}

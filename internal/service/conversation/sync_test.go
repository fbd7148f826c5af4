package conversation_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func history(messages ...string) *pb.SyncMessagesRequest {
	return &pb.SyncMessagesRequest{Session: id, Format: client.OpenAIChat, Messages: strings.Join(messages, "\n")}
}

// syncAndBuild syncs a history, and returns the request that is built in the same call.
func syncAndBuild(t *testing.T, n *nodetest.Node, build *pb.BuildPromptRequest, messages ...string) string {
	t.Helper()
	req := history(messages...)
	req.Build = build
	return must(pb.NewHistoryServiceClient(n.Conn).SyncMessages(t.Context(), req))(t).GetPrompt().GetBody()
}

// holdsOnce checks that a request has each of some words once, and none of some others.
func holdsOnce(t *testing.T, body, once, never string) {
	t.Helper()
	for want, words := range []string{never, once} {
		for word := range strings.FieldsSeq(words) {
			if got := strings.Count(body, word); got != want {
				t.Errorf("%s is there %d times, want %d: %s", word, got, want, body)
			}
		}
	}
}

var q1, a1, q2, a2, q3 = say("user", "ask_1"), say("assistant", "reply_1"), say("user", "ask_2"), say("assistant", "reply_2"), say("user", "ask_3")

func TestEventsOfARewoundTailAreToldAgainOnAnyNode(t *testing.T) {
	c, alpha, beta := pair(t)
	alpha.Log("first_news")
	syncAndBuild(t, alpha, request(), q1)
	alpha.Log("second_news")
	holdsOnce(t, syncAndBuild(t, alpha, request(), q1, a1, q2), "first_news second_news", "")
	if slices.Contains(alpha.Roster.View().FeaturesInUse, feature.Rewind) {
		t.Error("a sync that only adds used the feature")
	}
	c.Converge()
	for range 2 { // the second is a retry
		holdsOnce(t, syncAndBuild(t, beta, request(), q1, a1, q3), "first_news second_news ask_3", "ask_2")
	}
	c.Converge()
	alpha.Log("third_news")
	holdsOnce(t, syncAndBuild(t, alpha, request(), q1, a1, q3, a2, q2), "first_news second_news third_news ask_2", "")
	holdsOnce(t, syncAndBuild(t, alpha, request(), q2), "first_news second_news third_news ask_2", "ask_1")

	messages, _ := on(t, alpha).list("")
	var standing []string
	for _, m := range messages {
		if !m.GetRewound() {
			standing = append(standing, m.GetProvenance())
		}
	}
	if !slices.Equal(standing, []string{"user", "reminder"}) || !strings.Contains(messages[0].GetJson(), "ask_1") {
		t.Errorf("%v stand, of %v", standing, messages)
	}
}

func TestARewindIsToldItsEventsEvenIfAnotherCallReadsInBetween(t *testing.T) {
	alpha := nodetest.New(t, "alpha").Node("alpha")
	read := func() {
		must(alpha.SessionClient.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: id}))(t)
	}
	alpha.Log("read_before")
	read()
	alpha.Log("in_the_tail")
	holdsOnce(t, syncAndBuild(t, alpha, request(), q1), "in_the_tail", "read_before")
	must(pb.NewHistoryServiceClient(alpha.Conn).SyncMessages(t.Context(), history(q2)))(t)
	alpha.Log("later")
	read()
	holdsOnce(t, on(t, alpha).build().GetBody(), "in_the_tail ask_2", "read_before ask_1")
}

func TestARewindToTheStartRepeatsTheSnapshotAndSkipsNoLaterEvent(t *testing.T) {
	alpha := nodetest.New(t, "alpha").Node("alpha")
	snapshot := request(func(r *pb.BuildPromptRequest) { r.Start = pb.Start_START_SNAPSHOT })
	move := func(stages ...string) {
		for _, stage := range stages {
			must(alpha.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "one", ToStage: stage}}}))(t)
		}
	}
	move("stage_0", "stage_1")
	holdsOnce(t, syncAndBuild(t, alpha, snapshot, q1), "stage_1", "stage_0 handled")
	move("stage_2")
	syncAndBuild(t, alpha, snapshot, q1, a1, q2)
	move("stage_3", "stage_4")
	for _, first := range []string{q3, q2, q3} {
		holdsOnce(t, syncAndBuild(t, alpha, snapshot, first), "stage_1 stage_2 stage_3 stage_4 handled", "stage_0")
	}
	move("stage_5")
	holdsOnce(t, syncAndBuild(t, alpha, snapshot, q3, a1, q1), "stage_1 stage_4 stage_5 handled", "")
}

func TestALoopThatRewindsAtEveryTurnStillGetsTheNewestEvents(t *testing.T) {
	for name, kept := range map[string][]string{"to the start": nil, "to its task": {q1, a1}} {
		t.Run(name, func(t *testing.T) {
			alpha := nodetest.New(t, "alpha").Node("alpha")
			syncAndBuild(t, alpha, request(), q1)
			for turn := range 8 {
				alpha.Log(slices.Repeat([]string{"busy"}, 60)...)
				newest := fmt.Sprint("newest_", turn)
				alpha.Log(newest)
				holdsOnce(t, syncAndBuild(t, alpha, request(), append(kept, say("user", fmt.Sprint("turn ", turn)))...), newest, "")
			}
		})
	}
}

func TestAPreviewedSyncStoresNothing(t *testing.T) {
	alpha := nodetest.New(t, "alpha").Node("alpha")
	alpha.Log("old_news")
	before := syncAndBuild(t, alpha, request(), q1)
	alpha.Log("new_news")
	side := request(preview, func(r *pb.BuildPromptRequest) { r.SkipEvents = true })
	holdsOnce(t, syncAndBuild(t, alpha, side, q1, a1, q2), "old_news ask_2", "new_news")
	holdsOnce(t, syncAndBuild(t, alpha, side, q3), "ask_3", "ask_1 old_news new_news")
	if after := on(t, alpha).build(func(r *pb.BuildPromptRequest) { r.SkipEvents = true }).GetBody(); after != before {
		t.Errorf("the request changed from %s to %s", before, after)
	}
	if slices.Contains(alpha.Roster.View().FeaturesInUse, feature.Rewind) {
		t.Error("a preview used the feature")
	}
}

func TestASyncWhoseBuildFailsChangesNothing(t *testing.T) {
	alpha := nodetest.New(t, "alpha").Node("alpha")
	syncAndBuild(t, alpha, request(), q1, a1, q2)
	stub := pb.NewHistoryServiceClient(alpha.Conn)
	req := history(say("system", strings.Repeat("rule ", 5000)), q3)
	req.Build = request(window(2000))
	_, err := stub.SyncMessages(t.Context(), req)
	refused(t, err, codes.FailedPrecondition, "does not fit")
	_, err = stub.SyncMessages(t.Context(), history(q1, say("robot", "beep")))
	refused(t, err, codes.InvalidArgument, `messages[1]`)
	holdsOnce(t, on(t, alpha).build().GetBody(), "ask_1 ask_2", "ask_3")
}

func TestAHandleAppendsAfterItsSync(t *testing.T) {
	alpha := nodetest.New(t, "alpha").Node("alpha")
	conversation := connect(t, alpha).Conversation(id)
	must(conversation.Append(t.Context(), chat(q1, a1, q2)))(t)
	must(conversation.Sync(t.Context(), history(q1)))(t)
	must(conversation.Append(t.Context(), chat(a2, q3)))(t)
	holdsOnce(t, must(conversation.Build(t.Context(), request()))(t).GetBody(), "ask_1 reply_2 ask_3", "reply_1 ask_2")
	_, err := conversation.Sync(t.Context(), history("caf\xe9"))
	refused(t, err, codes.InvalidArgument, "not valid UTF-8")
}

func TestAppendSaysWhenAnotherCallWasMeant(t *testing.T) {
	a := on(t, nodetest.New(t, "alpha").Node("alpha"))
	system := say("system", "be brief")
	for i, c := range []struct {
		messages []string
		want     string
	}{
		{[]string{system, q1}, ""},
		{[]string{a1, q2}, ""},
		{[]string{q1}, ""},
		{[]string{system, q1, a1, q2}, "messages sync"},
		{[]string{`{"messages":[` + q1 + `]}`}, "messages sync"},
		{[]string{work(2000)}, "sledctl compact"},
	} {
		if got := strings.Join(a.add(c.messages...).GetNotes(), ""); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("append %d has the note %q; want %q", i, got, c.want)
		}
	}
	must(a.Compact(t.Context(), &pb.CompactRequest{Session: id}))(t)
	if notes := a.add(q2).GetNotes(); len(notes) > 0 {
		t.Errorf("after a compaction: %q", notes)
	}
}

// BenchmarkSync is one turn of a loop that syncs a history of about 50,000 tokens and builds its request.
func BenchmarkSync(b *testing.B) {
	for _, how := range []string{"adds", "rewinds"} {
		b.Run(how, func(b *testing.B) {
			stub := pb.NewHistoryServiceClient(nodetest.New(b, "alpha").Node("alpha").Conn)
			messages := q1 + work(400)
			for turn := 0; b.Loop(); turn++ {
				last := say("user", fmt.Sprint("turn ", turn))
				req := history(messages, last)
				req.Build = request(window(1_000_000))
				must(stub.SyncMessages(b.Context(), req))(b)
				if how == "adds" {
					messages += last
				}
			}
		})
	}
}

package api_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type contextRequest = pb.AssemblePromptContextRequest

func TestALimitedTokenReadsAndLogsOnlyItsSleds(t *testing.T) {
	alpha, beta := clusterWithSecret(t)
	mint(beta, adminRole)
	ctx := as(t, mint(beta, writeRole, "Alpha"))

	for _, scope := range []string{"", "all", "story:*", "sleds:alpha"} {
		events := sure(beta.EventClient.ListEvents(ctx, &pb.ListEventsRequest{Scope: scope})).GetEvents()
		if len(events) != 1 || events[0].GetSled() != "alpha" {
			t.Errorf("the scope %q has %v", scope, events)
		}
	}
	if events := sure(beta.EventClient.ListEvents(ctx, &pb.ListEventsRequest{Scope: "label:Other"})).GetEvents(); len(events) > 0 {
		t.Errorf("the filter was lost: %v", events)
	}
	const refusal = `limited to sleds:alpha, and the scope names "beta"`
	wantCode(t, failure(beta.EventClient.ListStories(ctx, &pb.ListStoriesRequest{Scope: "sleds:alpha,BETA"})), codes.PermissionDenied, refusal)
	wantCode(t, failure(sure(beta.EventClient.WatchEvents(ctx, &pb.WatchEventsRequest{Scope: "sleds:beta"})).Recv()), codes.PermissionDenied, refusal)
	wantCode(t, failure(beta.SessionClient.AssemblePromptContext(ctx, &contextRequest{Session: "s", Scope: "sleds:beta"})), codes.PermissionDenied, refusal)

	fromNow := sure(sure(beta.EventClient.WatchEvents(ctx, &pb.WatchEventsRequest{Tail: new(uint32)})).Recv())
	if marks := sure(cursor.Parse(fromNow.GetCursor())).Marks; len(marks) != 1 || marks["alpha"] == nil {
		t.Errorf("the cursor tells of %v", marks)
	}
	if sleds := sure(beta.ClusterClient.ListSleds(ctx, &pb.ListSledsRequest{})).GetSleds(); len(sleds) != 1 || sleds[0].GetName() != "alpha" {
		t.Errorf("it sees the sleds %v", sleds)
	}

	events := []*pb.Event{{Story: "mine"}}
	stream := sure(beta.EventClient.StreamAppendEvents(ctx))
	wantCode(t, stream.Send(&pb.StreamAppendEventsRequest{Calls: []*pb.AppendEventsRequest{{Events: events}, {Events: events, Sled: "alpha"}}}), codes.OK, "")
	if got := sure(stream.Recv()).GetOutcomes(); got[0].GetError().GetCode() != int32(codes.PermissionDenied) || got[1].GetResponse().GetSled() != "alpha" {
		t.Errorf("the outcomes are %v", got)
	}
	wantCode(t, failure(beta.EventClient.AppendEvents(ctx, &pb.AppendEventsRequest{Events: events})), codes.PermissionDenied, `the log of "beta"`)
	if logged := sure(alpha.Events.List(t.Context(), &pb.ListEventsRequest{Scope: "story:mine"})).GetEvents(); len(logged) != 1 {
		t.Errorf("logged: %v", logged)
	}
}

func TestALimitedTokenSeesAndChangesOnlyTheWorkOfItsSleds(t *testing.T) {
	alpha, beta := clusterWithSecret(t)
	ctx, idle := t.Context(), pb.AgentState_AGENT_STATE_IDLE
	sure(beta.Work.Report(ctx, &pb.ReportPresenceRequest{Session: "theirs", State: idle}))
	sure(alpha.Work.Report(ctx, &pb.ReportPresenceRequest{Session: "mine", State: idle}))
	sure(beta.Work.Claim(ctx, &pb.CreateClaimRequest{Session: "theirs", Story: secretStory}))
	sure(beta.Work.Send(ctx, &pb.SendMailRequest{Session: "theirs", To: "mine", Text: secretStory}))
	nodetest.Eventually(t, "alpha has beta's mail, agent and claim", func() bool {
		return len(sure(alpha.Work.ListMail(ctx, &pb.ListMailRequest{})).GetMail()) == 1 && alpha.Agents.NameOf("theirs") != "" &&
			len(sure(alpha.Work.ListClaims(ctx, &pb.ListClaimsRequest{})).GetClaims()) == 1
	})
	mint(alpha, adminRole)
	ctx = as(t, mint(alpha, writeRole, "alpha"))
	work := pb.NewWorkServiceClient(alpha.Conn)

	seen := fmt.Sprint(sure(work.ListAgents(ctx, &pb.ListAgentsRequest{})), sure(work.ListClaims(ctx, &pb.ListClaimsRequest{})),
		sure(work.ListMail(ctx, &pb.ListMailRequest{})), sure(alpha.SessionClient.AssemblePromptContext(ctx, &contextRequest{Session: "mine"})))
	if strings.Contains(seen, "theirs") || strings.Contains(seen, secretStory) || !strings.Contains(seen, "mine") {
		t.Errorf("it sees %s", seen)
	}
	wantCode(t, failure(work.ReleaseClaims(ctx, &pb.ReleaseClaimsRequest{Session: "theirs"})), codes.PermissionDenied, "an agent on another")
	wantCode(t, failure(work.ReleaseClaims(ctx, &pb.ReleaseClaimsRequest{Story: secretStory, Force: true})), codes.AlreadyExists, "holds")
	wantCode(t, failure(work.CreateClaim(ctx, &pb.CreateClaimRequest{Session: "mine", Story: secretStory})), codes.AlreadyExists, "holds")
	sure(work.CreateClaim(ctx, &pb.CreateClaimRequest{Session: "mine", Story: "alphas-story"}))
}

func TestALimitedTokenUsesOnlySessionsThatStayWithinItsSleds(t *testing.T) {
	n, _ := clusterWithSecret(t)
	admin, ctx, sessions := as(t, mint(n, adminRole)), as(t, mint(n, writeRole, "alpha")), n.SessionClient
	scoped := func(id, scope string) *pb.UpdateSessionRequest {
		return &pb.UpdateSessionRequest{Session: id, Settings: &pb.SessionSettings{Scope: scope}, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"scope"}}}
	}
	sure(sessions.UpdateSession(admin, scoped("prepared", "sleds:alpha")))
	sure(sessions.UpdateSession(admin, scoped("unread", "all")))
	sure(sessions.UpdateSession(admin, scoped("told", "sleds:alpha"))) // too late: it has read beta

	for id, req := range map[string]*contextRequest{
		"plain": {}, "prepared": {}, "cursor": {Cursor: "start"}, "digest": {Digest: true}, "wide": {Scope: "all"},
		"snapshot": {Start: pb.Start_START_SNAPSHOT}, "now": {Start: pb.Start_START_NOW},
	} {
		req.Session = id
		text := sure(sessions.AssemblePromptContext(ctx, req)).GetText()
		if strings.Contains(text, secretStory) || strings.Contains(text, "alphas-story") == (id == "now") {
			t.Errorf("%s: %s", id, text)
		}
		// An operator's call does not take the session out of the token's reach.
		sure(sessions.AssemblePromptContext(admin, &contextRequest{Session: id}))
		if scope := sure(sessions.GetSession(ctx, &pb.GetSessionRequest{Session: id})).GetSession().GetSettings().GetScope(); scope != "sleds:alpha" {
			t.Errorf("%s has the scope %s", id, scope)
		}
	}
	if listed := sure(sessions.ListSessions(ctx, &pb.ListSessionsRequest{})).GetSessions(); len(listed) != 7 {
		t.Errorf("it lists %v", listed)
	}
	if got := sure(sessions.UpdateSession(ctx, scoped("plain", "label:X"))).GetSession().GetSettings().GetScope(); got != "sleds:alpha; label:X" {
		t.Errorf("the scope became %s", got)
	}
	wantCode(t, failure(sessions.UpdateSession(ctx, scoped("plain", "sleds:beta"))), codes.PermissionDenied, `names "beta"`)

	// Committing another's peek would put its lines in last_told_lines.
	peek := sure(sessions.AssemblePromptContext(admin, &contextRequest{Session: "digest", Scope: "all", Peek: true}))
	wantCode(t, failure(sessions.Commit(ctx, &pb.CommitRequest{Session: "digest", Cursor: peek.GetCursor()})), codes.PermissionDenied, "the cursor")
	sure(sessions.Commit(admin, &pb.CommitRequest{Session: "digest", Cursor: peek.GetCursor()}))
	for _, id := range []string{"told", "unread", "digest"} {
		wantCode(t, failure(sessions.GetSession(ctx, &pb.GetSessionRequest{Session: id})), codes.PermissionDenied, "another session id")
		wantCode(t, failure(sessions.AssemblePromptContext(ctx, &contextRequest{Session: id, RequestId: "r"})), codes.PermissionDenied, "another session id")
	}
}

func TestATranscriptThatArrivesBeforeItsMarksIsStillWithheld(t *testing.T) {
	n, beta := clusterWithSecret(t)
	beta.Stop()
	mint(n, adminRole)
	ctx, prompts := as(t, mint(n, writeRole, "alpha")), pb.NewPromptServiceClient(n.Conn)
	x := sure(n.Store.Lock(t.Context(), entity.SessionKey("told")))
	x.Marks, x.Doc = nil, sure(x.Doc.Set(map[string][]byte{"scope": []byte("sleds:alpha")}))
	wantCode(t, x.Commit(), codes.OK, "")
	x.Unlock()
	wantCode(t, failure(prompts.ListMessages(ctx, &pb.ListMessagesRequest{Session: "told"})), codes.PermissionDenied, "has read others")
	wantCode(t, failure(prompts.BuildPrompt(ctx, &pb.BuildPromptRequest{Session: "told", Format: "openai-chat", Model: "gpt-4o"})), codes.PermissionDenied, "has read others")
	history := pb.NewHistoryServiceClient(n.Conn)
	wantCode(t, failure(history.SearchMessages(ctx, &pb.SearchMessagesRequest{Session: "told", Query: "reminder"})), codes.PermissionDenied, "has read others")
	wantCode(t, failure(history.Recall(ctx, &pb.RecallRequest{Session: "told", Arguments: `{"query":"reminder"}`})), codes.PermissionDenied, "has read others")
}

func TestALimitedTokenCannotAdvanceASessionThatOnlyItsHomeKnows(t *testing.T) {
	c := nodetest.New(t, "alpha", "beta")
	alpha, beta := c.Node("alpha"), c.Node("beta")
	mint(beta, adminRole)
	ctx := as(t, mint(beta, writeRole, "beta"))
	c.Converge()
	for i := range 20 { // a session is pushed at most every 20 ms, so most of these are news to beta
		id := strings.Repeat("s", i+1)
		sure(alpha.Sessions.Context(t.Context(), &contextRequest{Session: id}))
		if err := failure(beta.SessionClient.AssemblePromptContext(ctx, &contextRequest{Session: id, Strict: true})); err == nil {
			t.Fatalf("it took the session %s", id)
		}
	}
}

package web_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const day = 24 * time.Hour

func work(n *nodetest.Node) pb.WorkServiceClient { return pb.NewWorkServiceClient(n.Conn) }

func moved(story, stage string, age time.Duration) *pb.Event {
	return &pb.Event{Story: story, ToStage: stage, Time: timestamppb.New(time.Now().Add(-age))}
}

// report makes an agent known. Its session is its name with "s-" in front.
func report(t testing.TB, n *nodetest.Node, name string, state pb.AgentState) {
	t.Helper()
	must(work(n).ReportPresence(t.Context(), &pb.ReportPresenceRequest{Session: "s-" + name, Name: name, Tool: "claude", State: state}))(t)
}

func claim(t testing.TB, n *nodetest.Node, req *pb.CreateClaimRequest) {
	t.Helper()
	must(work(n).CreateClaim(t.Context(), req))(t)
}

func mail(t testing.TB, n *nodetest.Node, from, to, text string) {
	t.Helper()
	must(work(n).SendMail(t.Context(), &pb.SendMailRequest{Session: from, To: to, Text: text}))(t)
}

func brief(t testing.TB, n *nodetest.Node, author, story, text string) {
	t.Helper()
	must(work(n).UpdateBrief(t.Context(), &pb.UpdateBriefRequest{Session: author, Story: story, Text: text, Append: true}))(t)
}

func TestStuckStoriesNeedAttentionWhateverTheFilter(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	logEvents(t, n,
		moved("blocked", "Blocked", 2*day), moved("blocked", "", 0), moved("failed", "failed", time.Hour),
		moved("busy", "coding", 3*time.Hour), moved("stale", "coding", 5*time.Hour),
		moved("noted", "coding", 2*day), moved("noted", "", time.Hour),
		moved("waiting", "backlog", 6*day), moved("forgotten", "backlog", 8*day), moved("finished", "Merged", 9*day))
	for _, query := range []string{"", "&scope=story:busy", "&search=nothing", "&stage=coding", "&within=1m"} {
		watch(t, n, "view=fleet"+query).until("[blocked.cards.#.story,idle.cards.#.story]", `[["blocked","failed"],["stale","forgotten"]]`)
	}
	v := watch(t, n, "view=fleet")
	v.until("board.columns.#.stage", `["Blocked","failed","backlog","coding","Merged"]`)
	logEvents(t, n, moved("failed", "coding", 0), moved("stale", "", 0))
	v.until("[blocked.cards.#.story,idle.cards.#.story]", `[["blocked"],["forgotten"]]`)
}

func TestAttentionIsBoundedAndTroubledColumnsAreNeverDropped(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	events := []*pb.Event{moved("only", "failed", 0)}
	for i := range 300 {
		events = append(events, moved(fmt.Sprint(i), fmt.Sprint("stage", i%30), day))
	}
	logEvents(t, n, events...)
	report(t, n, "ana", pb.AgentState_AGENT_STATE_IDLE)
	for range 51 {
		mail(t, n, "me", "ana", "hello")
	}
	watch(t, n, "view=fleet").until("[board.columns.0.stage,idle.count,idle.cards.#,undelivered.items.#,undelivered.more]", `["failed",300,50,50,true]`)
}

func TestContestedAndLapsedClaimsNeedAttention(t *testing.T) {
	cluster := nodetest.New(t, "a", "b")
	a, b := cluster.Node("a"), cluster.Node("b")
	a.Log("both", "brief")
	claim(t, a, &pb.CreateClaimRequest{Session: "ana", Story: "brief", Ttl: durationpb.New(time.Second)})
	v := watch(t, a, "view=fleet")
	v.until("[holders,ended_claims.items.#.state]", `[[],["CLAIM_STATE_LAPSED"]]`)
	cluster.Converge()
	cluster.Cut("b")
	claim(t, a, &pb.CreateClaimRequest{Session: "ana", Story: "both"})
	claim(t, b, &pb.CreateClaimRequest{Session: "bob", Story: "both"})
	cluster.Heal()
	v.until("ended_claims.items.#.[story,session,state]", `[["both","bob","CLAIM_STATE_CONTESTED"],["brief","ana","CLAIM_STATE_LAPSED"]]`)
	v.until("[holders,undelivered.items.#.to]", `[[["both","ana"]],["bob"]]`)
}

func TestTheAgentsPageFollowsPresenceAndMail(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	report(t, n, "ana", pb.AgentState_AGENT_STATE_GONE)
	report(t, n, "bob", pb.AgentState_AGENT_STATE_IDLE)
	report(t, n, "cat", pb.AgentState_AGENT_STATE_WORKING)
	for _, project := range []string{"web", "api", "infra"} {
		claim(t, n, &pb.CreateClaimRequest{Session: "s-cat", Project: project, Story: "1"})
	}
	mail(t, n, "s-cat", "bob", "hello")
	v := watch(t, n, "view=agents")
	v.until("agents.items.#.[name,claims,waiting_mail]", `[["cat",["api/1","infra/1","web/1"],0],["bob",[],1],["ana",[],0]]`)
	v.until("[claims.count,undelivered.items.#.text]", `[3,["hello"]]`)
	must(n.SessionClient.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: "s-bob"}))(t)
	v.until("[undelivered.count,mail.items.#.state,agents.items.1.waiting_mail]", `[0,["told"],0]`)
	if changed := must(v.next())(t); len(changed) > 0 {
		t.Errorf("sent again with nothing new: %s", changed)
	}
}

func TestAStorysPageShowsOnlyThatStory(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	const name, shown = `4*, ;\é`, "[current.to_stage,history.items.#.note,claims.items.#.session,brief.text]"
	open := func(project, story string) *viewer {
		return watch(t, n, url.Values{"view": {"story"}, "project": {project}, "story": {story}}.Encode())
	}
	early := open("", "web/"+name)
	early.until("[story.exists,current,brief,history.count]", "[false,null,null,0]")
	for _, project := range []string{"web", "api"} {
		logEvents(t, n, &pb.Event{Project: project, Story: name, ToStage: "coding", Note: project}, &pb.Event{Project: project, Story: "4" + name})
		claim(t, n, &pb.CreateClaimRequest{Session: "s-" + project, Project: project, Story: name})
		brief(t, n, "ana", project+"/"+name, "for "+project)
		open("", name).until("[story.exists,current,brief,claims.count]", "[false,null,null,0]")
	}
	logEvents(t, n, &pb.Event{Project: "web", Story: name, Note: "a note"}, &pb.Event{Story: name, ToStage: "qa", Note: "none"})
	early.until(shown, `["coding",["web","a note"],["s-web"],"for web\n"]`)
	open("api", name).until(shown, `["coding",["api"],["s-api"],"for api\n"]`)
	open("", name).until(shown, `["qa",["none"],[],""]`)
}

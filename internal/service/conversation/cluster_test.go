package conversation_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func pair(t *testing.T) (c *nodetest.Cluster, alpha, beta *nodetest.Node) {
	t.Helper()
	c = nodetest.New(t, "alpha", "beta")
	return c, c.Node("alpha"), c.Node("beta")
}

// kill stops a node without letting it hand anything over.
func kill(c *nodetest.Cluster, n *nodetest.Node) {
	c.Cut(n.Name)
	n.Stop()
}

func TestAnotherNodeRendersTheSameBytesAndContinuesAfterAKill(t *testing.T) {
	c, alpha, beta := pair(t)
	a, b := on(t, alpha), on(t, beta)
	must(a.UpdatePersona(t.Context(), &pb.UpdatePersonaRequest{Name: "coder", Persona: &pb.Persona{
		Blocks: []*pb.Block{{Name: "z", Text: "RULES"}, {Name: "a", Text: "REPO"}}, StableBlocks: 1, Tools: `[{"name":"f"}]`}}))(t)
	must(alpha.SessionClient.UpdateSession(t.Context(), &pb.UpdateSessionRequest{Session: id, Settings: &pb.SessionSettings{Persona: "coder"}}))(t)
	alpha.Log("1_first")
	a.add(say("user", "the task"), work(80))
	first := a.build(window(8000))
	must(a.ReportUsage(t.Context(), usage(0, 2000)))(t)
	c.Converge()
	kill(c, alpha)

	_, err := b.BuildPrompt(t.Context(), request(func(r *pb.BuildPromptRequest) { r.Strict = true }))
	refused(t, err, codes.Unavailable, "cannot rule out")
	if same := b.build(window(8000)); same.GetBody() != first.GetBody() || !first.GetCompacted() || !same.GetMayDiverge() {
		t.Fatalf("got %v\nwant %v", same, first)
	}
	b.add(work(1))
	beta.Log("2_second")
	if next := b.build(window(8000)); !extends(first, next) || strings.Count(next.GetBody(), "1_first") != 1 || next.GetNewEvents() != 1 {
		t.Errorf("got %v", next)
	}
	warnings := must(b.ReportUsage(t.Context(), usage(0, 2200)))(t).GetWarnings()
	if len(warnings) != 1 || warnings[0].GetCause() != "provider" || !strings.HasPrefix(warnings[0].GetMessage(), "request 2 ") ||
		metric(t, beta, "sledmesh_prompt_cache_warnings_total") != 1 || metric(t, beta, "sledmesh_prompt_cache_wasted_tokens_total") != 2000 {
		t.Errorf("the monitor's state did not move: %v", warnings)
	}
}

func TestClientResendsWhatADeadNodeNeverReplicated(t *testing.T) {
	c, alpha, beta := pair(t)
	conversation := connect(t, alpha, beta).Conversation(id)
	must(conversation.Append(t.Context(), chat(say("user", "one"))))(t)
	c.Converge()
	c.Cut("alpha")
	for _, m := range []string{say("assistant", "two"), say("user", "three")} {
		must(conversation.Append(t.Context(), chat(m)))(t)
	}
	alpha.Stop()
	_, err := on(t, beta).BuildPrompt(t.Context(), request(func(r *pb.BuildPromptRequest) { r.Position = 3 }))
	refused(t, err, codes.FailedPrecondition, "resend from position 1")
	body := must(conversation.Build(t.Context(), request()))(t).GetBody()
	if got := gjson.Get(body, "messages.#.content").Raw; got != `["one","two","three"]` {
		t.Errorf("got %s", got)
	}
}

func TestConcurrentAppendsThroughBothNodesLoseNothing(t *testing.T) {
	c, alpha, beta := pair(t)
	var wg sync.WaitGroup
	for _, n := range []*nodetest.Node{alpha, beta} {
		wg.Go(func() {
			conversation := connect(t, n).Prompts()
			for i := 0; i < 15; {
				req := chat(say("user", fmt.Sprint(n.Name, i)))
				req.Strict, req.IdempotencyKey = true, fmt.Sprint(n.Name, i)
				if _, err := conversation.AppendMessages(t.Context(), req); err == nil {
					i++
				} else if status.Code(err) != codes.Unavailable { // a busy home may answer too late
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	c.Converge()
	if messages, branches := on(t, beta).list(""); len(messages) != 30 || len(branches) != 1 {
		t.Errorf("%d messages on branches %v", len(messages), branches)
	}
}

func TestPartitionBranchesTheTranscriptAndSkipsNoEvent(t *testing.T) {
	c, alpha, beta := pair(t)
	a, b := on(t, alpha), on(t, beta)
	alpha.Log("0_before")
	a.add(say("user", "root"))
	a.build()
	c.Converge()
	c.Cut("beta")
	beta.Log("1_told_on_the_short_branch")
	if !b.add(say("user", "short")).GetMayDiverge() || b.build().GetNewEvents() != 1 {
		t.Error("the node that is not home must say so, and tell of its event")
	}
	a.add(say("user", "long"), work(3))
	c.Heal()
	c.Converge()

	body := b.build().GetBody()
	if strings.Contains(body, `"short"`) || !strings.Contains(body, `"long"`) || strings.Count(body, "1_told") != 1 || strings.Count(body, "0_before") != 1 {
		t.Errorf("want the long branch, with each event once: %s", body)
	}
	_, branches := b.list("")
	if len(branches) != 2 {
		t.Fatalf("branches %v", branches)
	}
	if other, _ := b.list(branches[1]); len(other) != 4 || other[2].GetJson() != say("user", "short") {
		t.Errorf("the other branch: %v", other)
	}
}

func TestConcurrentEditsOfAPersonaBothSurvive(t *testing.T) {
	c, alpha, beta := pair(t)
	set := func(n *nodetest.Node, texts ...string) {
		p := &pb.Persona{StableBlocks: 1}
		for i, text := range texts {
			p.Blocks = append(p.Blocks, &pb.Block{Name: fmt.Sprint(9 - i), Text: text})
		}
		must(on(t, n).UpdatePersona(t.Context(), &pb.UpdatePersonaRequest{Name: "p", Persona: p}))(t)
	}
	set(alpha, "a", "b")
	c.Converge()
	c.Cut("beta")
	set(alpha, "A", "b")
	set(beta, "a", "B", "")
	c.Heal()
	c.Converge()
	want := &pb.Persona{Name: "p", StableBlocks: 1, Blocks: []*pb.Block{{Name: "9", Text: "A"}, {Name: "8", Text: "B"}, {Name: "7"}}}
	if got := must(on(t, alpha).GetPersona(t.Context(), &pb.GetPersonaRequest{Name: "p"}))(t).GetPersona(); !proto.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	must(on(t, beta).DeletePersona(t.Context(), &pb.DeletePersonaRequest{Name: "p"}))(t)
	c.Converge()
	if names := must(on(t, alpha).ListPersonas(t.Context(), &pb.ListPersonasRequest{}))(t).GetNames(); len(names) > 0 {
		t.Errorf("after the deletion: %v", names)
	}
}

// Each transcript runs as six sessions, one for each format and window. Halfway, their node is killed.
func TestRealTranscriptsContinueOnAnotherNode(t *testing.T) {
	dir := harness.Require(t, "SLEDMESH_TESTDATA")
	paths := must(filepath.Glob(filepath.Join(dir, "transcripts", "*.json")))(t)
	if len(paths) != 12 {
		t.Fatalf("found %d transcripts", len(paths))
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			from := client.OpenAIChat
			if strings.Contains(filepath.Base(path), "-pi-") {
				from = client.Anthropic
			}
			replayAcrossAKill(t, from, turnsOf(must(os.ReadFile(path))(t)))
		})
	}
}

// turnsOf splits a request body where its agent sent a request.
func turnsOf(body []byte) (turns []string) {
	messages, pending := gjson.GetBytes(body, "messages").Array(), ""
	for i, m := range messages {
		pending += m.Raw
		if m.Get("role").Str != "assistant" && (i+1 == len(messages) || messages[i+1].Get("role").Str == "assistant") {
			turns, pending = append(turns, pending), ""
		}
	}
	return turns
}

func replayAcrossAKill(t *testing.T, from string, turns []string) {
	t.Helper()
	c, n, beta := pair(t)
	last := map[string]*pb.BuildPromptResponse{}
	eachSession := func(do func(session string, ask func(*pb.BuildPromptRequest))) {
		for _, format := range message.Formats {
			for _, size := range []int32{16_000, 128_000} {
				session := fmt.Sprint(format, size)
				do(session, func(r *pb.BuildPromptRequest) {
					r.Session, r.Format, r.Sizing = session, string(format), &pb.Sizing{Window: size}
				})
			}
		}
	}
	// A long transcript goes several turns at a time; package prompt checks every request of it.
	steps := slices.Collect(slices.Chunk(turns, len(turns)/20+1))
	for i, step := range steps {
		if i == len(steps)/2 {
			c.Converge()
			kill(c, n)
			n = beta
			eachSession(func(session string, ask func(*pb.BuildPromptRequest)) {
				if on(t, n).build(ask).GetBody() != last[session].GetBody() {
					t.Fatalf("%s: the other node renders other bytes", session)
				}
			})
		}
		n.Log(fmt.Sprint("story", i))
		eachSession(func(session string, ask func(*pb.BuildPromptRequest)) {
			must(on(t, n).AppendMessages(t.Context(), &pb.AppendMessagesRequest{Session: session, Format: from, Messages: strings.Join(step, "")}))(t)
			b := on(t, n).build(ask)
			if b.GetTokens() > b.GetTokenLimit() || b.GetNewEvents() != 1 || i > 0 && !b.GetCompacted() && !extends(last[session], b) {
				t.Fatalf("%s, step %d: %d tokens, %d events, differs at %q", session, i, b.GetTokens(), b.GetNewEvents(), b.GetDifference())
			}
			last[session] = b
		})
	}
}

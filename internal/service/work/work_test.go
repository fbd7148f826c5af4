package work_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type (
	cluster = enginetest.Cluster
	member  = enginetest.Member
)

var one, two, three = []string{"a"}, []string{"a", "b"}, []string{"a", "b", "c"}

const (
	working = pb.AgentState_AGENT_STATE_WORKING
	idle    = pb.AgentState_AGENT_STATE_IDLE
	gone    = pb.AgentState_AGENT_STATE_GONE
)

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if err == nil || fault.From(err).Code != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want %v with %q", err, code, text)
	}
}

func wantAll(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q; want %q", got, want)
	}
}

func report(t *testing.T, m *member, session, name string, state pb.AgentState) *pb.Agent {
	return sure(m.Work.Report(t.Context(), &pb.ReportPresenceRequest{Session: session, Name: name, State: state})).GetAgent()
}

func move(t *testing.T, m *member, project, story, to string) {
	sure(m.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{{Project: project, Story: story, ToStage: to}}}))
	time.Sleep(time.Millisecond)
}

func restart(t *testing.T, m *member) {
	t.Helper()
	m.Stop()
	if err := m.Start(); err != nil {
		t.Fatal(err)
	}
}

func agents(t *testing.T, m *member) (rows []string) {
	for _, a := range sure(m.Work.ListAgents(t.Context(), &pb.ListAgentsRequest{})).GetAgents() {
		rows = append(rows, fmt.Sprint(a.GetName(), " ", a.GetSled(), " ", a.GetState(), " ", a.GetClaims(), " ", a.GetWaitingMail()))
	}
	return rows
}

func TestAnAgentIsKnownOnEverySledThroughRestartsUntilItsReportExpires(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		report(t, a, "s", "ann", working)
		report(t, a, "s", "", idle)
		if a.Store.FormatRaised() {
			t.Error("presence raised the format")
		}
		sure(claim(t, a, "s", "x"))
		send(t, a, "t", "ann", "hello")
		for _, m := range []*member{b, a} {
			restart(t, m)
			c.Settle()
			wantAll(t, agents(t, m), "ann a AGENT_STATE_IDLE [x] 1")
		}
		time.Sleep(time.Hour)
		wantAll(t, agents(t, b), "ann a AGENT_STATE_GONE [] 1")
	})
}

func TestAgentsGetDifferentNamesAndTheirEventsCarryThem(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a, names := c.Member("a"), map[string]bool{}
		for i := range 300 {
			names[report(t, a, fmt.Sprint(i), "", working).GetName()] = true
		}
		sure(a.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "x", Session: "7"}}}))
		logged := sure(a.Events.List(t.Context(), &pb.ListEventsRequest{})).GetEvents()[0]
		if len(names) != 300 || logged.GetAgent() != report(t, a, "7", "", idle).GetName() {
			t.Errorf("%d names, and the event %v", len(names), logged)
		}
	})
}

func TestAHeartbeatWritesNothing(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		syncs := func() uint64 {
			for _, family := range sure(a.Metrics.Gather()) {
				if family.GetName() == "sledmesh_disk_sync_seconds" {
					return family.GetMetric()[0].GetHistogram().GetSampleCount()
				}
			}
			panic("no metric")
		}
		report(t, a, "s", "ann", working)
		sure(claim(t, a, "s", "x"))
		before := syncs()
		for i := range 80 {
			report(t, a, "s", "ann", []pb.AgentState{idle, working}[i%2])
			time.Sleep(time.Second)
		}
		if n := syncs() - before; n != 0 || before == 0 {
			t.Errorf("%d writes", n)
		}
	})
}

func TestNothingIsWrittenUntilEveryMemberIsUpgraded(t *testing.T) {
	enginetest.Run(t, nil, func(t *testing.T, c *cluster) {
		a, ctx := c.Add("a"), t.Context()
		c.Add("old", func(c *node.EngineConfig) { c.Features = []feature.Name{} })
		move(t, a, "", "x", "backlog")
		report(t, a, "s", "ann", idle)
		for _, err := range []error{
			failure(claim(t, a, "s", "x")),
			failure(a.Work.Next(ctx, &pb.ClaimNextRequest{Session: "s", Stage: "backlog"})),
			failure(a.Work.Send(ctx, &pb.SendMailRequest{Session: "t", To: "ann", Text: "hello"})),
			failure(a.Work.UpdateBrief(ctx, &pb.UpdateBriefRequest{Session: "s", Story: "x", Text: "goal"})),
		} {
			wantError(t, err, codes.FailedPrecondition, "upgrade or retire old")
		}
		report(t, a, "s", "", gone)
		if a.Store.FormatRaised() {
			t.Error("the format was raised")
		}
	})
}

func TestBadInputNamesItsCauseAndChangesNothing(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a, ctx := c.Member("a"), t.Context()
		move(t, a, "web", "x", "backlog")
		move(t, a, "api", "x", "backlog")
		report(t, a, "s", "calm-otter", idle)
		mail := func(to, text, replyTo string) error {
			return failure(a.Work.Send(ctx, &pb.SendMailRequest{Session: "t", To: to, Text: text, ReplyTo: replyTo}))
		}
		brief := func(story, text string) error {
			return failure(a.Work.UpdateBrief(ctx, &pb.UpdateBriefRequest{Session: "s", Story: story, Text: text}))
		}
		for text, err := range map[string]error{
			`any of ["api/x" "web/x"]`: failure(claim(t, a, "s", "x")),
			"not a valid glob":         failure(claim(t, a, "s", "y", "src/[a")),
			"outside the repository":   failure(claim(t, a, "s", "y", "../a")),
			"claim a story, some":      failure(claim(t, a, "s", "")),
			"session: is empty":        failure(claim(t, a, "", "y")),
			"the limit is 256":         failure(claim(t, a, "s", strings.Repeat("y", 257))),
			"use 1s to":                failure(a.Work.Claim(ctx, &pb.CreateClaimRequest{Session: "s", Story: "y", Ttl: durationpb.New(0)})),
			"stage: is empty":          failure(a.Work.Next(ctx, &pb.ClaimNextRequest{Session: "s"})),
			"the limit is 4096":        mail("s", strings.Repeat("y", 4097), ""),
			"text: is empty":           mail("s", " ", ""),
			"the limit is 16384":       brief("web/x", strings.Repeat("y", 16385)),
			"is not an agent's name":   failure(a.Work.Report(ctx, &pb.ReportPresenceRequest{Session: "s", Name: "a]b", State: idle})),
		} {
			wantError(t, err, codes.InvalidArgument, text)
		}
		for text, err := range map[string]error{
			`one of ["calm-otter"]`: mail("calm-oter", "hello", ""),
			"nobody holds":          mail("story:web/x", "hello", ""),
			`no story "y"`:          mail("story:y", "hello", ""),
			"no mail":               mail("s", "hello", "a-1-0000"),
			`no story "z"`:          brief("z", "goal"),
			`no story "w"`:          failure(a.Work.Release(ctx, &pb.ReleaseClaimsRequest{Session: "s", Story: "w"})),
		} {
			wantError(t, err, codes.NotFound, text)
		}
		if a.Store.FormatRaised() || a.Store.Digest() != 0 {
			t.Error("something was written")
		}
	})
}

func TestEditsOfABriefOnBothSidesOfAPartitionSurviveAndComeWithTheClaim(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		write := func(m *member, text string, add bool) (*pb.UpdateBriefResponse, error) {
			return m.Work.UpdateBrief(t.Context(), &pb.UpdateBriefRequest{Session: m.Name, Story: "x", Text: text, Append: add})
		}
		move(t, a, "web", "x", "backlog")
		sure(write(a, "goal\r\nstate", false))
		c.Settle()
		c.Cut("b")
		big := strings.Repeat("a", 10_000)
		sure(write(a, "new goal\nstate", false))
		sure(write(a, big, true))
		sure(write(b, "goal\nnew state\n"+big+"b", false))
		c.SetFilter(nil)
		c.Settle()
		brief := sure(claim(t, b, "s", "x")).GetBrief()
		wantAll(t, slices.Sorted(strings.FieldsFuncSeq(brief.GetText(), func(r rune) bool { return r == '\n' })),
			big, big+"b", "new goal", "new state")
		wantAll(t, slices.Sorted(slices.Values(brief.GetAuthors())), "a", "b")
		c.Settle()
		if a.Store.Digest() != b.Store.Digest() {
			t.Error("the members differ")
		}
		wantError(t, failure(write(a, "more", true)), codes.InvalidArgument, "the limit is 16384")
		sure(write(a, big+"\n"+big, false)) // a brief that a merge took past the limit can still be shortened
	})
}

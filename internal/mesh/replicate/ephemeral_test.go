package replicate_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func valueOf[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ephemeral(c *node.EngineConfig) { c.Ephemeral = true }

func addRunner(c *enginetest.Cluster, name string, outboundOnly bool) *enginetest.Member {
	if outboundOnly {
		return c.AddOutboundOnly(name, ephemeral)
	}
	return c.Add(name, ephemeral)
}

func leave(t *testing.T, m *enginetest.Member) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
	defer cancel()
	defer m.Stop()
	return m.Peers.Leave(ctx)
}

// exactNews returns the stories of a session's new events. It fails the test if they could repeat.
func exactNews(t *testing.T, m *enginetest.Member, session string) []string {
	t.Helper()
	resp, err := m.Sessions.Context(t.Context(), &pb.AssemblePromptContextRequest{Session: session, Strict: true})
	if err != nil {
		t.Fatal(err)
	}
	return enginetest.Stories(resp.GetEvents())
}

func TestARunnerThatLeavesHandsOverAllThatItHolds(t *testing.T) {
	for _, outboundOnly := range []bool{false, true} {
		enginetest.Run(t, []string{"a", "b", "c", "d"}, func(t *testing.T, c *enginetest.Cluster) {
			runner, ctx := addRunner(c, "runner", outboundOnly), t.Context()
			c.Settle()
			c.SetFilter(func(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
				// Only the roster is pushed, so all else is left to the hand-over.
				if push := req.GetPush(); push != nil && (len(push.GetEntities()) != 1 || push.GetEntities()[0].GetKey() != "r") {
					return enginetest.ErrRefused
				}
				return nil
			})
			runner.Log("x")
			exactNews(t, runner, "s")
			valueOf(runner.Conversations.Append(ctx, &pb.AppendMessagesRequest{
				Session: "s", Format: "anthropic", Messages: `{"role":"user","content":"hi"}`,
			}))
			valueOf(runner.Work.Claim(ctx, &pb.CreateClaimRequest{Session: "s", Story: "x"}))
			valueOf(runner.Work.UpdateBrief(ctx, &pb.UpdateBriefRequest{Story: "x", Session: "s", Text: "so far"}))
			runner.Log("y")
			heir := c.Member(valueOf(leave(t, runner)))

			for _, name := range []string{"a", "b", "c", "d"} {
				m := c.Member(name)
				if home := valueOf(m.Sessions.Get(ctx, "s")).GetHome(); home != heir.Name || !m.Roster.View().Gone("runner") {
					t.Errorf("on %s the session's home is %s, and the members are %s", name, home, m.Roster.View().ActiveNames())
				}
			}
			d := c.Member("d")
			if got := exactNews(t, d, "s"); !slices.Equal(got, []string{"y"}) {
				t.Errorf("the session is told %q", got)
			}
			messages := valueOf(d.Conversations.List(ctx, &pb.ListMessagesRequest{Session: "s"}))
			brief := valueOf(d.Work.GetBrief(ctx, &pb.GetBriefRequest{Story: "x"})).GetBrief().GetText()
			_, err := d.Work.Claim(ctx, &pb.CreateClaimRequest{Session: "other", Story: "x", Strict: true})
			if len(messages.GetMessages()) != 1 || !strings.Contains(brief, "so far") || !strings.Contains(fmt.Sprint(err), "holds") {
				t.Errorf("got the messages %v, the brief %q, and for its claim %v", messages, brief, err)
			}
		})
	}
}

func TestARunnerThatCannotHandOverSaysWhyAndCanDoSoLater(t *testing.T) {
	enginetest.Run(t, []string{"a"}, func(t *testing.T, c *enginetest.Cluster) {
		a, runner := c.Member("a"), c.Add("runner", ephemeral)
		c.Add("other-runner", ephemeral)
		c.Cut("a")
		runner.Log("x")
		if _, err := leave(t, runner); !strings.Contains(fmt.Sprint(err), "reaches no lasting member") {
			t.Errorf("got %v", err)
		}
		c.Member("other-runner").Stop()
		c.SetFilter(nil)
		if err := runner.Start(); err != nil {
			t.Fatal(err)
		}
		valueOf(leave(t, runner))
		if got := exactNews(t, a, "s"); !slices.Equal(got, []string{"x"}) {
			t.Errorf("a has %q", got)
		}
	})
}

func TestARunnerThatWasRetiredEarlyDoesNotReportAHandOver(t *testing.T) {
	enginetest.Run(t, []string{"a"}, func(t *testing.T, c *enginetest.Cluster) {
		runner := c.Add("runner", ephemeral)
		c.Cut("a")
		runner.Log("x")
		if err := c.Member("a").Peers.Retire(t.Context(), "runner"); err != nil {
			t.Fatal(err)
		}
		c.SetFilter(nil)
		if _, err := leave(t, runner); !strings.Contains(fmt.Sprint(err), "retired before") {
			t.Errorf("got %v", err)
		}
	})
}

func TestOnlyAnEphemeralMemberCanRetireItselfAndItCannotLead(t *testing.T) {
	enginetest.Run(t, []string{"a", "b"}, func(t *testing.T, c *enginetest.Cluster) {
		runner := c.Add("runner", ephemeral)
		_, _, inviteErr := runner.Roster.Invite(time.Hour, 1)
		_, moveErr := runner.Peers.MoveFirstHome(t.Context(), "runner", false)
		_, leaveErr := leave(t, c.Member("b"))
		for _, err := range []error{inviteErr, moveErr, leaveErr} {
			if !strings.Contains(fmt.Sprint(err), "ephemeral") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestAKilledRunnerIsRetiredAndForgottenAndItsSessionsGoOn(t *testing.T) {
	for _, outboundOnly := range []bool{false, true} {
		enginetest.Run(t, []string{"a", "b"}, func(t *testing.T, c *enginetest.Cluster) {
			a, killed, alive := c.Member("a"), addRunner(c, "killed", outboundOnly), addRunner(c, "alive", outboundOnly)
			a.Log("x")
			c.Settle()
			exactNews(t, killed, "s")
			c.Settle()
			killed.Stop()
			time.Sleep(59 * time.Minute)
			if a.Roster.View().Gone("killed") {
				t.Error("it was retired early")
			}
			time.Sleep(2 * time.Minute)
			newcomer := c.Add("newcomer")
			c.Settle()
			for _, m := range []*enginetest.Member{newcomer, c.Member("b"), alive} {
				if _, listed := m.Roster.View().Named("killed"); listed || !m.Roster.View().Gone("killed") {
					t.Errorf("on %s it is listed (%v), or not gone", m.Name, listed)
				}
				if got := exactNews(t, m, "s"); got != nil {
					t.Errorf("%s repeats %q", m.Name, got)
				}
			}
		})
	}
}

func TestRunnersComeAndGoWithOneInviteAndTheRosterStopsGrowing(t *testing.T) {
	enginetest.Run(t, []string{"a", "sleeper"}, func(t *testing.T, c *enginetest.Cluster) {
		a, sleeper := c.Member("a"), c.Member("sleeper")
		invite, _, err := a.Roster.Invite(24*time.Hour, 1000)
		if err != nil {
			t.Fatal(err)
		}
		fieldsAfter := func(from, to int) (fields int) {
			for i := from; i < to; i++ {
				m := c.Alone(fmt.Sprint("runner", i%25), ephemeral) // names come again, too
				if err := m.Peers.Join(t.Context(), invite); err != nil {
					t.Fatal(err)
				}
				m.Log("x")
				if i == 0 {
					c.Settle()
					sleeper.Stop() // It last saw this runner as active.
				}
				valueOf(leave(t, m))
			}
			time.Sleep(time.Minute)
			doc := a.Roster.View().Doc
			for range doc.Fields("") {
				fields++
			}
			return fields + len(slices.Collect(doc.Deleted()))
		}
		if early, late := fieldsAfter(0, 18), fieldsAfter(18, 36); late != early {
			t.Errorf("the roster has grown from %d fields to %d", early, late)
		}
		if err := sleeper.Start(); err != nil {
			t.Fatal(err)
		}
		c.Settle()
		for _, v := range []*roster.View{a.Roster.View(), sleeper.Roster.View()} {
			if v.ActiveNames() != "a, sleeper" || len(v.Departed()) != 16 || !v.Gone("runner0") {
				t.Errorf("%s lists %s, and %d that have left", v.Self.Name, v.ActiveNames(), len(v.Departed()))
			}
		}

		// A retirement must still count as later than the invite.
		if err := a.Peers.Retire(t.Context(), "sleeper"); err != nil {
			t.Fatal(err)
		}
		if err := sleeper.Peers.Join(t.Context(), invite); !strings.Contains(fmt.Sprint(err), "retired after this invite") {
			t.Errorf("got %v", err)
		}
	})
}

func TestTheRosterForgetsARunnerOnceItsEventsHaveExpired(t *testing.T) {
	enginetest.Run(t, []string{"a", "b"}, func(t *testing.T, c *enginetest.Cluster) {
		a, b, runner := c.Member("a"), c.Member("b"), c.Add("runner", ephemeral)
		policy := &pb.RetentionPolicy{Events: durationpb.New(5 * time.Minute)}
		valueOf(a.Retention.Set(t.Context(), &pb.SetRetentionRequest{Policy: policy}))
		runner.Log("x")
		valueOf(leave(t, runner))
		time.Sleep(time.Minute)
		before := len(b.Roster.View().Members)
		time.Sleep(10 * time.Minute)
		if v := b.Roster.View(); before != 3 || len(v.Members) != 2 || !v.Gone("runner") {
			t.Errorf("the roster had %d members, and has %v", before, v.Members)
		}
	})
}

func TestARunnerThatDialsOutReachesTheLastingHubAmongRunnersThatCanBeDialled(t *testing.T) {
	enginetest.Run(t, []string{"a"}, func(t *testing.T, c *enginetest.Cluster) {
		for i := range 5 {
			addRunner(c, fmt.Sprint("dialled-", i), false)
		}
		for i := range 6 { // each orders the hubs in its own way
			runner := addRunner(c, fmt.Sprint("runner-", i), true)
			c.Settle()
			runner.Log("x")
			if heir, err := leave(t, runner); heir != "a" || err != nil {
				t.Fatalf("%s has handed over to %q: %v", runner.Name, heir, err)
			}
		}
	})
}

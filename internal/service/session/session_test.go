package session_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type (
	request  = pb.AssemblePromptContextRequest
	response = pb.AssemblePromptContextResponse
)

var (
	one   = []string{"a"}
	two   = []string{"a", "b"}
	three = []string{"a", "b", "c"}
)

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// told makes a call, and checks that it gets these stories, with no flag.
func told(t *testing.T, m *enginetest.Member, req *request, want ...string) *response {
	t.Helper()
	resp, err := m.Sessions.Context(t.Context(), req)
	if got := enginetest.Stories(resp.GetEvents()); err != nil || !slices.Equal(got, want) || resp.GetMayRepeat() {
		t.Fatalf("%s told %q (may repeat: %v), %v; want %q", m.Name, got, resp.GetMayRepeat(), err, want)
	}
	return resp
}

func wantHome(t *testing.T, m *enginetest.Member, id, want string) {
	t.Helper()
	if home := sure(m.Sessions.Get(t.Context(), id)).GetHome(); home != want {
		t.Errorf("%s thinks that the home is %s; want %s", m.Name, home, want)
	}
}

// onlyHandOvers keeps sessions from spreading in any other way.
func onlyHandOvers(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
	if len(req.GetPush().GetEntities()) > 0 || req.GetCompare() != nil {
		return enginetest.ErrRefused
	}
	return nil
}

func TestAFormerHomeNamesItsSuccessor(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		c.SetFilter(onlyHandOvers)
		c.Member("a").Log("x")
		c.Settle()
		told(t, c.Member("b"), &request{Session: "s"}, "x")
		told(t, c.Member("c"), &request{Session: "s", Strict: true}) // it asks a, and then b
		wantHome(t, c.Member("b"), "s", "c")
	})
}

func TestANodeThatCannotReachTheHomeFlagsItsAnswerAndDoesNotTakeOver(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		b := c.Member("b")
		told(t, c.Member("a"), &request{Session: "s"})
		c.Settle()
		c.Silence("a")
		b.Log("x")
		_, err := b.Sessions.Context(t.Context(), &request{Session: "s", Strict: true})
		if fault.From(err).Code != codes.Unavailable || !strings.Contains(err.Error(), `home is "a"`) {
			t.Errorf("a strict call gave %v", err)
		}
		resp := sure(b.Sessions.Context(t.Context(), &request{Session: "s"}))
		if len(resp.GetEvents()) != 1 || !resp.GetMayRepeat() || !resp.GetProvisional() {
			t.Errorf("a plain call gave %v", resp)
		}
		wantHome(t, b, "s", "a")

		c.SetFilter(nil)
		c.Settle()
		told(t, c.Member("a"), &request{Session: "s"}) // the flagged answer's marks have arrived
	})
}

func TestACallThatFailsAfterAHandOverStillKeepsTheNewHome(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		told(t, a, &request{Session: "s"})
		a.Log("x")
		c.Settle()
		ctx, hangUp := context.WithCancel(t.Context())
		c.SetFilter(func(ctx context.Context, from, to string, req *wire.ExchangeRequest) error {
			if req.GetHandOver() != nil {
				hangUp()
			}
			return onlyHandOvers(ctx, from, to, req)
		})
		if _, err := b.Sessions.Context(ctx, &request{Session: "s"}); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
		wantHome(t, b, "s", "b")
		told(t, a, &request{Session: "s", Strict: true}, "x")
	})
}

func TestAnotherNodeRepeatsALostReplyFromItsReceipt(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		a.Log("x")
		lost := told(t, a, &request{Session: "s", RequestId: "1"}, "x")
		a.Log("y")
		c.Settle()
		if again := told(t, b, &request{Session: "s", RequestId: "1"}, "x"); !proto.Equal(again, lost) {
			t.Errorf("got %v; want %v", again, lost)
		}
		told(t, b, &request{Session: "s", RequestId: "2"}, "y")
	})
}

func TestTheFirstHomeTakesTheSessionsOfARetiredHome(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		c.Member("c").Log("x")
		told(t, c.Member("c"), &request{Session: "s"}, "x")
		if err := a.Peers.Retire(t.Context(), "c"); err != nil {
			t.Fatal(err)
		}
		wantHome(t, a, "s", "a")
		told(t, c.Member("b"), &request{Session: "s", Strict: true})
	})
}

// Two sessions get the same calls, one alone and one in frames. Their replies must not differ.
func TestACallGetsTheSameReplyAloneAndInAFrame(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a, rng := c.Member("a"), rand.New(rand.NewPCG(1, 2))
		framed := 0
		for i := range 300 {
			a.Log(fmt.Sprint("story-", rng.IntN(5)))
			req := &request{
				Session: "alone", MaxEvents: rng.Int32N(3), Peek: rng.IntN(3) == 0, Digest: rng.IntN(4) == 0,
				TextOnly: rng.IntN(2) == 0, RequestId: []string{"", fmt.Sprint(i / 3)}[rng.IntN(2)],
				Scope: []string{"", "story:story-1,story-2"}[rng.IntN(2)],
			}
			alone := sure(a.Sessions.Context(t.Context(), req))
			req.Session = "framed"
			outcome := a.Sessions.ContextAll(t.Context(), []*request{req})[0]
			if errors.Is(outcome.Err, session.ErrDeclined) {
				outcome.Response, outcome.Err = a.Sessions.Context(t.Context(), req)
			} else {
				framed++
			}
			inFrame := sure(outcome.Response, outcome.Err)
			alone.Cursor, inFrame.Cursor = "", "" // a cursor names its session
			if !proto.Equal(alone, inFrame) {
				t.Fatalf("%v gave %v alone, and %v in a frame", req, alone, inFrame)
			}
		}
		if framed < 200 {
			t.Errorf("only %d of 300 calls were answered in their frames", framed)
		}
	})
}

func TestAFrameDeclinesASessionThatIsLockedOrHasAnotherHome(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		told(t, c.Member("b"), &request{Session: "away"})
		a.Log("x")
		c.Settle()
		locked := sure(a.Store.Lock(t.Context(), entity.SessionKey("locked")))
		outcomes := a.Sessions.ContextAll(t.Context(), []*request{{Session: "locked"}, {Session: "away"}, {Session: "free"}})
		locked.Unlock()
		if !errors.Is(outcomes[0].Err, session.ErrDeclined) || !errors.Is(outcomes[1].Err, session.ErrDeclined) ||
			len(outcomes[2].Response.GetEvents()) != 1 {
			t.Errorf("got %v", outcomes)
		}
		told(t, a, &request{Session: "locked"}, "x")
		told(t, a, &request{Session: "away"}, "x")
	})
}

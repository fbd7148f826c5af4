package replicate_test

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestAMemberThatWasAdoptedTwiceHearsThatItIsRetired(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b, x := c.Member("a"), c.Member("b"), c.Alone("x")
		c.Cut("b")
		check(t, x.Join(a))
		check(t, x.Join(b))
		c.SetFilter(nil)
		c.Settle()
		check(t, a.Peers.Retire(t.Context(), "x"))
		c.Settle()
		if x.Roster.View().Self.Active() {
			t.Error("it has not heard")
		}
	})
}

func TestAHomeThatNoRosterListsCanBeRetired(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		x, err := a.Store.Lock(t.Context(), entity.SessionKey("s"))
		check(t, err)
		x.Exists = true
		x.MoveHome("lost")
		check(t, x.Commit())
		x.Unlock()
		c.Settle()
		strict := &pb.AssemblePromptContextRequest{Session: "s", Strict: true}
		if _, err := b.Sessions.Context(t.Context(), strict); status.Code(err) != codes.Unavailable {
			t.Errorf("before the retirement: %v", err)
		}
		if err := a.Peers.Retire(t.Context(), "typo"); status.Code(err) != codes.NotFound {
			t.Errorf("a name that nothing waits for: %v", err)
		}
		check(t, a.Peers.Retire(t.Context(), "lost"))
		_, err = b.Sessions.Context(t.Context(), strict)
		check(t, err)
	})
}

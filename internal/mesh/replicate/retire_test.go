package replicate_test

import (
	"testing"

	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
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

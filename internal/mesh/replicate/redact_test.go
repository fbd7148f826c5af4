package replicate_test

import (
	"context"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestSpokesThatHaveJustWokenHearOfARedactionBeforeTheyCallEachOther(t *testing.T) {
	const secret = "sk-7Hq2xVb9LmPz4KwN"
	inEveryLayout(t, func(t *testing.T, c *cluster, x, y *member) {
		ctx := t.Context()
		blocks := []*pb.Block{{Name: "keys", Text: "use " + secret}}
		_, err := x.Conversations.UpdateMemory(ctx, &pb.UpdateMemoryRequest{Session: "s", Blocks: blocks})
		check(t, err)
		_, err = c.Member("a").Retention.Redact(ctx, &pb.RedactRequest{Text: "another-leaked-key-123"})
		check(t, err)
		c.Settle()

		// The two sleep so briefly that their links stay up, and miss every hello and roster meanwhile.
		woken := make(chan struct{})
		c.SetFilter(func(ctx context.Context, from, to string, _ *wire.ExchangeRequest) error {
			select {
			case <-woken:
			default:
				if from == x.Name || from == y.Name || to == x.Name || to == y.Name {
					<-ctx.Done()
				}
			}
			return ctx.Err()
		})
		go c.Member("a").Retention.Redact(ctx, &pb.RedactRequest{Text: secret}) //nolint:errcheck // it waits for the two
		moment()
		close(woken)

		want := c.Member("a").Roster.View().RedactionsDigest()
		if x.Roster.View().RedactionsDigest() == want || y.Roster.View().RedactionsDigest() == want {
			t.Fatal("a spoke has heard of the redaction in its sleep")
		}
		ask := &wire.HandOver{Session: &wire.Entity{Key: string(entity.SessionKey("s"))}}
		session, _, err := y.Peers.HandOver(ctx, x.Name, ask)
		check(t, err)
		if doc := string(session.GetDoc()); strings.Contains(doc, secret) || !strings.Contains(doc, "use [red") {
			t.Errorf("%s handed over %q", x.Name, doc)
		}
		if y.Roster.View().RedactionsDigest() != want {
			t.Errorf("%s was answered before it had heard of the redaction", y.Name)
		}
	})
}

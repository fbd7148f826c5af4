package node_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Each iteration is the life of one runner, which logs an event and serves a session. The log then says
// what the lasting members pay for those that have gone.
func BenchmarkRunnersComeAndGo(b *testing.B) {
	c := nodetest.New(b, "hub", "beta")
	hub, ctx := c.Node("hub"), b.Context()
	invite, _, err := hub.Roster.Invite(time.Hour, 1<<20)
	if err != nil {
		b.Fatal(err)
	}
	policy := &pb.RetentionPolicy{Events: durationpb.New(time.Second)}
	if _, err := hub.Retention.Set(ctx, &pb.SetRetentionRequest{Policy: policy}); err != nil {
		b.Fatal(err)
	}
	logCosts(b, "before any runner", hub)
	for i := 0; b.Loop(); i++ {
		dir := b.TempDir()
		runner, err := node.Start(ctx, node.Config{
			EngineConfig: node.EngineConfig{Dir: dir, Name: fmt.Sprintf("runner-%08d", i), Ephemeral: true},
			Join:         invite.Encode(), OutboundOnly: new(i%10 != 0),
		})
		if err != nil {
			b.Fatal(err)
		}
		_, appendErr := runner.Events.Append(ctx, &pb.AppendEventsRequest{Events: oneEvent})
		_, contextErr := runner.Sessions.Context(ctx, &pb.AssemblePromptContextRequest{
			Session: fmt.Sprint("job", i), NewSession: true, Start: pb.Start_START_NOW,
		})
		if err := errors.Join(appendErr, contextErr, runner.Close(), os.RemoveAll(dir)); err != nil {
			b.Fatal(err)
		}
	}
	nodetest.Eventually(b, "the roster forgets them", func() bool { return len(hub.Roster.View().Departed()) == 0 })
	logCosts(b, "once their events have expired", hub)
}

func logCosts(b *testing.B, when string, hub *nodetest.Node) {
	median := func(call func() error) time.Duration {
		times := make([]time.Duration, 51)
		for i := range times {
			start := time.Now()
			if err := call(); err != nil {
				b.Fatal(err)
			}
			times[i] = time.Since(start)
		}
		slices.Sort(times)
		return times[len(times)/2].Round(time.Microsecond)
	}
	var reply *pb.AssemblePromptContextResponse
	contextCall := median(func() (err error) {
		reply, err = hub.Sessions.Context(b.Context(), &pb.AssemblePromptContextRequest{Session: when, Start: pb.Start_START_NOW})
		return err
	})
	var list *pb.ListSledsResponse
	listing := median(func() (err error) { // which says hello to each member
		list, err = hub.ClusterClient.ListSleds(b.Context(), &pb.ListSledsRequest{})
		return err
	})
	b.Logf("%s: %d sleds listed in %v, a roster of %d bytes, a cursor of %d bytes, a context call with no news in %v",
		when, len(list.GetSleds()), listing, len(hub.Roster.View().Doc.Encode()), len(reply.GetCursor()), contextCall)
}

package session_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestACallInAFrameGetsTheReplyThatItWouldGetAlone(t *testing.T) {
	enginetest.Run(t, []string{"a"}, func(t *testing.T, c *enginetest.Cluster) {
		a, random := c.Member("a"), rand.New(rand.NewPCG(1, 1))
		name := func(i int) string { return fmt.Sprint("s", i) }
		const sessions = 24
		for round := range 200 {
			event := &pb.Event{Story: fmt.Sprint("story", random.IntN(2)), Session: name(random.IntN(3 * sessions))}
			sure(a.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{event}}))
			if round%10 == 9 {
				sure(a.Work.Send(t.Context(), &pb.SendMailRequest{Session: "x", To: name(random.IntN(sessions)), Text: "hello"}))
			}
			var frame []*request
			var alone []*pb.AssemblePromptContextResponse
			for _, i := range random.Perm(sessions) {
				req := &request{Session: name(i), Peek: true}
				switch random.IntN(12) {
				case 0:
					req.Scope = "all; story:story0"
				case 1:
					req.MaxBytes = 100
				case 2:
					req.MaxEvents = 1
				case 3, 4, 5:
					if round > 0 {
						continue
					}
				}
				alone = append(alone, sure(a.Sessions.Context(t.Context(), proto.CloneOf(req))))
				req.Peek = false
				frame = append(frame, req)
			}
			for i, got := range a.Sessions.ContextAll(t.Context(), frame) {
				if !proto.Equal(got.Response, alone[i]) {
					t.Fatalf("round %d: %v got %v, %v\nalone: %v", round, frame[i], got.Response, got.Err, alone[i])
				}
			}
		}
	})
}

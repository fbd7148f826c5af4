package peer_test

import (
	"context"
	"crypto/ed25519"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/mesh/peer"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connect dials a node's peer port with key, or with a new one.
func connect(t *testing.T, to *nodetest.Node, key ed25519.PrivateKey) wire.PeerServiceClient {
	if key == nil {
		_, key, _ = ed25519.GenerateKey(nil)
	}
	self := to.Roster.View().Self
	conn := must(must(peer.NewClient(key)).Dial(self.PeerAddress, self.Key))
	t.Cleanup(func() { conn.Close() })
	return wire.NewPeerServiceClient(conn)
}

func speaking(t *testing.T, version string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), peer.ProtocolHeader, version)
}

func hello(stream wire.PeerService_ExchangeClient, padding int) (*wire.ExchangeResponse, error) {
	_ = stream.Send(&wire.ExchangeRequest{Call: &wire.ExchangeRequest_Hello{Hello: &wire.Status{Version: strings.Repeat("v", padding)}}}) // Recv has the reason
	return stream.Recv()
}

func TestAnotherProtocolVersionIsRefusedWithTheRemedy(t *testing.T) {
	c := nodetest.New(t, "alpha", "beta")
	member := connect(t, c.Node("alpha"), c.Node("beta").Roster.Key())
	for theirs, ctx := range map[string]context.Context{`["3"]`: speaking(t, "3"), `[]`: t.Context()} {
		_, exchangeErr := hello(must(member.Exchange(ctx)), 0)
		_, adoptErr := member.Adopt(ctx, &wire.AdoptRequest{})
		for _, err := range []error{exchangeErr, adoptErr} {
			want := `"alpha" speaks peer protocol 1, and the caller ` + theirs + ": upgrade the older of the two"
			if s := status.Convert(err); s.Code() != codes.FailedPrecondition || s.Message() != want {
				t.Errorf("got %v; want %s", err, want)
			}
		}
	}
}

func TestAStrangerLearnsNothingAndCanSendLittle(t *testing.T) {
	c := nodetest.New(t, "alpha", "beta")
	alpha, ctx := c.Node("alpha"), speaking(t, "1")

	resp := must(hello(must(connect(t, alpha, nil).Exchange(ctx)), 0))
	if resp.GetHello() != nil || !strings.Contains(string(resp.GetError()), "does not know this node") {
		t.Errorf("a stranger's hello got %v", resp)
	}
	for size, want := range map[int]codes.Code{16: codes.PermissionDenied, 1 << 20: codes.Unavailable} {
		if _, err := connect(t, alpha, nil).Adopt(ctx, &wire.AdoptRequest{Name: "new", Secret: make([]byte, size)}); status.Code(err) != want {
			t.Errorf("a secret of %d bytes: %v; want %v", size, err, want)
		}
	}
	stranger := connect(t, alpha, nil)
	for call := range peer.StrangerCalls + 1 {
		if _, err := stranger.Adopt(ctx, &wire.AdoptRequest{}); (status.Code(err) == codes.ResourceExhausted) != (call == peer.StrangerCalls) {
			t.Errorf("call %d: %v", call, err)
		}
	}

	member := connect(t, alpha, c.Node("beta").Roster.Key())
	for range peer.StrangerCalls + 1 {
		if resp, err := hello(must(member.Exchange(ctx)), 128<<10); resp.GetHello() == nil {
			t.Fatalf("a member was rationed: %v %v", resp, err)
		}
	}
}

func TestAStrangersCallEndsWithItsTime(t *testing.T) {
	usual := *peer.StrangerTime
	t.Cleanup(func() { *peer.StrangerTime = usual })
	*peer.StrangerTime = 50 * time.Millisecond
	alpha := nodetest.New(t).Alone("alpha")
	self := alpha.Roster.View().Self
	_, key, _ := ed25519.GenerateKey(nil)
	conn := must(must(peer.NewClient(key)).Dial(self.PeerAddress, self.Key))
	defer conn.Close()
	ctx, cancel := context.WithTimeout(speaking(t, "1"), time.Minute)
	defer cancel()
	silent, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, wire.PeerService_Adopt_FullMethodName)
	if err == nil {
		err = silent.RecvMsg(&wire.AdoptResponse{})
	}
	if status.Code(err) != codes.Unavailable {
		t.Errorf("a call that sends nothing ended with %v", err)
	}
}

func TestRetirementEndsASledsOpenStream(t *testing.T) {
	c := nodetest.New(t, "alpha", "beta")
	alpha := c.Node("alpha")
	stream := must(connect(t, alpha, c.Node("beta").Roster.Key()).Exchange(speaking(t, "1")))
	if must(hello(stream, 0)).GetHello().GetRoster() == nil {
		t.Fatal("a member did not get the roster")
	}
	if err := alpha.Peers.Retire(t.Context(), "beta"); err != nil {
		t.Fatal(err)
	}
	if resp := must(hello(stream, 0)); resp.GetHello() != nil || !strings.Contains(string(resp.GetError()), `sled "beta" is retired`) {
		t.Errorf("got %v", resp)
	}
	if resp, err := stream.Recv(); err == nil {
		t.Errorf("the stream goes on: %v", resp)
	}
}

func TestAJoinThatTheInviterLeavesUnansweredSaysSo(t *testing.T) {
	alpha := nodetest.New(t, "alpha").Node("alpha")
	invite, _, err := alpha.Roster.Invite(time.Hour, 1)
	if err != nil {
		t.Fatal(err)
	}
	newcomer := nodetest.New(t, "beta").Node("beta")
	client := must(peer.NewClient(newcomer.Roster.Key()))
	defer client.Close()
	application := must(newcomer.Roster.Application(invite))
	// The inviter can adopt nobody during an edit of its roster.
	_ = alpha.Roster.Edit(func(*roster.View, roster.Edits) error {
		nodetest.Eventually(t, "the join names the silent inviter", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			_, err := client.Adopt(ctx, invite, application)
			return status.Code(err) == codes.Unavailable && strings.Contains(err.Error(), "did not answer the join in time")
		})
		return nil
	})
}

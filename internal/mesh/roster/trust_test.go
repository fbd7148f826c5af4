package roster_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func denied(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || fault.From(err).Code != codes.PermissionDenied || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v; want PERMISSION_DENIED with %q", err, words)
	}
}

func invite(t *testing.T, n *nodetest.Node, uses int32) *pb.CreateInviteResponse {
	return sure(n.ClusterClient.CreateInvite(t.Context(), &pb.CreateInviteRequest{Uses: uses}))
}

func notices(t *testing.T, n *nodetest.Node, about string) string {
	sleds := sure(n.ClusterClient.ListSleds(t.Context(), &pb.ListSledsRequest{})).GetSleds()
	return strings.Join(sleds[slices.IndexFunc(sleds, func(s *pb.Sled) bool { return s.GetName() == about })].GetNotices(), "\n")
}

func TestOnlyAnOpenInviteFromTheRightKeyAdmits(t *testing.T) {
	var ahead atomic.Int64
	c, ctx := nodetest.New(t), t.Context()
	alpha := c.Add("alpha", func(c *node.Config) {
		c.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	})
	expired := invite(t, alpha, 1)
	ahead.Store(int64(2 * time.Hour))
	usedUp, revoked, open := invite(t, alpha, 1), invite(t, alpha, 5), invite(t, alpha, 2)
	beta, newcomer := c.Alone("beta"), c.Alone("newcomer")
	succeeds(t, beta.Join(ctx, usedUp.GetToken()))
	c.Converge()
	sure(beta.ClusterClient.RevokeInvite(ctx, &pb.RevokeInviteRequest{Id: revoked.GetId()})) // not its inviter
	c.Converge()

	wrongKey, wrongSecret := sure(roster.ParseToken(open.GetToken())), sure(roster.ParseToken(open.GetToken()))
	wrongKey.Key, wrongSecret.Secret = beta.Roster.View().Self.Key, make([]byte, len(wrongSecret.Secret))
	for words, token := range map[string]string{
		"expired at": expired.GetToken(), "is used up": usedUp.GetToken(), "was revoked": revoked.GetToken(),
		"and the invite is from " + roster.Fingerprint(wrongKey.Key): wrongKey.Encode(), "is not known": wrongSecret.Encode(),
	} {
		denied(t, newcomer.Join(ctx, token), words)
	}
	if names := alpha.Roster.View().ActiveNames(); names != "alpha, beta" {
		t.Errorf("the members are %s", names)
	}

	succeeds(t, newcomer.Join(ctx, open.GetToken()))
	want := map[string]string{expired.GetId(): "EXPIRED 0", usedUp.GetId(): "USED_UP 1", revoked.GetId(): "REVOKED 0", open.GetId(): "OPEN 1"}
	invites := sure(alpha.ClusterClient.ListInvites(ctx, &pb.ListInvitesRequest{})).GetInvites()
	for _, in := range invites {
		if got := in.GetState().String() + " " + string(rune('0'+in.GetUsed())); got != "INVITE_STATE_"+want[in.GetId()] || len(invites) != len(want) {
			t.Errorf("one of %d invites is %v; want %s", len(invites), in, want[in.GetId()])
		}
	}
}

func TestRevokingAnInviteSurvivesAConcurrentUse(t *testing.T) {
	c, ctx := nodetest.New(t, "alpha", "beta"), t.Context()
	alpha, beta := c.Node("alpha"), c.Node("beta")
	in := invite(t, alpha, 9)
	c.Converge()
	c.Cut("beta")
	if resp := sure(beta.ClusterClient.RevokeInvite(ctx, &pb.RevokeInviteRequest{Id: in.GetId()})); !slices.Equal(resp.GetUnreached(), []string{"alpha"}) {
		t.Errorf("unreached: %v", resp.GetUnreached())
	}
	succeeds(t, c.Alone("one").Join(ctx, in.GetToken()))
	succeeds(t, c.Alone("two").Join(ctx, in.GetToken()))
	c.Heal()
	c.Converge()
	denied(t, c.Alone("three").Join(ctx, in.GetToken()), "was revoked")
}

func TestARetiredSledNeedsANewInviteAndNeverGetsTheNewGossipKey(t *testing.T) {
	c, ctx := nodetest.New(t, "alpha", "beta", "gamma"), t.Context()
	alpha, beta, gamma := c.Node("alpha"), c.Node("beta"), c.Node("gamma")
	earlier, betas, oldKey := invite(t, alpha, 9).GetToken(), invite(t, beta, 9).GetToken(), alpha.Roster.View().GossipKey()
	c.Converge()
	sure(alpha.ClusterClient.RetireSled(ctx, &pb.RetireSledRequest{Name: "beta"}))
	nodetest.Eventually(t, "beta knows that it is retired", func() bool { return !beta.Roster.View().Self.Active() })
	alpha.Log("after")
	c.Converge()
	if key := gamma.Roster.View().GossipKey(); bytes.Equal(key, oldKey) || !bytes.Equal(key, alpha.Roster.View().GossipKey()) {
		t.Error("the members that stay do not share a new gossip key")
	}

	beta.Stop()
	beta.Config.Join = ""
	beta.Start()
	denied(t, beta.Join(ctx, earlier), "was retired after this invite was made")
	denied(t, c.Alone("beta").Join(ctx, earlier), "was retired after this invite was made") // with a wiped directory
	if !bytes.Equal(beta.Roster.View().GossipKey(), oldKey) || len(sure(beta.Events.List(ctx, &pb.ListEventsRequest{})).GetEvents()) > 0 {
		t.Error("beta still hears from the cluster")
	}

	succeeds(t, beta.Join(ctx, invite(t, alpha, 1).GetToken()))
	nodetest.Eventually(t, "beta has caught up", func() bool { return len(sure(beta.Events.List(ctx, &pb.ListEventsRequest{})).GetEvents()) == 1 })
	denied(t, c.Alone("delta").Join(ctx, betas), "was revoked")
}

func adoptionOf(name string, key ed25519.PublicKey) (id string, a *wire.Adoption) {
	a = &wire.Adoption{Name: name, Key: key, Inviter: "rogue"}
	sum := sha256.Sum256(sure(proto.Marshal(a)))
	return hex.EncodeToString(sum[:12]), a
}

func TestNoReplicaTakesInAForgedRoster(t *testing.T) {
	c := nodetest.New(t, "alpha", "away")
	alpha, away := c.Node("alpha"), c.Node("away")
	c.Cut("away") // it hears of neither of the next two
	victim, gone := c.Add("victim").Roster.View().Self.ID, c.Add("gone").Roster.View().Self.ID
	succeeds(t, alpha.Roster.Retire("gone"))
	doc := alpha.Roster.View().Doc
	_, otherKey := adoptionOf("victim", make([]byte, ed25519.PublicKeySize))
	alias, renamed := adoptionOf("alias", c.Node("victim").Roster.View().Self.Key)
	victimsAddress, _ := doc.Get("address/" + victim)
	alphasAddress, _ := doc.Get("address/" + alpha.Roster.View().Self.ID)

	for name, edits := range map[string]map[string][]byte{
		"another key":              {"member/" + victim: sure(proto.Marshal(otherKey))},
		"its key, renamed":         {"member/" + alias: sure(proto.Marshal(renamed))},
		"and with its address":     {"member/" + alias: sure(proto.Marshal(renamed)), "address/" + alias: []byte(victimsAddress)},
		"a deleted member":         {"member/" + victim: nil},
		"and its address too":      {"member/" + victim: nil, "address/" + victim: nil},
		"an unsigned address":      {"address/" + victim: sure(proto.Marshal(&wire.Address{Peer: "127.0.0.1:1"}))},
		"another's signed address": {"address/" + victim: []byte(alphasAddress)},
		"a deleted address":        {"address/" + victim: nil},
		"a deleted retirement":     {"retired/" + gone: nil},
		"an unreadable retirement": {"retired/" + gone: {0xff}},
	} {
		forged := sure(doc.Set(edits)).Encode()
		for _, n := range []*nodetest.Node{alpha, away} {
			if err := n.Roster.Merge(forged); !errors.Is(err, wire.ErrMalformed) {
				t.Fatalf("%s, on %s: %v", name, n.Name, err)
			}
		}
	}
	if names := away.Roster.View().ActiveNames(); names != "alpha, away" {
		t.Errorf("a refused roster left %s", names)
	}
	succeeds(t, away.Roster.Merge(doc.Encode()))
}

func TestAMemberThatWritesAnothersKeyIsNamed(t *testing.T) {
	c := nodetest.New(t, "alpha", "rogue", "victim", "second")
	alpha, rogue, victim := c.Node("alpha"), c.Node("rogue"), c.Node("victim").Roster.View().Self
	edit := func(fields roster.Edits) {
		succeeds(t, rogue.Roster.Edit(func(_ *roster.View, edits roster.Edits) error { maps.Copy(edits, fields); return nil }))
	}
	noticed := func(about, words string) {
		nodetest.Eventually(t, about+" has the notice "+words, func() bool { return strings.Contains(notices(t, alpha, about), words) })
	}

	public, private, _ := ed25519.GenerateKey(nil)
	id, adoption := adoptionOf("second", public)
	edit(roster.Edits{"member/" + id: adoption, "address/" + id: roster.SignAddress(private, "second", victim.PeerAddress, victim.GossipAddress)})
	noticed("second", "conflict")
	succeeds(t, rogue.Roster.Retire("second"))
	noticed("second", "was retired through rogue")

	_, otherKey := adoptionOf("victim", public)
	edit(roster.Edits{"member/" + victim.ID: otherKey})
	noticed("rogue", "rewrites the adoption "+victim.ID+" (victim)")
	if m, _ := alpha.Roster.View().Named("victim"); !m.Key.Equal(victim.Key) || !m.Active() {
		t.Errorf("victim is now %+v", m)
	}
	sure(alpha.ClusterClient.RetireSled(t.Context(), &pb.RetireSledRequest{Name: "rogue"}))
	nodetest.Eventually(t, "victim hears of the retirement", func() bool { return c.Node("victim").Roster.View().Gone("rogue") })
}

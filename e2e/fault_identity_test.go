package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestAWipedSledIsAdoptedAgainAndHigherMarksSkipNothing(t *testing.T) {
	gateway, alpha, beta := faultCluster(t)
	old := numbered("old", 1, 20)
	appendStories(t, alpha, old...)
	comesToHold(t, old, gateway, beta)
	isToldOf(t, gateway, "s", old...)

	alpha.Kill()
	alpha.Dir = t.TempDir()
	alpha.Start()
	appendStories(t, alpha, "alone") // seq 1 again
	alpha.Ctl("join", gateway.Invite())
	appendStories(t, alpha, "adopted")
	comesToHold(t, append(old, "alone", "adopted"), gateway, alpha, beta)
	isToldOf(t, beta, "s", "alone", "adopted")
}

func TestARestoredSledReusesNoIdentityAndGetsItsEventsBack(t *testing.T) {
	gateway, alpha, beta := faultCluster(t)
	backup := filepath.Join(t.TempDir(), "backup")
	appendStories(t, alpha, numbered("e", 1, 50)...)
	alpha.Ctl("backup", backup)
	appendStories(t, alpha, numbered("e", 51, 100)...)
	comesToHold(t, numbered("e", 1, 100), gateway, beta)
	isToldOf(t, gateway, "s", numbered("e", 1, 100)...)

	for _, n := range []*harness.Node{gateway, alpha, beta} {
		n.Kill()
	}
	alpha.Dir = filepath.Join(t.TempDir(), "restored")
	harness.Command{Args: []string{harness.Bin(t, "sledd"), "restore", backup, "--data", alpha.Dir}}.Must(t)
	alpha.Start()
	fresh := numbered("new", 1, 10)
	appendStories(t, alpha, fresh...)
	comesToHold(t, slices.Concat(numbered("e", 1, 50), fresh), alpha)

	gateway.Start()
	beta.Start()
	comesToHold(t, slices.Concat(numbered("e", 1, 100), fresh), gateway, alpha, beta)
	events, err := heldEvents(t, dialDirect(t, beta))
	identities := map[string]bool{}
	for _, e := range events {
		identities[fmt.Sprint(e.GetSled(), e.GetRun(), e.GetSeq())] = true
	}
	if err != nil || len(identities) != 110 {
		t.Errorf("110 events have %d identities (%v)", len(identities), err)
	}
	isToldOf(t, alpha, "s", fresh...)
}

func TestACopiedDirectoryIsReportedAndBothHistoriesAreKept(t *testing.T) {
	for _, connected := range []bool{true, false} {
		t.Run(fmt.Sprint("connected=", connected), func(t *testing.T) {
			gateway, alpha, beta := faultCluster(t)
			appendStories(t, alpha, "shared")
			alpha.Stop()
			twin := harness.New(t, harness.Options{Port: harness.FreePort(t)})
			if err := os.CopyFS(twin.Dir, os.DirFS(alpha.Dir)); err != nil {
				t.Fatal(err)
			}
			if !connected {
				gateway.Stop()
				beta.Stop()
			}
			alpha.Start()
			twin.Start()
			appendStories(t, alpha, "original")
			appendStories(t, twin, "copy")
			if !connected {
				gateway.Start()
				beta.Start()
			}
			comesToHold(t, []string{"shared", "original", "copy"}, gateway, beta, alpha, twin)
			comesToList(t, gateway, "alpha", "in conflict", withNotice("two processes"))
			twin.Stop()
			isToldOf(t, beta, "s", "shared", "original", "copy")
			comesToList(t, gateway, "alpha", "at its own address", func(s *pb.Sled) bool { return s.GetPeerAddress() == alpha.Peers })
		})
	}
}

func TestADirectoryOrANameInUseIsRefused(t *testing.T) {
	gateway, alpha, beta := faultCluster(t)
	refusesToStart(t, harness.New(t, harness.Options{Dir: alpha.Dir}), "in use by another process")
	refusesToStart(t, harness.New(t, harness.Options{Name: "alpha", Join: gateway.Invite()}), `"alpha" belongs to a running member`)
	appendStories(t, alpha, "unharmed")
	comesToHold(t, []string{"unharmed"}, gateway, beta)
}

func TestAnotherClusterAtARememberedAddressIsRefusedBothWays(t *testing.T) {
	t.Parallel()
	ours, theirs := harness.Cluster(t, "gateway", "alpha"), harness.Cluster(t, "gateway", "alpha")
	appendStories(t, ours[1], "ours")
	appendStories(t, theirs[1], "theirs")
	// Each gateway remembers an address at which the other cluster's alpha now answers.
	for _, n := range slices.Concat(ours, theirs) {
		n.Stop()
	}
	ours[1].Port, theirs[1].Port = theirs[1].Port, ours[1].Port
	for _, pair := range [][]*harness.Node{{ours[0], theirs[1]}, {theirs[0], ours[1]}} {
		gateway, stranger := pair[0], pair[1]
		gateway.Start()
		stranger.Start()
		appendStories(t, stranger, "stranger")
		comesToList(t, gateway, "alpha", "down, for its key", func(s *pb.Sled) bool {
			return s.GetState() == pb.SledState_SLED_STATE_DOWN && withNotice("key")(s)
		})
		gateway.Stop()
		stranger.Stop()
	}
	for _, n := range slices.Concat(ours, theirs) {
		n.Start()
	}
	comesToHold(t, []string{"ours", "stranger"}, ours...)
	comesToHold(t, []string{"theirs", "stranger"}, theirs...)
}

func TestADeletionAndARetirementHoldWhenAPeerWakes(t *testing.T) {
	gateway, alpha, beta := faultCluster(t)
	appendStories(t, alpha, "kept")
	comesToHold(t, []string{"kept"}, gateway, beta)
	isToldOf(t, beta, "s", "kept")
	beta.Stop() // as the session's home
	gateway.Ctl("session", "delete", "s")
	gateway.Ctl("retire", "alpha")
	alpha.Stop()
	beta.Start()

	comesToList(t, beta, "alpha", "retired", func(s *pb.Sled) bool { return s.GetState() == pb.SledState_SLED_STATE_RETIRED })
	for _, n := range []*harness.Node{beta, gateway} {
		d := dialDirect(t, n)
		harness.Eventually(t, "the session to be gone from "+n.Name, func() error {
			resp, err := d.ListSessions(t.Context(), &pb.ListSessionsRequest{})
			if len(resp.GetSessions()) > 0 {
				return fmt.Errorf("it lists %v", resp)
			}
			return err
		})
	}
	alpha.Start()
	comesToList(t, alpha, "alpha", "retired", func(s *pb.Sled) bool { return s.GetState() == pb.SledState_SLED_STATE_RETIRED })
	if r := alpha.Sledctl("log", "late").Run(); r.Err == nil {
		t.Error("a retired sled logged an event")
	}
	isToldOf(t, gateway, "s", "kept") // the id is a new session's
}

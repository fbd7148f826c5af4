package sim

import (
	"slices"
	"testing"
	"time"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// claimScenario is a scenario whose calls about claims go to the checker, once the network has healed.
func claimScenario(t *testing.T, members int, script func(t *testing.T, w *world, m []*machine)) {
	scenario(t, members, func(t *testing.T, w *world, m []*machine) {
		w.plan.claims = true
		w.locked(func() { w.phase = storm })
		script(t, w, m)
		if w.healClaims() && w.compareMembers() {
			w.locked(func() { w.violations = append(w.violations, w.history.check()...) })
		}
	})
}

func (w *world) healClaims() bool {
	w.split(0, open)
	return w.mustConverge() && w.settleClaims()
}

// claimOn makes a claim that must be granted, and gives it time to spread.
func claimOn(t *testing.T, w *world, m *machine, session, story string, paths ...string) *pb.Claim {
	t.Helper()
	call := w.tryClaimCall(m, claimCall{verb: verbClaim, session: session, story: story, paths: paths, ttl: longTTL})
	check(t, call.err)
	time.Sleep(beat)
	return call.granted
}

func leaveOn(t *testing.T, w *world, m *machine, session string) {
	t.Helper()
	check(t, w.tryClaimCall(m, claimCall{verb: verbLeave, session: session}).err)
	time.Sleep(beat)
}

// wantHeld heals the network, and compares all that a session then holds.
func wantHeld(t *testing.T, w *world, session string, want ...string) {
	t.Helper()
	var got []string
	if w.healClaims() {
		for _, c := range w.history.settled[len(w.history.settled)-1].claims {
			if isHeld(c) && c.GetSession() == session {
				got = append(got, coveredBy(c)...)
			}
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("%s holds %q; want %q", session, got, want)
	}
}

func TestAskingForMorePathsInAPartitionKeepsWhatWasFirm(t *testing.T) {
	claimScenario(t, 3, func(t *testing.T, w *world, m []*machine) {
		claimOn(t, w, m[0], "cy", "3", "src/b*")
		w.split(1<<2, refused)
		claimOn(t, w, m[0], "ann", "0", "src/a.go")
		claimOn(t, w, m[2], "bob", "0", "src/a.go")
		w.setLink(1, 0, condition{cut: refused})
		claimOn(t, w, m[1], "ann", "0", "docs/*")
		wantHeld(t, w, "ann", "0", "docs/c.md", "src/a.go")
	})
}

func TestPathsAddedOnBothSidesOfAPartitionAreAllKept(t *testing.T) {
	claimScenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		claimOn(t, w, m[0], "ann", "0", "src/a.go")
		w.split(1, refused)
		claimOn(t, w, m[0], "ann", "0", "src/b*")
		claimOn(t, w, m[1], "ann", "0", "docs/*")
		wantHeld(t, w, "ann", "0", "docs/c.md", "src/a.go", "src/b.go")
	})
}

func TestAFormerHolderThatRenewsInAPartitionLosesToItsSuccessor(t *testing.T) {
	claimScenario(t, 3, func(t *testing.T, w *world, m []*machine) {
		claimOn(t, w, m[0], "ann", "0")
		w.split(1<<2, refused)
		leaveOn(t, w, m[0], "ann")
		claimOn(t, w, m[0], "bob", "0")
		w.setLink(1, 0, condition{cut: refused})
		claimOn(t, w, m[1], "bob", "0")
		claimOn(t, w, m[2], "ann", "0")
		wantHeld(t, w, "bob", "0")
	})
}

func TestAClaimThatBecomesFirmGetsAFenceAboveEveryEarlierHolders(t *testing.T) {
	claimScenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		claimOn(t, w, m[0], "cy", "3")
		w.split(1, refused)
		claimOn(t, w, m[1], "ann", "0")
		bob := claimOn(t, w, m[0], "bob", "0")
		leaveOn(t, w, m[0], "bob")
		wantHeld(t, w, "ann", "0")
		if ann := claimOn(t, w, m[1], "ann", "0"); ann.GetProvisional() || ann.GetFence() <= bob.GetFence() {
			t.Errorf("%s came after %s", describeClaim(ann), describeClaim(bob))
		}
	})
}

func TestCoverageNamesASledOutsideTheScopeWhoseMailIsHeldBack(t *testing.T) {
	scenario(t, 3, func(t *testing.T, w *world, m []*machine) {
		a, b := m[0], m[1]
		tell(t, a, &contextRequest{Session: "s", Cursor: "start"})
		send := func() {
			_, err := a.process.Work.Send(t.Context(), &pb.SendMailRequest{Session: "t", To: "s", Text: "hello"})
			check(t, err)
			time.Sleep(beat)
		}
		send()
		w.split(1<<1, refused)
		w.restartNow(a)
		send()
		cursor := tell(t, a, &contextRequest{Session: "s", Cursor: "start"}).GetCursor()
		resp := tell(t, b, &contextRequest{Session: "s", Scope: "sleds:c", Cursor: cursor})
		if resp.GetText() != "" || !slices.Contains(resp.GetCoverage().GetAhead(), "a") {
			t.Errorf("want a's mail held back, and a named; got %v", resp)
		}
	})
}

func TestAClaimThatHasLostItsStoryIsListedWithItsPathsAlone(t *testing.T) {
	claimScenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		claimOn(t, w, m[0], "cy", "3")
		w.split(1, refused)
		claimOn(t, w, m[0], "ann", "0")
		claimOn(t, w, m[1], "bob", "0", "docs/*")
		wantHeld(t, w, "bob", "docs/c.md")
	})
}

func TestARetryOfClaimNextFindsItsClaimAtTheHome(t *testing.T) {
	scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		_, err := m[0].process.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{
			{Story: "0", ToStage: waitingStage}, {Story: "1", ToStage: waitingStage},
		}})
		check(t, err)
		claimOn(t, w, m[0], "cy", "3")
		w.setLink(0, 1, condition{delay: 100 * time.Millisecond}) // so that b hears of the rest only by asking
		next := claimCall{verb: verbNext, session: "ann", requestID: "r", ttl: longTTL}
		check(t, w.tryClaimCall(m[0], claimCall{verb: verbClaim, session: "bob", story: "0", ttl: longTTL}).err)
		first := w.tryClaimCall(m[0], next)
		check(t, w.tryClaimCall(m[0], claimCall{verb: verbRelease, session: "bob"}).err)
		if retry := w.tryClaimCall(m[1], next); first.granted.GetStory() != "1" || retry.granted.GetStory() != "1" {
			t.Errorf("the %v was repeated as the %v", first, retry)
		}
	})
}

package sim

import (
	"testing"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// These tests break a promise on purpose, for the checks that look at disks and nodes and not at a history.

// wantViolation fails t unless w has broken just the named check. It then clears the violations.
func wantViolation(t *testing.T, w *world, check string) {
	t.Helper()
	w.locked(func() {
		if len(w.violations) != 1 || w.violations[0].Check != check {
			t.Errorf("got %v; want one violation of %s", w.violations, check)
		}
		w.violations = nil
	})
}

func TestTheCheckerNoticesAMissingCopy(t *testing.T) {
	scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		w.split(1, refused)
		resp, err := m[0].process.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "x"}}})
		check(t, err)
		w.locked(func() { w.checkCopies(&pb.AppendEventsRequest{Copies: 2}, resp) })
		wantViolation(t, w, checkCopies)
	})
}

func TestTheCheckerNoticesMembersThatDiffer(t *testing.T) {
	scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		w.split(1, silent)
		logOne(t, m[0])
		w.mustConverge()
		wantViolation(t, w, checkConverges)
		w.compareMembers()
		wantViolation(t, w, checkConverges)
	})
}

func TestTheCheckerNoticesADiskThatForgets(t *testing.T) {
	scenario(t, 1, func(t *testing.T, w *world, m []*machine) {
		w.kill(m[0], 100)
		before := w.afterCrash(m[0].disk.fs, 100)
		w.start(m[0], nil)
		logOne(t, m[0])
		w.kill(m[0], 100)
		m[0].disk.fs = before
		w.start(m[0], nil)
		wantViolation(t, w, checkDurable)
		w.compareMembers()
		wantViolation(t, w, checkDurable)
	})
}

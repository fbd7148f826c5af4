package sim

import (
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The checks. Those of the disks and of convergence are made as the run goes.
const (
	checkOnce      = "exactly-once"  // in the calm, nothing is told twice, or flagged
	checkRetry     = "same-block"    // in the calm, a retry gets the block that was lost
	checkCursor    = "cursor"        // a cursor's caller gets each event once, under any fault
	checkFlagged   = "flagged"       // of two replies with one event, one says may_repeat
	checkSkipped   = "never-skipped" // every event is in some reply
	checkOrder     = "parent-first"  // no event is told before its parent
	checkAvailable = "calls-work"    // a call fails only for a cause that the docs name
	checkDurable   = "durable"       // a disk keeps all that its node has shown
	checkCopies    = "copies"        // an append has its copies when it is acknowledged
	checkIdentity  = "identity"      // an identity is one submitted event, for ever
	checkAppends   = "append-once"   // a batch is logged whole and once, or not at all
	checkEdits     = "edits"         // deletions and settings last
	checkConverges = "converges"     // a healed cluster agrees, soon
)

type checker struct {
	*history
	// known is every event whose identity some caller has learnt.
	known      map[id]*pb.Event
	violations []Violation
}

func (c *checker) fail(check, format string, args ...any) {
	c.violations = append(c.violations, Violation{check, fmt.Sprintf(format, args...)})
}

func (h *history) check() []Violation {
	c := &checker{history: h, known: map[id]*pb.Event{}}
	c.identities()
	c.appends()
	c.errors()
	c.lastingEdits()
	bySession := map[session][]*read{}
	for _, r := range h.reads {
		bySession[r.session] = append(bySession[r.session], r)
	}
	for s, reads := range bySession {
		c.replies(reads)
		if s.style == byCursor || s.style == byList {
			c.cursorReader(s, reads)
		} else {
			c.repeats(reads)
			c.retries(reads)
			c.skips(s, reads)
		}
	}
	return c.violations
}

// forgotten reports whether the cluster may have lost what a call did, by the time of a later tick.
func (c *checker) forgotten(call outcome, tick int) bool {
	return c.amnesia > 0 && c.amnesia < tick && call.phase != after
}

func (c *checker) identities() {
	learn := func(at id, e *pb.Event) {
		sub := c.submitted[e.GetFromStage()]
		if sub == nil || sub.req.GetSled() != at.sled || !slices.ContainsFunc(sub.req.GetEvents(), func(sent *pb.Event) bool { return sameEvent(sent, e) }) {
			c.fail(checkIdentity, "%v is %q, which nobody submitted so", at, e.GetFromStage())
		}
		if old := c.known[at]; old != nil && !sameEvent(old, e) {
			c.fail(checkIdentity, "%v is both %q and %q", at, old.GetFromStage(), e.GetFromStage())
		}
		c.known[at] = e
	}
	for _, e := range c.events {
		learn(idOf(e), e)
	}
	for _, r := range c.reads {
		for _, e := range r.resp.GetEvents() {
			learn(idOf(e), e)
		}
	}
	for _, sub := range c.submissions() {
		for _, a := range sub.attempts {
			for i, at := range idsOf(a.resp) {
				learn(at, sub.req.GetEvents()[i])
			}
		}
	}
}

func sameEvent(a, b *pb.Event) bool {
	return a.GetFromStage() == b.GetFromStage() && a.GetStory() == b.GetStory() && a.GetLabel() == b.GetLabel() &&
		a.GetNote() == b.GetNote() && a.GetSession() == b.GetSession() && a.GetIdempotencyKey() == b.GetIdempotencyKey()
}

func (h *history) submissions() (all []*submission) {
	for name, sub := range h.submitted {
		if sub.req.GetEvents()[0].GetFromStage() == name {
			all = append(all, sub)
		}
	}
	return all
}

func (c *checker) appends() {
	logged := map[string][]id{}
	for _, e := range c.events {
		logged[e.GetFromStage()] = append(logged[e.GetFromStage()], idOf(e))
	}
	for _, sub := range c.submissions() {
		first, last := sub.attempts[0], sub.attempts[len(sub.attempts)-1]
		refused := !slices.ContainsFunc(sub.attempts, func(a *attempt) bool { return status.Code(a.err) != codes.ResourceExhausted })
		for i, e := range sub.req.GetEvents() {
			at := logged[e.GetFromStage()]
			switch {
			case refused && len(at) > 0:
				c.fail(checkAppends, "%s was refused, and is %v", e.GetFromStage(), at)
			case len(at) > 1 && !c.forgotten(first.outcome, last.end):
				c.fail(checkAppends, "%s is logged as %v", e.GetFromStage(), at)
			case len(at) != len(logged[sub.req.GetEvents()[0].GetFromStage()]) && !c.forgotten(first.outcome, c.clock):
				c.fail(checkAppends, "only part of the batch with %s is logged", e.GetFromStage())
			}
			for _, a := range sub.attempts {
				if a.err == nil && !a.crashed && !slices.Contains(at, idsOf(a.resp)[i]) && !c.forgotten(a.outcome, c.clock) {
					c.fail(checkDurable, "%s was acknowledged as %v, and is %v", e.GetFromStage(), idsOf(a.resp)[i], at)
				}
			}
		}
	}
}

// excused reports whether a call worked, or its node or its caller was in trouble.
func (o outcome) excused() bool {
	code := status.Code(o.err)
	return o.err == nil || o.crashed || o.diskFailed || o.diskFull && code == codes.ResourceExhausted || o.retired && code == codes.FailedPrecondition
}

func (c *checker) errors() {
	for _, sub := range c.submissions() {
		for _, a := range sub.attempts {
			if needsOthers := !a.local || sub.req.GetCopies() > 1; !a.excused() && (a.phase != storm || !needsOthers) {
				c.fail(checkAvailable, "the append of %s: %v", sub.req.GetEvents()[0].GetFromStage(), a.err)
			}
		}
	}
	for _, r := range c.reads {
		// A strict call is refused in place of a flag, and a retry if its block's events are not on the node.
		mayRefuse := r.req.GetStrict() && (r.phase == storm || len(c.lostRuns) > 0) || r.retry && r.phase == storm && r.session.style == byMarks
		if !r.excused() && !r.abandoned && (!mayRefuse || status.Code(r.err) != codes.Unavailable) {
			c.fail(checkAvailable, "%v", r)
		}
	}
	for _, e := range c.edits {
		if !e.excused() && (e.what != "delete" || status.Code(e.err) != codes.NotFound) {
			c.fail(checkAvailable, "%s of %s: %v", e.what, e.session, e.err)
		}
	}
}

func (c *checker) finalSession(name string) *pb.Session {
	if i := slices.IndexFunc(c.sessions, func(s *pb.Session) bool { return s.GetId() == name }); i >= 0 {
		return c.sessions[i]
	}
	return nil
}

func (c *checker) lastingEdits() {
	for _, e := range c.edits {
		if e.err != nil || e.crashed {
			continue
		}
		for _, r := range c.reads {
			if r.session.name == e.session && r.answered() && r.start > e.end && r.phase != storm && r.after.Generation < e.generation && !c.forgotten(e.outcome, r.end) {
				c.fail(checkEdits, "%v came after the deletion that began generation %d", r, e.generation)
			}
		}
		if e.value == "" || c.forgotten(e.outcome, c.clock) {
			continue
		}
		// A setting gives way only to an edit that may not have come before it. Edits in one storm may not have seen each other.
		settings := c.finalSession(e.session).GetSettings()
		final := map[string]string{"persona": settings.GetPersona(), "scope": settings.GetScope()}[e.what]
		if !slices.ContainsFunc(c.edits, func(winner *edit) bool {
			return winner.what == e.what && winner.value == final && (winner.end > e.start || e.phase == storm)
		}) {
			c.fail(checkEdits, "the %s was set to %q, and is the older %q", e.what, e.value, final)
		}
	}
}

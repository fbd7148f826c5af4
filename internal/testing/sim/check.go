package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The names of the checks. Those that look at disks, frames and convergence are made as the simulation goes.
const (
	checkOnce        = "exactly-once"  // in the calm, nothing is told twice, or flagged
	checkRetry       = "same-block"    // in the calm, a retry gets the block that was lost
	checkCursor      = "cursor"        // a caller with a cursor gets each event once, under any fault
	checkFlagged     = "flagged"       // of two replies with one event, one says may_repeat
	checkSkipped     = "never-skipped" // every event is in some reply
	checkOrder       = "parent-first"  // no event is told before the one that it follows
	checkWaits       = "waits"         // a reply is empty only if nothing is new, and a call waits only as asked
	checkStartsAlone = "starts-alone"  // a session that is rightly said to be new needs no other member
	checkAvailable   = "calls-work"    // a call fails only for a cause that the docs name
	checkDurable     = "durable"       // a disk keeps all that its node has served or acknowledged
	checkCopies      = "copies"        // an append has its copies when it is acknowledged
	checkIdentity    = "identity"      // a sled, run and seq name one submitted event, for ever
	checkAppends     = "append-once"   // a batch is logged whole and once, or not at all
	checkEdits       = "edits"         // deletions and settings last
	checkTranscript  = "transcript"    // messages are stored whole, once and in order, and never move
	checkDiverges    = "may-diverge"   // a conversation branches only with may_diverge, which only a fault sets
	checkReminders   = "reminders"     // the transcript tells of every event, once and in order
	checkConverges   = "converges"     // a healed cluster agrees, soon
	checkStories     = "stories"       // a story's current event is none that a later one had seen
	checkMailFirst   = "mail-first"    // mail heads the next block, and nothing folds or skips it
	checkMailOwner   = "mail-owner"    // mail is in no other session's block, and in no list or watch of events
	checkOneHolder   = "one-holder"    // at most one holder is not provisional, and in the calm none is
	checkFences      = "fences"        // a later holder has a higher fencing number
	checkLosers      = "losers"        // a claim holds for its time, or its session gets mail
	checkFrees       = "frees"         // a claim that was released or has lapsed keeps nobody out
	checkBriefs      = "briefs"        // a brief has each acknowledged edit, whole and once
)

type checker struct {
	*history
	// known is every event whose identity some caller has learnt.
	known      map[eventID]*pb.Event
	violations []Violation
}

func (c *checker) fail(check, format string, args ...any) {
	c.violations = append(c.violations, Violation{check, fmt.Sprintf(format, args...)})
}

// check returns the promises that a whole history breaks.
func (h *history) check() []Violation {
	c := &checker{history: h, known: map[eventID]*pb.Event{}}
	c.checkIdentities()
	for _, sub := range h.submissions() {
		c.checkAppendErrors(sub)
	}
	c.checkLoggedOnce()
	c.checkCurrentEvents()
	for _, l := range h.letters {
		c.checkLetter(l)
	}
	for _, e := range h.edits {
		c.checkEdit(e)
	}
	bySession := map[session][]*read{}
	for _, r := range h.reads {
		if r.startsAfresh() {
			c.checkFreshStart(r)
		} else {
			bySession[r.session] = append(bySession[r.session], r)
		}
	}
	for s, reads := range bySession {
		c.checkSession(s, reads)
	}
	c.checkConversation()
	c.checkClaims()
	c.checkBriefEdits()
	return c.violations
}

// dataLossBefore reports whether any sled was restored, copied, wiped or retired before a tick.
func (c *checker) dataLossBefore(tick int) bool {
	for _, at := range c.dataLossAt {
		if at < tick {
			return true
		}
	}
	return false
}

// mayBeForgotten reports whether a later call can have been answered as if an earlier one had not been made.
// That takes a data loss. During the storm any node may then answer from an old state. But once the
// cluster has healed, the earlier call is forgotten only if the disk that it was written to is gone.
func (c *checker) mayBeForgotten(earlier, later outcome) bool {
	return c.dataLossBefore(later.end) && (later.phase == storm || !earlier.disk.survived)
}

// sledMayHaveForgotten reports whether the sled of an append or of mail can have lost it, or its keys, by a tick.
func (c *checker) sledMayHaveForgotten(sled string, call outcome, tick int) bool {
	at, ok := c.dataLossAt[sled]
	return ok && at <= tick && call.phase != calmAfter
}

func (c *checker) checkIdentities() {
	for _, e := range slices.Concat(c.events, c.mail) {
		c.learn(idOf(e), e)
	}
	for _, r := range c.reads {
		for _, e := range r.resp.GetEvents() {
			c.learn(idOf(e), e)
		}
	}
	for _, sub := range c.submissions() {
		for _, a := range sub.attempts {
			for i, id := range idsOf(a.resp) {
				c.learn(id, sub.req.GetEvents()[i])
			}
		}
	}
}

// learn adds an event to c.known, and checks it against what was submitted and what id was before.
func (c *checker) learn(id eventID, e *pb.Event) {
	if !c.wasSubmitted(id, e) {
		c.fail(checkIdentity, "%v is %q, which was not submitted with this sled and content", id, nameOf(e))
	}
	for _, run := range []runID{id.forEvents(), id.forMail()} {
		if old := c.known[eventID{run, id.seq}]; old != nil && !sameEvent(old, e) {
			c.fail(checkIdentity, "%v is both %q and %q", id, nameOf(old), nameOf(e))
		}
	}
	c.known[id] = e
}

func (c *checker) wasSubmitted(id eventID, e *pb.Event) bool {
	switch {
	case isMail(e):
		return c.wasSent(e)
	case e.GetFromStage() == waitingStage:
		return slices.ContainsFunc(c.claimCalls, func(call *claimCall) bool { return call.mayHaveLogged(e) })
	}
	sub := c.submitted[e.GetFromStage()]
	isSame := func(other *pb.Event) bool { return sameEvent(other, e) }
	return sub != nil && sub.req.GetSled() == id.sled && slices.ContainsFunc(sub.req.GetEvents(), isSame)
}

// nameOf returns an event's from-stage, or the text of mail.
func nameOf(e *pb.Event) string {
	if isMail(e) {
		return e.GetNote()
	}
	return e.GetFromStage()
}

func sameEvent(a, b *pb.Event) bool {
	return a.GetFromStage() == b.GetFromStage() && a.GetStory() == b.GetStory() && a.GetLabel() == b.GetLabel() &&
		a.GetNote() == b.GetNote() && a.GetSession() == b.GetSession() && a.GetIdempotencyKey() == b.GetIdempotencyKey()
}

func (h *history) submissions() (all []*submission) {
	for name, sub := range h.submitted {
		if sub.name() == name {
			all = append(all, sub)
		}
	}
	return all
}

// checkLoggedOnce compares each append with the logs at the end.
func (c *checker) checkLoggedOnce() {
	logged := map[string][]eventID{}
	for _, e := range c.events {
		logged[e.GetFromStage()] = append(logged[e.GetFromStage()], idOf(e))
	}
	mayHaveLogged := func(a *attempt) bool { return status.Code(a.err) != codes.ResourceExhausted }
	for _, sub := range c.submissions() {
		sled, first := sub.req.GetSled(), sub.attempts[0].outcome
		lastEnd := slices.MaxFunc(sub.attempts, func(a, b *attempt) int { return a.end - b.end }).end
		for i, e := range sub.req.GetEvents() {
			name := e.GetFromStage()
			ids := logged[name]
			switch {
			case len(ids) > 0 && !slices.ContainsFunc(sub.attempts, mayHaveLogged):
				c.fail(checkAppends, "%s was refused, and is logged as %v", name, ids)
			case len(ids) > 1 && !c.sledMayHaveForgotten(sled, first, lastEnd):
				c.fail(checkAppends, "%s is logged as %v", name, ids)
			case len(ids) != len(logged[sub.name()]) && !c.sledMayHaveForgotten(sled, first, c.clock):
				c.fail(checkAppends, "only part of the batch with %s is logged", name)
			}
			for _, a := range sub.attempts {
				if !a.answered() || slices.Contains(ids, idsOf(a.resp)[i]) {
					continue
				}
				if !c.sledMayHaveForgotten(sled, a.outcome, c.clock) {
					c.fail(checkDurable, "%s was acknowledged as %v, and is logged as %v", name, idsOf(a.resp)[i], ids)
				}
			}
		}
	}
}

// checkCurrentEvents checks that, whatever the clocks said, no event of a story was logged by a node that held the
// story's current one. It also checks that an event without a stage has not erased the story's stage.
func (c *checker) checkCurrentEvents() {
	for _, current := range c.stories {
		id := idOf(current)
		for _, e := range c.events {
			if e.GetStory() != current.GetStory() {
				continue
			}
			if e.GetToStage() != "" && current.GetToStage() == "" {
				c.fail(checkStories, "story %s has no stage, and %v moved it", e.GetStory(), idOf(e))
			}
			sub := c.submitted[e.GetFromStage()]
			mayNotHaveSeen := func(a *attempt) bool { return a.forwarded || a.held[id.runID] < id.seq }
			if sub != nil && !slices.ContainsFunc(sub.attempts, mayNotHaveSeen) {
				c.fail(checkStories, "story %s is at %v, and %v was logged after it", e.GetStory(), id, idOf(e))
			}
		}
	}
}

// workedOrExcused reports whether a call worked, or failed because of the state of its node or its caller.
func (o outcome) workedOrExcused() bool {
	switch code := status.Code(o.err); {
	case o.err == nil, o.crashed, o.diskFailed, errors.Is(o.err, errStreamClosed):
		return true
	case code == codes.ResourceExhausted:
		return o.diskFull
	case code == codes.FailedPrecondition:
		return o.retired
	default:
		return o.abandoned && errors.Is(o.err, context.DeadlineExceeded)
	}
}

// checkAppendErrors lets an append fail only in the storm, and only if it needs another node.
func (c *checker) checkAppendErrors(sub *submission) {
	for _, a := range sub.attempts {
		needsOthers := a.forwarded || sub.req.GetCopies() > 1
		if !a.workedOrExcused() && (a.phase != storm || !needsOthers) {
			c.fail(checkAvailable, "the append of %s: %v", sub.name(), a.err)
		}
	}
}

func (c *checker) finalSession(name string) *pb.Session {
	if i := slices.IndexFunc(c.sessions, func(s *pb.Session) bool { return s.GetId() == name }); i >= 0 {
		return c.sessions[i]
	}
	return nil
}

func (c *checker) checkEdit(e *edit) {
	switch {
	case e.answered() && e.what == "delete":
		c.checkDeletionLasts(e)
	case e.answered() && e.value != "":
		c.checkSettingLasts(e)
	case e.what == "delete" && status.Code(e.err) == codes.NotFound:
	case !e.workedOrExcused():
		c.fail(checkAvailable, "%s of %s: %v", e.what, e.session, e.err)
	}
}

// checkDeletionLasts checks that no later call in the calm is answered from the deleted session.
func (c *checker) checkDeletionLasts(e *edit) {
	for _, r := range c.reads {
		isLater := r.session.name == e.session && r.answered() && r.start > e.end && r.phase != storm
		if isLater && r.after.Generation < e.generation && !c.mayBeForgotten(e.outcome, r.outcome) {
			c.fail(checkEdits, "%v came after the deletion that began generation %d", r, e.generation)
		}
	}
}

// checkSettingLasts checks that the final value of a setting is e's, or that of an edit which e may not have seen.
func (c *checker) checkSettingLasts(e *edit) {
	if !e.disk.survived {
		return
	}
	settings := c.finalSession(e.session).GetSettings()
	final := settings.GetPersona()
	if e.what == "scope" {
		final = settings.GetScope()
	}
	mayWin := func(other *edit) bool {
		unseen := other.end > e.start || e.phase == storm && other.disk != e.disk
		return other.what == e.what && other.value == final && unseen
	}
	if !slices.ContainsFunc(c.edits, mayWin) {
		c.fail(checkEdits, "the %s was set to %q, and is the older %q", e.what, e.value, final)
	}
}

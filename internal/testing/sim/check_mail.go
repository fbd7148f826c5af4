package sim

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Mail goes through every check of events in check_reads.go. This file has what is promised of mail alone.

func (c *checker) recipientOf(mail *pb.Event) string {
	if l := c.letters[mail.GetNote()]; l != nil {
		return l.req.GetTo()
	}
	return c.notices[idOf(mail)]
}

// wasSent reports whether a caller sent this mail on its sled, or sledmesh did to a session that has claimed something.
func (c *checker) wasSent(mail *pb.Event) bool {
	if l := c.letters[mail.GetNote()]; l != nil {
		return l.sled == mail.GetSled() && l.req.GetSession() == mail.GetSession()
	}
	to := c.notices[idOf(mail)]
	return slices.ContainsFunc(c.claimCalls, func(call *claimCall) bool { return call.session == to })
}

// checkLetter compares the attempts to send a message with the logs at the end.
func (c *checker) checkLetter(l *letter) {
	text := l.req.GetText()
	var logged []string
	for _, e := range c.mail {
		if e.GetNote() == text {
			logged = append(logged, e.GetMailId())
		}
	}
	refusals := 0
	for _, a := range l.attempts {
		code := status.Code(a.err)
		if code == codes.NotFound || code == codes.ResourceExhausted {
			refusals++
		}
		if !a.workedOrExcused() && (code != codes.NotFound || a.knewRecipient) {
			c.fail(checkAvailable, "the mail %s: %v", text, a.err)
		}
		if a.answered() && !slices.Contains(logged, a.id) && !c.sledMayHaveForgotten(l.sled, a.outcome, c.clock) {
			c.fail(checkDurable, "%s was acknowledged as %s, and is logged as %v", text, a.id, logged)
		}
	}
	first, last := l.attempts[0], l.attempts[len(l.attempts)-1]
	switch {
	case len(logged) > 0 && refusals == len(l.attempts):
		c.fail(checkAppends, "%s was refused, and is logged as %v", text, logged)
	case len(logged) > 1 && !c.sledMayHaveForgotten(l.sled, first.outcome, last.end):
		c.fail(checkAppends, "%s is logged as %v", text, logged)
	}
}

// checkMailIn checks the i-th event of a reply, which is mail.
func (c *checker) checkMailIn(r *read, i int) {
	events, ids := r.resp.GetEvents(), r.ids()
	if !c.wants(r.session, events[i]) {
		c.fail(checkMailOwner, "%v holds %v, which is for %s", r, ids[i], c.recipientOf(events[i]))
	}
	if i > 0 && !isMail(events[i-1]) {
		c.fail(checkMailFirst, "%v holds %v after an event", r, ids[i])
	}
	for _, earlier := range c.wantedUpTo(r.session, ids[i]) {
		if slices.Contains(ids[i+1:], earlier) {
			c.fail(checkOrder, "%v holds %v before %v", r, ids[i], earlier)
		}
	}
}

// checkMailHeads checks that a block gives no event while mail waits on its node.
func (c *checker) checkMailHeads(r *read) {
	// A retry may repeat an older block. Of a call that waits, the checker does not know when it read its block.
	hasEvent := slices.ContainsFunc(r.ids(), func(e eventID) bool { return !e.isMail() })
	if r.retry && r.usesMarks() || r.waits() || !hasEvent {
		return
	}
	if mail, ok := c.leftUnread(r, runID.forMail); ok {
		c.fail(checkMailFirst, "%v holds an event, and its node held %v", r, mail)
	}
}

// checkFreshStart checks that a call which starts now, or with a snapshot, passes over no mail.
func (c *checker) checkFreshStart(r *read) {
	if !r.workedOrExcused() {
		c.fail(checkAvailable, "%v", r)
	}
	if !r.answered() {
		return
	}
	ids := r.ids()
	for i, e := range ids {
		if e.isMail() {
			c.checkMailIn(r, i)
		}
	}
	for _, e := range c.wantedBy(r.session, r.after.Marks) {
		if e.isMail() && !slices.Contains(ids, e) {
			c.fail(checkMailFirst, "%v moves the cursor over %v", r, e)
		}
	}
	fullOfMail := len(ids) > 0 && len(ids) == int(r.req.GetMaxEvents()) && ids[len(ids)-1].isMail()
	if mail, ok := c.leftUnread(r, runID.forMail); ok && !fullOfMail {
		c.fail(checkMailFirst, "%v had room for %v, which its node held", r, mail)
	}
}

// checkNoMailIn checks that a member lists its mail as mail, and never as events or stories. w.mu is held.
func (w *world) checkNoMailIn(m *machine, l *listing) {
	all := slices.Concat(l.events.GetEvents(), l.stories.GetStories(), l.watched)
	if i := slices.IndexFunc(all, isMail); i >= 0 {
		w.fail(checkMailOwner, "%v shows %v in a list or a watch of events", m, idOf(all[i]))
	}
	if listed := len(l.mail.GetMail()); listed != len(l.loggedMail) {
		w.fail(checkDurable, "%v holds %d messages, and lists %d", m, len(l.loggedMail), listed)
	}
}

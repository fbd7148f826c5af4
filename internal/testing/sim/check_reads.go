package sim

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/crdt"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// receiptsKept is how many of a session's blocks can be repeated.
const receiptsKept = 8

func (c *checker) checkSession(s session, reads []*read) {
	for _, r := range reads {
		c.checkNewSession(r)
		if r.answered() {
			c.checkEvents(r)
			c.checkFlag(r)
			c.checkEmptyReply(r)
			c.checkMailHeads(r)
		} else if !r.workedOrExcused() && !r.mayBeRefused() {
			c.fail(checkAvailable, "%v", r)
		}
	}
	if s.style == byCursor || s.style == byList || s.style == byClient {
		c.checkCursorCaller(s, reads)
	}
	if s.style != byCursor && s.style != byList {
		c.checkRepeats(reads)
		c.checkRetries(reads)
		c.checkSkips(s, reads)
	}
}

// wants reports whether a session is to be told of an event, or of mail.
func (c *checker) wants(s session, e *pb.Event) bool {
	if isMail(e) {
		return s.style != byList && c.recipientOf(e) == s.name
	}
	return (!s.filtered || e.GetLabel() == keptLabel) && (s.style == byList || e.GetSession() != s.name)
}

// callWants reports whether an event is for r's session, and in the scope of r. No scope applies to mail.
func (c *checker) callWants(r *read, e *pb.Event) bool {
	return c.wants(r.session, e) && (isMail(e) || r.onlySled == "" || r.onlySled == e.GetSled())
}

// wantedUpTo returns the events that a session wants among e and those before it, the newest first.
func (c *checker) wantedUpTo(s session, e eventID) (wanted []eventID) {
	for ; e.seq > 0; e = c.parent(e) {
		if known := c.known[e]; known != nil && c.wants(s, known) {
			wanted = append(wanted, e)
		}
	}
	return wanted
}

// wantedBy returns the events that a session wants, and that marks cover.
func (c *checker) wantedBy(s session, marks crdt.Marks) (wanted []eventID) {
	for _, tip := range tipsOf(marks) {
		wanted = append(wanted, c.wantedUpTo(s, tip)...)
	}
	return wanted
}

// lostTips returns the places that the call had read up to in runs that no member on its node's roster held.
func (r *read) lostTips() []eventID {
	tips := slices.Concat(tipsOf(r.before.Marks), tipsOf(r.after.Marks), tipsOf(r.refusedAt.Marks))
	return slices.DeleteFunc(tips, func(tip eventID) bool { return !r.lostRuns[tip.forEvents()] })
}

// lostRunMayCover reports whether the node could not tell, for lack of a run, if e had been read.
func (r *read) lostRunMayCover(e eventID) bool {
	return slices.ContainsFunc(r.lostTips(), func(tip eventID) bool { return tip.sled == e.sled && e.seq <= tip.seq })
}

// mayBeRefused reports whether r failed with an UNAVAILABLE that the docs allow.
func (r *read) mayBeRefused() bool {
	homeMayBeAway := r.phase == storm && !r.hasCursor()
	inPlaceOfFlag := r.req.GetStrict() && (homeMayBeAway || len(r.lostTips()) > 0)
	// The node has the receipt of a retry, and its events have not arrived in time.
	lacksEvents := r.retry && r.usesMarks() && (r.phase == storm || r.abandoned)
	return status.Code(r.err) == codes.Unavailable && (inPlaceOfFlag || lacksEvents)
}

// checkEvents checks a reply's events against its request and against each other.
func (c *checker) checkEvents(r *read) {
	ids := r.ids()
	for i, e := range r.resp.GetEvents() {
		if isMail(e) {
			c.checkMailIn(r, i)
		} else if !c.callWants(r, e) {
			c.fail(checkOnce, "%v holds %v, which is not in its scope", r, ids[i])
		}
		if slices.Contains(ids[:i], ids[i]) {
			c.fail(checkOnce, "%v holds %v twice", r, ids[i])
		}
		if slices.Contains(ids[i:], c.parent(ids[i])) {
			c.fail(checkOrder, "%v holds %v before its parent", r, ids[i])
		}
		if r.hasCursor() && c.covers(r.before.Marks, ids[i]) && (!r.resp.GetMayRepeat() || !r.lostRunMayCover(ids[i])) {
			c.fail(checkCursor, "%v holds %v, which its cursor had passed", r, ids[i])
		}
	}
}

// checkFlag checks that a reply says may_repeat only for a cause that the docs name.
func (c *checker) checkFlag(r *read) {
	switch {
	case !r.resp.GetMayRepeat():
	case r.req.GetStrict():
		c.fail(checkFlagged, "%v is both strict and flagged", r)
	case slices.ContainsFunc(r.ids(), r.lostRunMayCover):
	case r.hasCursor():
		c.fail(checkCursor, "%v is flagged, and members on its node's roster held the runs of %v",
			r, tipsOf(r.before.Marks))
	case r.phase != storm:
		c.fail(checkOnce, "%v is flagged, with no fault", r)
	}
}

// checkEmptyReply checks that a call without events has waited as long as it asked
// to, and that its node had no news for it, except from sleds that the reply names.
func (c *checker) checkEmptyReply(r *read) {
	if len(r.resp.GetEvents()) > 0 {
		return
	}
	if r.took < r.req.GetWait().AsDuration() {
		c.fail(checkWaits, "%v waited only %v", r, r.took)
	}
	if r.stored.Generation > r.after.Generation {
		return // the session was deleted at the end of the wait, with the marks of its other callers
	}
	for _, kind := range []func(runID) runID{runID.forEvents, runID.forMail} {
		if e, ok := c.leftUnread(r, kind); ok {
			c.fail(checkWaits, "%v is empty, and its node held %v", r, e)
		}
	}
}

// leftUnread returns an event or mail, as kind says, that r wants and has not read, though its node held it.
func (c *checker) leftUnread(r *read, kind func(runID) runID) (eventID, bool) {
	// While a call waits, the session's other callers may take the news. r.stored then covers it.
	isUnread := func(e eventID) bool { return !c.covers(r.after.Marks, e) && !c.covers(r.stored.Marks, e) }
	for run, seq := range r.held {
		if slices.Contains(r.resp.GetCoverage().GetAhead(), run.sled) {
			continue
		}
		for e := (eventID{kind(run), seq}); e.seq > 0 && isUnread(e); e = c.parent(e) {
			if known := c.known[e]; known != nil && c.callWants(r, known) {
				return e, true
			}
		}
	}
	return eventID{}, false
}

// checkCursorCaller follows the one caller of a session through the replies that reached it, from its first cursor on.
func (c *checker) checkCursorCaller(s session, reads []*read) {
	reads = slices.DeleteFunc(slices.Clone(reads), func(r *read) bool { return !r.accepted || !r.hasCursor() })
	told := map[eventID]bool{}
	if s.style == byClient {
		if len(reads) == 0 {
			return
		}
		// checkSkips checks the events before the first cursor.
		for _, e := range c.wantedBy(s, reads[0].before.Marks) {
			told[e] = true
		}
	}
	for _, r := range reads {
		for _, e := range r.ids() {
			if told[e] && !r.resp.GetMayRepeat() {
				c.fail(checkCursor, "%v repeats %v", r, e)
			}
			told[e] = true
			earlier := c.wantedUpTo(s, e)
			mayFold := r.req.GetDigest() && !e.isMail()
			if i := slices.IndexFunc(earlier, func(p eventID) bool { return !told[p] }); i >= 0 && !mayFold {
				c.fail(checkOrder, "%v holds %v, and %v was not told", r, e, earlier[i])
			}
		}
		var passed []eventID
		for _, e := range c.wantedBy(s, r.after.Marks) {
			if !told[e] {
				told[e] = true
				passed = append(passed, e)
			}
		}
		c.checkOmitted(r, passed)
	}
	for _, e := range slices.Concat(c.events, c.mail) {
		if c.wants(s, e) && !told[idOf(e)] {
			c.fail(checkCursor, "%s was never told of %v", s.name, idOf(e))
		}
	}
}

// checkOmitted checks that the events which a reply's cursor passed, and the reply did not show, are those it counted.
func (c *checker) checkOmitted(r *read, passed []eventID) {
	if i := slices.IndexFunc(passed, eventID.isMail); i >= 0 {
		c.fail(checkMailFirst, "%v moves the cursor over %v", r, passed[i])
	}
	// The count may also include events that were lost before any caller learnt what they were.
	unknown := 0
	for _, e := range tipsOf(r.after.Marks) {
		for ; !e.isMail() && e.seq > 0 && !c.covers(r.before.Marks, e); e = c.parent(e) {
			if c.isUnknown(e) {
				unknown++
			}
		}
	}
	omitted := int(r.resp.GetOmitted())
	mayCountRepeats := len(r.lostTips()) > 0
	if omitted < len(passed) || omitted > len(passed)+unknown && !mayCountRepeats {
		c.fail(checkCursor, "%v moves the cursor over %v", r, passed)
	}
}

// isUnknown reports whether no caller has learnt what a record is, as an event or as mail.
func (c *checker) isUnknown(e eventID) bool {
	return c.known[e] == nil && c.known[eventID{e.forMail(), e.seq}] == nil
}

// checkRepeats checks each two replies that share an event, if the first was answered from the session's marks.
func (c *checker) checkRepeats(reads []*read) {
	type delivery struct {
		generation uint64
		event      eventID
	}
	earlier := map[delivery][]*read{}
	for _, r := range reads {
		if !r.answered() {
			continue
		}
		for _, e := range r.ids() {
			key := delivery{r.after.Generation, e}
			for _, first := range earlier[key] {
				if check := c.brokenByRepeat(first, r); check != "" {
					c.fail(check, "%v is in %v and in %v", e, first, r)
				}
			}
			if r.usesMarks() || r.commit != nil && r.commit.answered() {
				earlier[key] = append(earlier[key], r)
			}
		}
	}
}

// brokenByRepeat returns the check that two replies with the same event fail, or "".
func (c *checker) brokenByRepeat(first, second *read) string {
	flagged := first.resp.GetMayRepeat() || second.resp.GetMayRepeat()
	switch {
	case first.request == second.request && second.usesMarks():
		return "" // a retry
	case c.mayBeForgotten(first.outcome, second.outcome):
		return ""
	case first.commit != nil && c.mayBeForgotten(first.commit.outcome, second.outcome):
		return ""
	case second.hasCursor():
		// The cursor stems from a reply in the storm, and is only as good as that one was.
		if flagged || c.dataLossBefore(second.end) && first.phase != calmAfter {
			return ""
		}
		return checkFlagged
	case second.phase != storm:
		return checkOnce
	case second.usesMarks() && !flagged:
		return checkFlagged
	default:
		return ""
	}
}

// checkRetries checks that in the calm a retry gets the same block as the first try, while its receipt is kept.
func (c *checker) checkRetries(reads []*read) {
	for i, first := range reads {
		if !first.usesMarks() || !first.answered() || first.phase == storm || first.resp.GetText() == "" {
			continue
		}
		for _, retry := range reads[i+1:] {
			if retry.request != first.request || !retry.answered() || retry.after.Generation != first.after.Generation {
				continue
			}
			if retry.resp.GetText() != first.resp.GetText() && blocksBetween(reads, first, retry) < receiptsKept {
				c.fail(checkRetry, "%v was repeated as %v", first, retry)
			}
		}
	}
}

// blocksBetween counts the other requests that may have left a receipt between a call and its retry.
func blocksBetween(reads []*read, first, retry *read) (n int) {
	for _, r := range reads {
		leftReceipt := r.req.GetRequestId() != "" && r.resp.GetText() != ""
		if leftReceipt && r.request != first.request && r.end > first.start && r.start < retry.end {
			n++
		}
	}
	return n
}

// deliveries is what the replies to a session gave out, in its last generation.
type deliveries struct {
	// shown is the events that were in a reply. firstStart is when the first call began that showed or counted each.
	shown      map[eventID]bool
	firstStart map[eventID]int
	// notShown is the most events that digests counted, or that went to calls whose sync failed.
	notShown int
	// mailNotShown is the same for mail, which no digest counts.
	mailNotShown int
	// firstFailedSync is when the first such call began. It is like a lost reply, but nobody knows its events.
	firstFailedSync int
}

func (c *checker) deliveriesTo(s session, generation uint64, reads []*read) deliveries {
	d := deliveries{shown: map[eventID]bool{}, firstStart: map[eventID]int{}, firstFailedSync: c.clock}
	for _, r := range reads {
		switch {
		case r.err != nil && r.diskFailed && r.usesMarks():
			d.firstFailedSync = min(d.firstFailedSync, r.start)
			d.notShown += int(r.req.GetMaxEvents())
			d.mailNotShown += int(r.req.GetMaxEvents())
			if r.req.GetDigest() {
				d.notShown += len(c.known)
			}
		case r.err == nil && r.after.Generation == generation && (r.usesMarks() || r.accepted):
			d.notShown += int(r.resp.GetOmitted())
			events := r.ids()
			for _, e := range events {
				d.shown[e] = true
			}
			if r.req.GetDigest() {
				events = append(events, slices.DeleteFunc(c.wantedBy(s, r.after.Marks), eventID.isMail)...)
			}
			for _, e := range events {
				if at, ok := d.firstStart[e]; !ok || r.start < at {
					d.firstStart[e] = r.start
				}
			}
		}
	}
	return d
}

// checkSkips checks that the marks moved only over events that were in a reply, even a lost one, or were counted.
func (c *checker) checkSkips(s session, reads []*read) {
	generation := c.finalSession(s.name).GetGeneration()
	d := c.deliveriesTo(s, generation, reads)
	for _, r := range reads {
		if !r.answered() || r.after.Generation != generation || r.end > d.firstFailedSync {
			continue
		}
		for _, e := range c.wantedBy(s, r.after.Marks) {
			if at, ok := d.firstStart[e]; (!ok || at > r.end) && !slices.Contains(r.ids(), e) {
				c.fail(checkOrder, "%v has passed %v, which no reply held by then", r, e)
				break
			}
		}
	}
	if !s.brief {
		c.checkAllShown(s, c.events, d.shown, d.notShown)
		c.checkAllShown(s, c.mail, d.shown, d.mailNotShown)
	}
}

func (c *checker) checkAllShown(s session, all []*pb.Event, shown map[eventID]bool, explained int) {
	var missed []eventID
	for _, e := range all {
		if c.wants(s, e) && !shown[idOf(e)] {
			missed = append(missed, idOf(e))
		}
	}
	if len(missed) > explained {
		c.fail(checkSkipped, "%s was never told of %v; digests and failed syncs explain %d", s.name, missed, explained)
	}
}

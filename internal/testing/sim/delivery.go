package sim

import (
	"slices"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// wants reports whether a session is to be told of an event.
func (s session) wants(e *pb.Event) bool {
	return (!s.filtered || e.GetLabel() == keptLabel) && (s.style == byList || e.GetSession() != s.name)
}

// upTo returns the events that a session wants among e and its ancestors.
func (c *checker) upTo(s session, e id) (wanted []id) {
	for ; e.seq > 0; e = c.parent(e) {
		if known := c.known[e]; known != nil && s.wants(known) {
			wanted = append(wanted, e)
		}
	}
	return wanted
}

// covered returns the events that a session wants, and that a reply's cursor has passed.
func (c *checker) covered(r *read) (wanted []id) {
	for sled, tips := range r.after.Marks {
		for _, tip := range tips {
			wanted = append(wanted, c.upTo(r.session, id{runID{sled, tip.Run}, tip.Seq})...)
		}
	}
	return wanted
}

// replies checks what each reply must be by itself.
func (c *checker) replies(reads []*read) {
	for _, r := range reads {
		if !r.answered() {
			continue
		}
		ids := r.ids()
		for i, e := range r.resp.GetEvents() {
			if !r.session.wants(e) {
				c.fail(checkOnce, "%v holds %v, which its filter drops", r, ids[i])
			}
			if slices.Contains(ids[:i], ids[i]) {
				c.fail(checkOnce, "%v holds %v twice", r, ids[i])
			}
			if slices.Contains(ids[i:], c.parent(ids[i])) {
				c.fail(checkOrder, "%v holds %v before its parent", r, ids[i])
			}
		}
		switch {
		case !r.resp.GetMayRepeat():
		case r.req.GetStrict() && r.session.style != byList:
			c.fail(checkFlagged, "%v is both strict and flagged", r)
		case r.readLostRun:
		case r.session.style == byCursor || r.session.style == byList:
			c.fail(checkCursor, "%v is flagged, and no run that it read was lost (members unknown to its node: %v)", r, r.strangers)
		case r.phase != storm:
			c.fail(checkOnce, "%v is flagged, with no fault", r)
		}
	}
}

// cursorReader follows the one caller of a session through the replies that reached it.
func (c *checker) cursorReader(s session, reads []*read) {
	told := map[id]bool{}
	for _, r := range reads {
		if !r.accepted {
			continue
		}
		for _, e := range r.ids() {
			if told[e] && !r.resp.GetMayRepeat() {
				c.fail(checkCursor, "%v repeats %v", r, e)
			}
			told[e] = true
			if i := slices.IndexFunc(c.upTo(s, e), func(p id) bool { return !told[p] }); i >= 0 && !r.req.GetDigest() {
				c.fail(checkOrder, "%v holds %v, and %v was not told", r, e, c.upTo(s, e)[i])
			}
		}
		var passed []id
		for _, e := range c.covered(r) {
			if !told[e] {
				told[e], passed = true, append(passed, e)
			}
		}
		// A digest's count may include repeats, and events that no caller has seen, only if a run was lost.
		if omitted := int(r.resp.GetOmitted()); len(passed) > omitted || len(passed) < omitted && c.amnesia == 0 {
			c.fail(checkCursor, "%v moves the cursor over %v", r, passed)
		}
	}
	for _, e := range c.events {
		if s.wants(e) && !told[idOf(e)] {
			c.fail(checkCursor, "%s was never told of %v", s.name, idOf(e))
		}
	}
}

// repeats checks each two replies that share an event.
func (c *checker) repeats(reads []*read) {
	type telling struct {
		generation uint64
		event      id
	}
	earlier := map[telling][]*read{}
	for _, r := range reads {
		if !r.answered() {
			continue
		}
		for _, e := range r.ids() {
			key := telling{r.after.Generation, e}
			for _, q := range earlier[key] {
				switch {
				case q.request == r.request && r.session.style == byMarks || c.forgotten(q.outcome, r.end):
				case r.phase != storm:
					c.fail(checkOnce, "%v is in %v and in %v", e, q, r)
				case r.session.style == byMarks && !q.resp.GetMayRepeat() && !r.resp.GetMayRepeat():
					c.fail(checkFlagged, "%v is in %v and in %v", e, q, r)
				}
			}
			if r.session.style == byMarks || r.committed {
				earlier[key] = append(earlier[key], r)
			}
		}
	}
}

const receiptsKept = 8

// retries checks that a request's block, once given, is its block.
func (c *checker) retries(reads []*read) {
	for i, q := range reads {
		if q.session.style != byMarks || !q.answered() || q.phase == storm || q.resp.GetText() == "" {
			continue
		}
		for _, r := range reads[i+1:] {
			if r.request != q.request || !r.answered() || r.after.Generation != q.after.Generation || r.resp.GetText() == q.resp.GetText() {
				continue
			}
			others := slices.DeleteFunc(slices.Clone(reads), func(o *read) bool { return o.request == q.request || o.end < q.start || o.start > r.end })
			if len(others) < receiptsKept {
				c.fail(checkRetry, "%v was repeated as %v", q, r)
			}
		}
	}
}

// skips checks that the marks moved only over events that were in a reply, even a lost one, or were counted.
func (c *checker) skips(s session, reads []*read) {
	generation := c.finalSession(s.name).GetGeneration()
	since := map[id]int{} // the start of the first call that showed or counted it
	note := func(r *read, events []id) {
		for _, e := range events {
			if at, ok := since[e]; !ok || r.start < at {
				since[e] = r.start
			}
		}
	}
	// A call whose sync failed is like a lost reply, but nobody knows its events.
	shown, counted, unknown, firstUnknown := map[id]bool{}, 0, 0, c.clock
	for _, r := range reads {
		switch {
		case r.err != nil && r.diskFailed && s.style == byMarks:
			firstUnknown = min(firstUnknown, r.start)
			if unknown += int(r.req.GetMaxEvents()); r.req.GetDigest() {
				unknown += len(c.known)
			}
		case r.err == nil && r.after.Generation == generation && (s.style == byMarks || r.accepted):
			counted += int(r.resp.GetOmitted())
			for _, e := range r.ids() {
				shown[e] = true
			}
			if note(r, r.ids()); r.req.GetDigest() {
				note(r, c.covered(r))
			}
		}
	}
	for _, r := range reads {
		if !r.answered() || r.after.Generation != generation || r.end > firstUnknown {
			continue
		}
		for _, e := range c.covered(r) {
			if at, ok := since[e]; (!ok || at > r.end) && !slices.Contains(r.ids(), e) {
				c.fail(checkOrder, "%v has passed %v, which no reply held by then", r, e)
				break
			}
		}
	}
	var missed []id
	for _, e := range c.events {
		if s.wants(e) && !shown[idOf(e)] {
			missed = append(missed, idOf(e))
		}
	}
	if len(missed) > counted+unknown {
		c.fail(checkSkipped, "%s was never told of %v, and digests counted %d", s.name, missed, counted)
	}
}

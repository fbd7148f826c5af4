package sim

import (
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// checkConversation checks the agents' calls, and the branches at the end, against docs/prompts.md.
func (c *checker) checkConversation() {
	if len(c.transcriptCalls) == 0 {
		return
	}
	mayBranchFrom := c.mayBranchFrom()
	if len(c.branches) > 1 && mayBranchFrom == math.MaxInt {
		c.fail(checkDiverges, "the conversation has %d branches, and no call said may_diverge", len(c.branches))
	}
	for _, texts := range c.branches {
		c.checkMessages("a branch at the end", texts)
	}
	for i, call := range c.transcriptCalls {
		mayHaveBranched := mayBranchFrom < call.end
		c.checkTranscriptOutcome(call, mayHaveBranched)
		if !call.answered() {
			continue
		}
		c.checkMessages(call, call.texts)
		if call.disk.survived && !slices.ContainsFunc(c.branches, call.isPartOf) {
			c.fail(checkDurable, "no branch at the end has the messages of the %v", call)
		}
		if call.what == "build" {
			c.checkBuild(call, c.transcriptCalls[:i], mayHaveBranched)
		}
	}
	c.checkAllEventsTold()
}

// mayBranchFrom returns the first tick at which the conversation may have branched, or math.MaxInt.
// A call whose sync failed may have been stored, and nobody knows whether it would have said may_diverge.
func (c *checker) mayBranchFrom() int {
	first := math.MaxInt
	for _, at := range c.dataLossAt {
		first = min(first, at)
	}
	for _, call := range c.transcriptCalls {
		if call.mayDiverge || call.err != nil && call.diskFailed {
			first = min(first, call.start)
		}
	}
	return first
}

// isPartOf reports whether a branch has the messages that the call stored or gave, in the same places.
func (c *transcriptCall) isPartOf(branch []string) bool {
	texts, first := c.texts, 0
	if c.batch != nil {
		texts, first = c.batch.texts, c.firstNumber-1
	}
	end := first + len(texts)
	return first >= 0 && end <= len(branch) && slices.Equal(branch[first:end], texts)
}

// checkTranscriptOutcome checks that a call is flagged or refused only for a cause that the docs name.
func (c *checker) checkTranscriptOutcome(call *transcriptCall, mayHaveBranched bool) {
	inDoubt := call.phase == storm || call.endLost || call.runLost && call.what == "build"
	mayLackMessages := call.phase == storm || mayHaveBranched
	switch code := status.Code(call.err); {
	case call.mayDiverge && call.strict:
		c.fail(checkDiverges, "the %v is both strict and flagged", call)
	case call.mayDiverge && !inDoubt:
		c.fail(checkDiverges, "the %v is flagged, with no fault", call)
	case call.workedOrExcused():
	case code == codes.Unavailable && call.strict && inDoubt:
	case code == codes.FailedPrecondition && call.what != "list" && mayLackMessages:
	case code == codes.NotFound && call.what == "list" && mayLackMessages:
	default:
		c.fail(checkAvailable, "the %v", call)
	}
}

// checkMessages checks that each batch on a branch is whole, and that each agent's batches are there once and in order.
// An agent that passes its position must also have no gaps.
func (c *checker) checkMessages(where any, texts []string) {
	nextNumber := map[string]int{}
	for len(texts) > 0 {
		b := c.batches[texts[0]]
		switch {
		case b == nil && len(eventNames(texts[0])) > 0:
			texts = texts[1:]
			continue
		case b == nil:
			c.fail(checkTranscript, "%v has %q, which nobody appended", where, texts[0])
		case len(texts) < len(b.texts) || !slices.Equal(texts[:len(b.texts)], b.texts):
			c.fail(checkTranscript, "%v has only part of %v", where, b)
		case b.number < nextNumber[b.agent]:
			c.fail(checkTranscript, "%v has %v twice, or out of order", where, b)
		case b.number > nextNumber[b.agent] && b.position != nil:
			c.fail(checkTranscript, "%v has a gap before %v", where, b)
		default:
			nextNumber[b.agent] = b.number + 1
			texts = texts[len(b.texts):]
			continue
		}
		return
	}
}

// checkBuild checks a prompt against its request, and against the calls that ended before it did.
func (c *checker) checkBuild(build *transcriptCall, earlier []*transcriptCall, mayHaveBranched bool) {
	var appended uint64
	for _, text := range build.texts {
		if c.batches[text] != nil {
			appended++
		}
	}
	if appended < build.position {
		c.fail(checkTranscript, "the %v has %d of its caller's %d messages", build, appended, build.position)
	}
	if build.mayDiverge {
		return
	}
	for _, call := range earlier {
		sameBranch := !mayHaveBranched || call.phase == calmAfter
		if sameBranch && call.answered() && call.end < build.start && !call.isPartOf(build.texts) {
			c.fail(checkTranscript, "the %v does not extend the earlier %v", build, call)
			break
		}
	}
	if build.newEvents == 0 {
		return
	}
	last := len(build.texts) - 1
	told := firstMentions(build.texts[:last])
	for _, name := range eventNames(build.texts[last]) {
		if _, ok := told[name]; ok && !c.mayBeLoggedTwice(name) {
			c.fail(checkReminders, "the %v repeats %s", build, name)
		}
	}
}

// mayBeLoggedTwice reports whether a name in a reminder can stand for either of two events.
// A sled that has lost its disk may log an event again.
func (c *checker) mayBeLoggedTwice(name string) bool {
	if l := c.letters[name]; l != nil {
		_, lostData := c.dataLossAt[l.sled]
		return lostData && len(l.attempts) > 1
	}
	sub := c.submitted[name]
	if sub == nil {
		return false
	}
	_, lostData := c.dataLossAt[sub.req.GetSled()]
	return lostData && len(sub.attempts) > 1
}

// firstMentions numbers the events that some messages tell of, in the order that they first appear.
func firstMentions(texts []string) map[string]int {
	order := map[string]int{}
	for _, text := range texts {
		for _, name := range eventNames(text) {
			if _, ok := order[name]; !ok {
				order[name] = len(order)
			}
		}
	}
	return order
}

// checkAllEventsTold checks that the transcript itself tells of every event, whatever the other branches were told.
func (c *checker) checkAllEventsTold() {
	var order map[string]int
	if len(c.branches) > 0 {
		order = firstMentions(c.branches[0])
	}
	s := session{name: conversationSession}
	for _, e := range slices.Concat(c.events, c.mail) {
		name := nameOf(e)
		place, told := order[name]
		earlier := c.wantedUpTo(s, c.parent(idOf(e)))
		switch wanted := c.wants(s, e); {
		case told && !wanted:
			c.fail(checkMailOwner, "the transcript tells of %s, which is for %s", name, c.recipientOf(e))
		case !wanted:
		case !told:
			c.fail(checkReminders, "the transcript never tells of %s, which is %v", name, idOf(e))
		case len(earlier) == 0 || c.mayBeLoggedTwice(name):
		case order[nameOf(c.known[earlier[0]])] > place:
			c.fail(checkReminders, "the transcript tells of %s before %s", name, nameOf(c.known[earlier[0]]))
		}
	}
}

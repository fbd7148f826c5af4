package sim

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// covered returns the story and the files that a claim or a request covers.
func covered(story string, globs []string) (things []string) {
	if story != "" {
		things = append(things, story)
	}
	for _, glob := range globs {
		things = append(things, globFiles[glob]...)
	}
	return things
}

func coveredBy(c *pb.Claim) []string { return covered(c.GetStory(), c.GetPaths()) }

func share(a, b []string) bool {
	return slices.ContainsFunc(a, func(thing string) bool { return slices.Contains(b, thing) })
}

// collide reports whether two sessions' claims cover the same story or file.
func collide(a, b *pb.Claim) bool {
	return a.GetSession() != b.GetSession() && share(coveredBy(a), coveredBy(b))
}

// mayHaveLogged reports whether e is a move that the call asked for.
func (c *claimCall) mayHaveLogged(e *pb.Event) bool {
	return c.toStage != "" && c.toStage == e.GetToStage() && c.session == e.GetSession() &&
		(c.granted == nil || c.granted.GetStory() == e.GetStory())
}

// releases reports whether the call gives up what a session has claimed with a story, which may be "".
func (c *claimCall) releases(session, story string) bool {
	return c.session == session && (c.verb == verbRelease || c.verb == verbLeave) && (c.story == "" || c.story == story)
}

func (c *checker) checkClaims() {
	var grants []*claimCall // in the order that they ended
	for _, call := range c.claimCalls {
		c.checkClaimOutcome(call)
		if !call.answered() || call.granted == nil {
			continue
		}
		for _, earlier := range grants {
			c.checkGrants(earlier, call)
		}
		grants = append(grants, call)
	}
	for _, s := range c.settled {
		c.checkSettled(s, grants)
	}
}

// checkClaimOutcome checks that a call is provisional or refused only for a cause that the docs name.
func (c *checker) checkClaimOutcome(call *claimCall) {
	switch code := status.Code(call.err); {
	case call.answered() && call.granted.GetProvisional() && (call.strict || call.phase != storm):
		c.fail(checkOneHolder, "the %v is provisional, though it is strict or there is no fault", call)
	case call.workedOrExcused():
	case code == codes.AlreadyExists && call.verb == verbClaim:
		if call.phase != storm && !c.mayBeHeldByAnother(call) {
			c.fail(checkFrees, "the %v, and no other session can have held that", call)
		}
	case (code == codes.AlreadyExists || code == codes.NotFound) && call.verb == verbRelease && call.story != "":
	case code == codes.Unavailable && call.strict && call.phase == storm && call.asks():
	default:
		c.fail(checkAvailable, "the %v", call)
	}
}

func (c *claimCall) asks() bool { return c.verb == verbClaim || c.verb == verbNext }

// knewAllClaims reports whether the call's node had heard of its session's earlier claims. It acts only on those.
func (c *claimCall) knewAllClaims() bool { return c.phase != storm && !c.newMember }

// mayBeHeldByAnother reports whether another session may have got any of what a call needs, and not released it.
func (c *checker) mayBeHeldByAnother(refused *claimCall) bool {
	needs := covered(refused.story, refused.paths)
	for _, own := range c.claimCalls { // to claim a story again is also to claim its paths again
		if own.session == refused.session && own.story == refused.story && own.story != "" &&
			own.start < refused.start {
			needs = append(needs, covered("", own.paths)...)
		}
	}
	return slices.ContainsFunc(c.claimCalls, func(other *claimCall) bool {
		if other.session == refused.session || !other.asks() || other.start > refused.end ||
			status.Code(other.err) == codes.AlreadyExists {
			return false
		}
		story, got := other.story, covered(other.story, other.paths)
		if other.granted != nil {
			story, got = other.granted.GetStory(), coveredBy(other.granted)
		}
		anyStory := other.verb == verbNext && other.err != nil && refused.story != ""
		released := slices.ContainsFunc(c.claimCalls, func(r *claimCall) bool {
			return r.releases(other.session, story) && r.answered() && r.knewAllClaims() &&
				r.start > other.end && r.end < refused.start && !c.mayBeForgotten(r.outcome, refused.outcome)
		})
		return (anyStory || share(needs, got)) && !released
	})
}

// entitled reports whether a grant's session, at a tick and a time, had neither given it up nor let it lapse.
func (c *checker) entitled(grant *claimCall, tick int, at time.Time) bool {
	until := grant.began.Add(grant.ttl)
	for _, call := range c.claimCalls {
		switch {
		case call.session != grant.session || call.start < grant.end || call.start > tick:
		case call.releases(grant.session, grant.granted.GetStory()):
			return false
		case call.verb == verbRenew && call.answered() && call.knewAllClaims() && call.ended.Before(until):
			// A renewal leaves a claim alone that has used less than a tenth of its time.
			if renewed := call.began.Add(grant.ttl/10*9 - spreadTime); renewed.After(until) {
				until = renewed
			}
		}
	}
	return at.Before(until)
}

// checkGrants checks two grants against each other. first ended before second did.
func (c *checker) checkGrants(first, second *claimCall) {
	a, b := first.granted, second.granted
	isRetry := first.requestID != "" && first.requestID == second.requestID
	if isRetry && second.knewAllClaims() && a.GetId() != b.GetId() {
		c.fail(checkRetry, "the %v was repeated as the %v", first, second)
	}
	if !collide(a, b) || a.GetProvisional() || b.GetProvisional() || c.mayBeForgotten(first.outcome, second.outcome) {
		return
	}
	// After a data loss a table can have had two homes until the heal. Their claims then collide, and one is told.
	twoHomes := c.dataLossBefore(second.end) && first.phase != calmAfter
	bothHold := c.entitled(first, second.end, second.ended) && c.entitled(second, second.end, second.ended)
	if bothHold && (!twoHomes || !c.wasToldOrNoticeLost(a)) {
		c.fail(checkOneHolder, "the %v came while the %v held", second, first)
	}
	if first.end < second.start && b.GetFence() <= a.GetFence() && (!twoHomes || !c.predatesHeal(b)) {
		c.fail(checkFences, "the %v came after the %v", second, first)
	}
}

// predatesHeal reports whether a claim was already there when the cluster healed.
func (c *checker) predatesHeal(claim *pb.Claim) bool {
	return len(c.settled) > 0 && slices.ContainsFunc(c.settled[0].claims, func(listed *pb.Claim) bool {
		return listed.GetId() == claim.GetId()
	})
}

// wasToldOrNoticeLost reports whether sledmesh mailed a claim's session that it has lost it. That mail may also
// be a record which went with its sled's disk before any caller learnt what it was.
func (c *checker) wasToldOrNoticeLost(claim *pb.Claim) bool {
	for _, e := range c.known {
		if isMail(e) && c.recipientOf(e) == claim.GetSession() &&
			strings.Contains(e.GetIdempotencyKey(), claim.GetId()) {
			return true
		}
	}
	return slices.ContainsFunc(c.lostRecords, c.isUnknown)
}

// checkSettled checks that nothing is listed with two holders, and that each grant still holds or its session has mail.
func (c *checker) checkSettled(s settledClaims, grants []*claimCall) {
	held := map[string][]string{} // by session
	for i, claim := range s.claims {
		if !isHeld(claim) {
			continue
		}
		held[claim.GetSession()] = append(held[claim.GetSession()], coveredBy(claim)...)
		for _, other := range s.claims[:i] {
			if isHeld(other) && collide(claim, other) {
				c.fail(checkOneHolder, "both %s and %s are listed", describeClaim(claim), describeClaim(other))
			}
		}
	}
	for _, grant := range grants {
		if grant.end > s.tick || !grant.disk.survived || !c.entitled(grant, s.tick, s.at) {
			continue
		}
		isGone := func(thing string) bool { return !slices.Contains(held[grant.session], thing) }
		if slices.ContainsFunc(coveredBy(grant.granted), isGone) && !c.wasToldOrNoticeLost(grant.granted) {
			c.fail(checkLosers, "the %v no longer holds, and its session has no mail", grant)
		}
	}
}

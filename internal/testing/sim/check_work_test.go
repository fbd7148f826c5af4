package sim

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/crdt"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// send adds acknowledged mail to a's log, after its three events.
func (h *script) send(to string) *pb.Event {
	seq := uint64(4 + len(h.mail))
	mail := &pb.Event{Sled: "a", Run: "1", Seq: seq, Note: fmt.Sprint("m", seq), MailId: fmt.Sprint("a-", seq)}
	h.mail = append(h.mail, mail)
	h.letters[mail.GetNote()] = &letter{
		req: &pb.SendMailRequest{To: to, Text: mail.GetNote()}, sled: "a",
		attempts: []*mailAttempt{{outcome: h.outcome(storm), id: mail.GetMailId()}},
	}
	return mail
}

// with puts mail at the head of a reply, and moves its cursor over that.
func (r *read) with(mail ...*pb.Event) *read {
	r.resp.Events = append(mail, r.resp.GetEvents()...)
	for _, m := range mail {
		r.passes(m)
	}
	return r
}

func (r *read) passes(mail *pb.Event) *read {
	r.after.Marks = r.after.Marks.Merge(crdt.Marks{crdt.MailKey("a"): {{Run: 1, Seq: mail.GetSeq()}}}, nil)
	return r
}

func TestTheCheckerJudgesMailInBlocks(t *testing.T) {
	runCheckerCases(t, []checkerCase{
		{"mail once, and another's not at all", byMarks, nil, func(h *script) {
			h.send("other")
			h.reply(storm, 1, 2, 3).with(h.send("s"))
		}},
		{"a flagged repeat", byMarks, nil, func(h *script) {
			mail := h.send("s")
			h.reply(storm, 1, 2, 3).with(mail)
			h.reply(storm).with(mail).resp.MayRepeat = true
		}},
		{"an unflagged repeat", byMarks, fails(checkFlagged), func(h *script) {
			mail := h.send("s")
			h.reply(storm, 1, 2, 3).with(mail)
			h.reply(storm).with(mail)
		}},
		{"a repeat to a caller with a cursor", byCursor, fails(checkCursor), func(h *script) {
			mail := h.send("s")
			h.reply(storm, 1, 2, 3).with(mail)
			h.reply(storm).with(mail)
		}},
		{"a flag for a lost run of events only", byCursor, fails(checkCursor), func(h *script) {
			h.reply(storm, 1, 2, 3)
			h.flagged(storm, 9, true).resp.Events = []*pb.Event{h.send("s")}
		}},
		{"mail out of order", byMarks, fails(checkOrder), func(h *script) {
			first, _, second := h.send("s"), h.send("other"), h.send("s")
			h.reply(storm, 1, 2, 3).with(second, first)
		}},
		{"mail that never comes", byMarks, fails(checkSkipped), func(h *script) {
			h.send("s")
			h.reply(storm, 1, 2, 3)
		}},
		{"mail folded by a digest", byMarks, fails(checkSkipped, checkOrder), func(h *script) {
			r := h.reply(storm, 1, 2, 3).passes(h.send("s"))
			r.req.Digest, r.resp.Omitted = true, 1
		}},
		{"mail folded by a digest with a cursor", byCursor, fails(checkMailFirst), func(h *script) {
			r := h.reply(storm, 1, 2, 3).passes(h.send("s"))
			r.req.Digest, r.resp.Omitted = true, 1
		}},
		{"mail after an event", byMarks, fails(checkMailFirst), func(h *script) {
			r := h.reply(storm, 1, 2, 3)
			r.resp.Events = append(r.resp.Events, h.send("s"))
		}},
		{"mail that waits for a later block", byMarks, fails(checkMailFirst), func(h *script) {
			h.reply(storm, 1, 2, 3).held = holdings{{"a", 1}: 4}
			h.reply(storm).with(h.send("s"))
		}},
		{"a wait that slept through mail outside its scope", byMarks, fails(checkWaits), func(h *script) {
			r := h.emptyWait()
			r.onlySled, r.held = "b", holdings{{"a", 1}: 4}
			h.reply(storm, 1, 2, 3).with(h.send("s"))
		}},
		{"another session's mail", byMarks, fails(checkMailOwner), func(h *script) {
			h.reply(storm, 1, 2, 3).with(h.send("other"))
		}},
		{"mail in a list", byList, fails(checkMailOwner), func(h *script) { h.reply(storm, 1, 2, 3).with(h.send("s")) }},
		{"a start that skips mail", byCursor, fails(checkMailFirst), func(h *script) {
			h.reply(storm).passes(h.send("s")).req.Start = pb.Start_START_NOW
		}},
		{"a start that leaves mail out", byCursor, fails(checkMailFirst), func(h *script) {
			h.send("s")
			r := h.reply(storm, 3)
			r.req.Start, r.held = pb.Start_START_SNAPSHOT, holdings{{"a", 1}: 4}
		}},
		{"mail that the transcript lacks", byMarks, fails(checkReminders), func(h *script) {
			h.converse()
			h.send(conversationSession)
		}},
		{"another's mail in the transcript", byMarks, fails(checkMailOwner), func(h *script) {
			h.converse()
			h.send("other")
			h.branches[0] = append(h.branches[0], `2000-01-01T00:00:00Z [mail a-4 from "x"] m4`+"\n")
		}},
	})
}

func TestTheCheckerJudgesSentMailAndStories(t *testing.T) {
	runCheckerCases(t, []checkerCase{
		{"mail that is lost", byMarks, fails(checkDurable), func(h *script) {
			h.send("s")
			h.loseData("b")
			h.mail = nil
		}},
		{"mail lost with its sled's disk", byMarks, nil, func(h *script) {
			h.send("s")
			h.loseData("a")
			h.mail = nil
		}},
		{"mail logged twice", byMarks, fails(checkAppends), func(h *script) {
			h.mail = append(h.mail, h.send("s"), &pb.Event{Sled: "a", Run: "1", Seq: 5, Note: "m4", MailId: "a-5"})
		}},
		{"mail from nobody", byMarks, fails(checkIdentity), func(h *script) { delete(h.letters, h.send("s").GetNote()) }},
		{"a known recipient that is not found", byMarks, fails(checkAvailable), func(h *script) {
			a := h.letters[h.send("s").GetNote()].attempts[0]
			a.err, a.knewRecipient, h.mail = status.Error(codes.NotFound, "nobody"), true, nil
		}},
		{"a story at an event that a later one had seen", byMarks, fails(checkStories), func(h *script) {
			h.stories = h.events[:1]
			h.submitted["e2"].attempts[0].held = holdings{{"a", 1}: 1}
		}},
		{"a story whose stage is erased", byMarks, fails(checkStories), func(h *script) {
			h.stories, h.events[0].ToStage = h.events[2:], waitingStage
		}},
	})
}

func TestTheCheckerNoticesMailInAWatch(t *testing.T) {
	w := newWorld(plan{}, false)
	w.checkNoMailIn(&machine{}, &listing{watched: []*pb.Event{{MailId: "a-1"}}})
	wantViolation(t, w, checkMailOwner)
	w.checkNoMailIn(&machine{}, &listing{loggedMail: []*pb.Event{{MailId: "a-1"}}})
	wantViolation(t, w, checkDurable)
}

// callAt adds a session's call about claims, some seconds into the history.
func (h *script) callAt(p phase, second int, verb claimVerb, session string) *claimCall {
	at := time.Unix(int64(second), 0)
	call := &claimCall{outcome: h.outcome(p), verb: verb, session: session, ttl: time.Minute, began: at, ended: at}
	h.claimCalls = append(h.claimCalls, call)
	return call
}

// grant adds a claim of a minute on story 0, with a fencing number that is higher than those before.
func (h *script) grant(p phase, second int, session string) *pb.Claim {
	call := h.callAt(p, second, verbClaim, session)
	call.story = "0"
	call.granted = &pb.Claim{
		Id: "id-" + session, Session: session, Story: "0", Fence: uint64(call.end), State: pb.ClaimState_CLAIM_STATE_HELD,
	}
	return call.granted
}

func (h *script) refuse(p phase, session string, code codes.Code) *claimCall {
	call := h.callAt(p, 0, verbClaim, session)
	call.story, call.err = "0", status.Error(code, "no")
	return call
}

func (h *script) settle(claims ...*pb.Claim) {
	h.settled = append(h.settled, settledClaims{h.tick(), time.Unix(1, 0), claims})
}

func (h *script) tellLoser(claim *pb.Claim) {
	mail := h.send(claim.GetSession())
	mail.IdempotencyKey = claim.GetId()
}

func TestTheCheckerJudgesGrants(t *testing.T) {
	runCheckerCases(t, []checkerCase{
		{"two firm holders in a partition", byMarks, fails(checkOneHolder), func(h *script) {
			h.grant(storm, 0, "ann")
			h.grant(storm, 59, "bob")
		}},
		{"two holders of one file", byMarks, fails(checkOneHolder), func(h *script) {
			ann, bob := h.grant(calmBefore, 0, "ann"), h.grant(calmBefore, 0, "bob")
			ann.Paths, bob.Story, bob.Paths = []string{"src/**"}, "1", []string{"src/b*"}
		}},
		{"a second holder that is provisional", byMarks, nil, func(h *script) {
			h.grant(storm, 0, "ann")
			h.grant(storm, 0, "bob").Provisional = true
		}},
		{"a provisional grant in the calm", byMarks, fails(checkOneHolder), func(h *script) {
			h.grant(calmAfter, 0, "ann").Provisional = true
		}},
		{"a grant after a lapse, and one after a release", byMarks, nil, func(h *script) {
			h.grant(calmBefore, 0, "ann")
			h.grant(calmBefore, 60, "bob")
			h.callAt(calmBefore, 61, verbLeave, "bob")
			h.grant(calmBefore, 61, "cy")
		}},
		{"a renewal that is ignored", byMarks, fails(checkOneHolder), func(h *script) {
			h.grant(calmBefore, 0, "ann")
			h.callAt(calmBefore, 50, verbRenew, "ann")
			h.grant(calmBefore, 100, "bob")
		}},
		{"two firm holders after a restore", byMarks, nil, func(h *script) {
			h.grant(storm, 0, "ann")
			h.loseData("a")
			h.grant(storm, 0, "bob")
		}},
		{"two firm holders after the heal of a restore", byMarks, fails(checkOneHolder), func(h *script) {
			h.grant(storm, 0, "ann")
			h.loseData("a")
			h.grant(calmAfter, 0, "bob")
		}},
		{"a fencing number that does not rise", byMarks, fails(checkFences), func(h *script) {
			ann, bob := h.grant(storm, 0, "ann"), h.grant(storm, 60, "bob")
			bob.Fence = ann.GetFence()
		}},
		{"a retry of ClaimNext with another claim", byMarks, fails(checkRetry), func(h *script) {
			h.grant(calmBefore, 0, "ann")
			h.grant(calmBefore, 0, "ann").Id = "other"
			h.claimCalls[0].requestID, h.claimCalls[1].requestID = "r", "r"
		}},
	})
}

func TestTheCheckerJudgesRefusalsAndLosers(t *testing.T) {
	contest := func(h *script) (winner, loser *pb.Claim) {
		winner, loser = h.grant(storm, 0, "ann"), h.grant(storm, 0, "bob")
		loser.Provisional = true
		return winner, loser
	}
	runCheckerCases(t, []checkerCase{
		{"a refusal of what another holds", byMarks, nil, func(h *script) {
			h.grant(calmBefore, 0, "ann")
			h.refuse(calmBefore, "bob", codes.AlreadyExists)
		}},
		{"a refusal of what was released", byMarks, fails(checkFrees), func(h *script) {
			h.grant(calmBefore, 0, "ann")
			h.callAt(calmBefore, 0, verbRelease, "ann")
			h.refuse(calmBefore, "bob", codes.AlreadyExists)
		}},
		{"a strict refusal in a partition", byMarks, nil, func(h *script) {
			h.refuse(storm, "ann", codes.Unavailable).strict = true
		}},
		{"any other refusal in a partition", byMarks, fails(checkAvailable), func(h *script) {
			h.refuse(storm, "ann", codes.Unavailable)
		}},
		{"a loser with mail", byMarks, nil, func(h *script) {
			winner, loser := contest(h)
			h.settle(winner)
			h.tellLoser(loser)
		}},
		{"a loser without mail", byMarks, fails(checkLosers), func(h *script) {
			winner, loser := contest(h)
			loser.State = pb.ClaimState_CLAIM_STATE_CONTESTED
			h.settle(winner, loser)
		}},
		{"a loser whose mail may have gone with a disk", byMarks, nil, func(h *script) {
			winner, _ := contest(h)
			h.settle(winner)
			h.lostRecords = []eventID{{runID{"b", 1}, 1}}
		}},
		{"a claim that vanishes, though its disk survived", byMarks, fails(checkLosers), func(h *script) {
			h.grant(storm, 0, "ann")
			h.loseData("b")
			h.settle()
		}},
		{"two holders after the heal", byMarks, fails(checkOneHolder), func(h *script) { h.settle(contest(h)) }},
	})
}

func TestTheCheckerNoticesMembersThatListDifferentClaims(t *testing.T) {
	scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		w.plan.claims = true
		call := claimCall{verb: verbClaim, session: "ann", story: "0", ttl: longTTL}
		check(t, w.tryClaimCall(m[0], call).err)
		w.split(1, refused)
		call.story = "1"
		check(t, w.tryClaimCall(m[0], call).err)
		if _, problem := w.agreedClaims(); problem == "" {
			t.Error("the members are taken to agree")
		}
		w.settleClaims()
		wantViolation(t, w, checkConverges)
	})
}

func TestTheCheckerJudgesBriefs(t *testing.T) {
	// One edit adds x and one adds y. A third replaces x with z.
	endsAs := func(text string) func(*script) {
		return func(h *script) {
			for _, lines := range [][2]string{{"x\n"}, {"y\n"}, {"z\n", "x\n"}} {
				e := &briefEdit{outcome: h.outcome(storm), story: "0", added: lines[0], removed: lines[1]}
				h.briefEdits = append(h.briefEdits, e)
			}
			h.briefs = map[string]string{"0": text}
			h.loseData("b")
		}
	}
	runCheckerCases(t, []checkerCase{
		{"every edit", byMarks, nil, endsAs("z\ny\n")},
		{"a lost line", byMarks, fails(checkBriefs), endsAs("z\n")},
		{"a lost removal", byMarks, fails(checkBriefs), endsAs("x\nz\ny\n")},
		{"a line twice", byMarks, fails(checkBriefs), endsAs("z\ny\ny\n")},
		{"lines that run together", byMarks, fails(checkBriefs), endsAs("zy\n\n")},
		{"a line lost with its disk", byMarks, nil, func(h *script) {
			endsAs("z\n")(h)
			h.briefEdits[1].disk = &disk{}
		}},
		{"a base that its own node refuses", byMarks, fails(checkAvailable), func(h *script) {
			endsAs("z\n")(h)
			e := h.briefEdits[1]
			e.err, e.baseDisk = status.Error(codes.FailedPrecondition, "no such version"), e.disk
		}},
	})
}

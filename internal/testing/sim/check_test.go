package sim

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/crdt"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// script is a made-up history. It begins with three acknowledged events of sled a, and a test adds calls.
type script struct {
	history
	session session
	// disk is where the next call is answered.
	disk *disk
}

func newScript(s style) *script {
	h := &script{history: newHistory(), session: session{name: "s", style: s}, disk: &disk{survived: true}}
	for seq := uint64(1); seq <= 3; seq++ {
		e := &pb.Event{Sled: "a", Run: "1", Seq: seq, FromStage: fmt.Sprint("e", seq)}
		h.events = append(h.events, e)
		resp := &pb.AppendEventsResponse{Sled: "a", Results: []*pb.AppendResult{{Run: "1", Seq: seq}}}
		h.submitted[e.GetFromStage()] = &submission{
			req:      &pb.AppendEventsRequest{Sled: "a", Events: []*pb.Event{e}},
			attempts: []*attempt{{outcome: h.outcome(storm), resp: resp}},
		}
	}
	return h
}

func (h *script) outcome(p phase) outcome {
	return outcome{start: h.tick(), end: h.tick(), phase: p, disk: h.disk}
}

func upTo(seq uint64) crdt.Marks { return crdt.Marks{"a": {{Run: 1, Seq: seq}}} }

// reply adds a read that reached its caller with these events.
func (h *script) reply(p phase, seqs ...uint64) *read {
	r := &read{session: h.session, request: h.tick(), outcome: h.outcome(p), accepted: true}
	r.req = &contextRequest{}
	r.resp = &contextResponse{Text: fmt.Sprint(seqs)}
	for _, seq := range seqs {
		r.resp.Events = append(r.resp.Events, h.events[seq-1])
		r.after.Marks = upTo(slices.Max(seqs))
	}
	h.reads = append(h.reads, r)
	return r
}

// flagged adds a flagged reply of all three events, to a caller that has read up to seq in a second run.
func (h *script) flagged(p phase, seq uint64, runIsLost bool) *read {
	r := h.reply(p, 1, 2, 3)
	r.resp.MayRepeat = true
	r.before.Marks = crdt.Marks{"a": {{Run: 2, Seq: seq}}}
	r.lostRuns = map[runID]bool{{"a", 2}: runIsLost}
	return r
}

// refused makes r a strict call that got UNAVAILABLE, and adds a reply with every event.
func (h *script) refused(r *read) {
	r.req.Strict = true
	r.err = status.Error(codes.Unavailable, "cannot rule out a repeat")
	r.resp = nil
	r.accepted = false
	h.reply(calmAfter, 1, 2, 3)
}

// emptyWait adds a call that waited in vain, on a node that held the first event.
func (h *script) emptyWait() *read {
	r := h.reply(storm)
	r.req.Wait = durationpb.New(waitTime)
	r.took = waitTime
	r.held = holdings{{"a", 1}: 1}
	return r
}

func (h *script) loseData(sled string) { h.dataLossAt[sled] = h.tick() }

func (h *script) setPersona(p phase, value string) {
	h.edits = append(h.edits, &edit{outcome: h.outcome(p), what: "persona", session: settingsSession, value: value})
}

func (h *script) finalPersona(value string) {
	h.sessions = []*pb.Session{{Id: settingsSession, Settings: &pb.SessionSettings{Persona: value}}}
}

// checkerCase is a history, and the checks that it must fail, in alphabetical order.
type checkerCase struct {
	name  string
	style style
	want  []string
	write func(h *script)
}

func fails(checks ...string) []string { return checks }

func runCheckerCases(t *testing.T, cases []checkerCase) {
	for _, tc := range cases {
		h := newScript(tc.style)
		tc.write(h)
		violations := h.check()
		var got []string
		for _, v := range violations {
			got = append(got, v.Check)
		}
		slices.Sort(got)
		if !slices.Equal(slices.Compact(got), tc.want) {
			t.Errorf("%s: got %v; want %v", tc.name, violations, tc.want)
		}
	}
}

func TestTheCheckerJudgesCallsWithoutACursor(t *testing.T) {
	runCheckerCases(t, []checkerCase{
		{"each event once", byMarks, nil, func(h *script) {
			h.reply(calmBefore, 1)
			h.reply(storm, 2, 3)
		}},
		{"a flagged repeat", byMarks, nil, func(h *script) {
			h.reply(storm, 1).resp.MayRepeat = true
			h.reply(storm, 1, 2, 3)
		}},
		{"an unflagged repeat", byMarks, fails(checkFlagged), func(h *script) {
			h.reply(storm, 1)
			h.reply(storm, 1, 2, 3)
		}},
		{"a repeat after a restore", byMarks, nil, func(h *script) {
			h.reply(storm, 1)
			h.loseData("a")
			h.reply(storm, 1, 2, 3)
		}},
		{"a repeat after the heal, of a reply whose disk is gone", byMarks, nil, func(h *script) {
			h.reply(storm, 1).disk = &disk{}
			h.loseData("a")
			h.reply(calmAfter, 1, 2, 3)
		}},
		{"a repeat after the heal, of a reply whose disk survived", byMarks, fails(checkOnce), func(h *script) {
			h.reply(storm, 1)
			h.loseData("a")
			h.reply(calmAfter, 1, 2, 3)
		}},
		{"a repeat in the calm", byMarks, fails(checkOnce), func(h *script) {
			h.reply(storm, 1).resp.MayRepeat = true
			h.reply(calmAfter, 1, 2, 3)
		}},
		{"a flag in the calm", byMarks, fails(checkOnce), func(h *script) { h.flagged(calmAfter, 3, false) }},
		{"a flag in the calm, for a lost run", byMarks, nil, func(h *script) { h.flagged(calmAfter, 3, true) }},
		{"a retry with other events", byMarks, fails(checkRetry), func(h *script) {
			first := h.reply(calmBefore, 1)
			h.reply(calmBefore, 2, 3).request = first.request
		}},
		{"a skip", byMarks, fails(checkSkipped, checkOrder), func(h *script) { h.reply(storm, 1, 3) }},
		{"a child first", byMarks, fails(checkOrder), func(h *script) { h.reply(storm, 1, 3, 2) }},
		{"another sled's event", byMarks, fails(checkOnce), func(h *script) { h.reply(storm, 1, 2, 3).onlySled = "b" }},
		{"a peek that was dropped", byPeek, fails(checkSkipped), func(h *script) {
			h.reply(storm, 1, 2)
			h.reply(storm, 3).accepted = false
		}},
		{"a refusal in a partition", byMarks, fails(checkAvailable), func(h *script) {
			r := h.reply(storm)
			h.refused(r)
			r.req.Strict = false
		}},
		{"a strict refusal in a partition", byMarks, nil, func(h *script) { h.refused(h.reply(storm)) }},
		{"a strict refusal after the heal", byMarks, fails(checkAvailable), func(h *script) {
			h.loseData("a")
			h.refused(h.reply(calmAfter))
		}},
		{"any error for a caller that gave up", byMarks, fails(checkAvailable), func(h *script) {
			r := h.reply(storm)
			r.err, r.abandoned = status.Error(codes.Internal, "broken"), true
			h.reply(storm, 1, 2, 3)
		}},
	})
}

func TestTheCheckerJudgesCallsWithACursor(t *testing.T) {
	runCheckerCases(t, []checkerCase{
		{"a repeat after a restore", byCursor, fails(checkCursor), func(h *script) {
			h.loseData("a")
			h.reply(storm, 1)
			h.reply(storm, 1, 2, 3)
		}},
		{"a repeat in a reply that was lost", byCursor, fails(checkCursor), func(h *script) {
			h.reply(storm, 1, 2, 3)
			r := h.reply(storm, 3)
			r.before.Marks, r.accepted = upTo(3), false
		}},
		{"a skip of a lost reply", byCursor, fails(checkCursor, checkOrder), func(h *script) {
			h.reply(storm, 1).accepted = false
			h.reply(storm, 2, 3)
		}},
		{"a flag for a lost run", byCursor, nil, func(h *script) { h.flagged(storm, 1, true) }},
		{"a flag for a run that a member held", byCursor, fails(checkCursor), func(h *script) {
			h.flagged(storm, 1, false)
		}},
		{"a flag for a run that was lost only at an earlier call", byCursor, fails(checkCursor), func(h *script) {
			h.flagged(storm, 3, true)
			h.flagged(storm, 3, false)
		}},
		{"a flag for events past the lost run", byCursor, fails(checkCursor), func(h *script) {
			h.reply(storm, 1)
			r := h.flagged(storm, 1, true)
			r.resp.Events = r.resp.Events[1:]
		}},
		{"a flag for another sled's lost run", byCursor, fails(checkCursor), func(h *script) {
			r := h.flagged(storm, 3, true)
			r.before.Marks = crdt.Marks{"b": {{Run: 2, Seq: 3}}}
			r.lostRuns[runID{"b", 2}] = true
		}},
		{"a strict refusal for a lost run", byCursor, nil, func(h *script) { h.refused(h.flagged(storm, 1, true)) }},
		{"a strict refusal in a partition", byCursor, fails(checkAvailable), func(h *script) {
			h.refused(h.flagged(storm, 1, false))
		}},
		{"a digest that counts too many", byCursor, fails(checkCursor), func(h *script) {
			h.loseData("a")
			r := h.reply(storm, 3)
			r.req.Digest, r.resp.Omitted = true, 3
		}},
		{"a client that goes on from its first cursor", byClient, nil, func(h *script) {
			h.reply(storm, 1)
			r := h.reply(storm, 2, 3)
			r.req.Cursor, r.before.Marks = "c", upTo(1)
		}},
		{"a client whose first cursor was too early", byClient, fails(checkFlagged), func(h *script) {
			h.reply(storm, 1, 2)
			r := h.reply(storm, 2, 3)
			r.req.Cursor, r.before.Marks = "c", upTo(1)
		}},
	})
}

func TestTheCheckerJudgesWaitingCalls(t *testing.T) {
	runCheckerCases(t, []checkerCase{
		{"a wait that slept through an event", byCursor, fails(checkWaits), func(h *script) {
			h.emptyWait()
			h.reply(storm, 1, 2, 3)
		}},
		{"a wait whose event was held back", byCursor, nil, func(h *script) {
			h.emptyWait().resp.Coverage = &pb.Coverage{Ahead: []string{"a"}}
			h.reply(storm, 1, 2, 3)
		}},
		{"a wait whose event went to another caller", byMarks, nil, func(h *script) {
			h.emptyWait().stored.Marks = upTo(1)
			h.reply(storm, 1, 2, 3)
		}},
		{"a wait that ended early", byCursor, fails(checkWaits), func(h *script) {
			h.reply(storm, 1, 2, 3)
			r := h.emptyWait()
			r.after.Marks, r.took = upTo(3), waitTime/2
		}},
	})
}

func TestTheCheckerJudgesAppendsAndEdits(t *testing.T) {
	logTwice := func(h *script) {
		h.events = append(h.events, &pb.Event{Sled: "a", Run: "1", Seq: 4, FromStage: "e3"})
		sub := h.submitted["e3"]
		sub.attempts = append(sub.attempts, &attempt{outcome: h.outcome(storm), resp: sub.attempts[0].resp})
	}
	runCheckerCases(t, []checkerCase{
		{"an event lost with its sled's disk", byMarks, nil, func(h *script) {
			h.loseData("a")
			h.events = h.events[:2]
		}},
		{"an event lost when another sled was wiped", byMarks, fails(checkDurable), func(h *script) {
			h.loseData("b")
			h.events = h.events[:2]
		}},
		{"an event logged again after its sled was wiped", byMarks, nil, func(h *script) {
			h.loseData("a")
			logTwice(h)
		}},
		{"an event logged again after another sled was wiped", byMarks, fails(checkAppends), func(h *script) {
			h.loseData("b")
			logTwice(h)
		}},
		{"an identity used twice", byMarks, fails(checkIdentity), func(h *script) {
			h.reply(storm, 1, 2, 3).resp.Events[2] = &pb.Event{Sled: "a", Run: "1", Seq: 3, FromStage: "e1"}
		}},
		{"a deletion undone, though its disk survived", byMarks, fails(checkEdits), func(h *script) {
			h.edits = []*edit{{outcome: h.outcome(storm), what: "delete", session: "s", generation: 1}}
			h.loseData("b")
			h.reply(calmAfter, 1, 2, 3)
		}},
		{"a setting that lost to one from another node", byMarks, nil, func(h *script) {
			h.setPersona(storm, "old")
			h.disk = &disk{survived: true}
			h.setPersona(storm, "new")
			h.finalPersona("old")
		}},
		{"a setting that lost to an earlier one on its own node", byMarks, fails(checkEdits), func(h *script) {
			h.setPersona(storm, "old")
			h.setPersona(storm, "new")
			h.loseData("b")
			h.finalPersona("old")
		}},
	})
}

// reminder is the text of a message that tells of events.
func reminder(names ...string) (text string) {
	for _, name := range names {
		text += "2000-01-01T00:00:00Z a 1: " + name + " -> (kept)\n"
	}
	return text
}

var allEvents = reminder("e1", "e2", "e3")

// converse starts a conversation: one agent has appended the batch m1, m2 and then the batch m3.
func (h *script) converse() {
	var position uint64
	for number, texts := range [][]string{{"m1", "m2"}, {"m3"}} {
		b := &batch{agent: "agent", number: number, texts: texts, position: new(position)}
		for _, text := range texts {
			h.batches[text] = b
		}
		call := &transcriptCall{outcome: h.outcome(calmBefore), what: "append", batch: b, firstNumber: int(position) + 1}
		h.transcriptCalls = append(h.transcriptCalls, call)
		position += uint64(len(texts))
	}
	h.branches = [][]string{{"m1", "m2", "m3", allEvents}}
}

func (h *script) build(p phase, texts ...string) *transcriptCall {
	call := &transcriptCall{outcome: h.outcome(p), what: "build", texts: texts}
	call.newEvents = len(eventNames(texts[len(texts)-1]))
	h.transcriptCalls = append(h.transcriptCalls, call)
	return call
}

// sideBranch adds a flagged build on a second branch.
func (h *script) sideBranch(texts ...string) *transcriptCall {
	h.branches = append(h.branches, texts)
	call := h.build(storm, texts...)
	call.mayDiverge = true
	return call
}

func TestTheCheckerJudgesTranscripts(t *testing.T) {
	whole := []string{"m1", "m2", "m3", allEvents}
	cases := []checkerCase{
		{name: "one branch", write: func(h *script) { h.build(calmAfter, whole...) }},
		{name: "a flagged branch", write: func(h *script) { h.sideBranch("m1", "m2", allEvents) }},
		{name: "a branch without a flag", want: fails(checkDiverges), write: func(h *script) {
			h.branches = append(h.branches, []string{"m1", "m2", allEvents})
		}},
		{name: "a flag in the calm", want: fails(checkDiverges), write: func(h *script) {
			h.build(calmAfter, whole...).mayDiverge = true
		}},
		{name: "a flag in the calm, when the transcript's end is lost", write: func(h *script) {
			call := h.build(calmAfter, whole...)
			call.mayDiverge, call.endLost = true, true
		}},
		{name: "a strict call with a flag", want: fails(checkDiverges), write: func(h *script) {
			h.sideBranch("m1", "m2", allEvents).strict = true
		}},
		{name: "a refusal in a partition", want: fails(checkAvailable), write: func(h *script) {
			h.build(storm, "").err = status.Error(codes.Unavailable, "the home is down")
		}},
		{name: "part of a batch", want: fails(checkTranscript), write: func(h *script) { h.sideBranch("m1", allEvents) }},
		{name: "a gap", want: fails(checkTranscript), write: func(h *script) { h.sideBranch("m3") }},
		{name: "a batch twice", want: fails(checkTranscript), write: func(h *script) {
			h.sideBranch("m1", "m2", "m3", "m3")
		}},
		{name: "a message from nobody", want: fails(checkTranscript), write: func(h *script) { h.sideBranch("m9") }},
		{name: "a prompt short of its position", want: fails(checkTranscript), write: func(h *script) {
			h.sideBranch("m1", "m2", allEvents).position = 3
		}},
		{name: "a prompt without an acknowledged message", want: fails(checkTranscript), write: func(h *script) {
			h.build(storm, "m1", "m2")
		}},
		{name: "a prompt that drops a reminder", want: fails(checkTranscript), write: func(h *script) {
			h.build(storm, whole...)
			h.build(storm, "m1", "m2", "m3")
		}},
		{name: "a lost message", want: fails(checkDurable), write: func(h *script) {
			h.branches[0] = []string{"m1", "m2", allEvents}
		}},
		{name: "an event told only on another branch", want: fails(checkReminders), write: func(h *script) {
			h.sideBranch("m1", "m2", allEvents)
			h.branches[0][3] = reminder("e1", "e2")
		}},
		{name: "events out of order", want: fails(checkReminders), write: func(h *script) {
			h.branches[0][3] = reminder("e1", "e3", "e2")
		}},
		{name: "an event told twice", want: fails(checkReminders), write: func(h *script) {
			h.branches[0] = append(h.branches[0], reminder("e3"))
			h.build(storm, h.branches[0]...)
		}},
	}
	for i, tc := range cases {
		cases[i].write = func(h *script) {
			h.converse()
			tc.write(h)
		}
	}
	runCheckerCases(t, cases)
}

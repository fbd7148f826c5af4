package sim

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/store"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// history is every call of a simulation, and what the cluster held at its end.
type history struct {
	clock int
	// submitted finds an append by the name of any of its events. An event's name is its from-stage.
	submitted map[string]*submission
	// batches finds a batch of messages by the text of any of them.
	batches map[string]*batch
	// These are in the order that they ended.
	reads           []*read
	edits           []*edit
	transcriptCalls []*transcriptCall
	claimCalls      []*claimCall
	briefEdits      []*briefEdit
	// letters finds a caller's mail by its text. notices is the recipients of the mail that sledmesh itself wrote.
	letters map[string]*letter
	notices map[eventID]string
	// settled is the claims that every member listed after the heal, and at the end.
	settled []settledClaims

	// parents is the event that each run follows.
	parents map[runID]eventID
	// dataLossAt is the tick at which each sled was first restored, copied, wiped or retired, if it ever was.
	dataLossAt map[string]int

	// These are what every member listed at the end.
	events, mail, stories []*pb.Event
	sessions              []*pb.Session
	// lostRecords is what some disk once held, and no member does.
	lostRecords []eventID
	// briefs is the text of each story's brief.
	briefs map[string]string
	// branches is the messages' texts on each branch of the conversation. The first is the transcript.
	branches [][]string
}

func newHistory() history {
	return history{
		submitted: map[string]*submission{}, batches: map[string]*batch{},
		letters: map[string]*letter{}, notices: map[eventID]string{},
		parents: map[runID]eventID{}, dataLossAt: map[string]int{},
	}
}

// tick orders the starts and ends of calls.
func (h *history) tick() int {
	h.clock++
	return h.clock
}

// runID names a run. A log's mail is read apart from its events, so the checker takes it for a second
// log, with the same runs and seqs. The sled of that one is crdt.MailKey(sled), as in marks.
type runID struct {
	sled string
	run  uint64
}

func (r runID) String() string { return fmt.Sprintf("%s/%04x", r.sled, r.run>>48) }

func (r runID) isMail() bool { return r != r.forEvents() }

func (r runID) forEvents() runID { return runID{crdt.SledOf(r.sled), r.run} }

func (r runID) forMail() runID { return runID{crdt.MailKey(crdt.SledOf(r.sled)), r.run} }

// eventID is an event's identity. With seq 0 it is the start of a log.
type eventID struct {
	runID
	seq uint64
}

func (e eventID) String() string { return fmt.Sprintf("%v/%d", e.runID, e.seq) }

func parseID(sled, run string, seq uint64) eventID {
	n, _ := strconv.ParseUint(run, 16, 64) // a malformed one gives a run that no disk holds, which fails a check
	return eventID{runID{sled, n}, seq}
}

func idOf(e *pb.Event) eventID {
	if isMail(e) {
		return parseID(crdt.MailKey(e.GetSled()), e.GetRun(), e.GetSeq())
	}
	return parseID(e.GetSled(), e.GetRun(), e.GetSeq())
}

func isMail(e *pb.Event) bool { return e.GetMailId() != "" }

func idsOf(resp *pb.AppendEventsResponse) (ids []eventID) {
	for _, r := range resp.GetResults() {
		ids = append(ids, parseID(resp.GetSled(), r.GetRun(), r.GetSeq()))
	}
	return ids
}

// tipsOf returns the last event read on each branch of each sled's log.
func tipsOf(marks crdt.Marks) (tips []eventID) {
	for sled, positions := range marks {
		for _, at := range positions {
			tips = append(tips, eventID{runID{sled, at.Run}, at.Seq})
		}
	}
	return tips
}

func runsIn(marks crdt.Marks) (runs []runID) {
	for _, tip := range tipsOf(marks) {
		runs = append(runs, tip.forEvents())
	}
	return runs
}

// beforeRun returns the event that a run follows.
func (h *history) beforeRun(r runID) eventID {
	p := h.parents[r.forEvents()]
	p.sled = r.sled
	return p
}

// parent returns the event that comes just before e in its sled's log.
func (h *history) parent(e eventID) eventID {
	if p := h.beforeRun(e.runID); p.seq == e.seq-1 {
		return p
	}
	return eventID{e.runID, e.seq - 1}
}

// covers reports whether marks say that e has been read.
func (h *history) covers(marks crdt.Marks, e eventID) bool {
	for _, tip := range marks[e.sled] {
		for at := (eventID{runID{e.sled, tip.Run}, tip.Seq}); at.seq >= e.seq; at = h.beforeRun(at.runID) {
			if at.runID == e.runID {
				return true
			}
		}
	}
	return false
}

// holdings is the last seq that a replica has of each run.
type holdings map[runID]uint64

// holdingsOf returns what a store holds. It also adds the store's runs to parents.
func holdingsOf(s *store.Store, parents map[runID]eventID) holdings {
	held := holdings{}
	s.ViewAll(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			for _, head := range log.Heads() {
				for run, ok := log.Run(head.Run); ok; run, ok = log.Run(run.Parent.Run) {
					held[runID{sled, run.ID}] = run.Head
					parents[runID{sled, run.ID}] = eventID{runID{sled, run.Parent.Run}, run.Parent.Seq}
				}
			}
		}
	})
	return held
}

func holdingsIn(events []*pb.Event) holdings {
	held := holdings{}
	for _, e := range events {
		held.add(holdings{idOf(e).forEvents(): e.GetSeq()})
	}
	return held
}

func (h holdings) add(more holdings) {
	for run, seq := range more {
		h[run] = max(h[run], seq)
	}
}

// missingFrom returns an event that h has and other lacks.
func (h holdings) missingFrom(other holdings) (eventID, bool) {
	for run, seq := range h {
		if other[run] < seq {
			return eventID{run, seq}, true
		}
	}
	return eventID{}, false
}

// submission is a batch of events, and each attempt to append it.
type submission struct {
	req      *pb.AppendEventsRequest
	attempts []*attempt
}

// name is the name of its first event.
func (s *submission) name() string { return s.req.GetEvents()[0].GetFromStage() }

func (s *submission) safeToRetry() bool {
	return s.req.GetRequestId() != "" || s.req.GetEvents()[0].GetIdempotencyKey() != ""
}

type attempt struct {
	outcome
	// forwarded says that the node that was called had to pass the batch on to its sled.
	forwarded bool
	resp      *pb.AppendEventsResponse
	// held is events that the called node held before the call.
	held holdings
}

// read is one call for a session's news. It has the reply even if that never reached the caller.
type read struct {
	outcome
	session session
	req     *contextRequest
	// onlySled is the one sled in the request's scope, or "" for all.
	onlySled string
	// request is the same number for a call and its retries.
	request       int
	retry, framed bool
	// mustBeExact says that the call starts a session, says so, and has it to itself.
	mustBeExact bool

	resp *contextResponse
	took time.Duration
	// before is the request's cursor or, without one, the session's marks on the node. after is the reply's cursor.
	before, after cursor.Cursor
	// stored is the session's marks on the node at the end of a waiting call without a cursor.
	stored cursor.Cursor
	// held is the events that reached the node in time for this call.
	held holdings
	// refusedAt is the session on the node's disk after a failed call, which may have brought it from its home.
	refusedAt cursor.Cursor
	// lostRuns is the runs that no member on the node's roster held.
	lostRuns map[runID]bool

	// accepted says that the caller got the reply and acted on it. After a peek, it did so with commit.
	accepted bool
	commit   *edit
}

// hasCursor reports whether the call is answered from its cursor alone.
func (r *read) hasCursor() bool {
	return r.session.style == byCursor || r.session.style == byList || r.req.GetCursor() != ""
}

// usesMarks reports whether the call is answered from the session's marks and moves them, even if its reply is lost.
func (r *read) usesMarks() bool { return !r.hasCursor() && r.session.style != byPeek }

// startsAfresh reports whether the call starts now or with a snapshot, and is no part of its session's series.
func (r *read) startsAfresh() bool {
	return r.req.GetStart() == pb.Start_START_NOW || r.req.GetStart() == pb.Start_START_SNAPSHOT
}

func (r *read) waits() bool { return r.req.GetWait() != nil }

func (r *read) ids() (ids []eventID) {
	for _, e := range r.resp.GetEvents() {
		ids = append(ids, idOf(e))
	}
	return ids
}

func (r *read) String() string {
	text := fmt.Sprintf("read #%d of %s.%d %v", r.request, r.session.name, r.after.Generation, r.ids())
	for _, note := range []struct {
		applies bool
		text    string
	}{
		{r.retry, "retry"},
		{r.framed, "framed"},
		{r.waits(), "waits"},
		{r.startsAfresh(), r.req.GetStart().String()},
		{r.onlySled != "", "only:" + r.onlySled},
		{r.req.GetStrict(), "strict"},
		{r.req.GetRequestId() == "", "no-id"},
		{r.session.style == byClient && r.hasCursor(), "cursor"},
		{r.resp.GetMayRepeat(), "may_repeat"},
		{r.req.GetDigest(), "digest+" + strconv.Itoa(int(r.resp.GetOmitted()))},
	} {
		if note.applies {
			text += " " + note.text
		}
	}
	return fmt.Sprintf("%s %v", text, r.outcome)
}

// edit is a commit, a deletion, or a change of a setting.
type edit struct {
	outcome
	what, session string
	value         string // of a setting
	generation    uint64 // after a deletion
}

// batch is the messages of one append to the conversation. No two messages have the same text.
type batch struct {
	agent string
	// number counts the agent's batches from 0.
	number int
	texts  []string
	// position is how many messages come before these, if the agent says so.
	position *uint64
}

func (b *batch) String() string { return fmt.Sprintf("%s-%d", b.agent, b.number) }

// transcriptCall is an append of messages, a build of a prompt, or a list of messages.
type transcriptCall struct {
	outcome
	what               string
	strict, mayDiverge bool
	// An append has a batch, and the number that its first message got.
	batch       *batch
	firstNumber int
	// A build says how many messages its caller has appended, and learns how many events it added.
	position  uint64
	newEvents int
	// texts is the messages that a build or a list gave.
	texts []string
	// These are set only in the calm after a data loss. endLost says that the end of the
	// transcript went with a disk, and runLost that a run which the conversation had read did.
	endLost, runLost bool
}

func (c *transcriptCall) String() string {
	text := fmt.Sprintf("%s of %d messages", c.what, len(c.texts))
	if c.batch != nil {
		text = fmt.Sprintf("append of %v as message %d", c.batch, c.firstNumber)
	}
	if c.newEvents > 0 && len(c.texts) > 0 {
		text += fmt.Sprintf(" that tells of %v", eventNames(c.texts[len(c.texts)-1]))
	}
	if c.strict {
		text += " strict"
	}
	if c.mayDiverge {
		text += " may_diverge"
	}
	return fmt.Sprintf("%s %v", text, c.outcome)
}

// eventNames returns the names of the events and mail in a message, which has some only if it is a reminder.
func eventNames(message string) (names []string) {
	for line := range strings.Lines(message) {
		// An event's line is "TIME SLED STORY: NAME -> (LABEL)". Mail's is "TIME [mail ID from SENDER] NAME".
		if start, _, ok := strings.Cut(strings.TrimSpace(line), " ->"); ok || strings.Contains(line, " [mail ") {
			names = append(names, start[strings.LastIndexByte(start, ' ')+1:])
		}
	}
	return names
}

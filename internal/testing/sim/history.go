package sim

import (
	"fmt"
	"strconv"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/store"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// history is every call of a run, and what the cluster held at its end.
type history struct {
	clock     int
	submitted map[string]*submission // by each event's name, which is its from-stage
	reads     []*read                // in the order that they ended
	edits     []*edit

	// parents is the event that each run follows.
	parents map[runID]id
	// amnesia is the tick of the first restore, copy, wipe or retirement; 0 without one.
	amnesia int
	// lostRuns were at some time on no member's disk.
	lostRuns map[runID]bool

	events   []*pb.Event
	sessions []*pb.Session
}

// tick orders the starts and ends of calls.
func (h *history) tick() int {
	h.clock++
	return h.clock
}

type runID struct {
	sled string
	run  uint64
}

func (r runID) String() string { return fmt.Sprintf("%s/%04x", r.sled, r.run>>48) }

// id is an event's identity. With seq 0 it is the start of a log.
type id struct {
	runID
	seq uint64
}

func (e id) String() string { return fmt.Sprintf("%v/%d", e.runID, e.seq) }

func parseID(sled, run string, seq uint64) id {
	n, _ := strconv.ParseUint(run, 16, 64) // a malformed one names no run that the checks know
	return id{runID{sled, n}, seq}
}

func idOf(e *pb.Event) id { return parseID(e.GetSled(), e.GetRun(), e.GetSeq()) }

func idsOf(resp *pb.AppendEventsResponse) (ids []id) {
	for _, r := range resp.GetResults() {
		ids = append(ids, parseID(resp.GetSled(), r.GetRun(), r.GetSeq()))
	}
	return ids
}

func (h *history) parent(e id) id {
	if p := h.parents[e.runID]; p.seq == e.seq-1 {
		return p
	}
	return id{e.runID, e.seq - 1}
}

// holdings is the last seq that a replica has of each run.
type holdings map[runID]uint64

// holdingsOf also adds the runs to parents.
func holdingsOf(s *store.Store, parents map[runID]id) holdings {
	held := holdings{}
	s.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			for _, head := range log.Heads() {
				for run, ok := log.Run(head.Run); ok; run, ok = log.Run(run.Parent.Run) {
					held[runID{sled, run.ID}] = run.Head
					parents[runID{sled, run.ID}] = id{runID{sled, run.Parent.Run}, run.Parent.Seq}
				}
			}
		}
	})
	return held
}

func holdingsIn(events []*pb.Event) holdings {
	held := holdings{}
	for _, e := range events {
		held.add(holdings{idOf(e).runID: e.GetSeq()})
	}
	return held
}

func (h holdings) add(more holdings) {
	for run, seq := range more {
		h[run] = max(h[run], seq)
	}
}

// beyond returns an event that h has and other lacks.
func (h holdings) beyond(other holdings) (id, bool) {
	for run, seq := range h {
		if other[run] < seq {
			return id{run, seq}, true
		}
	}
	return id{}, false
}

// submission is a batch, and each try at appending it.
type submission struct {
	req      *pb.AppendEventsRequest
	attempts []*attempt
}

type attempt struct {
	outcome
	local bool // not forwarded
	resp  *pb.AppendEventsResponse
}

// read is one call for a session's news. It has the reply even if that never reached the caller.
type read struct {
	outcome
	session session
	req     *pb.AssemblePromptContextRequest
	// request is the same for a call and its retries.
	request int
	retry   bool

	resp  *pb.AssemblePromptContextResponse
	after cursor.Cursor
	// readLostRun says that the reply's cursor names one of the history's lostRuns.
	readLostRun bool
	// strangers are the members that a flagged reply's node did not list. They explain a failure, and excuse none.
	strangers []*machine
	// accepted says that the caller got the reply and acted on it; committed, that its Commit was acknowledged.
	accepted, committed bool
}

// answered reports whether the reply left its node.
func (r *read) answered() bool { return r.err == nil && !r.crashed }

func (r *read) ids() (ids []id) {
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
		{r.retry, "retry"}, {r.req.GetStrict(), "strict"}, {r.req.GetRequestId() == "", "no-id"}, {r.resp.GetMayRepeat(), "may_repeat"},
		{r.req.GetDigest(), fmt.Sprint("digest+", r.resp.GetOmitted())},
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
	what, session, value string
	generation           uint64 // after a deletion
}

func (o outcome) String() string {
	switch {
	case o.crashed:
		return "(crashed)"
	case o.err != nil:
		return fmt.Sprintf("(%v)", o.err)
	default:
		return "(ok)"
	}
}

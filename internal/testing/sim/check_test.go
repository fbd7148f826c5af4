package sim

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/crdt"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// written is a history with three acknowledged events, to which a test adds replies.
type written struct {
	history
	session session
}

func newWritten(s style) *written {
	h := &written{session: session{name: "s", style: s}}
	h.submitted, h.parents = map[string]*submission{}, map[runID]id{}
	for seq := uint64(1); seq <= 3; seq++ {
		e := &pb.Event{Sled: "a", Run: "1", Seq: seq, FromStage: fmt.Sprint("e", seq)}
		h.events = append(h.events, e)
		h.submitted[e.GetFromStage()] = &submission{
			req:      &pb.AppendEventsRequest{Sled: "a", Events: []*pb.Event{e}},
			attempts: []*attempt{{resp: &pb.AppendEventsResponse{Sled: "a", Results: []*pb.AppendResult{{Run: "1", Seq: seq}}}}},
		}
	}
	return h
}

func (h *written) reply(p phase, seqs ...uint64) *read {
	r := &read{session: h.session, request: h.tick(), accepted: true, resp: &pb.AssemblePromptContextResponse{Text: fmt.Sprint(seqs)}}
	r.outcome = outcome{start: h.tick(), end: h.tick(), phase: p}
	for _, seq := range seqs {
		r.resp.Events = append(r.resp.Events, h.events[seq-1])
		r.after.Marks = crdt.Marks{"a": {{Run: 1, Seq: slices.Max(seqs)}}}
	}
	h.reads = append(h.reads, r)
	return r
}

func TestTheCheckerTellsBrokenHistoriesFromSoundOnes(t *testing.T) {
	for name, tc := range map[string]struct {
		style  style
		script func(h *written)
		want   []string
	}{
		"each once":                 {byMarks, func(h *written) { h.reply(before, 1); h.reply(storm, 2, 3) }, nil},
		"a flagged repeat":          {byMarks, func(h *written) { h.reply(storm, 1).resp.MayRepeat = true; h.reply(storm, 1, 2, 3) }, nil},
		"a repeat after a restore":  {byMarks, func(h *written) { h.reply(storm, 1); h.amnesia = h.tick(); h.reply(storm, 1, 2, 3) }, nil},
		"an unflagged repeat":       {byMarks, func(h *written) { h.reply(storm, 1); h.reply(storm, 1, 2, 3) }, []string{checkFlagged}},
		"a repeat in the calm":      {byMarks, func(h *written) { h.reply(storm, 1).resp.MayRepeat = true; h.reply(after, 1, 2, 3) }, []string{checkOnce}},
		"a flag in the calm":        {byMarks, func(h *written) { h.reply(before, 1, 2, 3).resp.MayRepeat = true }, []string{checkOnce}},
		"a retry with other events": {byMarks, func(h *written) { first := h.reply(before, 1); h.reply(before, 2, 3).request = first.request }, []string{checkRetry}},
		"a skip":                    {byMarks, func(h *written) { h.reply(storm, 1, 3) }, []string{checkSkipped, checkOrder}},
		"a child first":             {byMarks, func(h *written) { h.reply(storm, 1, 3, 2) }, []string{checkOrder}},
		"a peek that was dropped":   {byPeek, func(h *written) { h.reply(storm, 1, 2); h.reply(storm, 3).accepted = false }, []string{checkSkipped}},
		"a cursor's repeat":         {byCursor, func(h *written) { h.amnesia = h.tick(); h.reply(storm, 1); h.reply(storm, 1, 2, 3) }, []string{checkCursor}},
		"a cursor's needless flag":  {byCursor, func(h *written) { h.reply(storm, 1, 2, 3).resp.MayRepeat = true }, []string{checkCursor}},
		"a cursor's lost reply":     {byCursor, func(h *written) { h.reply(storm, 1).accepted = false; h.reply(storm, 2, 3) }, []string{checkCursor, checkOrder}},
		"a lost event":              {byMarks, func(h *written) { h.reply(storm, 1, 2, 3); h.events = h.events[:2] }, []string{checkDurable}},
		"a refusal in a partition": {byMarks, func(h *written) {
			h.reply(storm).err = status.Error(codes.Unavailable, "no quorum")
			h.reply(storm, 1, 2, 3)
		}, []string{checkAvailable}},
		"an identity used twice": {byMarks, func(h *written) {
			h.reply(storm, 1, 2, 3).resp.Events[2] = &pb.Event{Sled: "a", Run: "1", Seq: 3, FromStage: "e1"}
		}, []string{checkIdentity}},
		"an event logged twice": {byList, func(h *written) {
			h.events = append(h.events, &pb.Event{Sled: "a", Run: "1", Seq: 4, FromStage: "e3"})
			h.reply(storm, 1, 2, 3, 4)
		}, []string{checkAppends}},
		"a deletion undone": {byMarks, func(h *written) {
			h.edits = []*edit{{outcome: outcome{end: h.tick(), phase: storm}, what: "delete", session: "s", generation: 1}}
			h.reply(after, 1, 2, 3)
		}, []string{checkEdits}},
	} {
		h := newWritten(tc.style)
		tc.script(h)
		var got []string
		violations := h.check()
		for _, v := range violations {
			got = append(got, v.Check)
		}
		if slices.Sort(got); !slices.Equal(slices.Compact(got), tc.want) {
			t.Errorf("%s: got %v; want %v", name, violations, tc.want)
		}
	}
}

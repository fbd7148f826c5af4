package feed

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

const (
	// maxCopiesWait bounds the wait for copies when the call has no deadline.
	maxCopiesWait = 30 * time.Second
	// arrivalWait is how long a call waits for an event that is known to be on its way here.
	arrivalWait = 250 * time.Millisecond
)

// Outcome is how one append ended.
type Outcome struct {
	Response *pb.AppendEventsResponse
	Err      error
}

// Append logs a batch, here or on the sled that it names.
func (f *Feed) Append(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
	outcome := f.AppendAll(ctx, []*pb.AppendEventsRequest{req})[0]
	return outcome.Response, outcome.Err
}

// appendCall is a checked request. Its Err is set if it was refused.
type appendCall struct {
	store.Append
	sled string // the sled that is to log it
}

// AppendAll makes independent appends. Those for this node's log share one sync.
func (f *Feed) AppendAll(ctx context.Context, reqs []*pb.AppendEventsRequest) []Outcome {
	self, now := f.logs.Name(), f.now().UnixNano()
	calls := make([]appendCall, len(reqs))
	local := make([]*store.Append, 0, len(reqs))
	for i, req := range reqs {
		call := &calls[i]
		call.Err = f.check(ctx, req, now, call)
		if call.Err == nil && call.sled == self {
			local = append(local, &call.Append)
		}
	}
	if len(local) > 0 {
		f.logs.Append(local...)
	}

	outcomes := make([]Outcome, len(reqs))
	replies := newResponses(self, local)
	for i, req := range reqs {
		call, o := &calls[i], &outcomes[i]
		switch {
		case call.Err != nil:
			o.Err = call.Err
		case call.sled != self:
			o.Response, o.Err = f.forward(ctx, call.sled, req)
		default:
			o.Err = f.waitForCopies(ctx, call.Results, int(req.GetCopies()))
			if o.Err == nil {
				o.Response = replies.next(call.Results)
			}
		}
	}
	return outcomes
}

// check fills call from req, or says why the request is refused.
func (f *Feed) check(ctx context.Context, req *pb.AppendEventsRequest, now int64, call *appendCall) (err error) {
	if n := len(req.GetEvents()); n == 0 || n > model.MaxBatch {
		return fault.Invalid("events", "a batch holds 1 to %d events, and this one %d", model.MaxBatch, n)
	}
	if err := fault.Text("request_id", req.GetRequestId(), model.MaxField); err != nil {
		return err
	}
	call.RequestID, call.Now = req.GetRequestId(), now
	call.sled = f.logs.Name()
	if req.GetSled() != "" && req.GetSled() != call.sled {
		call.sled, err = scope.SledName(req.GetSled())
		if err != nil {
			return fault.Invalid("sled", "%v", err)
		}
	}
	call.Events = make([]crdt.Event, len(req.GetEvents()))
	for i, e := range req.GetEvents() {
		call.Events[i], err = fromProto(i, e, now)
		if err != nil {
			return err
		}
		if e.GetAgent() == "" && e.GetSession() != "" && f.AgentName != nil {
			call.Events[i].Agent = f.AgentName(e.GetSession())
		}
	}
	v := f.roster.View()
	if copies := req.GetCopies(); copies > 1 && uint64(copies) > uint64(len(v.Peers())+1) {
		return fault.New(codes.FailedPrecondition,
			"copies: %d were asked for, and the cluster's members are %s", copies, v.ActiveNames())
	}
	if err := cmp.Or(v.CheckActive(), ctx.Err()); err != nil {
		return err
	}
	if limit := grant.LimitOf(ctx); !limit.Has(call.sled) {
		return limit.Refuse("these events are for the log of %q: name one of its sleds", call.sled)
	}
	return nil
}

// responses makes the replies to a frame's appends, from a few allocations.
type responses struct {
	sled, runName string
	run           uint64
	replies       []pb.AppendEventsResponse
	results       []pb.AppendResult
	pointers      []*pb.AppendResult
}

func newResponses(sled string, appends []*store.Append) responses {
	n := 0
	for _, a := range appends {
		n += len(a.Results)
	}
	return responses{
		sled: sled, replies: make([]pb.AppendEventsResponse, len(appends)),
		results: make([]pb.AppendResult, n), pointers: make([]*pb.AppendResult, n),
	}
}

func (r *responses) next(results []store.Result) *pb.AppendEventsResponse {
	resp, n := &r.replies[0], len(results)
	resp.Sled, resp.Results = r.sled, r.pointers[:n:n]
	for i, result := range results {
		if result.Pos.Run != r.run {
			r.run, r.runName = result.Pos.Run, RunName(result.Pos.Run)
		}
		r.results[i] = pb.AppendResult{Run: r.runName, Seq: result.Pos.Seq, Duplicate: result.Duplicate}
		resp.Results[i] = &r.results[i]
	}
	r.replies, r.results, r.pointers = r.replies[1:], r.results[n:], r.pointers[n:]
	return resp
}

// waitForCopies waits until as many members as wanted, this node included, hold the events.
func (f *Feed) waitForCopies(ctx context.Context, results []store.Result, wanted int) error {
	if wanted <= 1 {
		return nil
	}
	positions := make([]crdt.Pos, len(results))
	for i, r := range results {
		positions[i] = r.Pos
	}
	lastOfEachRun := new(crdt.Log).Reduce(positions)

	// Stop a little early, so that the caller gets the error below and not that of its own deadline.
	wait := maxCopiesWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)*9/10)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if copies := f.peers.WaitCopies(ctx, lastOfEachRun, wanted); copies < wanted {
		down := f.peers.Down()
		slices.Sort(down)
		full := ""
		if names := f.peers.Full(); len(names) > 0 {
			full = "; the disk is full on " + strings.Join(names, ", ")
		}
		return fault.New(codes.DeadlineExceeded,
			"the events are logged on %q, but only %d of %d copies were confirmed in time (down: %v)%s",
			f.logs.Name(), copies, wanted, down, full)
	}
	return nil
}

// forward has another sled log a batch. It then waits a moment for the events to arrive here,
// so that the caller can read what it wrote.
func (f *Feed) forward(
	ctx context.Context, sled string, req *pb.AppendEventsRequest,
) (*pb.AppendEventsResponse, error) {
	resp, err := f.peers.Forward(ctx, sled, req)
	if err != nil {
		return nil, err
	}
	var last crdt.Pos
	for _, r := range resp.GetResults() {
		if run, err := strconv.ParseUint(r.GetRun(), 16, 64); err == nil && r.GetSeq() > last.Seq {
			last = crdt.Pos{Run: run, Seq: r.GetSeq()}
		}
	}
	f.await(ctx, sled, last)
	return resp, nil
}

// await waits briefly for an event that is on its way here, and reports whether it has come.
func (f *Feed) await(ctx context.Context, sled string, at crdt.Pos) bool {
	if f.logs.Holds(sled, at) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, arrivalWait)
	defer cancel()
	for {
		changed := f.logs.Changed()
		if f.logs.Holds(sled, at) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

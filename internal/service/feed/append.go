package feed

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// maxCopiesWait bounds the wait for copies of a call without a deadline.
const maxCopiesWait = 30 * time.Second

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

// AppendAll makes independent appends. Those for this node's log share one sync.
func (f *Feed) AppendAll(ctx context.Context, reqs []*pb.AppendEventsRequest) []Outcome {
	outcomes, batches, sleds := make([]Outcome, len(reqs)), make([]store.Append, len(reqs)), make([]string, len(reqs))
	local := make([]*store.Append, 0, len(reqs))
	self, now, limit := f.Store.Name(), f.Now().UnixNano(), grant.LimitOf(ctx)
	for i, req := range reqs {
		if sleds[i], outcomes[i].Err = f.check(req, &batches[i], now); outcomes[i].Err == nil {
			outcomes[i].Err = ctx.Err()
		}
		if outcomes[i].Err == nil && !limit.Has(sleds[i]) {
			outcomes[i].Err = limit.Refuse("these events are for the log of %q: name one of its sleds", sleds[i])
		}
		if outcomes[i].Err == nil && sleds[i] == self {
			local = append(local, &batches[i])
		}
	}
	if len(local) > 0 {
		f.Store.Append(local...)
	}
	for i, req := range reqs {
		switch o := &outcomes[i]; {
		case o.Err != nil:
		case sleds[i] != self:
			o.Response, o.Err = f.forward(ctx, sleds[i], req)
		case batches[i].Err != nil:
			o.Err = batches[i].Err
		default:
			if o.Err = f.waitCopies(ctx, batches[i].Results, int(req.GetCopies())); o.Err == nil {
				o.Response = response(self, batches[i].Results)
			}
		}
	}
	return outcomes
}

// check fills batch from req, and returns the sled that is to log it.
func (f *Feed) check(req *pb.AppendEventsRequest, batch *store.Append, now int64) (sled string, err error) {
	if n := len(req.GetEvents()); n == 0 || n > store.MaxBatch {
		return "", fault.Invalid("events", "a batch holds 1 to %d events, and this one %d", store.MaxBatch, n)
	}
	if err := fault.Text("request_id", req.GetRequestId(), store.MaxField); err != nil {
		return "", err
	}
	if sled = f.Store.Name(); req.GetSled() != "" {
		if sled, err = scope.SledName(req.GetSled()); err != nil {
			return "", fault.Invalid("sled", "%v", err)
		}
	}
	batch.RequestID, batch.Events = req.GetRequestId(), make([]crdt.Event, len(req.GetEvents()))
	for i, e := range req.GetEvents() {
		if batch.Events[i], err = fromProto(i, e, now); err != nil {
			return "", err
		}
	}
	v := f.Roster.View()
	if req.GetCopies() > 1 {
		if members := len(v.Peers()) + 1; uint64(req.GetCopies()) > uint64(members) {
			return "", fault.New(codes.FailedPrecondition, "copies: %d were asked for, and the cluster's members are %s", req.GetCopies(), v.ActiveNames())
		}
	}
	return sled, v.CheckActive()
}

func fromProto(index int, e *pb.Event, now int64) (crdt.Event, error) {
	field := func(name string) string { return fmt.Sprintf("events[%d].%s", index, name) }
	if strings.TrimSpace(e.GetStory()) == "" {
		return crdt.Event{}, fault.Invalid(field("story"), "is empty; every event needs a story")
	}
	for i, text := range [...]string{e.GetNote(), e.GetProject(), e.GetStory(), e.GetFromStage(), e.GetToStage(), e.GetLabel(), e.GetIdempotencyKey(), e.GetSession()} {
		limit := store.MaxField
		if i == 0 {
			limit = store.MaxNote
		}
		if len(text) > limit || !utf8.ValidString(text) {
			name := [...]string{"note", "project", "story", "from_stage", "to_stage", "label", "idempotency_key", "session"}[i]
			return crdt.Event{}, fault.Text(field(name), text, limit)
		}
	}
	if at := e.GetTime(); at != nil {
		if year := at.AsTime().Year(); !at.IsValid() || year < 1678 || year > 2261 {
			return crdt.Event{}, fault.Invalid(field("time"), "is not a time in the years 1678 to 2261")
		}
		now = at.AsTime().UnixNano()
	}
	return crdt.Event{
		UnixNano: now, Project: e.GetProject(), Story: e.GetStory(), From: e.GetFromStage(), To: e.GetToStage(),
		Label: e.GetLabel(), Note: e.GetNote(), Key: e.GetIdempotencyKey(), Session: e.GetSession(),
	}, nil
}

func response(sled string, results []store.Result) *pb.AppendEventsResponse {
	resp := &pb.AppendEventsResponse{Sled: sled, Results: make([]*pb.AppendResult, len(results))}
	all := make([]pb.AppendResult, len(results))
	var run string
	for i, r := range results {
		if i == 0 || r.Pos.Run != results[i-1].Pos.Run {
			run = RunName(r.Pos.Run)
		}
		all[i].Run, all[i].Seq, all[i].Duplicate = run, r.Pos.Seq, r.Duplicate
		resp.Results[i] = &all[i]
	}
	return resp
}

func (f *Feed) waitCopies(ctx context.Context, results []store.Result, wanted int) error {
	if wanted <= 1 {
		return nil
	}
	tips := make([]crdt.Pos, len(results))
	for i, r := range results {
		tips[i] = r.Pos
	}
	// End a little early, so that the caller gets this error and not its own deadline's.
	wait := maxCopiesWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)*9/10)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if copies := f.Peers.WaitCopies(ctx, (*crdt.Log)(nil).Reduce(tips), wanted); copies < wanted {
		down := f.Peers.Down()
		slices.Sort(down)
		return fault.New(codes.DeadlineExceeded, "the events are logged on %q, but only %d of %d copies were confirmed in time (down: %v)", f.Store.Name(), copies, wanted, down)
	}
	return nil
}

// forward also waits a moment for the events to arrive here, so that its caller can read what it wrote.
func (f *Feed) forward(ctx context.Context, sled string, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
	resp, err := f.Peers.Forward(ctx, sled, req)
	if err != nil {
		return nil, err
	}
	var last crdt.Pos
	for _, r := range resp.GetResults() {
		if run, err := strconv.ParseUint(r.GetRun(), 16, 64); err == nil && r.GetSeq() > last.Seq {
			last = crdt.Pos{Run: run, Seq: r.GetSeq()}
		}
	}
	f.Await(ctx, sled, last)
	return resp, nil
}

// Await waits briefly for an event that is on its way here, and reports whether it has come.
func (f *Feed) Await(ctx context.Context, sled string, at crdt.Pos) bool {
	if f.Store.Holds(sled, at) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, replicate.HomeTimeout)
	defer cancel()
	for {
		changed := f.Store.Changed()
		if f.Store.Holds(sled, at) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

package feed

import (
	"cmp"
	"context"
	"math"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// pageBytes is about the most that one page of events holds.
	pageBytes = 1 << 20
	// A page takes memory in steps of pageStep. The first is part of what every call has paid.
	pageStep = 16 << 10
	// eventCost is the memory for an event in a page, apart from its text.
	eventCost = 400
)

// page collects events until it has enough, or the node has no memory to spare for more.
type page struct {
	account *budget.Account
	events  []crdt.Event
	most    int
	bytes   int
	paid    int
	full    bool // it has refused an event
	// expired counts the events before it that are gone.
	expired uint64
}

func newPage(ctx context.Context, most int) *page {
	return &page{account: budget.From(ctx), most: most, paid: pageStep}
}

func (p *page) accept(e *crdt.Event) bool {
	bytes := p.bytes + 64 + len(e.Sled) + len(e.Project) + len(e.Story) + len(e.From) + len(e.To) +
		len(e.Label) + len(e.Note) + len(e.Key) + len(e.Session) + len(e.Agent)
	p.full = len(p.events) == p.most || p.bytes >= pageBytes
	if cost := 2*bytes + eventCost*len(p.events); !p.full && cost > p.paid { // the text is read, and then encoded
		p.full = !p.account.Grow(pageStep) && len(p.events) > 0
		p.paid += pageStep
	}
	if p.full {
		return false
	}
	p.bytes = bytes
	p.events = append(p.events, *e)
	return true
}

// readPage returns the page of events that follows marks, without its coverage. It also returns the
// backlog that it read from, and the marks at its end.
func (f *Feed) readPage(
	ctx context.Context, q *query, marks crdt.Marks, size int,
) (*pb.ListEventsResponse, *Backlog, crdt.Marks, error) {
	backlog := f.backlog(ctx, q.scope, marks, q)
	defer backlog.Close()
	p := newPage(ctx, size)
	taken, err := assemble.Take(backlog.Sources, q.keeps, p.accept)
	if err != nil {
		return nil, nil, nil, err
	}
	marks = f.logs.MergeMarks(f.logs.MergeMarks(marks, backlog.Passed), taken.Read)
	p.expired = backlog.Expired
	resp := f.pageReply(p, marks)
	resp.MayRepeat = backlog.MayRepeat(p.events)
	return resp, backlog, marks, nil
}

func (f *Feed) pageReply(p *page, end crdt.Marks) *pb.ListEventsResponse {
	resp := &pb.ListEventsResponse{
		Events: ToProto(p.events), Expired: uint32(min(p.expired, math.MaxUint32)),
		Cursor: cursor.Cursor{Cluster: f.roster.View().Cluster, Marks: end}.String(),
	}
	if p.full {
		resp.NextPageToken = resp.GetCursor()
	}
	return resp
}

// List returns a page of events.
func (f *Feed) List(ctx context.Context, req *pb.ListEventsRequest) (*pb.ListEventsResponse, error) {
	q, err := f.parseQuery(req)
	if err != nil {
		return nil, err
	}
	if req.GetTail() > model.MaxBatch {
		return nil, fault.Invalid("tail", "is %d; the limit is %d", req.GetTail(), model.MaxBatch)
	}
	size, err := paging.Size(cmp.Or(req.GetPageSize(), int32(req.GetTail())), model.MaxBatch)
	if err != nil {
		return nil, err
	}
	var from cursor.Cursor
	if req.GetPageToken() != "" {
		from, err = ParseCursor(f.roster.View(), "page_token", req.GetPageToken(), 0)
		if err != nil {
			return nil, err
		}
	} else if req.GetTail() > 0 {
		return f.listTail(ctx, q, int(req.GetTail()), size)
	}
	resp, backlog, _, err := f.readPage(ctx, q, from.Marks, size)
	if err != nil {
		return nil, err
	}
	resp.Coverage = f.Coverage(q.scope, backlog)
	return resp, nil
}

// listTail returns the first page of the last n events that q keeps.
func (f *Feed) listTail(ctx context.Context, q *query, n, size int) (*pb.ListEventsResponse, error) {
	p := newPage(ctx, size)
	end, err := f.readTail(ctx, q, n, p)
	if err != nil {
		return nil, err
	}
	resp := f.pageReply(p, f.logs.MergeMarks(inSleds(q.scope, f.logs.Floors()), end))
	resp.Coverage = f.Coverage(q.scope, nil)
	return resp, nil
}

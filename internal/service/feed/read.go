package feed

import (
	"context"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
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
	ctx context.Context, sc scope.Scope, marks crdt.Marks, size int,
) (*pb.ListEventsResponse, *Backlog, crdt.Marks, error) {
	backlog := f.Backlog(ctx, sc, marks)
	defer backlog.Close()
	p := newPage(ctx, size)
	taken, err := assemble.Take(backlog.Sources, Filter{Scope: sc}.Keeps, p.accept)
	if err != nil {
		return nil, nil, nil, err
	}
	marks = f.logs.MergeMarks(marks, taken.Read)
	resp := &pb.ListEventsResponse{
		Events:    ToProto(p.events),
		MayRepeat: backlog.MayRepeat(p.events),
		Cursor:    cursor.Cursor{Cluster: f.roster.View().Cluster, Marks: marks}.String(),
	}
	if p.full {
		resp.NextPageToken = resp.GetCursor()
	}
	return resp, backlog, marks, nil
}

// List returns a page of events.
func (f *Feed) List(ctx context.Context, req *pb.ListEventsRequest) (*pb.ListEventsResponse, error) {
	sc, err := f.readScope(req.GetScope())
	if err != nil {
		return nil, err
	}
	size, err := paging.Size(req.GetPageSize(), model.MaxBatch)
	if err != nil {
		return nil, err
	}
	var from cursor.Cursor
	if req.GetPageToken() != "" {
		from, err = ParseCursor(f.roster.View(), "page_token", req.GetPageToken(), 0)
		if err != nil {
			return nil, err
		}
	}
	resp, backlog, _, err := f.readPage(ctx, sc, from.Marks, size)
	if err != nil {
		return nil, err
	}
	resp.Coverage = f.Coverage(sc, backlog)
	return resp, nil
}

// Span returns a source of consecutive events of one run. If they have not all arrived, it
// waits a moment for them.
func (f *Feed) Span(ctx context.Context, sled string, span crdt.Span) (events assemble.Source, arrived bool) {
	if !f.await(ctx, sled, crdt.Pos{Run: span.Run, Seq: span.Last}) {
		return nil, false
	}
	return f.logs.Events(sled, []crdt.Span{span}), true
}

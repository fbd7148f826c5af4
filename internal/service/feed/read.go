package feed

import (
	"context"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// pageBytes is about the most that one page of events holds.
const pageBytes = 1 << 20

// page collects events until it has enough.
type page struct {
	events []crdt.Event
	most   int
	bytes  int
	full   bool // it has refused an event
}

func (p *page) accept(e *crdt.Event) bool {
	p.full = len(p.events) == p.most || p.bytes >= pageBytes
	if p.full {
		return false
	}
	p.bytes += 64 + len(e.Sled) + len(e.Project) + len(e.Story) + len(e.From) + len(e.To) +
		len(e.Label) + len(e.Note) + len(e.Key) + len(e.Session)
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
	p := &page{most: size}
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
	sc, err := ParseScope("scope", req.GetScope())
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

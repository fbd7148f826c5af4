package feed

import (
	"context"
	"encoding/base64"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

const (
	defaultPage = 500
	pageBytes   = 1 << 20
)

// PageSize returns the size of the page that a request asks for.
func PageSize(asked int32, most int) (int, error) {
	if asked < 0 {
		return 0, fault.Invalid("page_size", "is negative")
	}
	if asked == 0 {
		return min(defaultPage, most), nil
	}
	return min(int(asked), most), nil
}

// PageToken is the token that resumes a list after the item with this key.
func PageToken(key ...string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(strings.Join(key, "\xff") + "\xff"))
}

// ParsePageToken reads a PageToken of n parts. An empty token gives n empty ones.
func ParsePageToken(token string, n int) ([]string, error) {
	if token == "" {
		return make([]string, n), nil
	}
	raw, err := base64.RawURLEncoding.DecodeString(token)
	if parts := strings.Split(string(raw), "\xff"); err == nil && len(parts) == n+1 && parts[n] == "" {
		return parts[:n], nil
	}
	return nil, fault.Invalid("page_token", "is not the next_page_token of this list")
}

// page collects events until it has enough.
type page struct {
	events []crdt.Event
	most   int
	bytes  int
	full   bool // it has refused one
}

func (p *page) accept(e *crdt.Event) bool {
	if p.full = len(p.events) == p.most || p.bytes >= pageBytes; p.full {
		return false
	}
	p.bytes += 64 + len(e.Sled) + len(e.Project) + len(e.Story) + len(e.From) + len(e.To) + len(e.Label) + len(e.Note) + len(e.Key) + len(e.Session)
	p.events = append(p.events, *e)
	return true
}

// next reads the page after marks, and returns the marks after it.
func (f *Feed) next(ctx context.Context, sc scope.Scope, marks crdt.Marks, size int) (*pb.ListEventsResponse, crdt.Marks, error) {
	backlog, p := f.Backlog(ctx, sc, marks), &page{most: size}
	read, err := assemble.Take(backlog.Sources, func(e *crdt.Event) bool { return sc.Matches(e.Project, e.Story, e.Label) }, p.accept)
	if err != nil {
		return nil, nil, err
	}
	marks = f.Store.MergeMarks(marks, read.Read)
	resp := &pb.ListEventsResponse{
		Events: ToProto(p.events), Coverage: f.Coverage(sc, backlog), MayRepeat: backlog.MayRepeat(p.events),
		Cursor: cursor.Cursor{Cluster: f.Roster.View().Cluster, Marks: marks}.String(),
	}
	if p.full {
		resp.NextPageToken = resp.GetCursor()
	}
	return resp, marks, nil
}

// List returns a page of events.
func (f *Feed) List(ctx context.Context, req *pb.ListEventsRequest) (*pb.ListEventsResponse, error) {
	sc, err := ParseScope("scope", req.GetScope())
	if err != nil {
		return nil, err
	}
	size, err := PageSize(req.GetPageSize(), store.MaxBatch)
	if err != nil {
		return nil, err
	}
	var from cursor.Cursor
	if req.GetPageToken() != "" {
		if from, err = f.ParseCursor("page_token", req.GetPageToken(), 0); err != nil {
			return nil, err
		}
	}
	resp, _, err := f.next(ctx, sc, from.Marks, size)
	return resp, err
}

// Watch calls send with each new page of events until that fails or ctx ends.
// It keeps only marks, so a watcher that stops reading holds one page, and goes on with no gap.
func (f *Feed) Watch(ctx context.Context, req *pb.WatchEventsRequest, send func(*pb.WatchEventsResponse) error) error {
	sc, err := ParseScope("scope", req.GetScope())
	if err != nil {
		return err
	}
	var from cursor.Cursor
	if req.GetCursor() != "" {
		if from, err = f.ParseCursor("cursor", req.GetCursor(), 0); err != nil {
			return err
		}
	} else if req.Tail != nil {
		from.Marks = grant.LimitOf(ctx).Trim(f.before(uint64(req.GetTail())))
	}
	var coverage *pb.Coverage
	for marks := from.Marks; ; {
		grown, peers := f.Store.Changed(), f.Peers.Changed()
		var resp *pb.ListEventsResponse
		if resp, marks, err = f.next(ctx, sc, marks, defaultPage); err != nil {
			return err
		}
		if len(resp.GetEvents()) > 0 || coverage == nil || !proto.Equal(coverage, resp.GetCoverage()) {
			coverage = resp.GetCoverage()
			if err := send(&pb.WatchEventsResponse{Events: resp.GetEvents(), Cursor: resp.GetCursor(), Coverage: coverage, MayRepeat: resp.GetMayRepeat()}); err != nil {
				return err
			}
		}
		if resp.GetNextPageToken() != "" && ctx.Err() == nil {
			continue
		}
		select {
		case <-grown:
		case <-peers:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// before returns marks that cover all but the last n events of each sled's longest branch.
func (f *Feed) before(n uint64) crdt.Marks {
	marks := crdt.Marks{}
	f.Store.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			longest := log.Longest()
			for _, head := range log.Heads() {
				if head != longest {
					marks[sled] = append(marks[sled], head)
				} else if head.Seq > n {
					first := log.Path(head, head.Seq-n-1)[0]
					marks[sled] = append(marks[sled], crdt.Pos{Run: first.Run, Seq: first.First})
				}
			}
		}
	})
	return marks
}

// Stories returns a page of current stories.
func (f *Feed) Stories(req *pb.ListStoriesRequest) (*pb.ListStoriesResponse, error) {
	sc, err := ParseScope("scope", req.GetScope())
	if err != nil {
		return nil, err
	}
	p := &page{}
	if p.most, err = PageSize(req.GetPageSize(), store.MaxBatch); err != nil {
		return nil, err
	}
	after, err := ParsePageToken(req.GetPageToken(), 2)
	if err != nil {
		return nil, err
	}
	stories, err := f.Store.Stories()
	if err != nil {
		return nil, err
	}
	defer stories.Close()
	for next := stories.Current(sc, after[0], after[1]); ; {
		e, err := next()
		if err != nil {
			return nil, err
		}
		if e == nil || !p.accept(e) {
			break
		}
	}
	resp := &pb.ListStoriesResponse{Stories: ToProto(p.events), Coverage: f.Coverage(sc, nil)}
	if p.full {
		last := p.events[len(p.events)-1]
		resp.NextPageToken = PageToken(last.Project, last.Story)
	}
	return resp, nil
}

package feed

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Watch calls send with each new page of events, until that fails or ctx ends. It keeps only
// marks. So a watcher that stops reading holds one page, and later goes on with no gap.
func (f *Feed) Watch(ctx context.Context, req *pb.WatchEventsRequest, send func(*pb.WatchEventsResponse) error) error {
	sc, err := f.readScope(req.GetScope())
	if err != nil {
		return err
	}
	marks, err := f.watchStart(ctx, req)
	if err != nil {
		return err
	}
	var sent *pb.Coverage
	for {
		gapsChanged, logsChanged, peersChanged := f.gapsChanged.Next(), f.logs.Changed(), f.peers.Changed()
		next, backlog, end, err := f.readPage(ctx, everythingIn(sc), marks, paging.DefaultSize)
		if err != nil {
			return err
		}
		coverage := f.noteGaps().coverage(sc, backlog)
		if len(next.GetEvents()) > 0 || next.GetExpired() > 0 || sent == nil || !proto.Equal(sent, coverage) {
			sent = coverage
			err := send(&pb.WatchEventsResponse{
				Events: next.GetEvents(), Cursor: next.GetCursor(), Coverage: coverage, MayRepeat: next.GetMayRepeat(),
				Expired: next.GetExpired(),
			})
			if err != nil {
				return err
			}
		}
		marks = end
		switch {
		case len(next.GetEvents()) == 0:
			marks, err = f.Wait(ctx, Filter{Scope: sc}, end, backlog, gapsChanged)
		case next.GetNextPageToken() == "":
			// The next event is likely to be for this watcher too. Wait would look at every log five times for it.
			select {
			case <-logsChanged:
			case <-peersChanged:
			case <-gapsChanged:
			case <-ctx.Done():
			}
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
}

// watchStart returns the marks from which a watch reads.
func (f *Feed) watchStart(ctx context.Context, req *pb.WatchEventsRequest) (crdt.Marks, error) {
	switch {
	case req.GetCursor() != "":
		from, err := ParseCursor(f.roster.View(), "cursor", req.GetCursor(), 0)
		return from.Marks, err
	case req.Tail != nil:
		return grant.LimitOf(ctx).Trim(f.logs.MergeMarks(f.logs.Floors(), f.allButLast(uint64(req.GetTail())))), nil
	default:
		return nil, nil
	}
}

// allButLast returns marks that cover all but the last n events of each sled's longest branch.
func (f *Feed) allButLast(n uint64) crdt.Marks {
	marks := crdt.Marks{}
	f.logs.View(func(logs map[string]*crdt.Log) {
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

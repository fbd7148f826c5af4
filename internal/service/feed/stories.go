package feed

import (
	"context"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// Stories returns a page of stories, each as its current event.
func (f *Feed) Stories(ctx context.Context, req *pb.ListStoriesRequest) (*pb.ListStoriesResponse, error) {
	sc, err := ParseScope("scope", req.GetScope())
	if err != nil {
		return nil, err
	}
	size, err := paging.Size(req.GetPageSize(), model.MaxBatch)
	if err != nil {
		return nil, err
	}
	after, err := paging.ParseToken(req.GetPageToken(), 2)
	if err != nil {
		return nil, err
	}
	stories, err := f.logs.Stories()
	if err != nil {
		return nil, err
	}
	defer stories.Close()
	scan := f.newScan(ctx)
	defer scan.end()
	p := newPage(ctx, size)
	next := stories.Current(sc, after[0], after[1], scan.step)
	for {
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
		resp.NextPageToken = paging.Token(last.Project, last.Story)
	}
	return resp, nil
}

// Snapshot returns a block with the current state of the stories in a scope. Its Read covers
// exactly the events that this state reflects.
func (f *Feed) Snapshot(ctx context.Context, sc scope.Scope, opts assemble.Options) (assemble.Block, error) {
	stories, err := f.logs.Stories()
	if err != nil {
		return assemble.Block{}, err
	}
	defer stories.Close()
	scan := f.newScan(ctx)
	defer scan.end()
	block, err := assemble.Snapshot(stories.Current(sc, "", "", scan.step), opts)
	block.Read = stories.Heads
	return block, err
}

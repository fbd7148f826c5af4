package feed

import (
	"context"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// Stories returns a page of stories, each as its latest event with the story's stage.
func (f *Feed) Stories(ctx context.Context, req *pb.ListStoriesRequest) (*pb.ListStoriesResponse, error) {
	sc, err := f.readScope(req.GetScope())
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
	wanted, err := f.storyFilter(req)
	if err != nil {
		return nil, err
	}
	p := newPage(ctx, size)
	var stageTimes []*timestamppb.Timestamp
	err = f.EachStory(ctx, sc, after[0], after[1], func(st *store.Story) bool {
		st.Latest.To = st.Move.To
		if !wanted(st) {
			return true
		}
		stageTimes = append(stageTimes, stageTime(st))
		return p.accept(&st.Latest)
	})
	if err != nil {
		return nil, err
	}
	resp := &pb.ListStoriesResponse{Stories: ToProto(p.events), Coverage: f.Coverage(sc, nil)}
	for i, story := range resp.GetStories() {
		story.StageTime = stageTimes[i]
	}
	if p.full {
		last := p.events[len(p.events)-1]
		resp.NextPageToken = paging.Token(last.Project, last.Story)
	}
	return resp, nil
}

func stageTime(st *store.Story) *timestamppb.Timestamp {
	if st.Move.To == "" {
		return nil
	}
	return timestamppb.New(time.Unix(0, st.Move.UnixNano))
}

// storyFilter returns the test for what a request asks beyond its scope.
func (f *Feed) storyFilter(req *pb.ListStoriesRequest) (func(*store.Story) bool, error) {
	if err := fault.Text("stage", req.GetStage(), model.MaxField); err != nil {
		return nil, err
	}
	latest := int64(math.MaxInt64)
	if idle := req.GetIdle().AsDuration(); idle < 0 {
		return nil, fault.Invalid("idle", "is negative")
	} else if idle > 0 {
		latest = f.now().UnixNano() - int64(idle)
	}
	text, err := parseSearch(req.GetSearch())
	return func(st *store.Story) bool {
		return (req.GetStage() == "" || st.Move.To == req.GetStage()) && st.Latest.UnixNano <= latest &&
			found(&text, &st.Latest)
	}, err
}

// EachStory visits the stories of a scope that come after the one named, until visit returns false.
func (f *Feed) EachStory(
	ctx context.Context, sc scope.Scope, afterProject, afterStory string, visit func(*store.Story) bool,
) error {
	stories, err := f.logs.Stories()
	if err != nil {
		return err
	}
	defer stories.Close()
	scan := f.newScan(ctx)
	defer scan.end()
	next := stories.Current(sc, afterProject, afterStory, scan.step)
	for {
		st, err := next()
		if err != nil || st == nil || !visit(st) {
			return err
		}
	}
}

// Snapshot returns a block with the current state of the stories in a scope. Its Read covers
// exactly the events that this state reflects, and the mail in the block.
func (f *Feed) Snapshot(ctx context.Context, sc scope.Scope, opts assemble.Options) (assemble.Block, error) {
	stories, err := f.logs.Stories()
	if err != nil {
		return assemble.Block{}, err
	}
	defer stories.Close()
	scan := f.newScan(ctx)
	defer scan.end()
	block, err := assemble.Snapshot(movesAndNotes(stories.Current(sc, "", "", scan.step)), opts)
	block.Read = f.logs.MergeMarks(block.Read, stories.Heads)
	return block, err
}

// movesAndNotes yields each story's last move, and then its latest event if that is another.
func movesAndNotes(next func() (*store.Story, error)) assemble.Source {
	var note *crdt.Event
	return func() (e *crdt.Event, err error) {
		if note != nil {
			e, note = note, nil
			return e, nil
		}
		st, err := next()
		if st == nil {
			return nil, err
		}
		if st.Move.To == "" || st.Latest.To != "" {
			return &st.Latest, nil
		}
		note = &st.Latest
		return &st.Move, nil
	}
}

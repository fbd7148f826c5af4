package main

import (
	"cmp"
	"context"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type storiesCmd struct {
	Scope  string    `env:"SLEDMESH_SCOPE" placeholder:"SCOPE" help:"The events that count: ${scope}."`
	Stage  string    `placeholder:"STAGE" help:"Only the stories in this stage."`
	Idle   *duration `placeholder:"AGE" help:"Only those that have had no event for this long, such as 2h or 7d."`
	Search string    `placeholder:"TEXT" help:"Only those with this text in their name, stage or latest event."`
	Limit  uint32    `placeholder:"N" help:"Stop after N stories."`
}

func (c *storiesCmd) Run(ctx context.Context, a *app) error {
	filtered := c.Stage != "" || c.Idle != nil || c.Search != ""
	return listing[*pb.ListStoriesResponse, *pb.Event]{
		limit: int(c.Limit),
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListStoriesResponse, error) {
			resp, err := a.client.Events().ListStories(ctx, &pb.ListStoriesRequest{
				Scope: c.Scope, PageSize: size, PageToken: token,
				Stage: c.Stage, Idle: c.Idle.proto(), Search: c.Search,
			})
			if err == nil && filtered {
				err = a.requireFilters(ctx, "--stage, --idle or --search")
			}
			return resp, err
		},
		items:  (*pb.ListStoriesResponse).GetStories,
		header: []string{"STORY", "STAGE", "EVENT", "SLED", "AGENT", "SINCE"},
		row: func(e *pb.Event) []string {
			since := cmp.Or(e.GetStageTime(), e.GetTime()) // a story without a stage, or an old node, has none
			return []string{storyName(e), e.GetToStage(), e.GetLabel(), e.GetSled(), madeBy(e), formatTime(since)}
		},
		empty: emptyHint(filtered, "stories", `log an event with "sledctl log STORY --to STAGE"`),
	}.print(ctx, a)
}

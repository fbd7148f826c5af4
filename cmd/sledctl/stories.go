package main

import (
	"context"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type storiesCmd struct {
	Scope string `env:"SLEDMESH_SCOPE" placeholder:"SCOPE" help:"The events that count: ${scope}."`
	Limit uint32 `placeholder:"N" help:"Stop after N stories."`
}

func (c *storiesCmd) Run(ctx context.Context, a *app) error {
	return listing[*pb.ListStoriesResponse, *pb.Event]{
		limit: int(c.Limit),
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListStoriesResponse, error) {
			return a.client.Events().ListStories(ctx, &pb.ListStoriesRequest{Scope: c.Scope, PageSize: size, PageToken: token})
		},
		items:  (*pb.ListStoriesResponse).GetStories,
		header: []string{"STORY", "STAGE", "EVENT", "SLED", "SINCE"},
		row: func(e *pb.Event) []string {
			return []string{storyName(e), e.GetToStage(), e.GetLabel(), e.GetSled(), formatTime(e.GetTime())}
		},
		empty: `no stories; log an event with "sledctl log STORY --to STAGE"`,
	}.print(ctx, a)
}

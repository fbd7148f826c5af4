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
	l := listStories(a, c.Scope)
	l.limit = int(c.Limit)
	return l.print(ctx, a)
}

func listStories(a *app, scope string) listing[*pb.ListStoriesResponse, *pb.Event] {
	return listing[*pb.ListStoriesResponse, *pb.Event]{
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListStoriesResponse, error) {
			req := &pb.ListStoriesRequest{Scope: scope, PageSize: size, PageToken: token}
			return a.client.Events().ListStories(ctx, req)
		},
		items:  (*pb.ListStoriesResponse).GetStories,
		header: []string{"STORY", "STAGE", "EVENT", "SLED", "SINCE"},
		row: func(e *pb.Event) []string {
			return []string{storyName(e), e.GetToStage(), e.GetLabel(), e.GetSled(), formatTime(e.GetTime())}
		},
		empty: `no stories; log an event with "sledctl log STORY --to STAGE"`,
	}
}

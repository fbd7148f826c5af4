package main

import (
	"context"
	"errors"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type eventsCmd struct {
	Scope  string  `env:"SLEDMESH_SCOPE" placeholder:"SCOPE" help:"The events to list: ${scope}."`
	Follow bool    `short:"f" help:"Go on printing events as they arrive, through restarts of the node."`
	Tail   *uint32 `placeholder:"N" help:"With --follow: look back over only N of each sled's events; 0 starts now."`
	After  string  `placeholder:"CURSOR" help:"Start after the cursor of an earlier \"events --json\"."`
	Limit  uint32  `placeholder:"N" help:"Stop after N events."`
}

func (c *eventsCmd) Validate() error {
	switch {
	case c.Tail != nil && (!c.Follow || c.After != ""):
		return errors.New("--tail needs --follow, and no --after")
	case c.Limit > 0 && c.Follow:
		return errors.New("--limit cannot be used with --follow")
	}
	return nil
}

func (c *eventsCmd) Run(ctx context.Context, a *app) error {
	l := listEvents(a, c.Scope)
	if !c.Follow {
		l.token = c.After
		l.limit = int(c.Limit)
		return l.print(ctx, a)
	}

	if err := a.connect(ctx); err != nil {
		return err
	}
	rows := [][]string{l.header}
	for resp, err := range a.client.Watch(ctx, &pb.WatchEventsRequest{Scope: c.Scope, Cursor: c.After, Tail: c.Tail}) {
		if ctx.Err() != nil {
			break
		} else if err != nil {
			return err
		}
		a.noticeCaveats(resp)
		if a.JSON {
			err = a.printJSON(resp)
		} else {
			for _, e := range resp.GetEvents() {
				rows = append(rows, l.row(e))
			}
			err = a.table(rows...)
			rows = nil // the header is printed only once
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func listEvents(a *app, scope string) listing[*pb.ListEventsResponse, *pb.Event] {
	return listing[*pb.ListEventsResponse, *pb.Event]{
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListEventsResponse, error) {
			req := &pb.ListEventsRequest{Scope: scope, PageSize: size, PageToken: token}
			return a.client.Events().ListEvents(ctx, req)
		},
		items:  (*pb.ListEventsResponse).GetEvents,
		header: []string{"TIME", "SLED", "STORY", "FROM", "TO", "EVENT", "NOTE"},
		row: func(e *pb.Event) []string {
			return []string{
				formatTime(e.GetTime()), e.GetSled(), storyName(e),
				e.GetFromStage(), e.GetToStage(), e.GetLabel(), e.GetNote(),
			}
		},
		empty: `no events; log one with "sledctl log STORY --to STAGE"`,
	}
}

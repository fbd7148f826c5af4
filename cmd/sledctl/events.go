package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/model/search"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type eventsCmd struct {
	Scope  string    `env:"SLEDMESH_SCOPE" placeholder:"SCOPE" help:"The events to list: ${scope}."`
	Since  *duration `placeholder:"AGE" help:"Only the events of this last while, such as 2h or 7d."`
	Search string    `placeholder:"TEXT" help:"Only those with this text in their name, stages, label, note or agent."`
	Follow bool      `short:"f" help:"Go on printing events as they arrive, through restarts of the node."`
	Tail   *uint32   `placeholder:"N" help:"Only the last N. With --follow: look back over N of each sled's; 0 starts now."`
	After  string    `placeholder:"CURSOR" help:"Start after the cursor of an earlier \"events --json\"."`
	Limit  uint32    `placeholder:"N" help:"Stop after N events."`
}

func (c *eventsCmd) Validate() error {
	switch {
	case c.Tail != nil && c.After != "":
		return errors.New("--tail cannot be used with --after")
	case c.Tail != nil && *c.Tail == 0 && !c.Follow:
		return errors.New("--tail 0 needs --follow")
	case !utf8.ValidString(c.Search):
		return errors.New("--search is not valid UTF-8")
	case c.Limit > 0 && c.Follow:
		return errors.New("--limit cannot be used with --follow")
	}
	return nil
}

func (c *eventsCmd) Run(ctx context.Context, a *app) error {
	if err := a.connect(ctx); err != nil {
		return err
	}
	req := &pb.ListEventsRequest{Scope: c.Scope, Search: c.Search}
	if c.Since != nil { // by the node's clock, which dates the events
		req.Since = timestamppb.New(a.node.GetTime().AsTime().Add(-time.Duration(*c.Since)))
	}
	if c.Follow {
		return c.follow(ctx, a, req)
	}
	if c.Tail != nil {
		req.Tail = *c.Tail
	}
	l := listEvents(a, req)
	l.token = c.After
	l.limit = int(min(cmp.Or(c.Limit, req.Tail), cmp.Or(req.Tail, c.Limit)))
	return l.print(ctx, a)
}

// follow prints a watch. A watch has no since and no search, so they are applied here. The events
// that are already there come from a list, which the node filters much faster.
func (c *eventsCmd) follow(ctx context.Context, a *app, req *pb.ListEventsRequest) error {
	l := listEvents(a, req)
	rows := [][]string{l.header}
	show := func(resp *pb.WatchEventsResponse) error {
		a.noticeCaveats(resp)
		a.noticeExpired(resp)
		resp.Events = slices.DeleteFunc(resp.Events, unwanted(req))
		if a.JSON {
			return a.printJSON(resp)
		}
		for _, e := range resp.GetEvents() {
			rows = append(rows, l.row(e))
		}
		err := a.table(rows...)
		rows = nil // the header is printed only once
		return err
	}
	watch := &pb.WatchEventsRequest{Scope: c.Scope, Cursor: c.After, Tail: c.Tail}
	if isFiltered(req) && c.Tail == nil {
		l.token = c.After
		err := l.pages(ctx, a, func(p *pb.ListEventsResponse, _ bool) error {
			watch.Cursor = p.GetCursor()
			return show(&pb.WatchEventsResponse{
				Events: p.GetEvents(), Cursor: p.GetCursor(), Coverage: p.GetCoverage(), MayRepeat: p.GetMayRepeat(),
				Expired: p.GetExpired(),
			})
		})
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	for resp, err := range a.client.Watch(ctx, watch) {
		if ctx.Err() != nil {
			break
		}
		if err == nil {
			err = show(resp)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isFiltered(req *pb.ListEventsRequest) bool {
	return req.GetSince() != nil || req.GetSearch() != "" || req.GetTail() > 0
}

// unwanted returns a test for the events that the since or the search of req leaves out.
func unwanted(req *pb.ListEventsRequest) func(*pb.Event) bool {
	text := search.For(req.GetSearch())
	return func(e *pb.Event) bool {
		return req.GetSince() != nil && e.GetTime().AsTime().Before(req.GetSince().AsTime()) ||
			!text.InEvent(e.GetProject(), e.GetStory(),
				e.GetNote(), e.GetFromStage(), e.GetToStage(), e.GetLabel(), e.GetAgent())
	}
}

func listEvents(a *app, query *pb.ListEventsRequest) listing[*pb.ListEventsResponse, *pb.Event] {
	return listing[*pb.ListEventsResponse, *pb.Event]{
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListEventsResponse, error) {
			req := proto.CloneOf(query)
			req.PageSize, req.PageToken = size, token
			resp, err := a.client.Events().ListEvents(ctx, req)
			if err == nil && isFiltered(req) {
				err = a.requireFilters(ctx, "--since, --search or --tail")
			}
			return resp, err
		},
		items:  (*pb.ListEventsResponse).GetEvents,
		header: []string{"TIME", "SLED", "STORY", "FROM", "TO", "EVENT", "AGENT", "NOTE"},
		row: func(e *pb.Event) []string {
			return []string{
				formatTime(e.GetTime()), e.GetSled(), storyName(e),
				e.GetFromStage(), e.GetToStage(), e.GetLabel(), madeBy(e), e.GetNote(),
			}
		},
		empty: emptyHint(isFiltered(query), "events", `log one with "sledctl log STORY --to STAGE"`),
	}
}

func madeBy(e *pb.Event) string { return cmp.Or(e.GetAgent(), e.GetSession()) }

func emptyHint(filtered bool, things, howToStart string) string {
	if filtered {
		return "no " + things + " match"
	}
	return "no " + things + "; " + howToStart
}

// requireFilters fails if the node is of the first release, which ignores a list's filters. They came
// with ResolveStory. Call it after each page, since the client may have gone to another node for that.
func (a *app) requireFilters(ctx context.Context, flags string) error {
	_, err := a.client.Work().ResolveStory(ctx, &pb.ResolveStoryRequest{Name: "any"})
	if status.Code(err) == codes.Unimplemented {
		return fmt.Errorf("the node is too old for %s: upgrade it, or name a newer one with --addr", flags)
	}
	return err
}

package web

import (
	"context"
	"fmt"
	"math"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// shownEvents is the length of the event stream.
	shownEvents = 200
	largestPage = 10_000
)

// fleetView is the board and the event stream of a scope.
type fleetView struct {
	*api
	scope string
	cards int

	// lastSledState describes the sleds at the last refresh. While it holds, there is nothing new to read.
	lastSledState string
	latest        []*pb.Event
	cursor        string
	coverage      *pb.Coverage
}

func (v *fleetView) refresh(ctx context.Context, sleds []*pb.Sled) (panels, error) {
	var state strings.Builder
	var longest uint64
	for _, s := range sleds {
		fmt.Fprintln(&state, s.GetName(), s.GetState(), s.GetEvents(), s.GetAhead() > 0)
		longest = max(longest, s.GetEvents())
	}
	if v.cursor != "" && state.String() == v.lastSledState {
		return nil, nil
	}
	v.lastSledState = state.String()
	if err := v.readEvents(ctx, longest); err != nil {
		return nil, err
	}
	b := newBoard(v.cards)
	for req := (&pb.ListStoriesRequest{Scope: v.scope, PageSize: largestPage}); ; {
		page, err := v.events.ListStories(ctx, req)
		if err != nil {
			return nil, err
		}
		b.add(page.GetStories())
		req.PageToken = page.GetNextPageToken()
		if req.GetPageToken() == "" {
			return panels{"board": b.panel(), "events": messages(v.latest), "coverage": message{v.coverage}}, nil
		}
	}
}

// readEvents brings v.latest up to date. Normally it continues from the cursor. At the start,
// or when more events have arrived than are shown, it reads the end of each log instead, going
// further back until enough events have passed the scope's filter.
func (v *fleetView) readEvents(ctx context.Context, longestLog uint64) error {
	if v.cursor != "" {
		if more, err := v.readPage(ctx, shownEvents); err != nil || !more {
			return err
		}
	}
	for tail := uint64(shownEvents); ; tail *= 16 {
		if 4*tail > longestLog { // read the whole log now, so as not to read most of it twice
			tail = math.MaxUint32
		}
		err := v.readTail(ctx, uint32(min(tail, math.MaxUint32)))
		if err != nil || len(v.latest) == shownEvents || tail >= longestLog {
			return err
		}
	}
}

// readTail replaces v.latest with the newest events in scope among the last tail of each log.
func (v *fleetView) readTail(ctx context.Context, tail uint32) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	watch, err := v.events.WatchEvents(watching, &pb.WatchEventsRequest{Scope: v.scope, Tail: proto.Uint32(tail)})
	if err != nil {
		return err
	}
	first, err := watch.Recv()
	if err != nil {
		return err
	}
	// Only a watch can start near the end of a log, but only a list says when it has caught up.
	stop()
	v.latest = first.GetEvents()
	v.cursor = first.GetCursor()
	// Writers that outrun this loop must not keep it going; the next refresh starts from the end again.
	for pages, more := 0, true; more && err == nil && pages < 32; pages++ {
		more, err = v.readPage(ctx, largestPage)
	}
	return err
}

func (v *fleetView) readPage(ctx context.Context, size int32) (more bool, err error) {
	page, err := v.events.ListEvents(ctx, &pb.ListEventsRequest{Scope: v.scope, PageSize: size, PageToken: v.cursor})
	if err != nil {
		return false, err
	}
	all := append(v.latest, page.GetEvents()...)
	v.latest = append([]*pb.Event(nil), all[max(0, len(all)-shownEvents):]...)
	v.cursor = page.GetCursor()
	v.coverage = page.GetCoverage()
	more = page.GetNextPageToken() != ""
	if more {
		v.lastSledState = "" // the next refresh must read on
	}
	return more, nil
}

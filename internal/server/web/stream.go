package web

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// shownEvents is the length of a stream.
	shownEvents = 200
	// tailPages is the most pages that one refresh reads, so that fast writers cannot keep it going.
	tailPages = 8
)

// stream keeps the latest events that match a scope and a search.
type stream struct {
	client        pb.EventServiceClient
	scope, search string

	latest   []*pb.Event
	cursor   string
	coverage *pb.Coverage
	// behind says that the last read did not reach the end.
	behind bool
}

// read brings s.latest up to date, with no event from before since. Normally it continues from the cursor.
// At the start, or when more events have arrived than are shown, it asks for the last ones instead.
func (s *stream) read(ctx context.Context, since time.Time) error {
	if s.cursor != "" {
		s.latest = slices.DeleteFunc(s.latest, func(e *pb.Event) bool { return e.GetTime().AsTime().Before(since) })
		if err := s.readPage(ctx, since); err != nil || !s.behind {
			return err
		}
	}
	s.latest, s.cursor = nil, ""
	for range tailPages {
		if err := s.readPage(ctx, since); err != nil || !s.behind {
			return err
		}
	}
	return nil
}

func (s *stream) readPage(ctx context.Context, since time.Time) error {
	req := &pb.ListEventsRequest{Scope: s.scope, Search: s.search, PageSize: shownEvents, PageToken: s.cursor}
	if s.cursor == "" {
		req.Tail = shownEvents
	}
	if !since.IsZero() {
		req.Since = timestamppb.New(since)
	}
	page, err := s.client.ListEvents(ctx, req)
	if err != nil {
		return err
	}
	all := slices.Concat(s.latest, page.GetEvents())
	s.latest = slices.Clone(all[max(0, len(all)-shownEvents):])
	s.cursor, s.coverage, s.behind = page.GetCursor(), page.GetCoverage(), page.GetNextPageToken() != ""
	return nil
}

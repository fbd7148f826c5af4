package web

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	shownSessions = 200
	// The chart holds the latest shownUsage entries, of the latest usagePages pages of a transcript.
	shownUsage, usagePages = 300, 16
)

// sessionsView is one page of the list of sessions.
type sessionsView struct {
	*api
	pageToken string
}

func (v *sessionsView) refresh(ctx context.Context, _ []*pb.Sled) (panels, error) {
	page, err := v.sessions.ListSessions(ctx, &pb.ListSessionsRequest{PageSize: shownSessions, PageToken: v.pageToken})
	if err != nil {
		return nil, err
	}
	for _, s := range page.GetSessions() {
		s.Marks = nil // not shown, and one for each sled
	}
	return panels{"sessions": message{page}}, nil
}

// sessionView is one session. For each panel a cheap call shows whether the dear one is needed.
type sessionView struct {
	*api
	id string

	seen      *pb.GetSessionResponse
	seenUsage *pb.ListUsageResponse
}

func (v *sessionView) refresh(ctx context.Context, _ []*pb.Sled) (panels, error) {
	p := panels{}
	err := v.readSession(ctx, p)
	if err == nil {
		err = v.readUsage(ctx, p)
	}
	if status.Code(err) == codes.NotFound { // it appears when it is first used
		v.seen, v.seenUsage = nil, nil
		return panels{"session": nil}, nil
	}
	return p, err
}

func (v *sessionView) readSession(ctx context.Context, p panels) error {
	now, err := v.sessions.GetSession(ctx, &pb.GetSessionRequest{Session: v.id})
	if err != nil || proto.Equal(now, v.seen) {
		return err
	}
	whole, err := v.sessions.GetSession(ctx, &pb.GetSessionRequest{Session: v.id, IncludeWaiting: true})
	v.seen, p["session"] = now, message{whole}
	return err
}

func (v *sessionView) readUsage(ctx context.Context, p panels) error {
	now, err := v.prompts.ListUsage(ctx, &pb.ListUsageRequest{Session: v.id, PageSize: 1})
	if err != nil || proto.Equal(now, v.seenUsage) {
		return err
	}
	all := &pb.ListUsageResponse{}
	for range usagePages {
		page, err := v.prompts.ListUsage(ctx, &pb.ListUsageRequest{Session: v.id, PageSize: int32(shownUsage - len(all.Entries)), PageToken: all.GetNextPageToken()})
		if err != nil {
			return err
		}
		all.Entries, all.NextPageToken = append(all.Entries, page.GetEntries()...), page.GetNextPageToken()
		if all.GetNextPageToken() == "" || len(all.Entries) == shownUsage {
			break
		}
	}
	v.seenUsage, p["usage"] = now, message{all}
	return nil
}

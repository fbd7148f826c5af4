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
	// The chart shows at most shownUsage entries, and reads at most usagePages pages to find them.
	shownUsage = 300
	usagePages = 16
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

// sessionView is one session. For each panel it first makes a cheap call, and makes the
// expensive one only if that reply has changed.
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
	if status.Code(err) == codes.NotFound { // the session may yet be made, so keep watching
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
	v.seen = now
	p["session"] = message{whole}
	return err
}

func (v *sessionView) readUsage(ctx context.Context, p panels) error {
	now, err := v.prompts.ListUsage(ctx, &pb.ListUsageRequest{Session: v.id, PageSize: 1})
	if err != nil || proto.Equal(now, v.seenUsage) {
		return err
	}
	all := &pb.ListUsageResponse{}
	for range usagePages {
		page, err := v.prompts.ListUsage(ctx, &pb.ListUsageRequest{
			Session: v.id, PageSize: int32(shownUsage - len(all.Entries)), PageToken: all.GetNextPageToken(),
		})
		if err != nil {
			return err
		}
		all.Entries = append(all.Entries, page.GetEntries()...)
		all.NextPageToken = page.GetNextPageToken()
		if all.GetNextPageToken() == "" || len(all.Entries) == shownUsage {
			break
		}
	}
	v.seenUsage = now
	p["usage"] = message{all}
	return nil
}

package web

import (
	"context"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/service/grant"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// storyView is one story: its stage, history, claims and brief. The story need not exist yet.
type storyView struct {
	*api
	asked *pb.ResolveStoryRequest

	logs    logWatch
	story   *pb.ResolveStoryResponse
	history stream
}

func (v *storyView) refresh(ctx context.Context, sleds []*pb.Sled) (panels, error) {
	p := panels{}
	if v.logs.changed(sleds, time.Now()) || v.history.behind {
		if err := v.readHistory(ctx, p); err != nil {
			return nil, err
		}
	}
	claims, err := v.claims(ctx, &pb.ListClaimsRequest{Project: v.story.GetProject(), Story: v.story.GetStory()})
	if err != nil && !namesNoStory(err) {
		return nil, err
	}
	p["claims"] = firstOf(slices.DeleteFunc(claims, func(c *pb.Claim) bool { return !v.is(c) }), shownClaims)
	p["brief"] = nil
	if grant.LimitOf(ctx) != nil { // it would be refused
		return p, nil
	}
	got, err := v.work.GetBrief(ctx, &pb.GetBriefRequest{Project: v.story.GetProject(), Story: v.story.GetStory()})
	if err != nil && !namesNoStory(err) {
		return nil, err
	}
	if v.is(got.GetBrief()) {
		p["brief"] = message{got.GetBrief()}
	}
	return p, nil
}

// is reports whether something belongs to this story. A scope or a request that gives no project also
// finds other projects' stories of the same name.
func (v *storyView) is(s storied) bool { return printedName(s) == printedName(v.story) }

// namesNoStory reports whether a call failed because a well-formed name is unknown, or is only known in
// several other projects.
func namesNoStory(err error) bool {
	return status.Code(err) == codes.NotFound || status.Code(err) == codes.InvalidArgument
}

func (v *storyView) readHistory(ctx context.Context, p panels) (err error) {
	v.story, err = v.work.ResolveStory(ctx, v.asked)
	if err != nil {
		return err
	}
	scope := "story:" + literal(v.story.GetStory())
	if project := v.story.GetProject(); project != "" {
		scope += "; project:" + literal(project)
	}
	if scope != v.history.scope {
		v.history = stream{client: v.events, scope: scope}
	}
	if err := v.history.read(ctx, time.Time{}); err != nil {
		return err
	}
	events := slices.DeleteFunc(slices.Clone(v.history.latest), func(e *pb.Event) bool { return !v.is(e) })
	p["story"], p["coverage"] = message{v.story}, message{v.history.coverage}
	p["history"] = listPanel{Items: messages(events), Count: len(events), More: len(v.history.latest) == shownEvents}
	p["current"] = nil
	return v.eachStory(ctx, &pb.ListStoriesRequest{Scope: scope}, func(e *pb.Event) {
		if v.is(e) {
			p["current"] = message{e}
		}
	})
}

var notWordCharacter = regexp.MustCompile(`\W`)

// literal returns the value of a scope's clause that matches only this text.
func literal(text string) string { return notWordCharacter.ReplaceAllString(text, `\$0`) }

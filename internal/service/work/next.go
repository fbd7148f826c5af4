package work

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// candidatesPerScan is how many stories one pass over them all picks to try.
const candidatesPerScan = 64

// errNotFree says that a story turned out to be held, or to have left its stage.
var errNotFree = errors.New("the story is not free")

// Next answers ClaimNext.
func (s *Service) Next(ctx context.Context, req *pb.ClaimNextRequest) (*pb.ClaimNextResponse, error) {
	ttl, err := checkTTL(req.GetTtl(), defaultClaimTTL, longestClaimTTL)
	if req.GetStage() == "" {
		err = fault.Invalid("stage", "is empty; name the stage to take a story from")
	}
	err = cmp.Or(session.CheckID(req.GetSession()), err,
		fault.Text("stage", req.GetStage(), model.MaxField), fault.Text("to_stage", req.GetToStage(), model.MaxField),
		fault.Text("project", req.GetProject(), model.MaxField),
		fault.Text("request_id", req.GetRequestId(), model.MaxField),
		s.checkSled(ctx), s.checkSession(ctx, req.GetSession()))
	if err != nil {
		return nil, err
	}
	req.Project, req.Stage, req.RequestId = s.name(req.GetProject()), s.name(req.GetStage()), s.name(req.GetRequestId())
	if err := s.opts.Events.AwaitHistory(ctx); err != nil { // or it could take a story that was finished long ago
		return nil, err
	}
	granted, err := s.claimOldest(ctx, req, wish{
		session: req.GetSession(), ttl: ttl, strict: req.GetStrict(), requestID: req.GetRequestId(),
	})
	if err != nil || granted == nil {
		return &pb.ClaimNextResponse{}, err
	}
	story := feed.StoryName{Project: granted.GetProject(), Story: granted.GetStory()}
	if err := s.logMove(context.WithoutCancel(ctx), req, story); err != nil {
		return nil, err
	}
	brief, err := s.briefFor(ctx, story)
	return &pb.ClaimNextResponse{Claim: granted, Brief: brief}, err
}

// logMove logs the move that a request asks for, unless the story has left the stage, as at a retry.
func (s *Service) logMove(ctx context.Context, req *pb.ClaimNextRequest, story feed.StoryName) error {
	if req.GetToStage() == "" {
		return nil
	}
	state, err := s.opts.Events.Story(ctx, story)
	if err != nil || state == nil || state.Move.To != req.GetStage() {
		return err
	}
	_, err = s.opts.Events.Append(ctx, &pb.AppendEventsRequest{Events: []*pb.Event{{
		Project: story.Project, Story: story.Story, FromStage: req.GetStage(), ToStage: req.GetToStage(),
		Label: "Claimed", Session: req.GetSession(),
	}}})
	return err
}

// claimOldest grants w for the first free story. It returns nil if there is none.
func (s *Service) claimOldest(ctx context.Context, req *pb.ClaimNextRequest, w wish) (*pb.Claim, error) {
	skip := map[string]bool{} // by printed name
	s.eachClaim(ctx, func(e *entry, state pb.ClaimState) {
		if state == pb.ClaimState_CLAIM_STATE_HELD && e.globs == nil {
			skip[e.name] = true
			if w.isRetryOf(e) {
				w.story = feed.StoryName{Project: e.GetProject(), Story: e.GetStory()}
			}
		}
	})
	if w.story.Story != "" {
		granted, err := s.grant(ctx, w)
		if !isTaken(err) {
			return granted, err
		}
	}
	for {
		candidates, err := s.longestWaiting(ctx, req, skip)
		if err != nil || len(candidates) == 0 {
			return nil, err
		}
		for _, c := range candidates {
			w.story = c.story
			granted, err := s.grantIfFree(ctx, w, req.GetStage())
			if !isTaken(err) {
				return granted, err
			}
			skip[c.story.String()] = true
		}
	}
}

// isTaken reports whether a grant failed only because of its story, so that another can be tried.
// Even the story that a retry's first try got can have gone to a rival since.
func isTaken(err error) bool {
	return errors.Is(err, errNotFree) || err != nil && fault.From(err).Reason == fault.Claimed
}

// grantIfFree grants w if its story is free. At a retry, the table's home may know of a story that
// the first try got, though this node did not. That one is then granted again.
func (s *Service) grantIfFree(ctx context.Context, w wish, stage string) (*pb.Claim, error) {
	var earlier []*entry
	w.check = func(stories *edit) error {
		earlier = stories.find(func(e *entry) bool { return w.isRetryOf(e) && stories.holds(e) })
		if earlier != nil {
			return errNotFree
		}
		return s.checkFree(ctx, stories, w, stage)
	}
	granted, err := s.grant(ctx, w)
	if earlier == nil {
		return granted, err
	}
	again := w
	again.story, again.check = feed.StoryName{Project: earlier[0].GetProject(), Story: earlier[0].GetStory()}, nil
	granted, err = s.grant(ctx, again)
	if !isTaken(err) {
		return granted, err
	}
	w.check = func(stories *edit) error { return s.checkFree(ctx, stories, w, stage) }
	return s.grant(ctx, w)
}

func (w wish) isRetryOf(e *entry) bool {
	return w.requestID != "" && e.GetRequestId() == w.requestID && e.GetSession() == w.session
}

// checkFree fails with errNotFree unless w's story is in a stage, and nobody holds it. The table is
// up to date and the logs may not be, so a story whose last holder knew of later events is not free.
func (s *Service) checkFree(ctx context.Context, stories *edit, w wish, stage string) error {
	claims := stories.find(func(e *entry) bool { return e.GetStory() == w.story.Story })
	if slices.ContainsFunc(claims, stories.holds) {
		return errNotFree
	}
	state, err := s.opts.Events.Story(ctx, w.story)
	if err != nil {
		return err
	}
	if state == nil || state.Move.To != stage || slices.ContainsFunc(claims, func(e *entry) bool {
		return e.GetRevision() > state.Latest.Revision && !e.tooOld(time.Now())
	}) {
		return errNotFree
	}
	return nil
}

type candidate struct {
	story feed.StoryName
	since int64
}

// longestWaiting returns the stories that have been in a request's stage the longest, apart from those in skip.
func (s *Service) longestWaiting(
	ctx context.Context, req *pb.ClaimNextRequest, skip map[string]bool,
) ([]candidate, error) {
	sc, err := grant.LimitOf(ctx).Narrow(scope.Scope{})
	if err != nil {
		return nil, err
	}
	var found []candidate
	keepOldest := func() {
		slices.SortStableFunc(found, func(a, b candidate) int { return cmp.Compare(a.since, b.since) })
		found = found[:min(len(found), candidatesPerScan)]
	}
	err = s.opts.Events.EachStory(ctx, sc, req.GetProject(), "", func(st *store.Story) bool {
		if req.GetProject() != "" && st.Latest.Project != req.GetProject() {
			return false
		}
		if st.Move.To == req.GetStage() && !skip[model.PrintedName(st.Move.Project, st.Move.Story)] {
			story := feed.StoryName{Project: strings.Clone(st.Move.Project), Story: strings.Clone(st.Move.Story)}
			found = append(found, candidate{story, st.Move.UnixNano})
		}
		if len(found) == 2*candidatesPerScan {
			keepOldest()
		}
		return true
	})
	keepOldest()
	return found, err
}

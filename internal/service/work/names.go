package work

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// resolve returns the story that a name in a request's field means. known is false for one that has
// no event, claim or brief.
func (s *Service) resolve(ctx context.Context, field, project, name string) (_ feed.StoryName, known bool, _ error) {
	if err := feed.CheckStoryName(field, project, name); err != nil {
		return feed.StoryName{}, false, err
	}
	project, name = s.name(project), s.opts.Redactions.Rules().Text(name)
	if project == "" { // Which project's story a bare name means depends on all of them.
		if err := s.opts.Events.AwaitHistory(ctx); err != nil {
			return feed.StoryName{}, false, err
		}
	}
	logged, err := s.opts.Events.Resolve(ctx, &pb.ResolveStoryRequest{Project: project, Name: name})
	if err != nil {
		return feed.StoryName{}, false, err
	}
	claimed := s.claimedStories(ctx, name)
	for _, reading := range feed.Readings(project, name) {
		if story, found := asClaimed(reading, claimed); found {
			return story, true, nil
		}
		brief, err := s.opts.Store.Peek(entity.BriefKey(reading.Project, reading.Story))
		hasEvents := logged.GetExists() && reading.Project == logged.GetProject() && reading.Story == logged.GetStory()
		if err != nil || brief.Exists || hasEvents {
			return reading, true, err
		}
	}
	if project != "" {
		story := feed.StoryName{Project: project, Story: strings.TrimPrefix(name, project+"/")}
		return story, false, fault.Text(field, story.Story, model.MaxField)
	}
	return onlyStoryNamed(field, name, logged.GetOtherProjects(), claimed)
}

// asClaimed returns the claimed story that is printed as story is, or else story itself. "web/42" may
// have been claimed before any event said that web is its project, and it must stay one story.
func asClaimed(story feed.StoryName, claimed []feed.StoryName) (_ feed.StoryName, found bool) {
	for _, other := range claimed {
		if other.String() == story.String() {
			return other, true
		}
	}
	return story, false
}

// onlyStoryNamed finds a bare name in the projects that have logged it, and among the claimed stories.
func onlyStoryNamed(
	field, name string, projects []string, claimed []feed.StoryName,
) (_ feed.StoryName, known bool, _ error) {
	for _, story := range claimed {
		if story.Story == name && !slices.Contains(projects, story.Project) {
			projects = append(projects, story.Project)
		}
	}
	switch len(projects) {
	case 0:
		return feed.StoryName{Story: name}, false, fault.Text(field, name, model.MaxField)
	case 1:
		story, _ := asClaimed(feed.StoryName{Project: projects[0], Story: name}, claimed)
		return story, true, nil
	}
	var printed []string
	for _, project := range slices.Sorted(slices.Values(projects)) {
		printed = append(printed, model.PrintedName(project, name))
	}
	return feed.StoryName{}, false, fault.Invalid(field, "%q could mean any of %q: give one of those", name, printed)
}

// claimedStories returns the claimed stories whose printed name ends in name.
func (s *Service) claimedStories(ctx context.Context, name string) (stories []feed.StoryName) {
	limit := grant.LimitOf(ctx)
	for _, t := range s.tables.all() {
		for _, e := range t.entries {
			if strings.HasSuffix(e.name, name) && e.renewable() && limit.Has(e.GetSled()) {
				stories = append(stories, feed.StoryName{Project: e.GetProject(), Story: e.GetStory()})
			}
		}
	}
	return stories
}

// resolveKnown is resolve, but fails for a story that nobody has used.
func (s *Service) resolveKnown(ctx context.Context, field, project, name string) (feed.StoryName, error) {
	story, known, err := s.resolve(ctx, field, project, name)
	if err == nil && !known {
		err = noSuchStory(story)
	}
	return story, err
}

func noSuchStory(story feed.StoryName) error {
	return fault.New(codes.NotFound, "there is no story %q: it has no event, claim or brief", story)
}

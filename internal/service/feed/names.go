package feed

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// maxOtherProjects bounds ResolveStoryResponse.OtherProjects.
const maxOtherProjects = 16

// StoryName identifies a story.
type StoryName struct{ Project, Story string }

func (n StoryName) String() string { return model.PrintedName(n.Project, n.Story) }

// Readings returns the stories that a name may mean in a project, the likeliest first. A name with
// a slash may be a printed one.
func Readings(project, name string) []StoryName {
	readings := []StoryName{{project, name}}
	if project != "" && strings.Contains(name, "/") {
		readings = append(readings, StoryName{"", name})
	}
	for i := 1; i < len(name)-1; i++ {
		if name[i] == '/' {
			readings = append(readings, StoryName{name[:i], name[i+1:]})
		}
	}
	return readings
}

// CheckStoryName fails unless a request's project and story name could find a story.
func CheckStoryName(field, project, name string) error {
	if strings.TrimSpace(name) == "" {
		return fault.Invalid(field, "is empty; name a story")
	}
	return cmp.Or(fault.Text("project", project, model.MaxField), fault.Text(field, name, 2*model.MaxField+1))
}

// Resolve answers ResolveStory.
func (f *Feed) Resolve(ctx context.Context, req *pb.ResolveStoryRequest) (*pb.ResolveStoryResponse, error) {
	if err := CheckStoryName("name", req.GetProject(), req.GetName()); err != nil {
		return nil, err
	}
	sc, err := grant.LimitOf(ctx).Narrow(scope.Scope{})
	if err != nil {
		return nil, err
	}
	stories, err := f.logs.Stories()
	if err != nil {
		return nil, err
	}
	defer stories.Close()
	for _, name := range Readings(req.GetProject(), req.GetName()) {
		if st, err := stories.Find(sc, name.Project, name.Story); err != nil || st != nil {
			return &pb.ResolveStoryResponse{Project: name.Project, Story: name.Story, Exists: true}, err
		}
	}
	others, err := projectsWith(stories, sc, req.GetName())
	return &pb.ResolveStoryResponse{Project: req.GetProject(), Story: req.GetName(), OtherProjects: others}, err
}

// projectsWith returns the first projects that have a story of this name on sc's sleds.
func projectsWith(stories *store.Stories, sc scope.Scope, story string) (found []string, err error) {
	projects, err := stories.Projects()
	for _, project := range projects {
		st, err := stories.Find(sc, project, story)
		if err != nil {
			return nil, err
		}
		if st != nil && len(found) < maxOtherProjects {
			found = append(found, project)
		}
	}
	return found, err
}

// Story returns one story's state on the sleds that the caller may see, or nil.
func (f *Feed) Story(ctx context.Context, name StoryName) (*store.Story, error) {
	sc, err := grant.LimitOf(ctx).Narrow(scope.Scope{})
	if err != nil {
		return nil, err
	}
	stories, err := f.logs.Stories()
	if err != nil {
		return nil, err
	}
	defer stories.Close()
	return stories.Find(sc, name.Project, name.Story)
}

// readScope reads the scope of a request that lists or watches.
func (f *Feed) readScope(text string) (scope.Scope, error) {
	sc, err := ParseScope("scope", text)
	if err != nil {
		return sc, err
	}
	return f.PreferOwnNames(sc)
}

// PreferOwnNames keeps "story:a/b" from also meaning the story b of the project a, if some story of the
// scope's sleds and projects has the very name a/b. It escapes the slash then.
func (f *Feed) PreferOwnNames(sc scope.Scope) (scope.Scope, error) {
	globs := sc.Stories()
	isPath := func(glob string) bool { return strings.Contains(glob, "/") && len(literals(glob, true)) == 1 }
	if !slices.ContainsFunc(globs, isPath) {
		return sc, nil
	}
	labels := clause("label", sc.Labels())
	start := strings.TrimSuffix(sc.String(), clause("story", globs)+labels)
	within, err := ParseScope("scope", start)
	if err != nil {
		return sc, err
	}
	stories, err := f.logs.Stories()
	if err != nil {
		return sc, err
	}
	defer stories.Close()
	for i, glob := range globs {
		if !isPath(glob) {
			continue
		}
		projects, err := projectsWith(stories, within, literals(glob, false)[0])
		if err != nil {
			return sc, err
		}
		if len(projects) > 0 {
			globs[i] = escapeSlashes.Replace(glob)
		}
	}
	exact, err := scope.Parse(start + clause("story", globs) + labels)
	if err != nil {
		return sc, fault.Invalid("scope", "with its slashes escaped, %v", err)
	}
	return exact, nil
}

// clause returns one clause as Scope.String writes it.
func clause(keyword string, values []string) string {
	if values == nil {
		return ""
	}
	return "; " + keyword + ":" + strings.Join(values, ",")
}

// escapeSlashes leaves what is escaped already as it is.
var escapeSlashes = strings.NewReplacer(`\\`, `\\`, `\/`, `\/`, `/`, `\/`)

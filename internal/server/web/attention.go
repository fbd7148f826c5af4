package web

import (
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// attentionItems is the length of each list under "Needs attention".
	attentionItems = 50
	// An unfinished story is idle after this long with no event. One that nobody has started may wait longer.
	startedIdle   = 4 * time.Hour
	unstartedIdle = 7 * 24 * time.Hour
)

var unstartedStages = []string{"", "new", "triage", "backlog", "todo"}

// troubled reports whether a story in this stage cannot go on without help.
func troubled(stage string) bool {
	return strings.EqualFold(stage, "blocked") || strings.EqualFold(stage, "failed")
}

// stuckStories collects the stories that need attention.
type stuckStories struct {
	now           time.Time
	blocked, idle *column
}

func newStuckStories(now time.Time) *stuckStories {
	return &stuckStories{now: now, blocked: newColumn("", attentionItems), idle: newColumn("", attentionItems)}
}

func (s *stuckStories) add(story *pb.Event) {
	stage, patience := story.GetToStage(), startedIdle
	if slices.Contains(unstartedStages, strings.ToLower(stage)) {
		patience = unstartedIdle
	}
	switch {
	case troubled(stage):
		s.blocked.add(story)
	case !model.Finished(stage) && s.now.Sub(story.GetTime().AsTime()) >= patience:
		s.idle.add(story)
	}
}

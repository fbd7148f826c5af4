package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/service/feed"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// briefStories are the stories whose briefs are edited.
var briefStories = []string{"0", "1"}

// briefEdit adds a line to a brief, and may remove another. No two edits add the same line.
type briefEdit struct {
	outcome
	story, added, removed string
	// knewStory says that the node had an event of the story. baseDisk is where the edited text was read, if it was.
	knewStory bool
	baseDisk  *disk
	newMember bool
}

func (e *briefEdit) String() string {
	return fmt.Sprintf("edit of brief %s, +%q -%q %v", e.story, e.added, e.removed, e.outcome)
}

// editBrief now and then appends to a brief, or reads it and a moment later sends a changed text, to any node.
func (w *world) editBrief(rng *rand.Rand) {
	if !chance(rng, 40) {
		return
	}
	e := &briefEdit{story: oneOf(rng, briefStories...)}
	w.locked(func() { e.added = fmt.Sprintf("line é%d\n", w.history.tick()) })
	req := &pb.UpdateBriefRequest{Story: e.story, Session: "editor", Text: e.added, Append: true}
	m := w.anyNode(rng)
	if chance(rng, 50) {
		w.rewrite(rng, m, e, req)
		m = oneOf(rng, m, w.anyNode(rng))
	}
	e.newMember = w.isNewMember(m)
	e.outcome = w.callMember(m, longTimeout, func(ctx context.Context, p *process) error {
		story, err := p.Events.Story(ctx, feed.StoryName{Story: e.story})
		if err != nil {
			return err
		}
		e.knewStory = story != nil
		resp, err := p.Work.UpdateBrief(ctx, req)
		if strings.Contains(req.GetBaseVersion(), ".") && resp != nil { // a version names each of its heads
			w.count("edits of a brief were merged")
		}
		return err
	})
	w.locked(func() { w.history.briefEdits = append(w.history.briefEdits, e) })
	w.logf("%v on %v", e, m)
}

// rewrite makes req a whole new text, made from m's. If m cannot give its text, req stays an append.
func (w *world) rewrite(rng *rand.Rand, m *machine, e *briefEdit, req *pb.UpdateBriefRequest) {
	var base *pb.GetBriefResponse
	out := w.callMember(m, longTimeout, func(ctx context.Context, p *process) (err error) {
		base, err = p.Work.GetBrief(ctx, &pb.GetBriefRequest{Story: e.story})
		return err
	})
	if !out.answered() {
		return
	}
	lines := slices.Collect(strings.Lines(base.GetBrief().GetText()))
	if len(lines) > 0 && chance(rng, 50) {
		at := rng.IntN(len(lines))
		e.removed = lines[at]
		lines = slices.Delete(lines, at, at+1)
	}
	lines = slices.Insert(lines, rng.IntN(len(lines)+1), e.added)
	req.Text, req.Append, req.BaseVersion = strings.Join(lines, ""), false, base.GetBrief().GetVersion()
	e.baseDisk = out.disk
	time.Sleep(untilBeat(0, jitter(rng)))
}

func (p *process) listBriefs(ctx context.Context, l *listing) error {
	for _, story := range briefStories {
		resp, err := p.Work.GetBrief(ctx, &pb.GetBriefRequest{Story: story})
		if err == nil {
			l.briefs = append(l.briefs, resp.GetBrief())
		} else if status.Code(err) != codes.NotFound {
			return err
		}
	}
	return nil
}

// checkBriefEdits compares the edits with the briefs at the end. An edit may be lost only with the disk that took it.
func (c *checker) checkBriefEdits() {
	for story, text := range c.briefs {
		lines := slices.Collect(strings.Lines(text))
		for i, line := range lines {
			adds := func(e *briefEdit) bool { return e.story == story && e.added == line }
			if !slices.ContainsFunc(c.briefEdits, adds) || slices.Contains(lines[:i], line) {
				c.fail(checkBriefs, "brief %s has %q more often than it was added", story, line)
			}
		}
	}
	for _, e := range c.briefEdits {
		if !e.workedOrExcused() && !e.mayBeRefused() {
			c.fail(checkAvailable, "the %v", e)
		}
		if !e.answered() || !e.disk.survived {
			continue
		}
		lines := slices.Collect(strings.Lines(c.briefs[e.story]))
		removes := func(other *briefEdit) bool { return other.removed == e.added && !other.mayBeRefused() }
		lacksLine := !slices.Contains(lines, e.added) && !slices.ContainsFunc(c.briefEdits, removes)
		if lacksLine || slices.Contains(lines, e.removed) {
			c.fail(checkBriefs, "the %v is lost: the brief is %q", e, lines)
		}
	}
}

// mayBeRefused reports whether the edit was refused by a node that can have lacked its story, or its base.
func (e *briefEdit) mayBeRefused() bool {
	code := status.Code(e.err)
	return code == codes.NotFound && !e.knewStory ||
		code == codes.FailedPrecondition && e.baseDisk != nil && e.baseDisk != e.disk &&
			(e.phase == storm || e.newMember)
}

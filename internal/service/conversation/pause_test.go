package conversation_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/service/conversation"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

func TestFailedSummarizerIsPausedWhileTheRequestFits(t *testing.T) {
	var calls, seconds atomic.Int64
	var healthy atomic.Bool
	start := time.Now()
	c := on(t, nodetest.New(t).Add("alpha", func(c *node.Config) {
		c.Now = func() time.Time { return start.Add(time.Duration(seconds.Load()) * time.Second) }
		c.Prompts.Summarizers = []conversation.Summarizer{{Name: "test:model", Model: summarizerFunc(func() (string, error) {
			calls.Add(1)
			if !healthy.Load() {
				return "", errors.New("429")
			}
			return "so far", nil
		})}}
	}))
	c.add(say("user", "the task"), work(40))
	for _, step := range []struct{ at, calls int64 }{{0, 1}, {59, 1}, {60, 2}, {179, 2}, {180, 3}} {
		seconds.Store(step.at)
		c.add(say("user", "more"))
		if b := c.build(window(8000)); calls.Load() != step.calls || !strings.Contains(b.GetCompactionError(), "429") {
			t.Fatalf("at %d s: %d calls, want %d; error %q", step.at, calls.Load(), step.calls, b.GetCompactionError())
		}
	}
	c.add(say("user", "more"))
	if c.build(window(8000), preview).GetBody() != c.build(window(8000)).GetBody() {
		t.Error("during the pause, a preview differs from the request")
	}
	healthy.Store(true)
	if b := c.build(window(4000)); !b.GetCompacted() || b.GetCompactionError() != "" {
		t.Fatalf("a request that does not fit waited for the pause: %q", b.GetCompactionError())
	}
	c.add(work(36))
	if b := c.build(window(8000)); !b.GetCompacted() {
		t.Errorf("a success did not end the pause: %q", b.GetCompactionError())
	}
}

// deadlineSummarizer fails, and tells by when it had to answer.
type deadlineSummarizer struct{ deadline *time.Time }

func (s deadlineSummarizer) Summarize(ctx context.Context, _ *compact.Plan) (compact.Summary, error) {
	*s.deadline, _ = ctx.Deadline()
	return compact.Summary{}, context.DeadlineExceeded
}

func TestOptionalSummaryLeavesTimeToReply(t *testing.T) {
	var given time.Time
	n, c := alone(t, conversation.Summarizer{Name: "test:model", Model: deadlineSummarizer{&given}})
	c.add(say("user", "the task"), work(40))
	deadline := time.Now().Add(time.Hour)
	ctx, cancel := context.WithDeadline(t.Context(), deadline)
	defer cancel()
	must(n.Conversations.Build(ctx, request(window(8000))))(t)
	if left := deadline.Sub(given); left < 10*time.Minute || left > 20*time.Minute {
		t.Errorf("the summary leaves %v of an hour", left)
	}
	_, err := n.Conversations.Build(ctx, request(window(4000)))
	refused(t, err, codes.Aborted, "no summary")
	if !given.Equal(deadline) {
		t.Errorf("a summary that is needed has until %v, not %v", given, deadline)
	}
}

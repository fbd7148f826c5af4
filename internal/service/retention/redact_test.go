package retention_test

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/testing/disktest"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const secret = "sk-7Hq2xVb9LmPz4KwN"

// noise returns text that does not compress.
func noise(size int) string {
	var b strings.Builder
	for b.Len() < size {
		b.WriteString(rand.Text())
	}
	return b.String()[:size]
}

func say(t *testing.T, m *member, session, text string) {
	messages := sure(json.Marshal([]map[string]string{{"role": "user", "content": text}}))
	sure(m.Conversations.Append(t.Context(), &pb.AppendMessagesRequest{
		Session: session, Format: "openai-chat", Messages: string(messages),
	}))
}

// filesWith names a member's files that hold a text.
func filesWith(m *member, text string) []string {
	pass(time.Millisecond) // Pebble removes its files in the background
	return sure(disktest.FilesWith(m.Config.FS, m.Config.Dir, text))
}

func backupHolds(m *member, text string) bool {
	var backup bytes.Buffer
	sure(0, m.Store.Backup(&backup))
	return bytes.Contains(sure(io.ReadAll(sure(gzip.NewReader(&backup)))), []byte(text))
}

// leak puts the secret in each kind of data.
func leak(t *testing.T, m *member) {
	ctx, session := t.Context(), "s-"+m.Name
	sure(m.Events.Append(ctx, &pb.AppendEventsRequest{RequestId: "request " + secret, Events: []*pb.Event{
		{Story: "clean"}, {Story: "x", ToStage: "qa", Note: "use " + secret + " here", IdempotencyKey: secret},
		{Story: "story-" + secret, ToStage: "qa"},
	}}))
	say(t, m, session, "my key is "+secret)
	for _, text := range []string{"first " + secret, "second"} {
		blocks := []*pb.Block{{Name: "history", Text: text}, {Name: "now", Text: secret}}
		sure(m.Conversations.UpdateMemory(ctx, &pb.UpdateMemoryRequest{Session: session, Blocks: blocks}))
	}
	sure(m.Work.Send(ctx, &pb.SendMailRequest{Session: "boss", To: session, Text: "try " + secret}))
	for _, story := range []string{"x", "story-" + secret} {
		sure(m.Work.UpdateBrief(ctx, &pb.UpdateBriefRequest{Session: session, Story: story, Text: m.Name + secret, Append: true}))
	}
}

// answers returns what a member says of all that leak has written.
func answers(t *testing.T, m *member) string {
	ctx := t.Context()
	text := fmt.Sprint(
		sure(m.Events.List(ctx, &pb.ListEventsRequest{})).GetEvents(),
		sure(m.Events.Stories(ctx, &pb.ListStoriesRequest{})).GetStories(),
		sure(m.Work.ListMail(ctx, &pb.ListMailRequest{})).GetMail(),
		sure(m.Work.GetBrief(ctx, &pb.GetBriefRequest{Story: "x"})),
	)
	for _, session := range sessions(t, m) {
		text += fmt.Sprint(sure(m.Conversations.Memory(&pb.GetMemoryRequest{Session: session})),
			sure(m.Conversations.List(ctx, &pb.ListMessagesRequest{Session: session})))
	}
	return text
}

func TestARedactedTextLeavesEveryAnswerAndFileOfEveryMember(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *cluster) {
		a, b, sleeper := c.Member("a"), c.Member("b"), c.Member("c")
		leak(t, a)
		c.Settle()
		restore := backUp(t, b)
		restart(t, a) // which moves the text into tables
		c.Cut("c")
		leak(t, sleeper)
		c.Settle()
		if !strings.Contains(answers(t, b), secret) || filesWith(a, secret) == nil || !backupHolds(a, secret) {
			t.Fatal("the test cannot see the text")
		}
		dry := sure(a.Retention.Redact(t.Context(), &pb.RedactRequest{Text: secret, DryRun: true}))
		same(t, "after a dry run the text is there", strings.Contains(answers(t, a), secret), true)
		resp := sure(a.Retention.Redact(t.Context(), &pb.RedactRequest{Text: secret}))
		for _, r := range []*pb.RedactResponse{dry, resp} {
			same(t, "events, mail, stories, sessions and briefs",
				[]uint64{r.GetEvents(), r.GetMail(), r.GetStories(), r.GetSessions(), r.GetBriefs()}, []uint64{2, 1, 2, 1, 2})
		}
		same(t, "pending", resp.GetPendingSleds(), []string{"c"})
		isGone := func(m *member) {
			t.Helper()
			if text := answers(t, m); strings.Contains(text, secret) || backupHolds(m, secret) {
				t.Errorf("%s or its backup has the text: %s", m.Name, text)
			}
			same(t, "files of "+m.Name, filesWith(m, secret), nil)
		}
		isGone(a)
		isGone(b)

		restore()
		c.SetFilter(nil)
		leak(t, a)
		c.Settle()
		for _, m := range []*member{a, b, sleeper, c.Add("d")} {
			c.Settle()
			isGone(m)
			same(t, "answers of "+m.Name, answers(t, m), answers(t, a))
			same(t, m.Name+" agrees", enginetest.Agree(a.Engine, m.Engine), true)
		}
		moved := brief(t, b, "story-[redacted]")
		same(t, "lines in the brief of the renamed story", strings.Count(moved, "[redacted]\n"), 3)
		shown := sure(b.Retention.Get(t.Context()))
		same(t, "pending in the end", shown.GetPendingSleds(), nil)
		same(t, "the record", shown.GetRedactions()[0].GetSled(), "a")
	})
}

func TestARedactionIsServedAtOnceAndFinishedAfterACrash(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		leak(t, a)
		c.Settle()
		hold := b.Store.Hold() // which keeps b from rewriting anything
		same(t, "pending", sure(a.Retention.Redact(t.Context(), &pb.RedactRequest{Text: secret})).GetPendingSleds(), []string{"b"})
		if text := answers(t, b); strings.Contains(text, secret) || filesWith(b, secret) == nil {
			t.Errorf("b has erased the text already, or still says %s", text)
		}
		crashed := b.Config.FS.(*vfs.MemFS)
		b.Stop()
		hold.Release()
		b.Config.FS = crashed
		c.Cut("b")
		restart(t, b)
		c.Settle()
		same(t, "files", filesWith(b, secret), nil)
	})
}

func TestOneEventIsRedactedByItsPositionEvenAfterItHasExpired(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		log(t, a, &pb.Event{Story: "x", ToStage: "qa", Note: secret}, &pb.Event{Story: "bare"})
		set(t, a, &policy{Events: ofAge})
		pass(2 * age)
		log(t, a, &pb.Event{Story: "y", Note: "ok"}, &pb.Event{Story: "z", Note: "ok"})
		c.Settle()
		for _, event := range []string{"a/1", " A/3 "} {
			sure(b.Retention.Redact(t.Context(), &pb.RedactRequest{Event: event}))
		}
		var notes []string
		for _, st := range sure(a.Events.Stories(t.Context(), &pb.ListStoriesRequest{})).GetStories() {
			notes = append(notes, st.GetNote())
		}
		same(t, "notes", notes, []string{"", "[redacted]", "[redacted]", "ok"})
		same(t, "files", filesWith(a, secret), nil)
		for event, want := range map[string]codes.Code{
			"a/2": codes.FailedPrecondition, "a/9": codes.NotFound, "q/1": codes.NotFound, "a": codes.InvalidArgument,
			"a/-1": codes.InvalidArgument, "": codes.InvalidArgument,
		} {
			_, err := b.Retention.Redact(t.Context(), &pb.RedactRequest{Event: event})
			same(t, event, status.Code(err), want)
		}
	})
}

func TestDeletedSessionsAndExpiredEventsLeaveTheFilesOfEveryMember(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		say(t, a, "s", "my key is "+secret)
		blocks := []*pb.Block{{Name: "key", Text: secret}}
		sure(a.Conversations.UpdateMemory(t.Context(), &pb.UpdateMemoryRequest{Session: "s", Blocks: blocks}))
		log(t, a, &pb.Event{Story: "x", Note: "an old note"}, &pb.Event{Story: "x", Note: "the state"})
		c.Settle()
		restart(t, b)
		c.Settle()
		sure(0, a.Sessions.Delete(t.Context(), "s"))
		pass(time.Second)
		restart(t, b) // before it has erased anything
		c.Settle()
		for _, m := range []*member{a, b} {
			same(t, "files of "+m.Name, filesWith(m, secret), nil)
			same(t, "the test sees a note", filesWith(m, "an old note") != nil, true)
			same(t, "the format is raised", m.Store.FormatRaised(), false)
		}
		set(t, a, &policy{Events: ofAge})
		pass(2 * age)
		for _, m := range []*member{a, b} {
			same(t, "files of "+m.Name+" with an expired note", filesWith(m, "an old note"), nil)
		}
	})
}

func TestRedactingAnEventReachesAReminderThatHasCutItsLineShort(t *testing.T) {
	for _, start := range []string{"", " é ", "<a>\"\n", `C:\new `} {
		enginetest.Run(t, one, func(t *testing.T, c *cluster) {
			a := c.Member("a")
			say(t, a, "s", "hello")
			log(t, a, &pb.Event{Story: "x", Note: start + secret + strings.Repeat("<\n", 2000)})
			build := &pb.BuildPromptRequest{Session: "s", Format: "openai-chat", Model: "gpt-4"}
			before := sure(a.Conversations.Build(t.Context(), build)).String()
			sure(a.Retention.Redact(t.Context(), &pb.RedactRequest{Event: "a/1"}))
			after := sure(a.Conversations.Build(t.Context(), build)).String()
			if !strings.Contains(before, secret) || !strings.Contains(after, "[redacted] [cut]") || filesWith(a, secret) != nil {
				t.Errorf("after %q the prompt is %.600s", start, after)
			}
		})
	}
}

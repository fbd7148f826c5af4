package retention_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type (
	cluster = enginetest.Cluster
	member  = enginetest.Member
	policy  = pb.RetentionPolicy
	request = pb.AssemblePromptContextRequest
)

// age is the limit that most tests set. It is long beside Cluster.Settle.
const age = 2 * time.Minute

var (
	one   = []string{"a"}
	two   = []string{"a", "b"}
	three = []string{"a", "b", "c"}

	ofAge = durationpb.New(age)
)

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func set(t *testing.T, m *member, p *policy) *pb.Removal {
	return sure(m.Retention.Set(t.Context(), &pb.SetRetentionRequest{Policy: p})).GetDue()
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func log(t *testing.T, m *member, events ...*pb.Event) *pb.AppendEventsResponse {
	return sure(m.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: events}))
}

func listed(t *testing.T, m *member) []string {
	return enginetest.Stories(sure(m.Events.List(t.Context(), &pb.ListEventsRequest{PageSize: 10_000})).GetEvents())
}

func board(t *testing.T, m *member) (rows []string) {
	for _, st := range sure(m.Events.Stories(t.Context(), &pb.ListStoriesRequest{})).GetStories() {
		rows = append(rows, st.GetStory()+" "+st.GetToStage())
	}
	return rows
}

func sessions(t *testing.T, m *member) (ids []string) {
	for _, s := range sure(m.Sessions.List(t.Context(), &pb.ListSessionsRequest{})).GetSessions() {
		ids = append(ids, s.GetId())
	}
	return ids
}

// brief returns "" if the story is unknown.
func brief(t *testing.T, m *member, story string) string {
	resp, err := m.Work.GetBrief(t.Context(), &pb.GetBriefRequest{Story: story})
	if err != nil && status.Code(err) != codes.NotFound {
		t.Fatal(err)
	}
	return resp.GetBrief().GetText()
}

func tell(t *testing.T, m *member, req *request) *pb.AssemblePromptContextResponse {
	return sure(m.Sessions.Context(t.Context(), req))
}

func restart(t *testing.T, m *member) {
	m.Stop()
	if err := m.Start(); err != nil {
		t.Fatal(err)
	}
}

// backUp returns a function that takes a stopped member back to how it is now.
func backUp(t *testing.T, m *member) (restore func()) {
	var backup bytes.Buffer
	sure(0, m.Store.Backup(&backup))
	return func() {
		m.Stop()
		m.Config.FS = vfs.NewMem()
		sure(0, store.Restore(m.Config.FS, m.Config.Dir, &backup))
		restart(t, m)
	}
}

func TestWithNoPolicyEverythingStaysInTheFirstFormat(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		a.Log("x")
		tell(t, a, &request{Session: "s"})
		pass(time.Hour)
		removed := sure(a.Retention.Apply(t.Context())).GetRemoved()
		dry := &pb.SetRetentionRequest{Policy: &policy{Events: ofAge, Sessions: ofAge}, DryRun: true}
		due := sure(a.Retention.Set(t.Context(), dry)).GetDue()
		pass(time.Hour)
		same(t, "removed, and due", []uint64{removed.GetEvents(), due.GetEvents(), due.GetSessions()}, []uint64{0, 1, 1})
		same(t, "what is left", slices.Concat(listed(t, a), sessions(t, a)), []string{"x", "s"})
		same(t, "the format is raised", a.Store.FormatRaised(), false)
	})
}

func TestEventsExpireByArrivalOnEveryMemberAndTheirReadersAreToldOnce(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		log(t, b, &pb.Event{Story: "told"})
		c.Settle()
		cursor := tell(t, a, &request{Session: "s"}).GetCursor()
		log(t, b, &pb.Event{Story: "future", Time: timestamppb.New(time.Now().AddDate(50, 0, 0))})
		a.Log("old", "older")
		pass(age)
		log(t, a, &pb.Event{Story: "past", Time: timestamppb.New(time.Unix(0, 0))})
		same(t, "due", set(t, b, &policy{Events: ofAge}).GetEvents(), 4)
		pass(age / 4)
		restart(t, b)
		c.Settle()
		for _, m := range []*member{a, b} {
			same(t, "listed on "+m.Name, listed(t, m), []string{"past"})
			same(t, "the board on "+m.Name, len(board(t, m)), 5)
		}
		const want = "<system-reminder>\n1970-01-01T00:00:00Z a past\n(3 older events expired unread)\n</system-reminder>\n"
		for _, req := range []*request{
			{Session: "s", Cursor: cursor, Peek: true}, {Session: "s", Digest: true, Peek: true},
			{Session: "s", RequestId: "r"}, {Session: "s", RequestId: "r"},
		} {
			resp := tell(t, b, req)
			same(t, fmt.Sprint(req), fmt.Sprint(resp.GetText(), resp.GetExpired(), resp.GetRemaining()), fmt.Sprint(want, 3, 0))
		}
		same(t, "the next block", tell(t, a, &request{Session: "s"}).GetText(), "")
		for _, start := range []pb.Start{pb.Start_START_NOW, pb.Start_START_SNAPSHOT} {
			req := &request{Session: start.String(), Start: start}
			same(t, start.String(), tell(t, a, req).GetExpired()+tell(t, a, req).GetExpired(), 0)
		}
		tail := sure(a.Events.List(t.Context(), &pb.ListEventsRequest{Tail: 10}))
		after := sure(a.Events.List(t.Context(), &pb.ListEventsRequest{PageToken: tail.GetCursor()}))
		same(t, "a tail, and what follows it", []int{len(tail.GetEvents()), int(after.GetExpired())}, []int{1, 0})
	})
}

func TestTheCountOfExpiredEventsFitsInEveryBudget(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		a.Log("old")
		set(t, a, &policy{Events: ofAge})
		pass(age + age/4)
		for range 3 {
			log(t, a, &pb.Event{Story: "new", Note: strings.Repeat("n", 70)})
		}
		for budget := 100; budget < 420; budget++ {
			req := &request{Session: fmt.Sprint(budget), MaxBytes: int32(budget), RequestId: "r"}
			first := tell(t, a, req)
			retry, rest := tell(t, a, req), tell(t, a, &request{Session: req.GetSession()})
			if len(first.GetText()) > budget || first.GetExpired() != 1 || retry.GetText() != first.GetText() ||
				len(first.GetEvents())+len(rest.GetEvents()) != 3 || rest.GetExpired() != 0 {
				t.Fatalf("in %d bytes: %v, again %v, and then %v", budget, first, retry, rest)
			}
		}
	})
}

func TestAWaitingCallOnAMemberThatWasCutOffIsToldWhatExpiredMeanwhile(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *cluster) {
		a, far := c.Member("a"), c.Member("c")
		set(t, a, &policy{Events: ofAge})
		c.Cut("c")
		var resp *pb.AssemblePromptContextResponse
		go func() { resp = tell(t, far, &request{Session: "s", Cursor: "start", Wait: durationpb.New(3 * age)}) }()
		a.Log("x", "y")
		pass(2 * age)
		c.SetFilter(nil)
		c.Settle()
		same(t, "the reply", resp.GetLines(), []string{"(2 older events expired unread)"})
	})
}

func TestARetriedSnapshotKeepsTheStoriesWhoseEventsHaveExpired(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		a.Log("x", "y")
		set(t, a, &policy{Events: ofAge})
		pass(2 * age)
		a.Log("z")
		req := &request{Session: "s", Start: pb.Start_START_SNAPSHOT, RequestId: "r"}
		first := tell(t, a, req)
		same(t, "the snapshot", enginetest.Stories(first.GetEvents()), []string{"x", "y", "z"})
		same(t, "its retry", tell(t, a, req).GetText(), first.GetText())
	})
}

func TestAnOnlyCopyStaysUntilAnotherMemberHoldsIt(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		set(t, a, &policy{Events: ofAge})
		a.Log("copied")
		c.Settle()
		b.Stop()
		a.Log("alone")
		pass(2 * age)
		due := sure(a.Retention.Get(t.Context())).GetDue()
		same(t, "listed", listed(t, a), []string{"alone"})
		if len(due.GetNotices()) != 1 || !strings.Contains(due.GetNotices()[0], "(1)") || due.GetEvents() > 0 {
			t.Errorf("due: %v", due)
		}
		restart(t, b)
		pass(age / 2)
		same(t, "listed once both held it", slices.Concat(listed(t, a), listed(t, b)), nil)
		same(t, "the board", board(t, b), []string{"alone coding", "copied coding"})
	})
}

func TestNothingComesBackFromAMemberThatSleptOrWasRestored(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *cluster) {
		a, b, sleeper := c.Member("a"), c.Member("b"), c.Member("c")
		b.Log("old")
		c.Settle()
		tell(t, a, &request{Session: "s"})
		sure(a.Work.UpdateBrief(t.Context(), &pb.UpdateBriefRequest{Session: "s", Story: "old", Text: "goal"}))
		c.Settle()
		restore := backUp(t, b)
		sleeper.Stop()
		b.Log("missed")
		set(t, a, &policy{Events: ofAge, Stories: ofAge, Sessions: ofAge})
		pass(2 * age)
		restore()
		restart(t, sleeper)
		b.Log("new")
		c.Settle()
		for _, m := range []*member{a, b, sleeper, c.Add("d")} {
			c.Settle()
			got := slices.Concat(listed(t, m), board(t, m), sessions(t, m), []string{brief(t, m, "old")})
			same(t, "on "+m.Name, got, []string{"new", "new coding", ""})
			same(t, m.Name+" agrees", enginetest.Agree(a.Engine, m.Engine), true)
		}
	})
}

func TestAStoryOutlivesItsEventsAndReachesANewMember(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		var many []string
		for i := range 9000 { // several pages of remains
			many = append(many, fmt.Sprint("z", i))
		}
		a.Log(many...)
		restart(t, a)
		a.Log("idle", "noted")
		for _, story := range []string{"idle", "noted"} {
			sure(a.Work.UpdateBrief(t.Context(), &pb.UpdateBriefRequest{Session: "s", Story: story, Text: "goal"}))
		}
		set(t, a, &policy{Events: ofAge, Stories: durationpb.New(3 * age)})
		pass(2 * age)
		log(t, a, &pb.Event{Story: "noted", Note: "still at it"})
		b := c.Add("b")
		c.Settle()
		all := sure(b.Events.Stories(t.Context(), &pb.ListStoriesRequest{PageSize: 10_000}))
		same(t, "stories on the new member", len(all.GetStories()), 9002)
		same(t, "its events", listed(t, b), []string{"noted"})
		pass(age + age/2)
		for _, m := range []*member{a, b, c.Add("c")} {
			c.Settle()
			got := board(t, m)
			for _, story := range []string{"idle", "noted"} {
				got = append(got, brief(t, m, story))
			}
			same(t, "the board and the briefs on "+m.Name, got, []string{"noted coding", "", "goal\n"})
		}
	})
}

func TestMembersAgreeOnAStoryThatWasMovedBeforeAndAfterARestore(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *cluster) {
		a, b, witness := c.Member("a"), c.Member("b"), c.Member("c")
		b.Log("first")
		set(t, a, &policy{Events: ofAge, Stories: ofAge})
		c.Settle()
		restore := backUp(t, b)
		a.Stop()
		log(t, b, &pb.Event{Story: "x", ToStage: "before"})
		c.Settle()
		witness.Stop()
		restore()
		restart(t, a)
		log(t, b, &pb.Event{Story: "x", ToStage: "after"})
		pass(age * 3 / 4)
		restart(t, witness) // so the earlier move arrives last
		pass(age * 3 / 4)
		all := []*member{a, b, witness, c.Add("d")}
		c.Settle()
		for _, m := range all {
			same(t, "the board on "+m.Name, board(t, m), board(t, a))
		}
		pass(age)
		for _, m := range all {
			same(t, "the board in the end, on "+m.Name, board(t, m), nil)
		}
	})
}

func TestMailOutlivesItsAgeUntilItIsTold(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a, laptop := c.Member("a"), c.AddOutboundOnly("laptop")
		mail := func(m *member) (texts []string) {
			for _, mail := range sure(m.Work.ListMail(t.Context(), &pb.ListMailRequest{})).GetMail() {
				texts = append(texts, mail.GetText())
			}
			return texts
		}
		for _, to := range []string{"quick", "slow", "deleted"} {
			tell(t, a, &request{Session: to})
			a.Log("x")
			sure(a.Work.Send(t.Context(), &pb.SendMailRequest{Session: "boss", To: to, Text: "for " + to}))
		}
		a.Log("y")
		tell(t, a, &request{Session: "quick"})
		sure(0, a.Sessions.Delete(t.Context(), "deleted"))
		set(t, a, &policy{Events: ofAge})
		pass(2 * age)
		restart(t, a)
		a.Log("z")
		b := c.Add("b")
		pass(2 * age)
		same(t, "mail", slices.Concat(mail(a), mail(b), mail(laptop)), []string{"for slow", "for slow", "for slow"})
		resp := tell(t, b, &request{Session: "slow"})
		if len(resp.GetEvents()) != 1 || resp.GetEvents()[0].GetNote() != "for slow" {
			t.Errorf("the block is %q", resp.GetText())
		}
		pass(age)
		same(t, "mail once it was told", slices.Concat(mail(a), mail(b), mail(laptop)), nil)
	})
}

func TestKeysAndRequestIDsGoWithTheirEvents(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		seqs := func(name string) (seqs []uint64) {
			for i := range 200 {
				for _, req := range []*pb.AppendEventsRequest{
					{Events: []*pb.Event{{Story: "x", IdempotencyKey: fmt.Sprint(i, name)}}},
					{Events: []*pb.Event{{Story: "x"}}, RequestId: fmt.Sprintf("%s%020d", name, i)},
				} {
					seqs = append(seqs, sure(a.Events.Append(t.Context(), req)).GetResults()[0].GetSeq())
				}
			}
			return seqs
		}
		seqs("old")
		pass(age)
		kept := seqs("new")
		set(t, a, &policy{Events: ofAge})
		sure(a.Retention.Apply(t.Context()))
		same(t, "files that hold an old id", filesWith(a, fmt.Sprintf("old%020d", 100)), nil)
		same(t, "the retries of newer events", seqs("new"), kept)
		same(t, "the first retry of an expired event", seqs("old")[0], 801)
	})
}

func TestASessionExpiresOnlyWhenNoMemberMayBeUsingIt(t *testing.T) {
	enginetest.Run(t, three, func(t *testing.T, c *cluster) {
		a, b, laptop := c.Member("a"), c.Member("b"), c.Member("c")
		set(t, a, &policy{Sessions: ofAge})
		cursor := tell(t, b, &request{Session: "idle"}).GetCursor()
		tell(t, laptop, &request{Session: "offline"})
		c.Settle()
		c.Cut("c")
		for range 12 {
			tell(t, b, &request{Session: "polling"})
			tell(t, laptop, &request{Session: "offline"})
			pass(age / 4)
		}
		notices := sure(a.Retention.Get(t.Context())).GetDue().GetNotices()
		if len(notices) != 1 || !strings.Contains(notices[0], "1 on c") {
			t.Errorf("notices: %q", notices)
		}
		c.SetFilter(nil)
		c.Settle()
		for _, m := range []*member{a, b, laptop} {
			same(t, "sessions on "+m.Name, sessions(t, m), []string{"offline", "polling"})
		}
		_, err := a.Sessions.Context(t.Context(), &request{Session: "idle", Cursor: cursor})
		same(t, "a call with the expired session's cursor", status.Code(err), codes.InvalidArgument)
	})
}

func TestAClockThatJumpsAheadExpiresNothing(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		var ahead atomic.Int64
		a.Config.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
		restart(t, a)
		set(t, a, &policy{Events: ofAge, Sessions: ofAge})
		a.Log("x")
		tell(t, a, &request{Session: "s"})
		c.Settle()
		ahead.Store(int64(1000 * time.Hour))
		a.Log("y")
		pass(age / 2)
		same(t, "what is left", slices.Concat(listed(t, a), sessions(t, a)), []string{"x", "y", "s"})
		ahead.Store(0)
		pass(time.Second * 2)
		a.Log("z")
		pass(2 * age)
		same(t, "what is left in the end", listed(t, a), nil)
	})
}

func TestRetiredSledsLeaveCursorsOnceTheirEventsHaveExpired(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		a.Log("first")
		behind := tell(t, a, &request{Session: "behind"}).GetCursor()
		for i := range 6 {
			runner := c.Add(fmt.Sprint("runner-with-a-long-name-", i))
			runner.Log("x", "y")
			sure(0, a.Peers.Retire(t.Context(), runner.Name))
			runner.Stop()
		}
		c.Settle()
		long := tell(t, a, &request{Session: "current"}).GetCursor()
		b.Stop()
		set(t, a, &policy{Events: ofAge})
		pass(2 * age)
		resp := tell(t, a, &request{Session: "current", Cursor: long})
		short := resp.GetCursor()
		if resp.GetText() != "" || len(short) > len(behind)+32 {
			t.Errorf("a session that had read all is told %q, and its cursor is %s", resp.GetText(), short)
		}
		same(t, "marks", len(sure(a.Sessions.Get(t.Context(), "current")).GetMarks()), 1)

		// b still has those events, and has not heard that the cursor stands for them.
		c.Cut("b")
		restart(t, b)
		resp = tell(t, b, &request{Session: "current", Cursor: short})
		same(t, "told by a member that slept", []int{len(resp.GetText()), len(resp.GetCoverage().GetAhead())}, []int{0, 7})
		c.SetFilter(nil)
		for _, m := range []*member{b, c.Add("new")} {
			c.Settle()
			missed := tell(t, m, &request{Session: "behind", Cursor: behind})
			next := tell(t, m, &request{Session: "behind", Cursor: missed.GetCursor()})
			current := tell(t, m, &request{Session: "current", Cursor: short})
			same(t, "expired, on "+m.Name, []uint32{missed.GetExpired(), next.GetExpired(), current.GetExpired()},
				[]uint32{12, 0, 0})
			c.Settle()
			same(t, "the board", board(t, m), []string{"first coding", "x coding", "y coding"})
			same(t, "the members agree", enginetest.Agree(a.Engine, m.Engine), true)
		}

		back := c.Member("runner-with-a-long-name-0")
		restart(t, back)
		c.Settle()
		sure(0, back.Join(a))
		back.Log("again")
		c.Settle()
		resp = tell(t, b, &request{Session: "current", Cursor: short})
		same(t, "told once a sled is back", resp.GetLines()[0][21:], "runner-with-a-long-name-0 again: -> coding")
		same(t, "lines", len(resp.GetLines()), 1)
	})
}

func TestEveryRepeatIsFlaggedOnceTheRecordOfForgottenSledsIsLost(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a, runner := c.Member("a"), c.Add("runner")
		runner.Log("x", "y", "z")
		sure(0, a.Peers.Retire(t.Context(), runner.Name))
		runner.Stop()
		restore := backUp(t, a)
		at := tell(t, a, &request{Session: "s"}).GetCursor()
		set(t, a, &policy{Events: ofAge})
		pass(2 * age)
		at = tell(t, a, &request{Session: "s", Cursor: at}).GetCursor()
		restore()
		for _, story := range []string{"x", "y", "z"} {
			resp := tell(t, a, &request{Session: "s", Cursor: at, MaxEvents: 1})
			same(t, "told again", enginetest.Stories(resp.GetEvents()), []string{story})
			same(t, "may_repeat for "+story, resp.GetMayRepeat(), true)
			at = resp.GetCursor()
		}
	})
}

func TestPastTheSizeTheOldestEventsAndSessionsGo(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		const limit, rounds = 16 << 20, 24
		sure(a.Work.Claim(t.Context(), &pb.CreateClaimRequest{Session: "s", Story: "planned"}))
		sure(a.Work.UpdateBrief(t.Context(), &pb.UpdateBriefRequest{Session: "s", Story: "planned", Text: "goal"}))
		for round := range rounds {
			var events []*pb.Event
			for range 128 {
				events = append(events, &pb.Event{Story: fmt.Sprint(round), Note: noise(4096)})
			}
			log(t, a, events...)
			say(t, a, fmt.Sprintf("s%02d", round), noise(512<<10))
			pass(2 * time.Second)
		}
		due := set(t, a, &policy{MaxBytes: limit})
		pass(5 * time.Second)
		disk, left := sure(a.Retention.Get(t.Context())).GetDisk(), sessions(t, a)
		data := disk.GetTotalBytes() - disk.GetOtherBytes()
		if data > limit || data < limit*2/3 || due.GetBytes() < 8<<20 || disk.GetEventBytes() < limit/4 {
			t.Errorf("%v was due, and the disk holds %v", due, disk)
		}
		same(t, "the brief of a story without events", brief(t, a, "planned"), "goal\n")
		oldest := rounds - len(left)
		same(t, "sessions that were due", int(due.GetSessions()), oldest)
		same(t, "the oldest session", left[0], fmt.Sprintf("s%02d", oldest))
		if first := listed(t, a)[0]; first != fmt.Sprint(oldest) && first != fmt.Sprint(oldest+1) {
			t.Errorf("the oldest event is from round %s, and the oldest session from %d", first, oldest)
		}
	})
}

func TestAPolicyThatMakesNoSenseIsRefusedWithItsCause(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		mask := func(paths ...string) *fieldmaskpb.FieldMask { return &fieldmaskpb.FieldMask{Paths: paths} }
		for cause, req := range map[string]*pb.SetRetentionRequest{
			"has no limit":      {},
			"at least 1s":       {Policy: &policy{Events: durationpb.New(0)}},
			"is -1h":            {Policy: &policy{Sessions: durationpb.New(-time.Hour)}},
			"at least 16 MiB":   {Policy: &policy{MaxBytes: 10}},
			"limit events too":  {Policy: &policy{Stories: ofAge}},
			"use at least that": {Policy: &policy{Stories: ofAge, Events: durationpb.New(2 * age)}},
			"is not a limit":    {UpdateMask: mask("mail")},
		} {
			_, err := a.Retention.Set(t.Context(), req)
			if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), cause) {
				t.Errorf("%v: got %v, want %q", req, err, cause)
			}
		}
		same(t, "the format is raised", a.Store.FormatRaised(), false)
		set(t, a, &policy{Events: ofAge, MaxBytes: 1 << 30})
		set(t, a, &policy{Sessions: ofAge})
		got := sure(a.Retention.Set(t.Context(), &pb.SetRetentionRequest{UpdateMask: mask("events")})).GetPolicy()
		if got.GetEvents() != nil || got.GetSessions().AsDuration() != age || got.GetMaxBytes() != 1<<30 {
			t.Errorf("the policy is %v", got)
		}
	})
}

func TestRetentionWaitsUntilEveryMemberSupportsIt(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		c.Add("old", func(config *node.EngineConfig) { config.Features = []string{} })
		_, setErr := a.Retention.Set(t.Context(), &pb.SetRetentionRequest{Policy: &policy{Events: ofAge}})
		_, redactErr := a.Retention.Redact(t.Context(), &pb.RedactRequest{Text: secret})
		for _, err := range []error{setErr, redactErr} {
			if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "old") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestSessionsAreDeletedInBulkByPrefixOrAge(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		tell(t, a, &request{Session: "ci-old"})
		tell(t, b, &request{Session: "old"})
		pass(age)
		tell(t, b, &request{Session: "ci-new"})
		tell(t, b, &request{Session: "new"})
		c.Settle()
		remove := func(req *pb.DeleteSessionsRequest) []string {
			return sure(a.Retention.DeleteSessions(t.Context(), req)).GetSessions()
		}
		same(t, "by both", remove(&pb.DeleteSessionsRequest{Prefix: "ci-", Idle: ofAge, DryRun: true}), []string{"ci-old"})
		same(t, "by age", remove(&pb.DeleteSessionsRequest{Idle: ofAge}), []string{"ci-old", "old"})
		same(t, "by prefix", remove(&pb.DeleteSessionsRequest{Prefix: "ci-"}), []string{"ci-new"})
		c.Settle()
		same(t, "what is left", sessions(t, b), []string{"new"})
		_, err := a.Retention.DeleteSessions(t.Context(), &pb.DeleteSessionsRequest{})
		same(t, "with neither", status.Code(err), codes.InvalidArgument)
	})
}

func TestASessionThatAsksAnotherMemberForNewsIsNotIdle(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b, laptop, other := c.Member("a"), c.Member("b"), c.AddOutboundOnly("laptop"), c.AddOutboundOnly("other")
		poll := func() {
			tell(t, b, &request{Session: "on-hub"})
			tell(t, laptop, &request{Session: "on-laptop"})
		}
		tell(t, other, &request{Session: "on-laptop"})
		tell(t, b, &request{Session: "idle"})
		poll()
		pass(2 * age)
		poll()
		remove := func(m *member, dryRun bool) []string {
			return sure(m.Retention.DeleteSessions(t.Context(), &pb.DeleteSessionsRequest{Idle: ofAge, DryRun: dryRun})).GetSessions()
		}
		same(t, "in a dry run", remove(a, true), []string{"idle"})
		same(t, "through another laptop", remove(other, false), nil)
		c.SetFilter(func(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
			if req.GetUsedWithinNanos() > 0 {
				return errors.New("lost")
			}
			return nil
		})
		same(t, "while the homes do not say", remove(a, false), nil)
		c.SetFilter(nil)
		c.Settle()
		same(t, "once they do", remove(a, false), []string{"idle"})
	})
}

func TestAHubThatHasHeardFromNobodyRemovesNothing(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		set(t, a, &policy{Sessions: ofAge})
		say(t, a, "s", "first")
		c.Settle()
		a.Stop()
		sure(b.Retention.Set(t.Context(), &pb.SetRetentionRequest{UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"*"}}}))
		pass(2 * age)
		say(t, b, "s", "second")
		b.Stop()
		restart(t, a)
		pass(age)
		notices := sure(a.Retention.Apply(t.Context())).GetRemoved().GetNotices()
		restart(t, b)
		c.Settle()
		same(t, "sessions", sessions(t, b), []string{"s"})
		if len(notices) != 1 || !strings.Contains(notices[0], "heard from another") {
			t.Errorf("notices: %q", notices)
		}
	})
}

func TestMailForASessionThatDoesNotExistWaitsWhileItsAgentMayCome(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a := c.Member("a")
		tell(t, a, &request{Session: "deleted"})
		sure(0, a.Sessions.Delete(t.Context(), "deleted"))
		ttl := durationpb.New(20 * age)
		sure(a.Work.Report(t.Context(), &pb.ReportPresenceRequest{
			Session: "deleted", State: pb.AgentState_AGENT_STATE_IDLE, Ttl: ttl,
		}))
		sure(a.Work.Claim(t.Context(), &pb.CreateClaimRequest{Session: "holder", Story: "x", Ttl: ttl}))
		for _, to := range []string{"deleted", "story:x"} {
			sure(a.Work.Send(t.Context(), &pb.SendMailRequest{Session: "boss", To: to, Text: "for " + to}))
		}
		count := func() int { return len(sure(a.Work.ListMail(t.Context(), &pb.ListMailRequest{})).GetMail()) }
		set(t, a, &policy{Events: ofAge, Sessions: ofAge})
		pass(age + age/2)
		same(t, "mail after the events' age", count(), 2)
		pass(2 * age)
		same(t, "mail after the sessions' age too", count(), 1)
		same(t, "what the agent is told", tell(t, a, &request{Session: "deleted"}).GetEvents()[0].GetNote(), "for deleted")
	})
}

func TestCallsWithNoNewsAndWaitingCallsAreUsesOfTheirSessions(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b := c.Member("a"), c.Member("b")
		a.Log("x")
		for range 8 {
			tell(t, a, &request{Session: "polling"})
			pass(age / 4)
		}
		same(t, "due under a first policy", set(t, a, &policy{Sessions: ofAge}).GetSessions(), 0)
		tell(t, b, &request{Session: "waiting"})
		same(t, "after a long wait", tell(t, b, &request{Session: "waiting", Wait: durationpb.New(3 * age)}).GetText(), "")
		same(t, "its deletions", sure(a.Sessions.Get(t.Context(), "waiting")).GetGeneration(), 0)
	})
}

func TestAnOutboundOnlyMemberAsksAHubWhatIsDue(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *cluster) {
		a, laptop := c.Member("a"), c.AddOutboundOnly("laptop")
		a.Log("x")
		tell(t, a, &request{Session: "s"})
		pass(age + age/4)
		due := set(t, laptop, &policy{Events: ofAge, Sessions: ofAge})
		removed := sure(laptop.Retention.Apply(t.Context())).GetRemoved()
		same(t, "due and removed", []uint64{due.GetEvents(), due.GetSessions(), removed.GetEvents(), removed.GetSessions()},
			[]uint64{1, 1, 1, 1})
		a.Stop()
		c.Settle()
		_, err := laptop.Retention.Set(t.Context(), &pb.SetRetentionRequest{Policy: &policy{MaxBytes: 1 << 30}})
		same(t, "setting a policy offline", status.Code(err), codes.Unavailable)
		same(t, "notices offline", len(sure(laptop.Retention.Get(t.Context())).GetDue().GetNotices()), 1)
	})
}

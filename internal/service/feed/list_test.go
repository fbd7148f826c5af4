package feed_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

func logAll(t *testing.T, m *enginetest.Member, events ...*pb.Event) {
	sure(m.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: events}))
}

func second(n int) *timestamppb.Timestamp { return &timestamppb.Timestamp{Seconds: int64(n)} }

// listAll reads every page, and returns the last cursor too.
func listAll(t *testing.T, m *enginetest.Member, req *pb.ListEventsRequest) (events []*pb.Event, cursor string) {
	for req = proto.CloneOf(req); ; {
		page := sure(m.Events.List(t.Context(), req))
		events = append(events, page.GetEvents()...)
		req.PageToken = page.GetNextPageToken()
		if req.PageToken == "" {
			return events, page.GetCursor()
		}
	}
}

func TestASearchFindsPlainTextInAnyCaseInEachShownField(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		logAll(t, a,
			&pb.Event{Story: "1", Project: "Web", Note: "a.* [b]"},
			&pb.Event{Story: "2", FromStage: "Backlog", ToStage: "QA", Label: "DepsMet"},
			&pb.Event{Story: "3", Note: "Ошибка: ΟΔΟΣ, café", Agent: "Claude-7"},
			&pb.Event{Story: "4", Session: "hidden", IdempotencyKey: "hidden", Note: "a{b}"})
		for text, want := range map[string][]string{
			"": {"1", "2", "3", "4"}, "wEB/1": {"1"}, "b/": {"1"}, "/": {"1"}, ".*": {"1"}, "[B]": {"1"}, "LOG": {"2"},
			"qa": {"2"}, "smet": {"2"}, "оШИБКА": {"3"}, "οδος": {"3"}, "CAFÉ": {"3"}, "claude": {"3"},
			"hidden": nil, "backlogqa": nil, "/2": nil,
		} {
			events := sure(a.Events.List(t.Context(), &pb.ListEventsRequest{Search: text})).GetEvents()
			stories := sure(a.Events.Stories(t.Context(), &pb.ListStoriesRequest{Search: text})).GetStories()
			for _, got := range [][]string{enginetest.Stories(events), enginetest.Stories(stories)} {
				if slices.Sort(got); !slices.Equal(got, want) {
					t.Errorf("%q found %q; want %q", text, got, want)
				}
			}
		}
	})
}

func TestABadFilterIsRefusedByName(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		for want, req := range map[string]*pb.ListEventsRequest{
			"tail: is 10001":    {Tail: 10_001},
			"since: is not":     {Since: &timestamppb.Timestamp{Nanos: -1}},
			"search: is 4097":   {Search: strings.Repeat("x", 4097)},
			"search: is not va": {Search: "\xff"},
		} {
			_, err := c.Member("a").Events.List(t.Context(), req)
			if err == nil || fault.From(err).Code != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v; want %s", err, want)
			}
		}
	})
}

// logRandomly logs long histories in several runs, with mail among them. It returns the events by time.
func logRandomly(t *testing.T, c *enginetest.Cluster, rng *rand.Rand) (all []*pb.Event) {
	rare := func(usual, other string) string {
		if rng.IntN(700) == 0 {
			return other
		}
		return usual
	}
	for round := range 6 {
		m := c.Member(two[round%3%2])
		batch := make([]*pb.Event, 1200+rng.IntN(100))
		for i := range batch {
			batch[i] = &pb.Event{
				Project: rare("web", "api"), Story: rare(fmt.Sprint("s", rng.IntN(40)), "a/cart"), ToStage: "coding",
				Label: rare("", "Failed"), Time: second(len(all) + i),
				Note: strings.Repeat("n", rng.IntN(40)) + rare("", "NeedLe") + rare("", "ёЖ") + strings.Repeat("e", rng.IntN(9)),
			}
		}
		all = append(all, batch...)
		logAll(t, m, batch...)
		m.Store.Append(&store.Append{Now: 1, Events: []crdt.Event{{Note: "needle", Mail: &crdt.Mail{To: "s"}}}})
		if round == 2 {
			m.Stop()
			sure(0, m.Start())
		}
	}
	c.Settle()
	return all
}

func naiveList(all []*pb.Event, req *pb.ListEventsRequest) (times []int64) {
	sc := sure(scope.Parse(req.GetScope()))
	for _, e := range all {
		shown := strings.Join([]string{model.PrintedName(e.Project, e.Story), e.ToStage, e.Label, e.Note}, "\n")
		if sc.Matches(e.Project, e.Story, e.Label) && (req.Since == nil || e.Time.Seconds >= req.Since.Seconds) &&
			strings.Contains(strings.ToLower(shown), strings.ToLower(req.GetSearch())) {
			times = append(times, e.Time.Seconds)
		}
	}
	if n := int(req.GetTail()); n > 0 {
		return times[max(0, len(times)-n):]
	}
	return times
}

func TestFiltersAndTailsAgreeWithANaiveListOnEveryPageSize(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		rng := rand.New(rand.NewPCG(1, 1))
		all, b := logRandomly(t, c, rng), c.Member("b")
		pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
		for range 200 {
			req := &pb.ListEventsRequest{
				Scope:  pick("", "", "", "project:api", "label:Failed", "story:web/s7", "story:*/ca?t,s1", "story:*"),
				Search: pick("", "", "needle", "Ёж", "B/S1", "nne", "absent"),
				Tail:   []uint32{0, 0, 1, 5, 70, 3000, 10_000}[rng.IntN(7)],
				Since:  []*timestamppb.Timestamp{nil, nil, second(rng.IntN(len(all))), second(-6e10), second(2e11)}[rng.IntN(5)],
			}
			want := naiveList(all, req)
			req.PageSize = int32(rng.IntN(4) * (len(want)/5 + 1))
			events, end := listAll(t, b, req)
			var got []int64
			for _, e := range events {
				got = append(got, e.GetTime().GetSeconds())
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%v gave %d events; want %d, or others", req, len(got), len(want))
			}
			if rest, _ := listAll(t, b, &pb.ListEventsRequest{PageToken: end}); len(rest) > 0 {
				t.Fatalf("%d events follow the last cursor of %v", len(rest), req)
			}
		}
	})
}

func TestAWatchGoesOnFromATail(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		a.Log("1", "2", "3")
		tail := sure(a.Events.List(t.Context(), &pb.ListEventsRequest{Tail: 2}))
		wantStories(t, tail.GetEvents(), "2", "3")
		b.Log("4")
		wantStories(t, eventsOf(watch(t, b, &pb.WatchEventsRequest{Cursor: tail.GetCursor()})()), "4")
	})
}

func TestATailHasTheLatestEventsOfALogThatHasBranched(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a, disk := c.Member("a"), vfs.NewCrashableMem()
		b := c.Add("b", func(config *node.EngineConfig) { config.FS = disk })
		step := func(story string) {
			b.Log(story)
			c.Settle()
		}
		step("1")
		backup := disk.CrashClone(vfs.CrashCloneCfg{})
		step("2")
		for _, story := range []string{"3", "4", "5"} {
			c.Cut("b")
			b.Stop()
			b.Config.FS = backup.CrashClone(vfs.CrashCloneCfg{})
			sure(0, b.Start())
			step(story)
			c.SetFilter(nil)
			c.Settle()
		}
		want := []string{"1", "2", "3", "4", "5"}
		for n := 1; n <= len(want); n++ {
			events, _ := listAll(t, a, &pb.ListEventsRequest{Tail: uint32(n)})
			wantStories(t, events, want[len(want)-n:]...)
			events, _ = listAll(t, a, &pb.ListEventsRequest{Tail: uint32(n), PageSize: 1})
			slices.SortFunc(events, func(x, y *pb.Event) int { return strings.Compare(x.Story, y.Story) })
			wantStories(t, events, want[len(want)-n:]...)
		}
	})
}

func TestAShortTailReadsLittleAndALongSearchStopsWhenItsCallerHasGone(t *testing.T) {
	enginetest.Run(t, one, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		a.Log(slices.Repeat([]string{"s"}, 2*feed.ScanSlice)...)
		gone, hangUp := context.WithTimeout(t.Context(), -time.Second)
		defer hangUp()
		if _, err := a.Events.List(gone, &pb.ListEventsRequest{Tail: 100, Search: "S"}); err != nil {
			t.Errorf("a short tail read a whole slice: %v", err)
		}
		for _, req := range []*pb.ListEventsRequest{{Search: "none"}, {Search: "none", Tail: 1}, {Since: second(1e10)}} {
			if _, err := a.Events.List(gone, req); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%v ended with %v", req, err)
			}
		}
	})
}

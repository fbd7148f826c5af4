package web

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const largestPage = 10_000

// filter is what a viewer has narrowed the board to.
type filter struct {
	scope, search, stage string
	// A story's latest event must be at most within old, and at least idle old. Zero sets no bound.
	within, idle time.Duration
}

// fleetView is what needs attention in the whole cluster, and the board and event stream of a filter.
type fleetView struct {
	*api
	filter filter
	cards  int

	logs   logWatch
	stream stream
	// onPage holds the printed names of the stories that the page shows.
	onPage map[string]bool
}

func (a *api) fleetView(query url.Values) (view, error) {
	within, withinErr := parseAge(query, "within")
	idle, idleErr := parseAge(query, "idle")
	f := filter{
		scope: query.Get("scope"), search: query.Get("search"), stage: query.Get("stage"), within: within, idle: idle,
	}
	cards, _ := strconv.Atoi(query.Get("cards")) // what is not a number gives minCards
	return &fleetView{
		api: a, filter: f, cards: min(max(cards, minCards), maxCards),
		stream: stream{client: a.events, scope: f.scope, search: f.search},
	}, cmp.Or(withinErr, idleErr)
}

func parseAge(query url.Values, name string) (time.Duration, error) {
	age, err := time.ParseDuration(cmp.Or(query.Get(name), "0"))
	if err != nil || age < 0 {
		return 0, fault.Invalid(name, "is %.80q; give a length of time, such as 2h", query.Get(name))
	}
	return age, nil
}

func (v *fleetView) refresh(ctx context.Context, sleds []*pb.Sled) (panels, error) {
	p, now := panels{}, time.Now()
	if v.logs.changed(sleds, now) || v.stream.behind {
		var since time.Time
		if v.filter.within > 0 {
			since = now.Add(-v.filter.within)
		}
		if err := v.stream.read(ctx, since); err != nil {
			return nil, err
		}
		p["events"], p["coverage"] = messages(v.stream.latest), message{v.stream.coverage}
		if err := v.readStories(ctx, p, now, since); err != nil {
			return nil, err
		}
	}
	if err := v.readClaims(ctx, p); err != nil {
		return nil, err
	}
	waiting, err := v.undeliveredMail(ctx, now, attentionItems)
	p["undelivered"] = waiting
	return p, err
}

// readStories adds the board, and the stories that need attention. Without a filter, one pass finds both.
func (v *fleetView) readStories(ctx context.Context, p panels, now, since time.Time) error {
	b, stuck := newBoard(v.cards), newStuckStories(now)
	unfiltered := v.filter == filter{}
	req := &pb.ListStoriesRequest{
		Scope: v.filter.scope, Search: v.filter.search, Stage: v.filter.stage, Idle: durationpb.New(v.filter.idle),
	}
	err := v.eachStory(ctx, req, func(story *pb.Event) {
		if !story.GetTime().AsTime().Before(since) {
			b.add(story)
		}
		if unfiltered {
			stuck.add(story)
		}
	})
	if err == nil && !unfiltered {
		err = v.eachStory(ctx, &pb.ListStoriesRequest{}, stuck.add)
	}
	board, blocked, idle := b.panel(), stuck.blocked.panel(), stuck.idle.panel()
	p["board"], p["blocked"], p["idle"] = board, blocked, idle
	v.onPage = map[string]bool{}
	for _, c := range append([]columnPanel{blocked, idle}, board.Columns...) {
		for _, card := range c.Cards {
			v.onPage[printedName(card.Message.(*pb.Event))] = true
		}
	}
	return err
}

// readClaims adds the claims that need attention, and who holds the stories on the page.
func (v *fleetView) readClaims(ctx context.Context, p panels) error {
	claims, err := v.claims(ctx, &pb.ListClaimsRequest{})
	holders := [][2]string{}
	var ended []*pb.Claim
	for _, c := range claims {
		if c.GetState() != pb.ClaimState_CLAIM_STATE_HELD {
			ended = append(ended, c)
		} else if name := printedName(c); v.onPage[name] {
			holders = append(holders, [2]string{name, cmp.Or(c.GetAgent(), c.GetSession())})
		}
	}
	p["holders"], p["ended_claims"] = holders, firstOf(ended, attentionItems)
	return err
}

func (a *api) eachStory(ctx context.Context, req *pb.ListStoriesRequest, visit func(*pb.Event)) error {
	req.PageSize = largestPage
	for {
		page, err := a.events.ListStories(ctx, req)
		for _, story := range page.GetStories() {
			visit(story)
		}
		req.PageToken = page.GetNextPageToken()
		if req.GetPageToken() == "" {
			return err
		}
	}
}

// logWatch tells a view when to read events and stories again.
type logWatch struct{ last string }

// changed reports whether a sled or its log has changed since the last call. It is also true once a
// minute, because stories grow old with no event.
func (w *logWatch) changed(sleds []*pb.Sled, now time.Time) bool {
	var state strings.Builder
	fmt.Fprintln(&state, now.Unix()/60)
	for _, s := range sleds {
		fmt.Fprintln(&state, s.GetName(), s.GetState(), s.GetEvents(), s.GetAhead() > 0)
	}
	changed := state.String() != w.last
	w.last = state.String()
	return changed
}

package replicate

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// These methods say what the other members have, for a caller that is about to remove data.

// Reaches reports whether a name belongs to another member that is up.
func (r *Replicator) Reaches(name string) bool {
	l := r.linkNamed(name)
	return l != nil && l.isUp()
}

// Copies returns marks that cover the events which some other active member last said that it holds.
func (r *Replicator) Copies() crdt.Marks {
	furthest := map[sledRun]uint64{}
	note := func(sled string, tip crdt.Pos) {
		furthest[sledRun{sled, tip.Run}] = max(furthest[sledRun{sled, tip.Run}], tip.Seq)
	}
	for _, l := range r.allLinks() {
		l.mu.Lock()
		logs, acked := l.report.logs, l.acked
		l.mu.Unlock()
		note(r.Store.Name(), acked)
		for sled, h := range logs {
			for _, tip := range h.tips {
				note(sled, tip)
			}
		}
	}
	marks := crdt.Marks{}
	for at, seq := range furthest {
		if seq > 0 {
			marks[at.sled] = append(marks[at.sled], crdt.Pos{Run: at.run, Seq: seq})
		}
	}
	return marks
}

// ClockAhead is how far this node's clock is ahead of the clocks of all the members that are up.
func (r *Replicator) ClockAhead() time.Duration {
	var leads []time.Duration
	for _, l := range r.allLinks() {
		if status := l.connectionStatus(); status.Up {
			leads = append(leads, -status.Skew)
		}
	}
	if leads == nil {
		return 0
	}
	return max(slices.Min(leads), 0)
}

// PullLatest merges the copies of some entities that the hubs and some other members have. It names
// those that have answered.
func (r *Replicator) PullLatest(ctx context.Context, keys []entity.Key, others []string) (answered []string) {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = string(key)
	}
	var mu sync.Mutex
	r.eachLink(func(l *link) {
		m := l.peer()
		if m.OutboundOnly() && !slices.Contains(others, m.Name) || l.cutOff() || l.pullKeys(ctx, names) != nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		answered = append(answered, m.Name)
	})
	return answered
}

// UsedWithin asks the members that are up for the entities that they have lately used without a change.
// It also names those that have not answered. The first release keeps no such record.
func (r *Replicator) UsedWithin(ctx context.Context, d time.Duration) (used map[entity.Key]bool, silent []string) {
	used = map[entity.Key]bool{}
	var mu sync.Mutex
	r.eachLink(func(l *link) {
		if !l.isUp() {
			return
		}
		ask := &wire.ExchangeRequest_UsedWithinNanos{UsedWithinNanos: d.Nanoseconds()}
		resp, err := l.call(ctx, dataTimeout, &wire.ExchangeRequest{Call: ask})
		mu.Lock()
		defer mu.Unlock()
		if err != nil && fault.From(err).Code != codes.Unimplemented {
			silent = append(silent, l.peer().Name)
		}
		for _, key := range resp.GetUsedKeys() {
			used[entity.Key(key)] = true
		}
	})
	return used, silent
}

// Unerased names the members that are not known to have erased the text of the redactions with a digest.
func (r *Replicator) Unerased(digest uint64) (up, others []string) {
	for _, l := range r.allLinks() {
		switch status := l.withHearsay(l.connectionStatus()); {
		case status.Erased == digest:
		case status.Up:
			up = append(up, l.peer().Name)
		default:
			others = append(others, l.peer().Name)
		}
	}
	return up, others
}

// shareRedactions exchanges rosters with the member if its call asks for data, and the two know
// different redactions. So one that has just returned hears of them before it answers, or is answered.
func (l *link) shareRedactions(ctx context.Context, req *wire.ExchangeRequest) error {
	asksForData := req.GetFetch() != nil || len(req.GetGet().GetKeys()) > 0 || req.GetHandOver() != nil ||
		req.GetAppend() != nil || req.GetSnapshot() != nil || req.GetGetRemains() != nil
	if !asksForData || req.GetRedactionsDigest() == l.r.Roster.View().RedactionsDigest() {
		return nil
	}
	if _, err := l.hello(ctx); errors.Is(err, errNoAnswer) { // a roster that is refused stops no other data
		return l.r.unreachable(err)
	}
	return nil
}

// OutOfTouch reports whether this node may have missed anything at all: it has other members, and
// has heard from none since it started or its machine last slept. If there are other hubs, only they count.
func (r *Replicator) OutOfTouch() bool {
	links := r.hubs()
	if len(links) == 0 {
		links = r.allLinks()
	}
	return len(links) > 0 && !slices.ContainsFunc(links, func(l *link) bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		// Unlike the wall clock, the monotonic one stands still while the machine sleeps.
		slept := time.Since(l.lastHello.Round(0)) - time.Since(l.lastHello)
		return !l.lastHello.IsZero() && slept < time.Minute
	})
}

// AskForPass has a hub plan a pass, or make one.
func (r *Replicator) AskForPass(ctx context.Context, ask *wire.Pass) (*pb.Removal, error) {
	hubs := r.hubs()
	i := slices.IndexFunc(hubs, func(l *link) bool { return l.is(up) })
	if i < 0 {
		return nil, fault.New(codes.Unavailable,
			"sled %q reaches no hub, and only a hub knows what is due", r.Store.Name())
	}
	resp, err := hubs[i].call(ctx, dataTimeout, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Pass{Pass: ask}})
	if err != nil {
		return nil, err
	}
	removal := &pb.Removal{}
	return removal, proto.Unmarshal(resp.GetRemoval(), removal)
}

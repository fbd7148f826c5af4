package replicate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// A hello lists each log's floor beside its heads, and a repair takes the higher floor. If this replica
// never had the events below it, nobody may be able to send them. It then takes what remains of them
// instead, and goes on as if it had had them.

// pullFloors raises this replica's floors to those that the member has reported.
func (l *link) pullFloors(ctx context.Context, reported []*wire.Heads) error {
	behind := func(h *wire.Heads) bool {
		return slices.ContainsFunc(h.GetFloor(), func(tip *wire.Tip) bool {
			return !l.r.Store.Expired(h.GetSled(), wire.FromTip(tip))
		})
	}
	if !slices.ContainsFunc(reported, behind) {
		return nil
	}
	unlock, err := l.r.lockPull(ctx, forgotten.Key)
	if err != nil {
		return err
	}
	defer unlock()
	held, skipped, err := l.findSkipped(ctx, reported)
	if err != nil {
		return err
	}
	// This comes first, because on a full disk it makes the room for the rest.
	if err := l.r.Store.Expire(held, nil); err != nil || len(skipped) == 0 {
		return err
	}
	mail, err := l.pullRemains(ctx, nil, l.r.Store.KeepStories)
	for sled, runs := range skipped {
		if err == nil {
			err = l.r.Store.Skip(sled, runs, mail)
		}
	}
	return l.r.countRefused(err)
}

// findSkipped returns how much this replica holds below the reported floors, and the runs there that it lacks.
// That takes a call for each run, and a new member lacks one for every runner that the cluster has had.
// So it asks about many logs at once.
func (l *link) findSkipped(
	ctx context.Context, reported []*wire.Heads,
) (held crdt.Marks, skipped map[string][]crdt.Run, err error) {
	held, skipped = crdt.Marks{}, map[string][]crdt.Run{}
	var mu sync.Mutex
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(32)
	for _, h := range reported {
		workers.Go(func() error {
			for _, tip := range wire.FromTips(h.GetFloor()) {
				sled := h.GetSled()
				gaps, base, err := l.findGaps(ctx, &wire.Log{Sled: sled}, tip)
				if err != nil {
					return err
				}
				mu.Lock()
				held[sled] = append(held[sled], base)
				for _, gap := range gaps {
					skipped[sled] = append(skipped[sled], gap.Run)
				}
				mu.Unlock()
			}
			return nil
		})
	}
	return held, skipped, workers.Wait()
}

// pullRemains passes each page of the member's remains to take, and returns the mail that take finds.
func (l *link) pullRemains(
	ctx context.Context, from []byte, take func(*wire.Remains) ([]crdt.Event, error),
) (mail []crdt.Event, err error) {
	for {
		if err := l.r.Store.Full(); err != nil {
			return nil, err
		}
		ask := &wire.ExchangeRequest_GetRemains{GetRemains: &wire.GetRemains{From: from}}
		resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: ask})
		if err != nil {
			return nil, err
		}
		more, err := take(resp.GetRemains())
		mail, from = append(mail, more...), resp.GetRemains().GetNext()
		if err != nil || len(from) == 0 {
			return mail, err
		}
	}
}

// DropToldMail deletes the expired mail that a hub no longer keeps. A spoke cannot see for itself that
// a message was told, since it lacks most sessions.
func (r *Replicator) DropToldMail(ctx context.Context) error {
	hubs := r.hubs()
	i := slices.IndexFunc(hubs, func(l *link) bool { return l.is(up) })
	if sleds, err := r.Store.SledsWithExpiredMail(); err != nil || len(sleds) == 0 || i < 0 {
		return err
	}
	hub, waiting := hubs[i], map[string]bool{}
	logs := hub.reportedLogs() // its floors can only be higher by the time that it answers
	_, err := hub.pullRemains(ctx, store.RemainsOfMail, func(page *wire.Remains) ([]crdt.Event, error) {
		for _, seg := range page.GetEvents() {
			waiting[fmt.Sprint(seg.GetLog().GetSled(), crdt.Pos{Run: seg.GetRun(), Seq: seg.GetFirst()})] = true
		}
		return nil, nil
	})
	if err != nil {
		return err
	}
	return r.Store.DropMail(ctx, func(e *crdt.Event) (told bool) {
		r.Store.View(func(ours map[string]*crdt.Log) { told = ours[e.Sled].Covers(logs[e.Sled].floor, e.Pos) })
		return told && !waiting[fmt.Sprint(e.Sled, e.Pos)]
	})
}

// takeStoryFloors raises the floors of the stories' state to those that a member has reported, if this
// replica holds all that the member did. Otherwise it could drop a story whose latest event it lacks.
func (r *Replicator) takeStoryFloors(reported []*wire.Heads) error {
	ours, theirs := r.Store.StoryFloors(), crdt.Marks{}
	for _, h := range reported {
		sled := h.GetSled()
		lacks := func(tip *wire.Tip) bool { return !r.Store.Holds(sled, wire.FromTip(tip)) }
		if slices.ContainsFunc(h.GetTips(), lacks) {
			return nil
		}
		if floor := wire.FromTips(h.GetStoryFloor()); floor != nil && !slices.Equal(floor, ours[sled]) {
			theirs[sled] = floor
		}
	}
	if len(theirs) == 0 {
		return nil
	}
	return r.Store.Expire(nil, theirs)
}

// pullLogs fetches what the member has reported of the logs, and this replica lacks.
func (l *link) pullLogs(ctx context.Context, reported []*wire.Heads, missing []wanted) error {
	err := l.pullFloors(ctx, reported)
	for _, w := range missing {
		err = errors.Join(err, l.pullSled(ctx, w.sled, w.tip))
	}
	return errors.Join(err, l.r.takeStoryFloors(reported))
}

package replicate

import (
	"context"
	"errors"
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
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
	held, skipped := crdt.Marks{}, map[string][]crdt.Run{}
	for _, h := range reported {
		for _, tip := range wire.FromTips(h.GetFloor()) {
			sled := h.GetSled()
			gaps, base, err := l.findGaps(ctx, &wire.Log{Sled: sled}, tip)
			if err != nil {
				return err
			}
			held[sled] = append(held[sled], base)
			for _, gap := range gaps {
				skipped[sled] = append(skipped[sled], gap.Run)
			}
		}
	}
	// This comes first, because on a full disk it makes the room for the rest.
	if err := l.r.Store.Expire(held, nil); err != nil || len(skipped) == 0 {
		return err
	}
	mail, err := l.pullRemains(ctx)
	for sled, runs := range skipped {
		if err == nil {
			err = l.r.Store.Skip(sled, runs, mail)
		}
	}
	return l.r.countRefused(err)
}

// pullRemains takes in the stories' state that the member has from expired events, and returns the mail among them.
func (l *link) pullRemains(ctx context.Context) (mail []crdt.Event, err error) {
	ask := &wire.GetRemains{}
	for {
		if err := l.r.Store.Full(); err != nil {
			return nil, err
		}
		resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_GetRemains{GetRemains: ask}})
		if err != nil {
			return nil, err
		}
		more, err := l.r.Store.KeepStories(resp.GetRemains())
		mail = append(mail, more...)
		ask = &wire.GetRemains{From: resp.GetRemains().GetNext()}
		if err != nil || len(ask.GetFrom()) == 0 {
			return mail, err
		}
	}
}

// takeStoryFloors raises the floors of the stories' state to those that a member has reported, if this
// replica holds all that the member did. Otherwise it could drop a story whose latest event it lacks.
func (r *Replicator) takeStoryFloors(reported []*wire.Heads) error {
	ours, theirs := r.Store.StoryFloors(), crdt.Marks{}
	for _, h := range reported {
		sled := h.GetSled()
		if slices.ContainsFunc(h.GetTips(), func(tip *wire.Tip) bool { return !r.Store.Holds(sled, wire.FromTip(tip)) }) {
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

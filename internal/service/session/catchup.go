package session

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// A node that is catching up holds only the oldest part of the history. A session that started at
// the end of that part would take old stages for current ones, and the rest of the history for news.
// So it starts where the other members' logs end, and one of them makes its snapshot.

// lacksHistory reports whether this node is catching up, and has yet to load some of the events.
func (s *Service) lacksHistory() bool {
	p := s.peers.CatchingUp()
	return p.GetEvents() < p.GetTotalEvents()
}

// heads returns the marks of a session that starts with the next event.
func (s *Service) heads() crdt.Marks {
	if s.lacksHistory() {
		return s.peers.Heads()
	}
	return s.store.Heads()
}

// snapshot makes the block of r. A node that lacks history asks another member. It uses the part that
// it holds only if no member can help, and not if one is merely slow.
func (s *Service) snapshot(ctx context.Context, r *reading, opts assemble.Options) (assemble.Block, error) {
	if !r.forPeer && s.lacksHistory() {
		block, err := s.borrowSnapshot(ctx, r)
		if errors.Is(err, context.DeadlineExceeded) {
			return block, feed.StillCatchingUp(s.self())
		}
		if err == nil {
			return block, nil
		}
	}
	return s.events.Snapshot(ctx, r.filter.Scope, opts)
}

func (s *Service) borrowSnapshot(ctx context.Context, r *reading) (assemble.Block, error) {
	if deadline, ok := ctx.Deadline(); ok { // leave time to say why there is no answer
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*2/3)
		defer cancel()
	}
	ask := &wire.Snapshot{
		Scope: r.filter.Scope.String(), Marks: r.from.Encode(),
		MaxBytes: uint32(r.maxBytes), MaxEvents: uint32(r.maxEvents),
	}
	if grant.LimitOf(ctx) == nil { // the member would not apply a limit to mail, which then waits for the next call
		ask.Session = r.filter.MailTo
	}
	theirs, err := s.peers.Snapshot(ctx, ask)
	if err != nil {
		return assemble.Block{}, err
	}
	block := assemble.Block{Text: theirs.GetText(), Lines: theirs.GetLines(), Omitted: theirs.GetOmitted()}
	for _, packed := range theirs.GetEvents() {
		e, err := store.UnpackEvent(packed)
		if err != nil {
			return block, err
		}
		if e.Mail != nil {
			block.Consumed++
		}
		block.Events = append(block.Events, e)
	}
	block.Read, err = crdt.DecodeMarks(theirs.GetRead())
	return block, err
}

// LendSnapshot makes a snapshot for a member that is catching up. It changes no session.
func (s *Service) LendSnapshot(ctx context.Context, ask *wire.Snapshot) (*wire.Block, error) {
	sc, scopeErr := feed.ParseScope("scope", ask.GetScope())
	from, marksErr := crdt.DecodeMarks(ask.GetMarks())
	sc, err := s.events.PreferOwnNames(sc)
	if err := cmp.Or(scopeErr, marksErr, err); err != nil {
		return nil, err
	}
	r := &reading{forPeer: true, readPlan: readPlan{
		filter: filter{Filter: feed.Filter{Scope: sc, MailTo: ask.GetSession()}},
		start:  pb.Start_START_SNAPSHOT, from: from,
		maxBytes: int(min(ask.GetMaxBytes(), maxBytes)), maxEvents: int(ask.GetMaxEvents()),
	}}
	if err := s.read(ctx, r, unlimited); err != nil {
		return nil, err
	}
	out := &wire.Block{Text: r.block.Text, Lines: r.block.Lines, Omitted: r.block.Omitted, Read: r.block.Read.Encode()}
	for i := range r.block.Events {
		out.Events = append(out.Events, store.PackEvent(&r.block.Events[i]))
	}
	return out, nil
}

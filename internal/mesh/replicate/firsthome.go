package replicate

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// The first home gives out each session that it holds no home for. Its successor must therefore hold
// every session that it has given out, and the two must never give at once. So the first home makes the
// move itself: it stops giving, has its successor copy all that it holds, and only then changes the
// roster. Until that one write nothing has changed, whatever fails.

// MoveFirstHome makes a member the first home, and names the former one. If that is down, it
// fails unless force is set.
func (r *Replicator) MoveFirstHome(ctx context.Context, to string, force bool) (former string, err error) {
	r.Refresh(ctx)
	v := r.Roster.View()
	former = v.FirstHome()
	if err := v.CheckFirstHome(to); err != nil || former == to {
		return former, err
	}
	if l := r.linkNamed(to); l != nil && !l.isUp() {
		return former, fault.New(codes.Unavailable, "sled %q is down, so it cannot become the first home", to)
	}
	l := r.linkNamed(former)
	isDown := l != nil && !l.isUp()
	if isDown && !force {
		return former, fault.New(codes.Unavailable,
			"the first home, %q, is down, and may hold sessions that %q lacks: "+
				"start it and try again, or use --force and risk repeating their events", former, to)
	}
	if err := r.UseFeature(ctx, feature.FirstHome); err != nil {
		return former, err
	}
	switch {
	case isDown:
		return former, r.Roster.MoveFirstHome(former, to)
	case l == nil:
		return former, r.giveFirstHome(ctx, to)
	}
	call := &wire.ExchangeRequest_MoveFirstHome{MoveFirstHome: to}
	_, err = l.call(ctx, 3*settleTimeout, &wire.ExchangeRequest{Call: call})
	if errors.Is(err, errNoAnswer) {
		err = fault.New(codes.Unavailable,
			"the first home, %q, did not answer (%v): see in `sledctl sleds` whether it has moved", former, err)
	}
	return former, err
}

// giveFirstHome is the first home's side of MoveFirstHome.
func (r *Replicator) giveFirstHome(ctx context.Context, to string) error {
	if err := r.Roster.View().CheckFirstHome(to); err != nil {
		return err
	}
	l := r.linkNamed(to)
	if l == nil {
		return nil // it is this node
	}
	notReady := func(err error) error {
		return fault.New(codes.Unavailable, "the first home stays %q, since %q has not yet copied all that it holds "+
			"(%v): try again", r.Store.Name(), to, err)
	}
	// Most of the copying is done first, so that new sessions wait only for the rest.
	if err := l.askToCatchUp(ctx); err != nil {
		return notReady(err)
	}
	pause, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	resume, err := r.handlers.PauseFirstHome(pause)
	if err != nil {
		return notReady(err)
	}
	defer resume()
	if err := l.askToCatchUp(pause); err != nil {
		return notReady(err)
	}
	return r.Roster.MoveFirstHome(r.Store.Name(), to)
}

// ExchangeRosters brings this node's roster and a member's up to date with each other.
func (r *Replicator) ExchangeRosters(ctx context.Context, name string) error {
	l := r.linkNamed(name)
	if l == nil {
		return nil
	}
	return l.greet(ctx)
}

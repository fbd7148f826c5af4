package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// An ephemeral member leaves in three steps. A hub, its heir, copies all that it holds. It makes the
// heir the home of its sessions. The heir copies that too, passes it on, and only then retires it.
//
// Retiring it alone would also leave its sessions to the first home. But it could be giving one of
// them to a third member at that moment, and the session would then have two homes.

var errRetiredEarly = errors.New("it was retired before it had handed everything over")

// Leave hands over all that this node holds, and has it retired. It names the member that took it all,
// and goes on trying until ctx ends. The node must have stopped answering calls.
func (r *Replicator) Leave(ctx context.Context) (heir string, err error) {
	r.leaving.Store(true)
	var retry backoff
	var warning sync.Once
	began := time.Now()
	copied := false // A hub has had everything, so a retirement may be the answer to an earlier try.
	for {
		tryErr := errors.New("it reaches no lasting member that can be dialled and has room on its disk")
		if l := r.heir(); l != nil {
			heir = l.peer().Name
			tryErr = l.bequeath(ctx)
			copied = copied || tryErr == nil
			if tryErr == nil {
				leave := &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Leave{Leave: true}}
				_, tryErr = l.call(ctx, 4*settleTimeout, leave)
			}
			if tryErr == nil {
				return heir, nil
			}
			tryErr = fmt.Errorf("%q has not taken everything over: %w", heir, tryErr)
		}
		if time.Since(began) > time.Second { // Even a retirement that has worked can end the connection.
			warning.Do(func() { r.Logger.Warn("cannot hand over yet, and keeps trying", "cause", tryErr) })
		}
		if err == nil || ctx.Err() == nil { // keep the last cause that is more than the end of the time
			err = tryErr
		}
		switch retired := !r.Roster.View().Self.Active(); {
		case retired && copied:
			return heir, nil
		case retired:
			return "", errRetiredEarly
		case r.Store.Err() != nil || !sleep(ctx, retry.next(), nil):
			return "", err
		}
	}
}

// heir returns the link to a hub that can take over from this node, if possible the first home. It may be nil.
func (r *Replicator) heir() (found *link) {
	for _, l := range r.hubs() {
		if m := l.peer(); !m.Ephemeral && l.takesData() && (found == nil || m.Name == r.Roster.View().FirstHome()) {
			found = l
		}
	}
	return found
}

// bequeath has the member copy all that this node holds, and makes it the home of all that this node serves.
func (l *link) bequeath(ctx context.Context) error {
	if err := l.askToCatchUp(ctx); err != nil {
		return err
	}
	served, err := l.r.homedAt(l.r.Store.Name())
	var workers errgroup.Group
	workers.SetLimit(mergeWorkers) // so that they share syncs
	for _, key := range served {
		workers.Go(func() error { return l.r.giveBack(key, l.peer().Name) })
	}
	if err := cmp.Or(workers.Wait(), err); err != nil || len(served) == 0 {
		return err
	}
	return l.askToCatchUp(ctx)
}

// serveLeave is the heir's side of Leave.
func (l *link) serveLeave(ctx context.Context) error {
	r, leaver := l.r, l.peer()
	if !leaver.Ephemeral {
		return fault.New(codes.FailedPrecondition, "sled %q is not ephemeral, so it cannot retire itself", leaver.Name)
	}
	// A hub that heard of the retirement first would leave the member's sessions to the first home.
	var firstHomeErr error
	var wg sync.WaitGroup
	for _, hub := range r.hubs() {
		if m := hub.peer(); hub != l && !m.Ephemeral && hub.takesData() {
			wg.Go(func() {
				if err := hub.askToCatchUp(ctx); m.Name == r.Roster.View().FirstHome() {
					firstHomeErr = err
				}
			})
		}
	}
	wg.Wait()
	if firstHomeErr != nil {
		return fault.New(codes.Unavailable, "the first home has not yet copied its sessions (%v)", firstHomeErr)
	}
	return r.Retire(context.WithoutCancel(ctx), leaver.Name) // which closes the member's connection
}

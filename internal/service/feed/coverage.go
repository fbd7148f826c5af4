package feed

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// gaps is all that this node knows, at one moment, of the news that it may lack.
type gaps struct {
	roster      *roster.View
	down, ahead []string // sorted, and never changed
	catchingUp  bool
	isAway      func(sled string) bool
	// away is set only in noted gaps, since it takes a look at every member. It holds until peersChanged is closed.
	away         []string
	peersChanged <-chan struct{}
}

// Coverage names the sleds in sc whose news an answer may lack. backlog may be nil.
func (f *Feed) Coverage(sc scope.Scope, backlog *Backlog) *pb.Coverage {
	return f.gaps().coverage(sc, backlog)
}

func (f *Feed) gaps() gaps {
	g := gaps{roster: f.roster.View(), down: f.peers.Down(), ahead: f.peers.Ahead(), isAway: f.peers.IsAway}
	g.catchingUp = f.peers.CatchingUp() != nil
	if !g.roster.Self.Active() { // a retired node hears from nobody
		for _, m := range g.roster.Members {
			if m.Active() {
				g.down = append(g.down, m.Name)
			}
		}
	}
	slices.Sort(g.down)
	slices.Sort(g.ahead)
	return g
}

// noteGaps returns the gaps, and wakes the watchers if they differ from those that were noted last.
// Watchers report only noted gaps. So none of them can be left with a gap that has closed unseen.
func (f *Feed) noteGaps() gaps {
	f.notedMu.Lock()
	defer f.notedMu.Unlock()
	peersChanged := f.peers.Changed()
	g := f.gaps()
	away := f.noted.away
	if g.roster != f.noted.roster || peersChanged != f.noted.peersChanged {
		away = nil
		for _, m := range g.roster.Members {
			if m.OutboundOnly() && g.isAway(m.Name) {
				away = append(away, m.Name)
			}
		}
	}
	g.away, g.peersChanged = away, peersChanged
	g.isAway = func(sled string) bool { return slices.Contains(away, sled) }
	if g.roster != f.noted.roster || !slices.Equal(g.away, f.noted.away) || g.catchingUp != f.noted.catchingUp ||
		!slices.Equal(g.down, f.noted.down) || !slices.Equal(g.ahead, f.noted.ahead) {
		f.gapsChanged.Fire()
	}
	f.noted = g
	return g
}

func (g gaps) coverage(sc scope.Scope, backlog *Backlog) *pb.Coverage {
	var heldBack []string
	if backlog != nil {
		heldBack = backlog.heldBack
	}
	unknown := slices.DeleteFunc(sc.Sleds(), func(sled string) bool {
		_, known := g.roster.Named(sled)
		return known || g.roster.Gone(sled)
	})
	// A sled outside the scope is held back only for its mail, to which no scope applies.
	ahead := slices.Compact(slices.Sorted(slices.Values(append(inScope(sc, g.ahead), heldBack...))))
	// Some laptop is always away, so only a reader that asks for one by name is told.
	away := slices.DeleteFunc(sc.Sleds(), func(sled string) bool { return !g.isAway(sled) })
	return &pb.Coverage{
		Down: inScope(sc, g.down), Ahead: ahead, Unknown: unknown, Away: away, CatchingUp: g.catchingUp,
	}
}

// inScope returns the sleds of a list that are in sc, sorted and without repeats.
func inScope(sc scope.Scope, list []string) []string {
	sleds := slices.DeleteFunc(slices.Clone(list), func(sled string) bool { return !sc.HasSled(sled) })
	slices.Sort(sleds)
	return slices.Compact(sleds)
}

// historyWait is how long a call waits for this node to catch up.
const historyWait = 5 * time.Second

// AwaitHistory is for calls that must not act on part of the history. It waits a while for
// this node to catch up, and then fails with UNAVAILABLE.
func (f *Feed) AwaitHistory(ctx context.Context) error {
	if f.peers.CatchingUp() == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, historyWait)
	defer cancel()
	for changed := f.peers.Changed(); f.peers.CatchingUp() != nil; changed = f.peers.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			return StillCatchingUp(f.logs.Name())
		}
	}
	return nil
}

// StillCatchingUp is the error of a call that needs history which a sled has yet to load.
func StillCatchingUp(sled string) error {
	message := fmt.Sprintf("sled %q is still catching up with the cluster's history, and does not know every "+
		"story's stage yet: try again soon, or ask another member", sled)
	return &fault.Error{Code: codes.Unavailable, Reason: fault.CatchingUp, Message: message}
}

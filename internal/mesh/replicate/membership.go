package replicate

import (
	"context"
	"crypto/ed25519"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// settleTimeout is how long a join, a retirement or a stop waits for members to catch up. After
// that, repair finishes the work in the background, and a retirement must be asked for again.
const settleTimeout = 3 * time.Second

// Join has this node adopted, with all that it holds. If it is a member already, Join only
// exchanges rosters. That brings back a member whose known peers have all been retired.
func (r *Replicator) Join(ctx context.Context, t roster.Token) error {
	if r.Roster.View().Self.Key.Equal(t.Key) {
		return r.Roster.View().CheckActive()
	}
	req, err := r.Roster.Application(t)
	if err != nil {
		return err
	}
	var deleted []entity.Key
	if t.Cluster != r.Roster.View().Cluster {
		deleted, err = r.checkEntitiesWithInviter(ctx, t, req)
		if err != nil {
			return err
		}
	}
	resp, err := r.Transport.Adopt(ctx, t, req)
	if err != nil {
		return err
	}
	for _, key := range deleted {
		if err := r.forgetDeletion(ctx, key); err != nil {
			return err
		}
	}
	if err := r.Roster.Enter(resp); err != nil {
		return err
	}
	r.followRoster()
	r.beginCatchUp()

	// Until the first home has this node's sessions, it would take them for new ones.
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	first := r.linkNamed(r.Roster.View().FirstHome())
	r.eachLink(func(l *link) {
		source := l.peer().Key.Equal(t.Key)
		if r.spoke {
			source = !l.is(down) // its inviter need not be one of its hubs
		}
		if source || l == first && !r.spoke {
			r.leaveToRepair(l, l.askToCatchUp(ctx))
		}
		if source {
			r.leaveToRepair(l, l.catchUp(ctx))
		}
	})
	if r.spoke && first != nil && first.is(down) {
		r.leaveToRepair(first, first.settleThroughHub(ctx))
	}
	return nil
}

// askToCatchUp returns nil once the member holds all that this node holds now.
func (l *link) askToCatchUp(ctx context.Context) error {
	_, err := l.call(ctx, settleTimeout, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_CatchUp{CatchUp: true}})
	return err
}

// leaveToRepair logs the failure of a step that repair will make up for.
func (r *Replicator) leaveToRepair(l *link, err error) {
	if err != nil {
		r.Logger.Debug("left to repair", "sled", l.peer().Name, "error", err)
	}
}

// Adopt answers a Join by the node that has proved to hold key.
func (r *Replicator) Adopt(
	ctx context.Context, key ed25519.PublicKey, req *wire.AdoptRequest,
) (*wire.AdoptResponse, error) {
	// Check the invite first: this node dials no address for a stranger.
	if err := r.Roster.CheckApplication(key, req); err != nil {
		return nil, err
	}
	if len(req.GetTrial()) > 0 {
		return &wire.AdoptResponse{}, r.checkTrial(req)
	}
	v, replacing := r.Roster.View(), ""
	if holder, ok := v.Named(req.GetName()); ok && holder.Active() && !holder.Key.Equal(key) {
		if holder.OutboundOnly() || r.reach(ctx, holder.PeerAddress, holder.Key) == nil {
			return nil, roster.NameTaken(holder)
		}
		replacing = holder.ID
	}
	if address := req.GetAddress().GetPeer(); address != "" {
		if err := r.reach(ctx, address, key); err != nil {
			return nil, fault.New(codes.FailedPrecondition, "%q cannot reach this node at %s (%v): "+
				"start it with --outbound-only if it is behind NAT or a firewall, "+
				"or set --cluster-host and --advertise to an address that the other members can reach",
				v.Self.Name, address, err)
		}
	}
	resp, err := r.Roster.Adopt(key, req, replacing)
	if err != nil {
		return nil, err
	}
	// If each join went to every spoke at once, many joins would cost the square of their number.
	r.spreadRoster(ctx, func(l *link) bool { return l.peer().ID != resp.GetAdoption() && !l.crowded() })
	return resp, nil
}

// reach fails unless the node with key answers at an address.
func (r *Replicator) reach(ctx context.Context, address string, key ed25519.PublicKey) error {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	found, err := r.Transport.Identify(ctx, address)
	if err == nil && !found.Equal(key) {
		return errors.New("another node answers there")
	}
	return err
}

// SpreadRoster gives the roster to the members that are up, and names those that it did not reach.
func (r *Replicator) SpreadRoster(ctx context.Context) (unreached []string) {
	return r.spreadRoster(ctx, func(*link) bool { return true })
}

// spreadRoster is SpreadRoster for some of the members.
func (r *Replicator) spreadRoster(ctx context.Context, includes func(*link) bool) (unreached []string) {
	r.followRoster()
	var mu sync.Mutex
	r.eachLink(func(l *link) {
		err := errNoAnswer
		if includes(l) && l.mayAnswer() {
			err = l.greet(ctx)
			r.leaveToRepair(l, err)
		}
		if err != nil {
			mu.Lock()
			defer mu.Unlock()
			unreached = append(unreached, l.peer().Name)
		}
	})
	slices.Sort(unreached)
	return unreached
}

// Retire cuts a member off. If it is running, what only it holds is fetched first.
func (r *Replicator) Retire(ctx context.Context, name string) error {
	l := r.linkNamed(name)
	if l != nil && (l.mayAnswer() || l.greet(ctx) == nil) { // one failed call is enough to mark it as down
		settle, cancel := context.WithTimeout(ctx, settleTimeout)
		err := l.copyToHub(settle)
		cancel()
		if err != nil {
			if l.greet(ctx) == nil {
				return fault.New(codes.Unavailable,
					"sled %q is not retired, since %q has not yet copied all that it holds (%v): "+
						"try again, or stop it first to give the rest up", name, r.Store.Name(), err)
			}
		}
	}
	if err := r.recordRetirement(name); err != nil {
		return err
	}
	r.SpreadRoster(ctx)
	if l != nil && !l.is(down) {
		// This makes it call back, and so learn that it is retired.
		_, err := l.call(ctx, HomeTimeout, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_CatchUp{CatchUp: true}})
		r.leaveToRepair(l, err)
		r.Transport.Reset(l.peer())
	}
	return nil
}

// recordRetirement also takes a name that the roster lacks, if sessions or claims wait for it as their home.
func (r *Replicator) recordRetirement(name string) error {
	v := r.Roster.View()
	if _, listed := v.Named(name); !listed && !v.Gone(name) {
		waiting, err := r.homedAt(name)
		if err != nil {
			return err
		}
		if len(waiting) > 0 {
			return r.Roster.RetireUnlisted(name)
		}
	}
	return r.Roster.Retire(name)
}

// Drain has the members that are up fetch what they lack, before this node stops.
func (r *Replicator) Drain(ctx context.Context) {
	r.eachLink(func(l *link) {
		if l.is(up) && (l.kind != hubToSpoke || !l.crowded()) {
			r.leaveToRepair(l, l.askToCatchUp(ctx))
		}
	})
}

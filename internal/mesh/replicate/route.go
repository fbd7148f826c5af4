package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// Two members without a connection between them call each other through a hub that has one to
// both. If two spokes share no hub, the caller's hub passes the call to a hub of the callee.
// Calls between hubs are never passed on.

// ErrNotConnected is a Transport's error for a call to an outbound-only member that has no connection to this node.
var ErrNotConnected = errors.New("it is not connected")

var errNotConnected = noAnswer{ErrNotConnected}

// canPassOn reports whether a call means the same when it comes through a hub.
func canPassOn(req *wire.ExchangeRequest) bool {
	switch call := req.GetCall().(type) {
	case *wire.ExchangeRequest_HandOver, *wire.ExchangeRequest_Append, *wire.ExchangeRequest_Fetch,
		*wire.ExchangeRequest_Get, *wire.ExchangeRequest_MoveFirstHome, *wire.ExchangeRequest_UsedWithinNanos:
		return true
	case *wire.ExchangeRequest_Push:
		entities := call.Push.GetEntities()
		return len(entities) == 1 && entities[0].GetKey() == rosterKey
	}
	return false
}

// routes returns the hubs through which the member may be reached, the best first.
func (l *link) routes() []*link {
	if l.kind == hubToHub {
		return nil
	}
	id := l.peer().ID
	var connected, told, others []*link
	for _, hub := range l.r.hubs() {
		switch seen := hub.sightingOf(id); {
		case hub == l || hub.is(down):
		case seen.GetUp() && !seen.GetSecondHand():
			connected = append(connected, hub)
		case seen.GetUp():
			told = append(told, hub)
		default:
			others = append(others, hub)
		}
	}
	if len(connected) > 0 || !l.r.spoke {
		return connected
	}
	// A spoke hears late of who has connected, so it leaves the decision to a hub.
	rest := slices.Concat(told, others)
	return rest[:min(len(rest), max(len(told), 1))]
}

// cutOff reports whether there is no way to call the member.
func (l *link) cutOff() bool { return l.is(down) && len(l.routes()) == 0 }

// mayAnswer reports whether the member is not known to be down or away.
func (l *link) mayAnswer() bool { return !l.is(down) || l.isUp() }

// callThroughHub makes a call through the best route. It tries no other, since an append may have been logged.
func (l *link) callThroughHub(
	ctx context.Context, timeout time.Duration, req *wire.ExchangeRequest,
) (*wire.ExchangeResponse, error) {
	routes := l.routes()
	if len(routes) == 0 {
		return nil, errNotConnected
	}
	return routes[0].callDirect(ctx, timeout, addressed(req, l.peer().ID))
}

// addressed returns a call as it is sent to a hub that is to pass it on.
func addressed(req *wire.ExchangeRequest, to string) *wire.ExchangeRequest {
	return &wire.ExchangeRequest{Call: req.GetCall(), TimeoutNanos: req.GetTimeoutNanos(), From: req.GetFrom(), To: to}
}

// greet is hello for a member that may not be connected. With such a one it only exchanges rosters.
func (l *link) greet(ctx context.Context) error {
	if l.kind == hubToHub || !l.is(down) {
		_, err := l.hello(ctx)
		return err
	}
	hello := &wire.ExchangeRequest_Hello{Hello: &wire.Status{RosterHash: l.r.Roster.View().Hash}}
	resp, err := l.callThroughHub(ctx, settleTimeout, &wire.ExchangeRequest{Call: hello})
	if err != nil {
		return err
	}
	return l.exchangeRosters(ctx, resp.GetHello())
}

// dispatch answers a call that has come over l, whoever it is from and for.
func (l *link) dispatch(ctx context.Context, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	switch {
	case req.GetTo() == "" && req.GetFrom() == "":
		return l.serve(ctx, req)
	case !canPassOn(req) && req.GetHello() == nil,
		req.GetTo() != "" && l.r.spoke,
		req.GetFrom() != "" && l.kind == hubToSpoke:
		return nil, l.r.countRefused(fmt.Errorf("%w call: it cannot be passed on in this way", wire.ErrMalformed))
	case req.GetTo() != "":
		return l.passOn(ctx, req)
	}
	return l.servePassedOn(ctx, req)
}

// passOn makes a call for the member, and returns the callee's answer.
func (l *link) passOn(ctx context.Context, req *wire.ExchangeRequest) (resp *wire.ExchangeResponse, err error) {
	callee := l.linkByID(ctx, req.GetTo())
	passed := addressed(req, "")
	passed.From = cmp.Or(req.GetFrom(), l.peer().ID)
	switch {
	case callee == nil || callee.is(down) && l.kind == hubToHub: // so no call goes round in a circle
		err = errNotConnected
	case req.GetHandOver() != nil:
		resp, err = callee.callHome(ctx, passed)
	case callee.is(down):
		resp, err = callee.callThroughHub(ctx, dataTimeout, passed)
	default:
		resp, err = callee.callDirect(ctx, dataTimeout, passed)
	}
	if req.GetAppend() != nil {
		signal(l.hurry) // the member waits for the events before it answers its caller
	}
	return resp, l.r.unreachable(err)
}

// unreachable turns a callee's silence into an error that its caller can tell from a refusal.
func (r *Replicator) unreachable(err error) error {
	if !errors.Is(err, errNoAnswer) {
		return err
	}
	message := fmt.Sprintf("%q cannot reach it: %v", r.Store.Name(), err)
	return &fault.Error{Code: codes.Unavailable, Reason: fault.NotPassedOn, Message: message}
}

// servePassedOn answers a call that the member, a hub, has passed on.
func (l *link) servePassedOn(ctx context.Context, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	caller := l.linkByID(ctx, req.GetFrom())
	if caller == nil {
		return nil, l.r.unreachable(noAnswer{errors.New("the caller is not on its roster")})
	}
	if hello := req.GetHello(); hello != nil {
		v := l.r.Roster.View()
		ours := &wire.Status{RosterHash: v.Hash}
		if v.Hash != hello.GetRosterHash() {
			ours.Roster = v.Doc.Encode()
		}
		return &wire.ExchangeResponse{Hello: ours}, nil
	}
	resp, err := caller.serve(ctx, req)
	if req.GetAppend() != nil {
		signal(l.hurry)
	}
	return resp, err
}

// linkByID returns the link for an adoption that l's member has named, or nil if that is not active.
func (l *link) linkByID(ctx context.Context, id string) *link {
	if known := (*l.r.links.Load())[id]; known != nil {
		return known
	}
	_, err := l.hello(ctx) // the member has the later roster
	l.r.leaveToRepair(l, err)
	return l.r.followRoster()[id]
}

// linkToCallee is linkNamed for a call that should not fail only because a spoke's roster is late.
func (r *Replicator) linkToCallee(ctx context.Context, name string) *link {
	if l := r.linkNamed(name); l != nil || !r.spoke {
		return l
	}
	r.Refresh(ctx)
	return r.linkNamed(name)
}

// settleThroughHub has a hub and the member, to which it is connected, repair from each other.
// It returns nil once the hub holds all that the member holds now.
func (l *link) settleThroughHub(ctx context.Context) error {
	routes := l.routes()
	if len(routes) == 0 {
		return errors.New("no other hub is there to take it")
	}
	call := &wire.ExchangeRequest_SettleWith{SettleWith: l.peer().ID}
	_, err := routes[0].callDirect(ctx, settleTimeout, &wire.ExchangeRequest{Call: call})
	return err
}

// serveSettle is the hub's side of settleThroughHub.
func (l *link) serveSettle(ctx context.Context, id string) error {
	other := l.linkByID(ctx, id)
	switch {
	case other == nil || l.r.spoke || other.is(down) && l.kind == hubToHub:
		return l.r.unreachable(errNotConnected)
	case other.is(down):
		return l.r.unreachable(other.settleThroughHub(ctx))
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { l.r.leaveToRepair(other, other.askToCatchUp(ctx)) })
	return l.r.unreachable(other.catchUp(ctx))
}

// copyToHub returns nil once a hub other than the member holds all that the member holds now.
func (l *link) copyToHub(ctx context.Context) error {
	if l.r.spoke || l.is(down) { // a spoke would copy only its own sessions
		return l.settleThroughHub(ctx)
	}
	return l.catchUp(ctx)
}

package replicate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

const (
	// HomeTimeout is how long a session's home may be silent before a call goes on without it.
	// A home that is far away has longer: see homeWait.
	HomeTimeout = 250 * time.Millisecond
	// A distant home has roundTripsOfSilence, up to longestHomeWait. That lets TCP send a lost packet again twice.
	roundTripsOfSilence = 10
	longestHomeWait     = 4 * time.Second
	// pingInterval is how often a home that is slow to answer is asked for a sign of life.
	pingInterval = 50 * time.Millisecond
)

var errSilent = errors.New("no answer in time: it is frozen, overloaded or cut off")

// HandOver asks a member for a session. It fails at once if the member is known to be down, and
// after homeWait if the member is silent. A member that is merely slow counts as busy, and the
// session is then nil.
func (r *Replicator) HandOver(ctx context.Context, home string, ask *wire.HandOver) (*wire.Entity, wire.Kept, error) {
	l := r.linkToCallee(ctx, home)
	switch {
	case l != nil && !l.cutOff():
	case l != nil && l.peer().OutboundOnly():
		return nil, 0, errors.New("it is away")
	default:
		return nil, 0, errors.New("it is down")
	}
	resp, err := l.callHome(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_HandOver{HandOver: ask}})
	switch {
	case err != nil:
		return nil, 0, fmt.Errorf("it did not hand the session over (%w)", err)
	case len(resp.GetEntities()) == 1:
		return resp.GetEntities()[0], resp.GetKept(), nil
	case resp.GetKept() == wire.Kept_KEPT_BUSY:
		return nil, wire.Kept_KEPT_BUSY, nil
	}
	return nil, 0, errors.New("its answer holds no session")
}

// callHome asks for a hand-over by each way to the member in turn, until one answers. Asking twice does no harm.
func (l *link) callHome(ctx context.Context, req *wire.ExchangeRequest) (resp *wire.ExchangeResponse, err error) {
	err = errNotConnected
	if !l.is(down) {
		resp, err = l.callUntilSilent(ctx, req)
	}
	unanswered := func() bool { return errors.Is(err, errNoAnswer) && !timedOut(err) }
	if unanswered() {
		for _, hub := range l.routes() {
			if unanswered() {
				resp, err = hub.callUntilSilent(ctx, addressed(req, l.peer().ID))
			}
		}
	}
	if timedOut(err) {
		// It has answered pings all the while. The first release also says this of a locked session.
		return &wire.ExchangeResponse{Kept: wire.Kept_KEPT_BUSY}, nil
	}
	return resp, err
}

func timedOut(err error) bool { return err != nil && fault.From(err).Code == codes.DeadlineExceeded }

// callUntilSilent makes a call over the link's own connection, and gives up once the member has
// been silent for homeWait.
func (l *link) callUntilSilent(ctx context.Context, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	answers := l.answers.Load()
	defer time.AfterFunc(pingInterval, func() { l.r.spawn(func() { end(l.awaitSilence(ctx, answers)) }) }).Stop()
	resp, err := l.callDirect(ctx, l.helloTimeout(), req)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return resp, err
}

// awaitSilence returns when ctx ends, or when the member has answered no call at all for homeWait.
// answers is l.answers as it was pingInterval ago.
func (l *link) awaitSilence(ctx context.Context, answers uint64) error {
	for {
		if l.answers.Load() == answers {
			start, wait := time.Now(), l.homeWait()
			// A Get of no keys touches no lock and no disk, on any version. It outlasts ctx, to measure the round trip.
			ping := &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Get{Get: &wire.Get{}}}
			_, err := l.callDirect(l.r.ctx, wait-pingInterval, ping)
			if err == nil {
				l.noteRoundTrip(time.Since(start))
			}
			// If this node was held up itself, the answer may be waiting to be read.
			onTime := time.Since(start) < wait
			if errors.Is(err, context.DeadlineExceeded) && onTime && l.answers.Load() == answers {
				// Mark it as down now, so that the calls queued behind this one do not each wait as well.
				l.setHealth(down, "it did not answer in "+wait.Round(time.Millisecond).String())
				l.helloSoon()
			}
		}
		if l.is(down) {
			return noAnswer{errSilent}
		}
		answers = l.answers.Load()
		if !sleep(ctx, pingInterval, nil) {
			return ctx.Err()
		}
	}
}

// noteRoundTrip records how long a hello or a ping took.
func (l *link) noteRoundTrip(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roundTrips = append(l.roundTrips[max(0, len(l.roundTrips)-2):], took)
}

// homeWait is how long the member may be silent. It goes by the quickest of the last three round
// trips, since a slow one may only have met a busy moment.
func (l *link) homeWait() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.roundTrips) == 0 {
		return HomeTimeout
	}
	return min(max(roundTripsOfSilence*slices.Min(l.roundTrips), HomeTimeout), longestHomeWait)
}

// helloTimeout is how long the member has to answer a hello.
func (l *link) helloTimeout() time.Duration { return max(helloTimeout, 2*l.homeWait()) }

package replicate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

const (
	// HomeTimeout is how long a session's home may be silent before a call goes on without it.
	HomeTimeout = 250 * time.Millisecond
	// pingInterval is how often a home that is slow to answer is asked for a sign of life.
	pingInterval = 50 * time.Millisecond
)

var errSilent = errors.New("no answer in time: it is frozen, overloaded or cut off")

// HandOver asks a member for a session. It fails at once if the member is known to be down, and
// after HomeTimeout if the member is silent. A member that is merely slow counts as busy, and the
// session is then nil.
func (r *Replicator) HandOver(ctx context.Context, home string, ask *wire.HandOver) (*wire.Entity, wire.Kept, error) {
	l := r.linkNamed(home)
	if l == nil || l.is(down) {
		return nil, 0, errors.New("it is down")
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	answers := l.answers.Load()
	defer time.AfterFunc(pingInterval, func() { r.spawn(func() { end(l.awaitSilence(ctx, answers)) }) }).Stop()

	resp, err := l.call(ctx, helloTimeout, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_HandOver{HandOver: ask}})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	switch {
	case err != nil && fault.From(err).Code == codes.DeadlineExceeded:
		// It has answered pings all the while. The first release also says this of a locked session.
		return nil, wire.Kept_KEPT_BUSY, nil
	case err != nil:
		return nil, 0, fmt.Errorf("it did not hand the session over (%w)", err)
	case len(resp.GetEntities()) != 1:
		return nil, 0, errors.New("its answer holds no session")
	}
	return resp.GetEntities()[0], resp.GetKept(), nil
}

// awaitSilence returns when ctx ends, or when the member has answered no call at all for HomeTimeout.
// answers is l.answers as it was pingInterval ago.
func (l *link) awaitSilence(ctx context.Context, answers uint64) error {
	const pingTimeout = HomeTimeout - pingInterval
	for {
		if l.answers.Load() == answers {
			start := time.Now()
			// A Get of no keys touches no lock and no disk, on any version.
			_, err := l.call(ctx, pingTimeout, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Get{Get: &wire.Get{}}})
			// If this node was held up itself, the answer may be waiting to be read.
			onTime := time.Since(start) < HomeTimeout
			if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) && onTime && l.answers.Load() == answers {
				// Mark it as down now, so that the calls queued behind this one do not each wait as well.
				l.setHealth(down, "it did not answer in "+HomeTimeout.String())
				l.helloSoon()
			}
		}
		if l.is(down) {
			return errSilent
		}
		answers = l.answers.Load()
		if !sleep(ctx, pingInterval, nil) {
			return ctx.Err()
		}
	}
}

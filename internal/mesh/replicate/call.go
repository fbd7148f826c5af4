package replicate

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// errNoAnswer wraps the errors of calls that the member may or may not have received.
var errNoAnswer = errors.New("no answer")

type noAnswer struct{ cause error }

func (e noAnswer) Error() string {
	if errors.Is(e.cause, context.DeadlineExceeded) {
		return errSilent.Error()
	}
	return e.cause.Error()
}

func (e noAnswer) Unwrap() []error { return []error{errNoAnswer, e.cause} }

// call makes one call to the member, through a hub if need be.
func (l *link) call(
	ctx context.Context, timeout time.Duration, req *wire.ExchangeRequest,
) (*wire.ExchangeResponse, error) {
	if l.kind != hubToHub && canPassOn(req) && l.is(down) {
		return l.callThroughHub(ctx, timeout, req)
	}
	return l.callDirect(ctx, timeout, req)
}

// callDirect makes one call over this node's own connection to the member. If there is no answer it
// prompts a hello, and the hello decides whether the member is down.
func (l *link) callDirect(
	ctx context.Context, timeout time.Duration, req *wire.ExchangeRequest,
) (*wire.ExchangeResponse, error) {
	if l.kind == spokeToSpoke {
		return nil, errNotConnected
	}
	isHello := isOwnHello(req)
	if !isHello {
		if err := l.checkFeatures(); err != nil {
			return nil, err
		}
	}
	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if !isHello && timeout > slowCall {
		defer time.AfterFunc(slowCall, l.helloSoon).Stop()
	}
	req.Instance = l.r.instance
	req.UsesFeatures = !isHello && l.r.Store.FormatRaised() // a hello carries no data
	req.RedactionsDigest = l.r.Roster.View().RedactionsDigest()
	start := time.Now()
	resp, err := l.r.Transport.Call(callCtx, l.peer(), req)
	if err != nil {
		if ctx.Err() == nil && !isHello && !l.is(down) {
			l.helloSoon()
		}
		return nil, noAnswer{err}
	}
	if isHello {
		l.noteRoundTrip(time.Since(start))
	}
	l.answers.Add(1)
	l.noteContact(resp.GetInstance())
	if resp.GetError() != nil {
		return nil, l.readRefusal(resp.GetError())
	}
	if err := l.r.followFormat(resp.GetUsesFeatures()); err != nil {
		return nil, err
	}
	return resp, nil
}

// isOwnHello reports whether a call is a hello between the two ends of its connection.
func isOwnHello(req *wire.ExchangeRequest) bool {
	return req.GetHello() != nil && req.GetTo() == "" && req.GetFrom() == ""
}

// readRefusal returns the error that the member answered with. A member that does not admit this
// node is of no more use than one that is down, so that refusal counts as no answer.
func (l *link) readRefusal(encoded []byte) error {
	var sent pb.CallError
	if err := proto.Unmarshal(encoded, &sent); err != nil {
		return err
	}
	refusal := fault.FromProto(&sent)
	if refusal.Reason == fault.NotPassedOn {
		return noAnswer{errors.New(refusal.Message)}
	}
	if refusal.Code != codes.Unauthenticated {
		return refusal
	}
	retired := refusal.Field // the first release names the retired adoption here, and gives no reason
	if refusal.Reason == fault.Retired {
		retired = refusal.Metadata["adoption"]
	}
	return noAnswer{errors.Join(errors.New(refusal.Message), l.r.Roster.LearnRetired(retired, l.peer().Name))}
}

// callData makes a call that carries up to l.batch bytes, and adjusts that size to the link's speed.
func (l *link) callData(ctx context.Context, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	start := time.Now()
	resp, err := l.call(ctx, dataTimeout, req)
	size := l.batch.Load()
	carried := len(req.GetPush().GetSegment().GetRecords()) + len(resp.GetSegment().GetRecords())
	for _, seg := range req.GetPush().GetRelayed() {
		carried += len(seg.GetRecords())
	}
	switch {
	case err != nil || time.Since(start) > max(slowCall, l.homeWait())/2:
		l.batch.Store(max(size/2, minBatch))
	case size < maxBatch && int64(carried) >= size:
		l.batch.Store(2 * size)
	}
	return resp, err
}

// backoff is the pause before the next try, from 20 ms up to a second.
type backoff time.Duration

func (b *backoff) next() time.Duration {
	*b = backoff(min(max(2*time.Duration(*b), 20*time.Millisecond), time.Second))
	return time.Duration(*b)
}

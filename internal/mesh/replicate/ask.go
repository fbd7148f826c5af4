package replicate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// HomeTimeout is how long a session's home may be silent before a call goes on without it.
const HomeTimeout = 250 * time.Millisecond

// HandOver asks a member for a session. It fails at once if the member is known to be down.
func (r *Replicator) HandOver(ctx context.Context, home string, session *wire.Entity) (*wire.Entity, error) {
	l := r.linkNamed(home)
	if l == nil || l.is(down) {
		return nil, errors.New("it is down")
	}
	call := &wire.ExchangeRequest_HandOver{HandOver: &wire.HandOver{Session: session}}
	resp, err := l.call(ctx, HomeTimeout, &wire.ExchangeRequest{Call: call})
	if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		// Mark it as down now, so that the calls queued behind this one do not each wait as well.
		l.setHealth(down, "it did not answer in "+HomeTimeout.String())
		l.helloSoon()
	}
	if err != nil {
		return nil, fmt.Errorf("it did not hand the session over (%w)", err)
	}
	if len(resp.GetEntities()) != 1 {
		return nil, errors.New("its answer holds no session")
	}
	return resp.GetEntities()[0], nil
}

// Forward has another member log a batch.
func (r *Replicator) Forward(
	ctx context.Context, sled string, req *pb.AppendEventsRequest,
) (*pb.AppendEventsResponse, error) {
	l := r.linkNamed(sled)
	if v := r.Roster.View(); l == nil && v.Gone(sled) {
		return nil, fault.New(codes.FailedPrecondition, "sled %q is retired (active: %s)", sled, v.ActiveNames())
	} else if l == nil {
		return nil, v.NotFound(sled)
	}
	raw, err := proto.Marshal(req)
	if err != nil {
		return nil, err
	}
	call := &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Append{Append: raw}}
	if deadline, ok := ctx.Deadline(); ok {
		call.TimeoutNanos = max(time.Until(deadline).Nanoseconds(), 1)
	}
	resp, err := l.call(ctx, dataTimeout, call)
	if ctx.Err() == nil && errors.Is(err, errNoAnswer) {
		return nil, &fault.Error{
			Code:    codes.Unavailable,
			Reason:  fault.OutcomeUnknown,
			Message: fmt.Sprintf("sled %q did not answer, and may or may not have logged the events: %v", sled, err),
		}
	}
	if err != nil {
		return nil, err
	}
	appended := &pb.AppendEventsResponse{}
	return appended, proto.Unmarshal(resp.GetAppended(), appended)
}

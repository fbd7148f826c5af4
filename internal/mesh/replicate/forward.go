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

// Forward has another member log a batch.
func (r *Replicator) Forward(
	ctx context.Context, sled string, req *pb.AppendEventsRequest,
) (*pb.AppendEventsResponse, error) {
	l := r.linkToCallee(ctx, sled)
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
		what := "did not answer"
		if r.IsAway(sled) {
			what = "is away"
		}
		return nil, &fault.Error{
			Code:    codes.Unavailable,
			Reason:  fault.OutcomeUnknown,
			Message: fmt.Sprintf("sled %q %s, and may or may not have logged the events: %v", sled, what, err),
		}
	}
	if err != nil {
		return nil, err
	}
	appended := &pb.AppendEventsResponse{}
	return appended, proto.Unmarshal(resp.GetAppended(), appended)
}

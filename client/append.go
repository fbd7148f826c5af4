package client

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Append logs a batch of events once, however often it has to retry, and returns
// when they are on disk. Concurrent calls share a stream and a disk write. It does
// not change req.
//
// With no req.Sled the events go in the log of the node in use. Request ids and
// idempotency keys hold within one log, so once an attempt may have reached a
// sled, Append waits for that sled and tries no other. If ctx ends first, the
// events may or may not be logged, and the error has a google.rpc.ErrorInfo with the reason
// OUTCOME_UNKNOWN. To be able to repeat such a call later, set
// req.Sled and either req.RequestId or each event's idempotency key.
func (c *Client) Append(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
	call := &pb.AppendEventsRequest{Events: req.GetEvents(), RequestId: req.GetRequestId(), Copies: req.GetCopies()}
	if call.RequestId == "" {
		call.RequestId = c.newRequestID()
	}
	var resp *pb.AppendEventsResponse
	var reached bool // whether any attempt may have reached the sled
	err := c.retry(ctx, func(t target) (again bool, err error) {
		// The sled is always named, in case another node has taken over the address.
		if !reached {
			call.Sled = req.GetSled()
			if strings.TrimSpace(call.Sled) == "" {
				call.Sled = t.info.GetName()
			}
		}
		var sent bool
		resp, sent, err = t.append(ctx, call)
		if status.Code(err) == codes.FailedPrecondition && c.leaveIfRetired(ctx, t) {
			return true, err // it has logged nothing
		}
		reached = reached || sent && retryDelay(err) == 0 // a refused call has logged nothing
		return interrupted(err), err
	})
	if err != nil && reached && (expired(ctx) != nil || c.life.Err() != nil || retryDelay(err) > 0) {
		err = withUnknownOutcome(err, call.Sled)
	}
	return resp, err
}

// withUnknownOutcome adds to err that the events may have been logged, unless it says so already.
func withUnknownOutcome(err error, sled string) error {
	e := fault.From(err)
	e.RetryDelay = 0 // it would say that repeating the call is safe
	if e.Reason != fault.OutcomeUnknown {
		e.Reason = fault.OutcomeUnknown
		e.Message = fmt.Sprintf("sled %q may or may not have logged the events: %s", sled, e.Message)
	}
	return e.GRPCStatus().Err()
}

// append makes one attempt. Calls on the shared stream are answered in order, so a call that is
// large or waits for another member goes as a unary call instead.
func (t target) append(
	ctx context.Context, call *pb.AppendEventsRequest,
) (resp *pb.AppendEventsResponse, sent bool, err error) {
	events := len(call.Events)
	queued := newCall(events)
	queued.encoded, err = codec.EncodeAppend(queued.encoded, call)
	if err != nil {
		return nil, false, cmp.Or(checkUTF8(call), status.Errorf(codes.InvalidArgument, "events: %v", err))
	}
	needsNoPeer := call.Copies <= 1 && call.Sled == t.info.GetName()
	if needsNoPeer && events > 0 && events <= frameEvents && len(queued.encoded) <= frameBytes {
		var outcome pb.AppendOutcome
		sent, err = t.appends.do(ctx, queued, &outcome)
		switch {
		case streamRefused(err):
		case err != nil:
			return nil, sent, err
		default:
			return outcome.GetResponse(), true, callError(outcome.GetError())
		}
	}
	resp = &pb.AppendEventsResponse{}
	sent, err = t.invoke(ctx, pb.EventService_AppendEvents_FullMethodName, call, resp)
	if err != nil {
		return nil, sent, err
	}
	return resp, true, nil
}

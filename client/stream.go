package client

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The most that one frame carries. The first is the server's limit.
const (
	frameEvents = 10_000
	frameBytes  = 4 << 20
)

// appendStream carries appends to one node. One frame is in flight at a time;
// the calls that arrive meanwhile make up the next.
type appendStream struct {
	events pb.EventServiceClient
	wake   chan struct{}

	mu     sync.Mutex
	queue  []*queuedCall
	closed bool

	// Only run uses these.
	stream pb.EventService_StreamAppendEventsClient
	cancel context.CancelFunc
}

type queuedCall struct {
	encoded []byte // a StreamAppendEventsRequest of this call alone
	events  int

	done chan struct{} // closed once the fields below are set
	resp *pb.AppendEventsResponse
	sent bool
	err  error
}

func newAppendStream(conn grpc.ClientConnInterface) *appendStream {
	return &appendStream{events: pb.NewEventServiceClient(conn), wake: make(chan struct{}, 1)}
}

// do queues a call and waits for its outcome. If sent is false, the node never got it.
func (s *appendStream) do(ctx context.Context, encoded []byte, events int) (resp *pb.AppendEventsResponse, sent bool, err error) {
	if err := ctx.Err(); err != nil {
		return nil, false, status.FromContextError(err).Err()
	}
	call := &queuedCall{encoded: encoded, events: events, done: make(chan struct{})}
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil, false, errClosed
	}
	s.queue = append(s.queue, call)
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}

	select {
	case <-call.done:
		return call.resp, call.sent, call.err
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.Index(s.queue, call)
	if at >= 0 {
		s.queue = slices.Delete(s.queue, at, at+1)
	}
	return nil, at < 0, status.FromContextError(ctx.Err()).Err()
}

// run sends frames until ctx ends, and then fails the calls that are left.
func (s *appendStream) run(ctx context.Context) {
	for open := true; open; {
		select {
		case <-s.wake:
		case <-ctx.Done():
			s.mu.Lock()
			s.closed, open = true, false
			s.mu.Unlock()
		}
		for calls := s.nextFrame(); len(calls) > 0; calls = s.nextFrame() {
			outcomes, sent, err := s.exchange(ctx, calls)
			if err != nil {
				s.cancel()
				s.stream = nil
			}
			for i, call := range calls {
				if call.sent, call.err = sent, err; err == nil {
					call.resp, call.err = outcomes[i].GetResponse(), callError(outcomes[i].GetError())
				}
				close(call.done)
			}
		}
	}
}

func (s *appendStream) nextFrame() []*queuedCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, events, size := 0, 0, 0
	for _, call := range s.queue {
		if events, size = events+call.events, size+len(call.encoded); events > frameEvents || size > frameBytes {
			break
		}
		n++
	}
	calls := slices.Clone(s.queue[:n])
	s.queue = slices.Delete(s.queue, 0, n)
	return calls
}

func (s *appendStream) exchange(ctx context.Context, calls []*queuedCall) (outcomes []*pb.AppendOutcome, sent bool, err error) {
	reused := s.stream != nil
	if !reused {
		ctx, s.cancel = context.WithCancel(ctx)
		if s.stream, err = s.events.StreamAppendEvents(ctx); err != nil {
			return nil, false, err
		}
	}
	// Encoded messages laid end to end are their merge: here, one list of calls.
	var encoded []byte
	for _, call := range calls {
		encoded = append(encoded, call.encoded...)
	}
	frame := &pb.StreamAppendEventsRequest{}
	frame.ProtoReflect().SetUnknown(encoded)

	// Send fails only before it queues anything, and Recv then says why.
	if sent = s.stream.Send(frame) == nil; !sent && reused {
		s.cancel()
		s.stream = nil
		return s.exchange(ctx, calls)
	}
	reply, err := s.stream.Recv()
	switch {
	case errors.Is(err, io.EOF):
		err = status.Error(codes.Unavailable, "the node closed the stream")
	case err == nil && len(reply.GetOutcomes()) != len(calls):
		err = status.Errorf(codes.Internal, "the node answered %d calls of %d", len(reply.GetOutcomes()), len(calls))
	}
	return reply.GetOutcomes(), sent, err
}

// callError returns the error that the call would have had alone.
func callError(e *pb.CallError) error {
	if e == nil {
		return nil
	}
	s := status.New(codes.Code(e.GetCode()), e.GetMessage())
	if e.GetField() != "" {
		violation := &errdetails.BadRequest_FieldViolation{Field: e.GetField(), Description: e.GetMessage()}
		if detailed, err := s.WithDetails(&errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{violation}}); err == nil {
			s = detailed
		}
	}
	return s.Err()
}

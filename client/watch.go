package client

import (
	"context"
	"errors"
	"io"
	"iter"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Watch yields the events in a scope as they arrive. When its node goes away it
// resumes on another, with no gap and no repeat. It ends when the loop over it
// does, or with one error: the end of ctx, or a refusal. req may be nil.
func (c *Client) Watch(ctx context.Context, req *pb.WatchEventsRequest) iter.Seq2[*pb.WatchEventsResponse, error] {
	return func(yield func(*pb.WatchEventsResponse, error) bool) {
		w := &watch{client: c, next: &pb.WatchEventsRequest{}, yield: yield}
		proto.Merge(w.next, req)
		for !w.stopped {
			// retry returns nil when a stream breaks after it has worked. Calling it anew resets its pause.
			if err := c.retry(ctx, func(t target) (bool, error) { return w.follow(ctx, t) }); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// watch is the state of one Watch across its streams.
type watch struct {
	client  *Client
	next    *pb.WatchEventsRequest // resumes after the last response
	yield   func(*pb.WatchEventsResponse, error) bool
	stopped bool // the loop over Watch has ended
}

// follow yields the responses of one stream. It is an attempt for retry.
func (w *watch) follow(ctx context.Context, t target) (again bool, err error) {
	if err := checkUTF8(w.next); err != nil {
		return false, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := pb.NewEventServiceClient(t.conn).WatchEvents(ctx, w.next)
	if err != nil {
		return interrupted(err), err
	}
	wereDown := 0
	for responses := 0; ; responses++ {
		resp, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			err = status.Error(codes.Unavailable, "the node closed the watch")
		}
		// One response does not show that the stream worked: a node that is stopping sends that too.
		if interrupted(err) && responses > 1 {
			return false, nil
		}
		if err != nil {
			return interrupted(err), err
		}
		w.next = &pb.WatchEventsRequest{Scope: w.next.GetScope(), Cursor: resp.GetCursor()}
		w.stopped = !w.yield(resp, nil)
		down := len(resp.GetCoverage().GetDown())
		if w.stopped || down > wereDown && w.client.leaveIfRetired(ctx, t) {
			return false, nil
		}
		wereDown = down
	}
}

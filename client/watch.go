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
		call := &pb.WatchEventsRequest{}
		proto.Merge(call, req)
		for stopped := false; !stopped; {
			// Each stream that works earns a new retry, which starts with no pause.
			err := c.retry(ctx, func(t target) (again bool, err error) {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				stream, err := pb.NewEventServiceClient(t.conn).WatchEvents(ctx, call)
				responses, down := 0, 0
				for err == nil {
					var resp *pb.WatchEventsResponse
					if resp, err = stream.Recv(); err != nil {
						break
					}
					responses++
					call = &pb.WatchEventsRequest{Scope: call.Scope, Cursor: resp.GetCursor()}
					if stopped = !yield(resp, nil); stopped {
						return false, nil
					}
					was := down
					if down = len(resp.GetCoverage().GetDown()); down > was && c.leaves(ctx, t) {
						return false, nil
					}
				}
				if errors.Is(err, io.EOF) {
					err = status.Error(codes.Unavailable, "the node closed the watch")
				}
				// The first response proves little: a node that is stopping sends it too.
				if responses > 1 && interrupted(err) {
					return false, nil
				}
				return interrupted(err), err
			})
			if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

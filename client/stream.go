package client

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The most that one frame carries. The first two are the server's limits.
const (
	frameEvents   = 10_000
	frameContexts = 256
	frameBytes    = 4 << 20
)

// A frame is one message of a shared stream, and carries several calls or their outcomes. In both
// directions they are the repeated field 1. Each caller encodes and decodes its own item.
const frameField = 1

// sharedStream carries concurrent calls of one kind to one node. One frame is in
// flight at a time; the calls that arrive meanwhile make up the next.
type sharedStream struct {
	conn   grpc.ClientConnInterface
	method string
	// limit is the most that a frame's calls may weigh together. An append weighs its number of
	// events, and a context call weighs 1.
	limit int
	wake  chan struct{}

	mu     sync.Mutex
	queue  []*queuedCall
	closed bool

	// Only run uses these.
	stream grpc.ClientStream
	cancel context.CancelFunc
}

type queuedCall struct {
	encoded []byte
	weight  int

	done    chan struct{} // closed once the fields below are set
	outcome []byte
	sent    bool
	err     error
	// uncollected counts the frame's callers that have not yet taken their outcomes.
	uncollected *sync.WaitGroup
	released    atomic.Bool
}

// release is called twice: by the stream once it has set the outcome, and by the caller when it
// wakes or gives up. Whichever comes second subtracts the call from uncollected.
func (c *queuedCall) release() {
	if c.released.Swap(true) {
		c.uncollected.Done()
	}
}

func newSharedStream(conn grpc.ClientConnInterface, method string, limit int) *sharedStream {
	return &sharedStream{conn: conn, method: method, limit: limit, wake: make(chan struct{}, 1)}
}

// do queues an encoded call and waits for its outcome. If sent is false, the node
// never got it. Each caller encodes its own call. So bad text in one call cannot fail a whole
// frame, and a caller that gives up can reuse its request.
func (s *sharedStream) do(
	ctx context.Context, encoded []byte, weight int, outcome proto.Message,
) (sent bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, status.FromContextError(err).Err()
	}
	call := &queuedCall{encoded: encoded, weight: weight, done: make(chan struct{})}
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return false, errClosed
	}
	s.queue = append(s.queue, call)
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}

	select {
	case <-call.done:
		call.release()
		if call.err != nil {
			return call.sent, call.err
		}
		if err := proto.Unmarshal(call.outcome, outcome); err != nil {
			return true, status.Errorf(codes.Internal, "the node's answer is malformed: %v", err)
		}
		return true, nil
	case <-ctx.Done():
		call.release()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.Index(s.queue, call)
	if at >= 0 {
		s.queue = slices.Delete(s.queue, at, at+1)
	}
	return at < 0, status.FromContextError(ctx.Err()).Err()
}

// run sends frames until ctx ends, and then fails the calls that are left.
func (s *sharedStream) run(ctx context.Context) {
	for open := true; open; {
		select {
		case <-s.wake:
		case <-ctx.Done():
			s.mu.Lock()
			s.closed = true
			open = false
			s.mu.Unlock()
		}
		for calls := s.nextFrame(); len(calls) > 0; calls = s.nextFrame() {
			outcomes, sent, err := s.exchange(ctx, calls)
			if err != nil {
				s.cancel()
				s.stream = nil
			}
			waiting := s.queued()
			uncollected := &sync.WaitGroup{}
			uncollected.Add(len(calls))
			for i, call := range calls {
				call.sent = sent
				call.err = err
				if err == nil {
					call.outcome = outcomes[i]
				}
				call.uncollected = uncollected
				call.release()
				close(call.done)
			}
			if waiting+len(calls) > 1 {
				uncollected.Wait()
				s.gather(waiting + len(calls))
			}
		}
	}
}

func (s *sharedStream) queued() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queue)
}

// gather gives the callers that were just answered a moment to queue their next calls, and stops
// when no more arrive. Without it, busy callers split into two groups that take turns, and each
// group costs the node a disk sync.
func (s *sharedStream) gather(callers int) {
	for before, idle := s.queued(), 0; before < callers && idle < 2; {
		runtime.Gosched()
		if now := s.queued(); now > before {
			before, idle = now, 0
		} else {
			idle++
		}
	}
}

// nextFrame takes from the queue as many calls as fit in a frame.
func (s *sharedStream) nextFrame() []*queuedCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, weight, size := 0, 0, 0
	for _, call := range s.queue {
		weight += call.weight
		size += len(call.encoded)
		if weight > s.limit || size > frameBytes {
			break
		}
		n++
	}
	calls := slices.Clone(s.queue[:n])
	s.queue = slices.Delete(s.queue, 0, n)
	return calls
}

// exchange sends one frame, and returns the encoded outcomes.
func (s *sharedStream) exchange(ctx context.Context, calls []*queuedCall) (outcomes [][]byte, sent bool, err error) {
	reused := s.stream != nil
	if !reused {
		ctx, s.cancel = context.WithCancel(ctx)
		bothWays := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
		s.stream, err = s.conn.NewStream(ctx, bothWays, s.method, grpc.ForceCodecV2(codec.Codec{}))
		if err != nil {
			return nil, false, err
		}
	}
	size := 0
	for _, call := range calls {
		size += 1 + protowire.SizeBytes(len(call.encoded))
	}
	encoded := make([]byte, 0, size)
	for _, call := range calls {
		encoded = protowire.AppendBytes(protowire.AppendTag(encoded, frameField, protowire.BytesType), call.encoded)
	}

	// If SendMsg fails, nothing was sent, and RecvMsg returns the reason.
	sent = s.stream.SendMsg(codec.Raw(encoded)) == nil
	if !sent && reused {
		s.cancel()
		s.stream = nil
		return s.exchange(ctx, calls)
	}
	var reply codec.Raw
	err = s.stream.RecvMsg(&reply)
	outcomes = split(reply, len(calls))
	switch {
	case errors.Is(err, io.EOF):
		err = status.Error(codes.Unavailable, "the node closed the stream")
	case err == nil && len(outcomes) != len(calls):
		err = status.Errorf(codes.Internal, "the node answered %d calls of %d", len(outcomes), len(calls))
	}
	return outcomes, sent, err
}

// split returns the outcomes in a frame. It stops at malformed bytes.
func split(frame []byte, expected int) [][]byte {
	outcomes := make([][]byte, 0, expected)
	for len(frame) > 0 {
		field, kind, n := protowire.ConsumeField(frame)
		if n < 0 {
			break
		}
		if field == frameField && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(frame)
			outcome, _ := protowire.ConsumeBytes(frame[tag:])
			outcomes = append(outcomes, outcome)
		}
		frame = frame[n:]
	}
	return outcomes
}

// streamRefused reports whether a frame failed, unread, because the node has no room for the stream
// or the frame, or is too old to have the stream. Its calls can still be made one by one.
func streamRefused(err error) bool {
	code := status.Code(err)
	return code == codes.ResourceExhausted || code == codes.Unimplemented
}

// callError returns the error that the call would have had alone.
func callError(e *pb.CallError) error {
	if e == nil {
		return nil
	}
	return fault.FromProto(e).GRPCStatus().Err()
}

package client

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/internal/wire/socket"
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

// sharedStream carries concurrent calls of one kind to one node. One frame is in flight at a time. A
// caller that finds none sends its own. The calls that arrive meanwhile make up the next, which a goroutine sends.
type sharedStream struct {
	life context.Context // the client's
	open func(context.Context) (line, error)
	// limit is the most that a frame's calls may weigh together. An append weighs its number of
	// events, and a context call weighs 1.
	limit int

	mu    sync.Mutex
	queue []*queuedCall
	// busy says that somebody is sending frames. sender counts that one, and only it uses the line.
	busy   bool
	sender sync.WaitGroup
	line   line
	hangUp context.CancelFunc
	// frame is a buffer whose last frame has been answered.
	frame []byte
}

type queuedCall struct {
	encoded []byte
	weight  int

	done    chan struct{} // gets a value once the fields below are set
	outcome []byte
	sent    bool
	err     error
	// uncollected counts the frame's callers that have not yet taken their outcomes.
	uncollected *sync.WaitGroup
	released    atomic.Bool
}

var spareCalls = sync.Pool{New: func() any { return &queuedCall{done: make(chan struct{}, 1)} }}

// newCall returns a call for one use of do.
func newCall(weight int) *queuedCall {
	c := spareCalls.Get().(*queuedCall)
	c.weight = weight
	return c
}

// recycle is for a call that the stream has finished with.
func (c *queuedCall) recycle() {
	*c = queuedCall{encoded: c.encoded[:0], done: c.done}
	spareCalls.Put(c)
}

// release is called twice: by the stream once it has set the outcome, and by the caller when it
// has read that or given up. Whichever comes second subtracts the call from uncollected.
func (c *queuedCall) release() {
	if c.released.Swap(true) {
		c.uncollected.Done()
	}
}

// do makes an encoded call and waits for its outcome. If sent is false, the node
// never got it. Each caller encodes its own call. So bad text in one call cannot fail a whole
// frame, and a caller that gives up can reuse its request.
func (s *sharedStream) do(ctx context.Context, call *queuedCall, outcome proto.Message) (sent bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, status.FromContextError(err).Err()
	}
	s.mu.Lock()
	switch {
	case s.life.Err() != nil:
		s.mu.Unlock()
		return false, errClosed
	case s.busy:
		s.queue = append(s.queue, call)
		s.mu.Unlock()
		select {
		case <-call.done:
			defer call.recycle()
			defer call.release()
		case <-ctx.Done():
			defer call.release()
			return !s.withdraw(call), status.FromContextError(ctx.Err()).Err()
		}
	default:
		s.busy = true
		s.sender.Add(1)
		s.mu.Unlock()
		defer call.recycle()
		defer s.passOn()
		s.exchange(ctx, []*queuedCall{call})
	}
	switch {
	case call.err != nil && ctx.Err() != nil:
		return call.sent, status.FromContextError(ctx.Err()).Err()
	case call.err != nil:
		return call.sent, call.err
	}
	if err := codec.Decode(call.outcome, outcome); err != nil {
		return true, status.Errorf(codes.Internal, "the node's answer is malformed: %v", err)
	}
	return true, nil
}

// passOn leaves the calls that have queued behind a caller's own frame to a goroutine.
func (s *sharedStream) passOn() {
	if calls := s.nextFrame(); calls != nil {
		go s.sendFrames(calls)
	}
}

// withdraw takes a call out of the queue, and reports whether it was still there.
func (s *sharedStream) withdraw(call *queuedCall) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.Index(s.queue, call)
	if at >= 0 {
		s.queue = slices.Delete(s.queue, at, at+1)
	}
	return at >= 0
}

// close waits for the calls in progress. The client's life must have ended, which fails them.
func (s *sharedStream) close() {
	s.queued() // whoever takes the lock after this sees the end
	s.sender.Wait()
}

// sendFrames sends calls, and then further frames until the queue is empty.
func (s *sharedStream) sendFrames(calls []*queuedCall) {
	for ; calls != nil; calls = s.nextFrame() {
		s.exchange(context.Background(), calls)
		waiting := s.queued()
		uncollected := &sync.WaitGroup{}
		uncollected.Add(len(calls))
		for _, call := range calls {
			call.uncollected = uncollected
			call.release()
			call.done <- struct{}{}
		}
		uncollected.Wait() // the next reply overwrites their outcomes
		if waiting+len(calls) > 1 {
			s.gather(waiting + len(calls))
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

// nextFrame takes from the queue as many calls as fit in a frame. If there are none, its caller is
// no longer the sender.
func (s *sharedStream) nextFrame() []*queuedCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		s.busy = false
		s.sender.Done()
		return nil
	}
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

// exchange sends one frame, and sets the outcomes of its calls. If ctx ends first, it hangs up.
func (s *sharedStream) exchange(ctx context.Context, calls []*queuedCall) {
	size := socket.HeaderSize
	for _, call := range calls {
		size += 1 + protowire.SizeBytes(len(call.encoded))
	}
	frame := slices.Grow(s.frame[:0], size)[:socket.HeaderSize]
	s.frame = nil
	for _, call := range calls {
		frame = protowire.AppendBytes(protowire.AppendTag(frame, frameField, protowire.BytesType), call.encoded)
	}
	reused := s.line != nil
	reply, sent, err := s.roundTrip(ctx, frame)
	if !sent && reused { // the line had broken while it was idle
		reply, sent, err = s.roundTrip(ctx, frame)
	}
	outcomes := split(reply, len(calls))
	if err == nil && len(outcomes) != len(calls) {
		err = status.Errorf(codes.Internal, "the node answered %d calls of %d", len(outcomes), len(calls))
		s.dropLine()
	}
	if err == nil && size <= codec.Window {
		s.frame = frame
	}
	for i, call := range calls {
		call.sent, call.err = sent, err
		if err == nil {
			call.outcome = outcomes[i]
		}
	}
}

func (s *sharedStream) roundTrip(ctx context.Context, frame []byte) (reply []byte, sent bool, err error) {
	if s.life.Err() != nil {
		return nil, false, errClosed
	}
	var lineLife context.Context
	if s.line == nil {
		lineLife, s.hangUp = context.WithCancel(s.life)
	}
	stayOn := context.AfterFunc(ctx, s.hangUp)
	if s.line == nil {
		s.line, err = s.open(lineLife)
	}
	if err == nil {
		sent = s.line.send(frame) == nil
		reply, err = s.line.receive()
	}
	if !stayOn() || err != nil {
		s.dropLine()
	}
	return reply, sent, err
}

func (s *sharedStream) dropLine() {
	s.hangUp()
	s.line = nil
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

package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire/dial"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// identifyTimeout is how long to wait for a silent address before trying the next one.
	identifyTimeout = 2 * time.Second
	firstPause      = 20 * time.Millisecond
	longestPause    = 500 * time.Millisecond
)

var errClosed = status.Error(codes.Canceled, "the client is closed")

// node is the client's connection to one address.
type node struct {
	addr              string
	conn              *dial.Conn
	appends, contexts *sharedStream
	// identity caches what the node at addr said about itself. It is dropped at any sign of
	// trouble, because a different node may answer at that address next.
	identity atomic.Pointer[pb.GetNodeResponse]
	// down is how many sleds were down in the node's last answer.
	down atomic.Int64
}

// target is a node that answered a moment ago.
type target struct {
	*node
	info *pb.GetNodeResponse
}

// identify returns the node's description of itself, and asks for it unless it is cached.
func (n *node) identify(ctx context.Context) (*pb.GetNodeResponse, error) {
	if info := n.identity.Load(); info != nil && n.conn.GetState() == connectivity.Ready {
		return info, nil
	}
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	info, err := pb.NewClusterServiceClient(n.conn).GetNode(ctx, &pb.GetNodeRequest{})
	n.identity.Store(info)
	return info, err
}

// answers reports whether the node is still reachable. After a strict call has failed with
// UNAVAILABLE, this tells the node's own refusal from a broken connection.
func (n *node) answers(ctx context.Context) bool {
	n.identity.Store(nil)
	_, err := n.identify(ctx)
	return err == nil
}

// noteCoverage drops the cached identity when more sleds are down than before. A retired node
// sees every sled as down, and only its identity says that it is retired.
func (n *node) noteCoverage(coverage *pb.Coverage) {
	if down := int64(len(coverage.GetDown())); down != n.down.Load() && down > n.down.Swap(down) {
		n.identity.Store(nil)
	}
}

// leaveIfRetired moves on to an active node if t has been retired, and reports whether it did.
func (c *Client) leaveIfRetired(ctx context.Context, t target) bool {
	if len(c.nodes) == 1 {
		return false
	}
	t.identity.Store(nil)
	if info, _ := t.identify(ctx); !info.GetRetired() {
		return false
	}
	next, err := c.reach(ctx, 0)
	return err == nil && !next.info.GetRetired()
}

// unreachableError says why each address failed. It wraps those causes.
type unreachableError struct{ causes []error }

func (e *unreachableError) Error() string {
	texts := make([]string, len(e.causes))
	for i, cause := range e.causes {
		texts[i] = cause.Error()
	}
	return "no node answers: " + strings.Join(texts, "; ")
}

func (e *unreachableError) Unwrap() []error { return e.causes }

func (e *unreachableError) GRPCStatus() *status.Status {
	return status.New(codes.Unavailable, e.Error())
}

// reach returns the first node that answers, starting skip places after the
// current one. The current node changes only when it is found not to answer, so
// that one call's trouble does not move other callers' events to another log.
// A retired node is used only if no other answers.
func (c *Client) reach(ctx context.Context, skip int) (target, error) {
	first := int(c.current.Load())
	var causes []error
	var retired target
	for i := range c.nodes {
		at := (first + skip + i) % len(c.nodes)
		n := c.nodes[at]
		info, err := n.identify(ctx)
		switch {
		case err == nil && info.GetRetired():
			retired = target{n, info}
		case err == nil:
			if skip == 0 && i > 0 {
				c.current.CompareAndSwap(int64(first), int64(at))
			}
			return target{n, info}, nil
		case c.life.Err() != nil:
			return target{}, errClosed
		case status.Code(err) == codes.DeadlineExceeded:
			causes = append(causes, fmt.Errorf("%s %w", n.addr, dial.ErrSilent))
		case interrupted(err):
			causes = append(causes, fmt.Errorf("%s: %w", n.addr, n.conn.Cause(err)))
		default:
			return target{}, err
		}
	}
	if retired.node != nil {
		return retired, nil
	}
	return target{}, &unreachableError{causes}
}

// Node connects if need be, and returns what the node in use said of itself at
// that time. Unlike other calls it fails at once, with UNAVAILABLE, if every
// address refuses: call it first to tell "nothing is running" from a restart.
func (c *Client) Node(ctx context.Context) (*pb.GetNodeResponse, error) {
	for {
		t, err := c.reach(ctx, 0)
		delay := retryDelay(err)
		if !errors.Is(err, dial.ErrSilent) && delay == 0 || expired(ctx) != nil || endsWithin(ctx, delay) {
			return proto.CloneOf(t.info), err
		}
		if delay > 0 {
			c.rest(ctx, err, delay+rand.N(delay))
		}
	}
}

// interrupted reports whether err may come from a broken connection or a temporary state of the
// cluster. That includes CANCELLED, because a node that stops cancels the calls that it is serving.
func interrupted(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable && fault.From(err).Reason != fault.HomeUnreachable || code == codes.Canceled
}

// expired is like ctx.Err, but also reads the clock. gRPC can act on a deadline a moment before
// ctx.Err reports it.
func expired(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// retryDelay returns how long a node asked its caller to wait before repeating a call that it
// refused. It is 0 for any other outcome.
func retryDelay(err error) time.Duration {
	if status.Code(err) != codes.ResourceExhausted {
		return 0
	}
	return fault.From(err).RetryDelay
}

// endsWithin reports whether the deadline of ctx is less than d away.
func endsWithin(ctx context.Context, d time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) < d
}

// retry runs attempt on a node until it no longer asks to be run again, or ctx ends. From the
// third try it takes the nodes in turn, because a node that answers may still be cut off from the
// sled that the call needs. A refusal with a retry delay is always repeated, on the same node.
func (c *Client) retry(ctx context.Context, attempt func(target) (again bool, err error)) error {
	var cause error // the last failure before ctx ended
	var pause time.Duration
	for failures := 0; ; {
		t, err := c.reach(ctx, max(failures-1, 0)%len(c.nodes))
		again := interrupted(err)
		if err == nil {
			again, err = attempt(t)
			if interrupted(err) && expired(ctx) == nil {
				t.identity.Store(nil)
			}
		}
		delay := retryDelay(err)
		switch {
		case err == nil:
			return nil
		case c.life.Err() != nil:
			return errClosed
		case delay > 0 && endsWithin(ctx, delay):
			return err
		case expired(ctx) != nil && (again || delay > 0 || status.Code(err) == codes.DeadlineExceeded):
			last := fault.From(cmp.Or(cause, err))
			last.Code = status.FromContextError(expired(ctx)).Code()
			last.RetryDelay = 0 // the last attempt may have had an effect
			return last.GRPCStatus().Err()
		case delay > 0:
		case !again:
			return err
		default:
			failures++
		}
		cause = err
		c.rest(ctx, err, delay+pause/2+rand.N(pause/2+delay/2+1))
		pause = min(max(2*pause, firstPause), longestPause)
	}
}

// rest reports a failure that will be retried, and waits.
func (c *Client) rest(ctx context.Context, err error, pause time.Duration) {
	if c.onRetry != nil {
		c.onRetry(err)
	}
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	case <-c.life.Done():
	}
}

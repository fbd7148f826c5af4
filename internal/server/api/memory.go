package api

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/transfer"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/internal/wire/socket"
)

// What the API charges to the memory budget, in bytes. These are estimates of what stays reachable.
// The garbage collector has room of its own, outside the budget.
const (
	// callCost is a call's goroutine and its state in gRPC or net/http.
	callCost = 16 << 10
	// streamCost is added for a stream or a waiting call.
	streamCost = 8 << 10
	// backupCost is a backup's compressor and buffers.
	backupCost = 2 << 20

	// requestCopies is how many times over a request's bytes are held: as they arrived, decoded,
	// encoded for the store, and in the store's batch.
	requestCopies = 4
	// itemCost is one item of a request's lists, with its part of the reply. fieldCost is one field of JSON.
	itemCost  = 512
	fieldCost = 256
	// replyCopies is how many times over a reply's bytes are held while it becomes JSON.
	replyCopies = 3

	// window is how many bytes a caller can send on a stream before the node asks for them.
	window = 256 << 10
	// readBuffer is the size of a gRPC connection's buffer for reading.
	readBuffer = 32 << 10

	// defaultMemory is the budget of a server that is given none.
	defaultMemory = 2 << 30
)

var (
	grpcCosts   = transfer.Costs{Open: readBuffer + 32<<10, Writing: codec.Buffer}
	httpCosts   = transfer.Costs{Open: 32 << 10}
	socketCosts = transfer.Costs{Open: socket.Buffer + 8<<10}
)

// shareOf returns the share that a call counts against. caller is nil on a route that needs no token.
func shareOf(caller *grant.Grant, conn *transfer.Conn) *grant.Share {
	if caller != nil && caller.Share != nil {
		return caller.Share
	}
	return conn.Share
}

// call is what the server knows of a gRPC call or an HTTP request, apart from its grant.
type call struct {
	conn  *transfer.Conn
	share *grant.Share
	// cost is what the call holds when it has no request or reply in hand.
	cost int
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// withCall returns a context that carries a call with these headers.
func withCall(
	ctx context.Context, caller *grant.Grant, conn *transfer.Conn, headers map[string][]string,
) context.Context {
	c := &call{conn: conn, share: shareOf(caller, conn), cost: callCost}
	for name, values := range headers {
		for _, value := range values {
			c.cost += len(name) + len(value) + 64
		}
	}
	return context.WithValue(ctx, callKey{}, c)
}

// open returns a context with a new account, which holds the call's cost. It does not wait,
// because a waiting call would hold those bytes uncounted.
func (s *Server) open(ctx context.Context) (context.Context, *budget.Account, error) {
	c := callOf(ctx)
	account := s.opts.Memory.Open(&c.share.Memory)
	return budget.With(ctx, account), account, account.TakeNow(c.cost)
}

// takeRequest takes the memory for a request of size bytes, before the node reads it.
func (s *Server) takeRequest(ctx context.Context, size int) error {
	if size > maxRequest {
		s.metrics.refuse(tooLarge)
		return fault.New(codes.ResourceExhausted, "the request has %d bytes; the limit is %d", size, maxRequest)
	}
	account := budget.From(ctx)
	if size <= window/requestCopies {
		return account.Take(ctx, requestCopies*size)
	}
	// While the request waits, a window's worth of it is in memory already. That must not come
	// from the part of the budget that is for small calls, or large requests could queue in it.
	arrived := min(size, window)
	account.SetLasting(size > window)
	err := account.TakeNow(arrived)
	account.SetLasting(false)
	if err != nil {
		return err
	}
	return account.Take(ctx, requestCopies*size-arrived)
}

// chargeReply takes size bytes for a reply that has been built. A call that has changed something
// cannot be refused any more, and neither can a stream, whose pages were limited as they grew.
func chargeReply(account *budget.Account, m *method, size int) error {
	if m.role == read && !m.stream {
		return account.TakeNow(size)
	}
	account.Add(size)
	return nil
}

func (s *Server) instrumentMemory(factory promauto.Factory) {
	gauge := func(name, help string, value func(budget.Stats) int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help},
			func() float64 { return float64(value(s.opts.Memory.Stats())) })
	}
	counter := func(name, help string, value func() int) {
		factory.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help},
			func() float64 { return float64(value()) })
	}
	gauge("sledmesh_memory_budget_bytes", "The memory that calls, connections and caches may hold.",
		func(stats budget.Stats) int { return stats.Limit })
	gauge("sledmesh_memory_used_bytes", "The part of the budget that is in use.",
		func(stats budget.Stats) int { return stats.Used })
	gauge("sledmesh_memory_cached_bytes", "The part of the used memory that caches give up when a call needs it.",
		func(stats budget.Stats) int { return stats.Cached })
	counter("sledmesh_memory_refusals_total", "Calls and connections that were refused for lack of memory.",
		func() int { return s.opts.Memory.Stats().Refusals })
	counter("sledmesh_memory_evictions_total", "Stalled connections that were closed to free memory.",
		func() int { return int(s.transfers.Evicted()) })
}

package grant

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// Share is what one caller holds of this node. A caller is a token, or else a host or a connection.
type Share struct {
	Memory  budget.Caller
	Streams atomic.Int64
}

// Rate limits a token's calls on this node. A nil *Rate allows everything.
type Rate struct{ calls *rate.Limiter }

// NewRate returns a Rate that lets a second's worth of calls come at once. With 0 it returns nil.
func NewRate(callsPerSecond uint32) *Rate {
	if callsPerSecond == 0 {
		return nil
	}
	return &Rate{rate.NewLimiter(rate.Limit(callsPerSecond), int(callsPerSecond))}
}

// Allow counts one call, or reports false.
func (r *Rate) Allow() bool { return r == nil || r.calls.Allow() }

// Available returns how many of n calls may be made now. It counts none: see Spend.
func (r *Rate) Available(n int) int {
	if r == nil {
		return n
	}
	return min(n, max(int(r.calls.Tokens()), 0))
}

// Spend counts n calls that Available allowed. If concurrent calls were allowed too much between
// them, later calls wait longer.
func (r *Rate) Spend(n int) {
	if r != nil {
		r.calls.ReserveN(time.Now(), n)
	}
}

// Refusal returns the error for a call that was not allowed.
func (r *Rate) Refusal() error {
	seconds := (1 - r.calls.Tokens()) / float64(r.calls.Limit())
	e := fault.From(fault.New(codes.ResourceExhausted,
		"the token is limited to %d calls a second: try again shortly", r.calls.Burst()))
	e.Reason = fault.RateLimited
	e.RetryDelay = max(time.Duration(seconds*float64(time.Second)), 10*time.Millisecond)
	return e
}

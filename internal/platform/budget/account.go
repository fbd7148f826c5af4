package budget

import (
	"context"
	"math/rand/v2"
	"time"
)

// Account is the bytes that one call holds. It is safe for concurrent use. A nil or closed Account
// counts nothing and refuses nothing.
type Account struct {
	budget *Budget
	caller *Caller

	held    int
	lasting bool
	closed  bool
}

// Open returns an empty account for one of a caller's calls. It must be closed.
func (b *Budget) Open(caller *Caller) *Account {
	if b == nil {
		return nil
	}
	return &Account{budget: b, caller: caller}
}

// Sibling opens another account for the same caller, for bytes that are held for a different time.
func (a *Account) Sibling() *Account {
	if a == nil {
		return nil
	}
	return a.budget.Open(a.caller)
}

type accountKey struct{}

// With returns a context that carries a.
func With(ctx context.Context, a *Account) context.Context {
	return context.WithValue(ctx, accountKey{}, a)
}

// From returns the account of a call, or nil.
func From(ctx context.Context) *Account {
	a, _ := ctx.Value(accountKey{}).(*Account)
	return a
}

// Take takes n bytes for the call of ctx. See [Account.Take].
func Take(ctx context.Context, n int) error { return From(ctx).Take(ctx, n) }

// Give returns n bytes that the call of ctx took, before that call ends.
func Give(ctx context.Context, n int) { From(ctx).Give(n) }

// Take takes n bytes, and waits up to MaxWait for room. It fails with an *Exhausted, or with the
// error of ctx, and has then taken nothing.
func (a *Account) Take(ctx context.Context, n int) error {
	refusal := a.attempt(n)
	if refusal == nil {
		return nil
	}
	if !refusal.Temporary() {
		a.count(&a.budget.stats.Refusals)
		return refusal
	}
	a.locked(a.budget.noteShortage)
	// Waiters poll. A queue would make every Give, on every call's path, pay for thousands of them.
	deadline := time.Now().Add(MaxWait)
	for pause := time.Millisecond; refusal.Temporary() && time.Now().Before(deadline); {
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
			return ctx.Err()
		}
		pause = min(2*pause, MaxWait/10)
		refusal = a.attempt(n)
		if refusal == nil {
			return nil
		}
	}
	a.count(&a.budget.stats.Refusals)
	return refusal
}

// TakeNow is Take without the wait, for bytes that waiting would itself keep in memory.
func (a *Account) TakeNow(n int) error {
	refusal := a.attempt(n)
	if refusal == nil {
		return nil
	}
	if refusal.Temporary() {
		a.locked(a.budget.noteShortage)
	}
	a.count(&a.budget.stats.Refusals)
	return refusal
}

// attempt takes n bytes if they fit, if need be at the expense of the caches.
func (a *Account) attempt(n int) *Exhausted {
	if a == nil || n == 0 {
		return nil
	}
	b := a.budget
	for shrunk := false; ; shrunk = true {
		b.mu.Lock()
		inBudget, inShare := a.room(n)
		if a.closed || n <= min(inBudget, inShare) {
			a.add(n)
			b.mu.Unlock()
			return nil
		}
		refusal := &Exhausted{Need: a.held + n, Most: b.limit - 2*(b.limit/8)}
		cachesHelp := n <= min(inBudget+b.stats.Cached, inShare)
		shrinks := b.shrinks
		b.mu.Unlock()
		if shrunk || !cachesHelp {
			return refusal
		}
		for _, shrink := range shrinks {
			shrink(n - inBudget)
		}
	}
}

// room returns what is left of the budget, and of the caller's share, for a call that takes n more bytes.
func (a *Account) room(n int) (inBudget, inShare int) {
	b := a.budget
	limit := b.limit
	if a.lasting || a.held+n > smallCall {
		limit -= b.limit / 8
	}
	return limit - b.stats.Used, limit - b.limit/8 - a.caller.held
}

// Grow takes n bytes that the call can do without, such as more items for a page. It reports false
// long before the budget is spent, so pages get shorter as memory gets scarcer. A stream gets less
// than other calls, because thousands of them may stop reading.
func (a *Account) Grow(n int) bool {
	if a == nil {
		return true
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	free := min(a.room(smallCall + 1))
	most := free / 16
	if a.lasting { // long pages only while the budget is nearly unused
		most = max(free/16384, (b.limit/8-(b.stats.Used-b.stats.Cached))/32)
	}
	if !a.closed && a.held+n > most {
		return false
	}
	a.add(n)
	return true
}

// Add counts n bytes that cannot be refused, such as the reply to a call that has had its effect.
// If that overdraws the budget it is a shortage, and other calls wait or are refused until the bytes
// are back.
func (a *Account) Add(n int) {
	a.locked(func() {
		a.add(n)
		if b := a.budget; n > 0 && b.stats.Used > b.limit {
			b.noteShortage()
		}
	})
}

// Give returns n bytes, or all that are held if those are fewer.
func (a *Account) Give(n int) {
	a.locked(func() { a.add(-min(n, a.held)) })
}

// Keep returns all but n bytes.
func (a *Account) Keep(n int) {
	a.locked(func() { a.add(min(n-a.held, 0)) })
}

// Held returns the bytes that the account holds.
func (a *Account) Held() (n int) {
	a.locked(func() { n = a.held })
	return n
}

// SetLasting says whether the call may last indefinitely, as a stream does. Such a call cannot take
// the part of the budget that is kept for small calls.
func (a *Account) SetLasting(lasting bool) {
	a.locked(func() { a.lasting = lasting })
}

// Close returns every byte. It may be called more than once.
func (a *Account) Close() {
	a.locked(func() {
		a.add(-a.held)
		a.closed = true
	})
}

func (a *Account) count(counter *int) {
	a.locked(func() { *counter++ })
}

func (a *Account) locked(f func()) {
	if a != nil {
		a.budget.mu.Lock()
		f()
		a.budget.mu.Unlock()
	}
}

func (a *Account) add(n int) {
	if !a.closed {
		a.held += n
		a.caller.held += n
		a.budget.stats.Used += n
	}
}

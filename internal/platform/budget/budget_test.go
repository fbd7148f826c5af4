package budget

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

// fill opens calls of one size for a caller until one is refused, and returns the bytes that they hold.
func fill(b *Budget, caller *Caller, size int, lasting bool) (held int) {
	for {
		a := b.Open(caller)
		a.SetLasting(lasting)
		if a.TakeNow(size) != nil {
			return held
		}
		held += size
	}
}

func TestAContextWithoutAnAccountHasNoLimit(t *testing.T) {
	if err := Take(t.Context(), 1<<40); err != nil {
		t.Fatal(err)
	}
	Give(t.Context(), 1<<40)
	var none *Budget
	if !none.NewCache(nil).TryTake(1<<40) || !none.Open(nil).Sibling().Grow(1<<40) {
		t.Fatal("a nil budget refused")
	}
}

func TestAGreedyCallerLeavesRoomForOthersAndForItsOwnSmallCalls(t *testing.T) {
	b := New(64 * mib)
	greedy, other := &Caller{}, &Caller{}
	steps := []struct {
		what       string
		got, wants int
	}{
		{"its large calls", fill(b, greedy, 2*mib, false), 48 * mib},
		{"its streams", fill(b, greedy, 1024, true), 0},
		{"another's large calls", fill(b, other, 2*mib, false), 8 * mib},
		{"its small calls", fill(b, greedy, 1024, false), 8 * mib},
	}
	for _, step := range steps {
		if step.got != step.wants {
			t.Errorf("%s got %d bytes, want %d", step.what, step.got, step.wants)
		}
	}
	b = New(64 * mib)
	fill(b, &Caller{}, 1024, false)
	if got := fill(b, &Caller{}, 1024, false); got != 8*mib {
		t.Errorf("beside a flood of small calls, another caller got %d bytes", got)
	}
}

func TestTakeWaitsBrieflyAndIsThenRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(64 * mib)
		first, second := b.Open(&Caller{}), b.Open(&Caller{})
		first.Add(40 * mib)
		start := time.Now()
		refusal, _ := errors.AsType[*Exhausted](second.Take(t.Context(), 40*mib))
		if waited := time.Since(start); refusal == nil || !refusal.Temporary() || waited < MaxWait || waited > 2*MaxWait {
			t.Fatalf("got %v after %v", refusal, waited)
		}

		start = time.Now()
		refusal, _ = errors.AsType[*Exhausted](second.Take(t.Context(), 49*mib))
		if refusal == nil || refusal.Temporary() || time.Since(start) > 0 {
			t.Fatalf("a call that can never fit got %v after %v", refusal, time.Since(start))
		}

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if err := second.Take(ended, 40*mib); !errors.Is(err, context.Canceled) {
			t.Fatalf("a caller that has gone got %v", err)
		}

		time.AfterFunc(MaxWait/2, first.Close)
		if err := second.Take(t.Context(), 40*mib); err != nil {
			t.Fatal(err)
		}
		if got, want := b.Stats(), (Stats{Limit: 64 * mib, Used: 40 * mib, Shortages: 3, Refusals: 2}); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestACacheGivesWayToCalls(t *testing.T) {
	b := New(64 * mib)
	var cache *Cache
	cache = b.NewCache(func(bytes int) { cache.Give(bytes) })
	if !cache.TryTake(32*mib) || cache.TryTake(1) {
		t.Fatal("a cache gets exactly half of the budget")
	}
	if err := b.Open(&Caller{}).TakeNow(48 * mib); err != nil {
		t.Fatal(err)
	}
	if got := b.Stats().Cached; got != 8*mib || cache.TryTake(1) {
		t.Fatalf("the cache holds %d bytes, or can grow", got)
	}
}

func TestPagesOfStalledStreamsNeverSpendTheBudget(t *testing.T) {
	b := New(448 * mib)
	caller := &Caller{}
	for range 20_000 {
		a := b.Open(caller)
		a.SetLasting(true)
		for a.Grow(16 << 10) {
		}
	}
	if used := b.Stats().Used; used < 50*mib || used > 250*mib || b.Open(caller).TakeNow(8*mib) != nil {
		t.Fatalf("the streams hold %d MiB", used/mib)
	}
}

func TestEveryByteComesBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	b := New(64 * mib)
	callers := []*Caller{{}, {}}
	var accounts []*Account
	for range 5000 {
		accounts = append(accounts, b.Open(callers[random.IntN(2)]))
		a, n := accounts[max(0, len(accounts)-1-random.IntN(20))], random.IntN(4*mib)
		[]func(){
			func() { _ = a.TakeNow(n) }, func() { a.Grow(n) }, func() { a.Add(n) },
			func() { a.Give(n) }, func() { a.Keep(n) }, a.Close,
		}[random.IntN(6)]()
	}
	held := 0
	for _, a := range accounts {
		held += a.Held()
	}
	if used := b.Stats().Used; used != held {
		t.Fatalf("the accounts hold %d bytes, and the budget counts %d", held, used)
	}
	for _, a := range accounts {
		a.Close()
		a.Add(1)
	}
	if b.Stats().Used != 0 || callers[0].held != 0 || callers[1].held != 0 {
		t.Fatalf("left over: %+v", b.Stats())
	}
}

// Stalled connections are closed only after a shortage, and no later call may come to report one.
func TestAnOverdraftIsAShortage(t *testing.T) {
	b := New(64 * mib)
	a := b.Open(&Caller{})
	for _, step := range []struct{ add, shortages int }{{64 * mib, 0}, {1, 1}} {
		a.Add(step.add)
		if got := b.Stats(); got.Shortages != step.shortages || got.Refusals != 0 {
			t.Errorf("got %+v", got)
		}
	}
}

package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// contender is one way to do a row's work.
type contender struct {
	name    string
	servers []*process
	// prepare sets up a round, and is not timed.
	prepare func(round int) (work, error)
}

// work is one round of one contender.
type work struct {
	// call makes a caller's n-th call.
	call func(caller, n int) error
	// check is given each caller's number of calls, and verifies what the server holds.
	check func(calls []int) error
	// most, unless it is 0, is how many calls a caller can make.
	most int
}

// race runs the contenders in alternating rounds, and compares the first with the
// fastest of the others. A call counts as size operations.
func (l *lab) race(goal string, callers, size int, contenders []contender) ([]figure, error) {
	rates, costs := make([]samples, len(contenders)), make([]samples, len(contenders))
	for round := range l.rounds + 1 {
		for turn := range contenders {
			i := (turn + round) % len(contenders)
			rate, cost, err := l.runRound(contenders[i], round, callers)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", contenders[i].name, err)
			}
			if round > 0 { // the first warms up
				rates[i], costs[i] = append(rates[i], rate*float64(size)), append(costs[i], cost/float64(size))
			}
		}
	}
	f := figure{Ours: math.Round(rates[0].median()), goal: goal}
	var details []string
	for i, c := range contenders {
		details = append(details, fmt.Sprintf("%s %v, %s µs CPU", c.name, rates[i], number(costs[i].median())))
		if i > 0 {
			f.Peer = max(f.Peer, math.Round(rates[i].median()))
		}
	}
	f.detail = strings.Join(details, "; ")
	if f.Peer > 0 {
		f.Ratio = f.Ours / f.Peer
	}
	return []figure{f}, l.profile(func(n int) error {
		w, err := contenders[0].prepare(l.rounds + 1 + n)
		if err == nil {
			_, err = l.repeat(w, callers)
		}
		return err
	})
}

// runRound returns calls a second, and the microseconds of processor time that client and servers spent on each.
func (l *lab) runRound(c contender, round, callers int) (rate, cost float64, err error) {
	w, err := c.prepare(round)
	if err != nil {
		return 0, 0, err
	}
	used := func() (time.Duration, error) {
		own, ownErr := cpu(os.Getpid())
		theirs, err := cpuOf(c.servers)
		return own + theirs, errors.Join(ownErr, err)
	}
	runtime.GC() // so that this round does not pay for the last contender's garbage
	before, err := used()
	if err != nil {
		return 0, 0, err
	}
	start := time.Now()
	calls, err := l.repeat(w, callers)
	elapsed := time.Since(start)
	after, usedErr := used()
	if err := errors.Join(err, usedErr); err != nil {
		return 0, 0, err
	}
	total := 0.0
	for _, n := range calls {
		total += float64(n)
	}
	return total / elapsed.Seconds(), float64((after - before).Microseconds()) / total, w.check(calls)
}

// repeat makes calls for the length of a round, and returns how many each caller made.
func (l *lab) repeat(w work, callers int) ([]int, error) {
	var over atomic.Bool
	defer time.AfterFunc(l.round, func() { over.Store(true) }).Stop()
	calls := make([]int, callers)
	return calls, together(callers, func(caller int) error {
		for n := 1; ; n++ {
			if err := w.call(caller, n-1); err != nil {
				over.Store(true)
				return err
			}
			if n == w.most || over.Load() {
				calls[caller] = n
				return nil
			}
		}
	})
}

// together runs n callers at once, and returns the first of their errors.
func together(n int, call func(caller int) error) error {
	var wg sync.WaitGroup
	var first atomic.Pointer[error]
	for caller := range n {
		wg.Go(func() {
			if err := call(caller); err != nil {
				first.CompareAndSwap(nil, &err)
			}
		})
	}
	wg.Wait()
	if first.Load() != nil {
		return *first.Load()
	}
	return nil
}

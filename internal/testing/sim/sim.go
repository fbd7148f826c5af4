// Package sim runs real engines over a simulated disk, network and clock, and
// holds what their callers saw against the promises in docs/guarantees.md.
//
// A run has three phases: calm, a storm of faults, and calm again once the
// cluster has healed. The seed fixes the schedule of faults and each caller's
// choices. It does not fix how goroutines interleave, nor keys and run ids, so a
// failure also carries its history, and its seed may need several tries.
package sim

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"time"
)

// Result is how a run went.
type Result struct {
	Violations []Violation
	// Schedule is the seed's plan, and Trace all that happened.
	Schedule, Trace string
	// Seen counts the faults that took effect, and the rarer answers.
	Seen map[string]int
	// Healing is how long the cluster took to converge by itself, in simulated time.
	Healing time.Duration
}

// Violation is a broken promise.
type Violation struct{ Check, Detail string }

// Run plays one seed. Call it in a synctest bubble. With verbose, the trace has the nodes' logs too.
func Run(seed uint64, verbose bool) Result {
	w := newWorld(newPlan(seed), verbose)
	finished := w.found() && w.play(before) && w.play(storm) && w.heal() && w.play(after) && w.finish()
	if w.close(); finished {
		w.violations = append(w.violations, w.history.check()...)
	}
	return Result{Violations: w.violations, Schedule: w.plan.String(), Trace: w.trace.String(), Seen: w.seen, Healing: w.healing}
}

func newWorld(p plan, verbose bool) *world {
	w := &world{
		plan: p, verbose: verbose, began: time.Now(), rng: rand.New(rand.NewPCG(p.seed, 1)), seen: map[string]int{},
		history: history{parents: map[runID]id{}, submitted: map[string]*submission{}, lostRuns: map[runID]bool{}},
	}
	for _, s := range p.sessions {
		w.readers = append(w.readers, &reader{session: s})
	}
	return w
}

func (w *world) close() {
	for _, m := range w.machines {
		w.kill(m, 100)
	}
	w.wg.Wait()
}

type phase int

const (
	before phase = iota
	storm
	after
)

func (p phase) String() string { return [...]string{"calm", "storm", "calm again"}[p] }

// world is one run. One goroutine applies the schedule, while callers and nodes run beside it.
type world struct {
	plan    plan
	verbose bool
	began   time.Time
	wg      sync.WaitGroup
	readers []*reader
	cluster uint64
	healing time.Duration
	// reshapes counts the adoptions, retirements and replaced disks of the storm, and the moves beside a copy.
	reshapes int

	// mu guards all below, and the machines. Nothing waits while holding it: simulated time would stop.
	mu         sync.Mutex
	rng        *rand.Rand
	phase      phase
	machines   []*machine
	disks      []*disk
	network    network
	history    history
	violations []Violation
	seen       map[string]int

	traceMu sync.Mutex
	trace   strings.Builder
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// Write adds a line to the trace.
func (w *world) Write(line []byte) (int, error) {
	w.traceMu.Lock()
	defer w.traceMu.Unlock()
	return fmt.Fprintf(&w.trace, "%9.4f %s", time.Since(w.began).Seconds(), line)
}

func (w *world) logf(format string, args ...any) { fmt.Fprintf(w, format+"\n", args...) }

func (w *world) logger(m *machine) *slog.Logger {
	if !w.verbose {
		return nil
	}
	return slog.New(slog.NewTextHandler(w, nil)).With("node", m.String())
}

// fail is called with w.mu held.
func (w *world) fail(check, format string, args ...any) {
	v := Violation{check, fmt.Sprintf(format, args...)}
	w.violations = append(w.violations, v)
	w.logf("VIOLATION %s: %s", v.Check, v.Detail)
}

// must reports whether a step that no fault excuses has worked.
func (w *world) must(what string, err error) bool {
	if err != nil {
		w.locked(func() { w.fail(checkAvailable, "%s: %v", what, err) })
	}
	return err == nil
}

// found starts the first members.
func (w *world) found() bool {
	for i := range w.plan.members {
		m := w.addMachine(sledName(i), w.newDisk())
		if !w.start(m, nil) {
			return false
		}
		if i == 0 {
			w.cluster = m.process.Roster.View().Cluster
		} else if !w.must("join", w.join(m, w.machines[0])) {
			return false
		}
	}
	return w.mustConverge(healLimit)
}

func sledName(i int) string { return string(rune('a' + i)) }

// play applies a phase's steps while the callers call, and waits for their last calls.
func (w *world) play(p phase) bool {
	w.locked(func() { w.phase = p })
	w.logf("== %v", p)
	stop := make(chan struct{})
	var callers sync.WaitGroup
	for i, call := range w.callers() {
		rng := rand.New(rand.NewPCG(w.plan.seed, uint64(100*(int(p)+1)+i)))
		callers.Go(func() {
			for {
				select {
				case <-time.After(untilBeat(rng.IntN(3), jitter(rng))):
					call(rng)
				case <-stop:
					return
				}
			}
		})
	}
	for _, s := range w.plan.steps[p] {
		time.Sleep(untilBeat(s.beats, s.jitter))
		w.apply(s)
	}
	time.Sleep(2 * beat)
	close(stop)
	callers.Wait()
	return true
}

// Calls and faults all come just after a beat, so that few of them make many races.
const beat = 150 * time.Millisecond

func untilBeat(skipped int, jitter time.Duration) time.Duration {
	now := time.Now()
	return now.Truncate(beat).Add(time.Duration(skipped+1)*beat + jitter).Sub(now)
}

func jitter(rng *rand.Rand) time.Duration { return time.Duration(rng.IntN(5)) * time.Millisecond }

func chance(rng *rand.Rand, percent int) bool { return rng.IntN(100) < percent }

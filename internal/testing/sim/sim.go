// Package sim runs real engines over a simulated disk, network and clock, and
// checks what their callers saw against the promises in docs/guarantees.md.
//
// A simulation has three phases: calm, a storm of faults, and calm again once the
// cluster has healed. The seed fixes the schedule of faults and each caller's
// choices. It does not fix how goroutines interleave, nor keys and run ids. So a
// failure comes with a trace of all that happened, and may take several tries to repeat.
//
// The word "run" always means what one start of a sled logged, as in the rest of sledmesh.
package sim

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"time"
)

// Result is how a simulation went.
type Result struct {
	Violations []Violation
	// Schedule is the seed's plan, and Trace is all that happened.
	Schedule, Trace string
	// Seen counts the faults that took effect, and the rarer answers.
	Seen map[string]int
	// Healing is how long the cluster took to converge by itself, in simulated time.
	Healing time.Duration
}

// Violation is a broken promise.
type Violation struct{ Check, Detail string }

// Run simulates one seed. Call it in a synctest bubble. With verbose, the trace has the nodes' logs too.
func Run(seed uint64, verbose bool) Result {
	w := newWorld(newPlan(seed), verbose)
	finished := w.playAllPhases()
	w.close()
	if finished {
		w.violations = append(w.violations, w.history.check()...)
	}
	return w.result()
}

func (w *world) result() Result {
	return Result{
		Violations: w.violations, Schedule: w.plan.String(), Trace: w.trace.String(), Seen: w.seen, Healing: w.healing,
	}
}

type phase int

const (
	calmBefore phase = iota
	storm
	calmAfter
)

func (p phase) String() string { return [...]string{"calm", "storm", "calm again"}[p] }

// world is one simulation. One goroutine applies the schedule, while callers and nodes run beside it.
type world struct {
	plan    plan
	verbose bool
	began   time.Time
	wg      sync.WaitGroup
	readers []*reader
	agents  []*agent
	// purge is set only in a simulation of retention.
	purge   *purge
	healing time.Duration
	// rosterChanges counts what the storm did that changes a roster or sets one back:
	// adoptions, retirements, replaced disks, and new addresses while a copied disk runs.
	rosterChanges int

	// mu guards all below, and the machines. Nothing may wait while holding it, or simulated time would stop.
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

func newWorld(p plan, verbose bool) *world {
	w := &world{
		plan: p, verbose: verbose, began: time.Now(), rng: rand.New(rand.NewPCG(p.seed, 1)),
		seen: map[string]int{}, history: newHistory(),
	}
	for _, s := range p.sessions {
		w.readers = append(w.readers, &reader{session: s})
	}
	for i := range p.agents {
		w.agents = append(w.agents, &agent{name: fmt.Sprint("agent", i), alone: p.agents == 1})
	}
	return w
}

// playAllPhases reports whether the simulation reached its end, and so has a history to check.
func (w *world) playAllPhases() bool {
	if !w.startCluster() {
		return false
	}
	w.play(calmBefore)
	w.play(storm)
	if !w.heal() || !w.settleClaims() {
		return false
	}
	w.play(calmAfter)
	return w.finish()
}

func (w *world) close() {
	for _, m := range w.machines {
		w.kill(m, 100)
	}
	w.wg.Wait()
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// count adds one to Result.Seen.
func (w *world) count(what string) { w.locked(func() { w.seen[what]++ }) }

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

// fail records a violation. w.mu is held.
func (w *world) fail(check, format string, args ...any) {
	v := Violation{check, fmt.Sprintf(format, args...)}
	w.violations = append(w.violations, v)
	w.logf("VIOLATION %s: %s", v.Check, v.Detail)
}

// must records a violation if a step failed that has to work under any fault. It reports whether the step worked.
func (w *world) must(what string, err error) bool {
	if err != nil {
		w.locked(func() { w.fail(checkAvailable, "%s: %v", what, err) })
	}
	return err == nil
}

// startCluster starts the first members and joins them.
func (w *world) startCluster() bool {
	for i := range w.plan.members {
		m := w.addMachine(sledName(i), w.newDisk())
		if !w.start(m, nil) {
			return false
		}
		if i > 0 && !w.must("join", w.join(m, w.machines[0])) {
			return false
		}
	}
	return w.mustConverge()
}

func sledName(i int) string { return string(rune('a' + i)) }

// play applies a phase's faults while the callers call, and waits for their last calls.
func (w *world) play(p phase) {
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
}

// callers returns a function for each caller, which makes its next call and any retries.
func (w *world) callers() []func(*rand.Rand) {
	if w.purge != nil {
		return w.purgeCallers()
	}
	all := []func(*rand.Rand){w.writeAnywhere, w.writeAnywhere, w.changeSetting}
	for _, r := range w.readers {
		read := func(rng *rand.Rand) { w.read(rng, r) }
		all = append(all, read)
		if r.style == byMarks {
			all = append(all, read, read)
		}
		if r.deleted {
			all = append(all, func(rng *rand.Rand) { w.deleteSession(rng, r.name) })
		}
	}
	for _, a := range w.agents {
		all = append(all, func(rng *rand.Rand) { w.converse(rng, a) })
	}
	if w.plan.claims {
		for i, s := range w.plan.sessions {
			all = append(all, func(rng *rand.Rand) { w.work(rng, s.name, w.plan.claimTTL(i)) })
		}
	}
	if w.plan.mail {
		all = append(all, w.sendMail, w.startAfresh)
	}
	if w.plan.fleet {
		all = append(all, w.readNewSession, w.readNewSession, w.readNewSession, w.startOwnSession)
	}
	if w.plan.briefs {
		all = append(all, w.editBrief, w.editBrief)
	}
	return all
}

// Calls and faults all come within a few milliseconds after a beat, so that even a few of them race often.
const beat = 150 * time.Millisecond

func untilBeat(skipped int, jitter time.Duration) time.Duration {
	now := time.Now()
	return now.Truncate(beat).Add(time.Duration(skipped+1)*beat + jitter).Sub(now)
}

func jitter(rng *rand.Rand) time.Duration { return time.Duration(rng.IntN(5)) * time.Millisecond }

func chance(rng *rand.Rand, percent int) bool { return rng.IntN(100) < percent }

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// In some seeds the first home moves, ephemeral members come and go, and new sessions start all the while.

var (
	moveFirstHome  = &fault{"first-home", harmless, 0, (*world).moveFirstHome}
	forceFirstHome = &fault{"force-first-home", dataLoss, 0, (*world).forceFirstHome}
	startRunner    = &fault{"runner-starts", harmless, 0, (*world).startRunner}
	stopRunner     = &fault{"runner-stops", harmless, 0, (*world).stopRunner}
)

// addFleet puts these steps among a plan's others. A forced move, and a stop during the storm, go only
// into plans that lose data anyway.
func (p *plan) addFleet() {
	rng := rand.New(rand.NewPCG(p.seed, 3))
	p.fleet = chance(rng, 30)
	if !p.fleet {
		return
	}
	calm := []*fault{startRunner, moveFirstHome, stopRunner}
	stormy := []*fault{startRunner, moveFirstHome, moveFirstHome}
	if slices.ContainsFunc(p.steps[storm], func(s step) bool { return s.fault.class == dataLoss }) {
		stormy = append(stormy, forceFirstHome, stopRunner)
	}
	for ph, added := range [...][]*fault{calm, stormy, calm} {
		at := 0
		for _, f := range added {
			at += rng.IntN(len(p.steps[ph]) - at + 1)
			p.steps[ph] = slices.Insert(p.steps[ph], at, step{
				jitter: jitter(rng), fault: f, target: rng.IntN(60), variant: rng.IntN(60), strength: rng.IntN(60),
			})
			at++
		}
	}
}

func (w *world) moveFirstHome(s step) string { return w.chooseFirstHome(s, false) }

func (w *world) forceFirstHome(s step) string { return w.chooseFirstHome(s, true) }

func (w *world) chooseFirstHome(s step, force bool) string {
	via := w.trustedMember(s.variant, nil)
	if via == nil {
		return ""
	}
	v := via.process.Roster.View()
	to := w.pick(s.target, func(m *machine) bool {
		return m.serving() && m.name != v.FirstHome() && v.CheckFirstHome(m.name) == nil
	})
	if to == nil {
		return ""
	}
	if force {
		w.loseData(to, func() {})
	}
	out := w.call(via, longTimeout, func(ctx context.Context, p *process) error {
		_, err := p.Peers.MoveFirstHome(ctx, to.name, force)
		return err
	})
	if w.phase != storm {
		w.must("move the first home", out.err)
	}
	if out.answered() {
		w.count("the first home moved in the " + w.phase.String())
	}
	return fmt.Sprintf("from %s to %v, through %v: %v", v.FirstHome(), to, via, out)
}

func (m *machine) isServingRunner() bool { return m.ephemeral && m.serving() && m.twin == nil }

func (w *world) startRunner(s step) string {
	if len(w.machines) == maxMachines || w.pick(0, (*machine).isServingRunner) != nil {
		return ""
	}
	if w.phase == storm {
		w.rosterChanges++
	}
	m := w.addMachine(sledName(len(w.machines)), w.newDisk())
	m.ephemeral = true
	w.start(m, nil)
	w.tryJoin(m, s.variant)
	return m.String()
}

// stopRunner stops an ephemeral member as its daemon does: it ends the calls, leaves, and exits.
// In the calm, no check makes any allowance for that.
func (w *world) stopRunner(s step) string {
	m := w.pick(s.target, (*machine).isServingRunner)
	if m == nil {
		return ""
	}
	p := m.process
	if w.phase == storm {
		w.loseData(m, func() {})
	}
	w.locked(func() { m.stopping = true })
	time.Sleep(untilBeat(1, s.jitter))
	w.locked(func() { p.leaving = true })
	p.apiCalls.Wait()
	ctx, cancel := context.WithTimeout(p.ctx, 2*time.Second)
	defer cancel()
	p.calls.Add(1)
	heir, err := p.Peers.Leave(ctx)
	p.calls.Done()
	w.kill(m, 100)
	if w.phase != storm {
		w.must("leave", err)
	}
	// After a failure the operator retires it, which may have happened already.
	w.locked(func() { m.retired, m.everRetired, m.gone = true, true, true })
	if via := w.trustedMember(s.variant, m); err != nil && via != nil {
		w.retireThrough(via, m.name)
	}
	if err != nil {
		w.rosterChanges++
		return fmt.Sprintf("%v fails: %v", m, err)
	}
	w.count("a runner left in the " + w.phase.String())
	w.locked(func() { w.checkHeir(m, heir) })
	return fmt.Sprintf("%v leaves all to %s", m, heir)
}

// checkHeir checks that the member which a runner has named holds all the runner's events. w.mu is held.
func (w *world) checkHeir(runner *machine, heir string) {
	w.observeAll()
	held := holdings{}
	for _, m := range w.machines {
		if m.name == heir {
			held.add(m.disk.held)
		}
	}
	for run, seq := range runner.disk.held {
		if run.sled == runner.name && held[run] < seq {
			w.fail(checkDurable, "%v has left, and %s lacks %v", runner, heir, eventID{run, seq})
		}
	}
}

// readNewSession makes a call for the session of this beat, which its other callers want too.
// In the calm they may all say that it is new, though only the first is right.
func (w *world) readNewSession(rng *rand.Rand) {
	name := fmt.Sprint("beat", time.Since(w.began)/(2*beat))
	r := w.newRead(&reader{session: session{name: name, style: byMarks, brief: true}}, "")
	r.req.MaxEvents = 1
	w.locked(func() { r.req.NewSession = w.phase != storm && chance(rng, 30) })
	r.framed = chance(rng, framedPercent)
	w.tryRead(w.anyNode(rng), longTimeout, &r)
}

// startOwnSession starts a session that no other caller uses, and stays on one node as a hook does.
func (w *world) startOwnSession(rng *rand.Rand) {
	own := &reader{session: session{name: fmt.Sprint("own", rng.Uint32()), style: byMarks, brief: true}}
	m := w.anyNode(rng)
	for i := range 2 {
		r := w.newRead(own, "")
		r.req.MaxEvents, r.req.NewSession, r.req.Strict = 1, i == 0, chance(rng, 50)
		r.mustBeExact = i == 0
		w.tryRead(m, longTimeout, &r)
		if !r.answered() {
			return
		}
		if i == 0 && len(r.resp.GetCoverage().GetDown()) > 0 {
			w.count("a new session started while members were down")
		}
	}
}

// checkNewSession checks that the first call of a session that is rightly said to be new needs no other member.
func (c *checker) checkNewSession(r *read) {
	if r.mustBeExact && !r.retired && !r.diskFailed &&
		(r.resp.GetProvisional() || status.Code(r.err) == codes.Unavailable) {
		c.fail(checkStartsAlone, "%v depends on another member", r)
	}
}

package sim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	keptLabel       = "kept" // what a filtered session asks for
	settingsSession = "settings"
	lostPercent     = 15 // of the replies to callers, in every phase
	maxTries        = 4
)

// reader is a session, and the cursor of its one caller if that carries one.
type reader struct {
	session
	cursor string
}

// callers returns a function for each caller, which makes its next call and the retries.
func (w *world) callers() []func(*rand.Rand) {
	write := func(rng *rand.Rand) { w.write(rng, nil, 1+rng.IntN(3)) }
	all := []func(*rand.Rand){write, write, w.configure}
	for _, r := range w.readers {
		read := func(rng *rand.Rand) { w.read(rng, r, false) }
		if all = append(all, read); r.style == byMarks {
			all = append(all, read, read)
		}
		if r.deleted {
			all = append(all, func(rng *rand.Rand) { w.delete(rng, r) })
		}
	}
	return all
}

// anyNode returns a node that a client would have on its list. It may be cut off, or retired.
func (w *world) anyNode(rng *rand.Rand) *machine {
	return cmp.Or(w.pick(rng.IntN(60), func(m *machine) bool { return m.running() && m.joined }), w.pick(0, func(*machine) bool { return true }))
}

// callMember is call for a session, which a client does not take to a sled that has yet to join.
func (w *world) callMember(m *machine, timeout time.Duration, f func(context.Context, *process) error) outcome {
	joined := true
	out := w.call(m, timeout, func(ctx context.Context, p *process) error {
		if w.locked(func() { joined = m.joined }); !joined {
			return errDown
		}
		return f(ctx, p)
	})
	out.crashed = out.crashed || !joined
	return out
}

// logBurst gives a machine events that the others lack.
func (w *world) logBurst(m *machine, s step) {
	w.write(rand.New(rand.NewPCG(w.plan.seed, uint64(s.a<<8|s.b))), m, 1+s.n%12)
}

// write appends a batch, on the machine given or through any, and retries if that is safe.
func (w *world) write(rng *rand.Rand, on *machine, size int) {
	req, keyed, sled := &pb.AppendEventsRequest{}, chance(rng, 40), on
	if on == nil {
		sled = w.anyNode(rng)
		if chance(rng, 25) {
			w.locked(func() {
				members := 0
				for _, m := range w.machines {
					if m.joined && !m.retired && !m.copied {
						members++
					}
				}
				req.Copies = uint32(1 + rng.IntN(max(members, 1)))
			})
		}
	}
	req.Sled = sled.name
	sub := &submission{req: req}
	w.locked(func() {
		for range size {
			name := fmt.Sprintf("e%d", len(w.history.submitted))
			e := &pb.Event{Story: fmt.Sprint(rng.IntN(4)), FromStage: name, Label: []string{keptLabel, "other"}[rng.IntN(2)]}
			if keyed {
				e.IdempotencyKey = name
			}
			if chance(rng, 10) {
				e.Session = w.readers[rng.IntN(len(w.readers))].name
			}
			if w.plan.bulky {
				e.Note = strings.Repeat("n", model.MaxNote)
			}
			req.Events, w.history.submitted[name] = append(req.Events, e), sub
		}
	})
	if !keyed && chance(rng, 70) {
		req.RequestId = req.GetEvents()[0].GetFromStage()
	}
	for range maxTries {
		m := sled
		if on == nil && chance(rng, 25) {
			m = w.anyNode(rng)
		}
		a := &attempt{local: m.name == sled.name}
		a.outcome = w.call(m, time.Second, func(ctx context.Context, p *process) (err error) {
			a.resp, err = p.Events.Append(ctx, proto.CloneOf(req))
			return err
		})
		acked := a.err == nil && !a.crashed
		w.locked(func() {
			if sub.attempts = append(sub.attempts, a); acked {
				w.checkCopies(req, a.resp)
			}
		})
		w.logf("append %s+%d to %s through %v, copies %d: %v %v", req.GetEvents()[0].GetFromStage(), size, sled.name, m, req.GetCopies(), idsOf(a.resp), a.outcome)
		if acked && !chance(rng, lostPercent) || !keyed && req.GetRequestId() == "" {
			return
		}
	}
}

// checkCopies holds an acknowledgement against the disks. w.mu is held.
func (w *world) checkCopies(req *pb.AppendEventsRequest, resp *pb.AppendEventsResponse) {
	w.observeAll()
	for _, e := range idsOf(resp) {
		var copies uint32
		for _, d := range w.disks {
			if d.shown[e.runID] >= e.seq {
				copies++
			}
		}
		if wanted := max(req.GetCopies(), 1); copies < wanted {
			w.fail(checkCopies, "%v was acknowledged with %d of %d copies", e, copies, wanted)
		}
	}
}

// read makes one request for a reader, and returns the reply that the caller got, if any.
// A draining one asks for all that is left, and its reply is not lost.
func (w *world) read(rng *rand.Rand, r *reader, draining bool) *read {
	req := &pb.AssemblePromptContextRequest{Session: r.name, Scope: "all", Peek: r.style == byPeek}
	var request int
	w.locked(func() { request = w.history.tick() })
	if draining {
		req.MaxBytes = 256 << 10
	} else {
		req.MaxEvents, req.Digest, req.Strict = int32(1+rng.IntN(12)), r.digests && chance(rng, 30), chance(rng, 15)
		if chance(rng, 10) {
			req.Scope = "sleds:" + sledName(rng.IntN(maxMachines))
		}
		if chance(rng, 10) {
			req.Wait = durationpb.New(beat)
		}
		if chance(rng, 70) {
			req.RequestId = fmt.Sprint("r", request)
		}
	}
	if r.filtered {
		req.Scope += "; label:" + keptLabel
	}
	if r.style == byCursor {
		req.Cursor = cmp.Or(r.cursor, "start")
	}
	for try := range maxTries {
		timeout := patience
		if !draining && chance(rng, 10) {
			timeout = time.Duration(1+rng.IntN(8)) * 250 * time.Microsecond
		}
		got := w.ask(w.anyNode(rng), timeout, r, &read{session: r.session, req: req, request: request, retry: try > 0})
		if got.err == nil && !got.crashed && (draining || !chance(rng, lostPercent)) {
			w.accept(rng, r, got)
			return got
		}
		if r.style == byMarks && req.GetRequestId() == "" {
			break
		}
	}
	return nil
}

func (w *world) ask(m *machine, timeout time.Duration, r *reader, got *read) *read {
	got.outcome = w.callMember(m, timeout, func(ctx context.Context, p *process) (err error) {
		if r.style != byList {
			got.resp, err = p.Sessions.Context(ctx, got.req)
			return err
		}
		page, err := p.Events.List(ctx, &pb.ListEventsRequest{Scope: got.req.GetScope(), PageSize: got.req.GetMaxEvents(), PageToken: r.cursor})
		got.resp = &pb.AssemblePromptContextResponse{Events: page.GetEvents(), Cursor: page.GetCursor(), MayRepeat: page.GetMayRepeat(), Coverage: page.GetCoverage()}
		return err
	})
	if got.err == nil {
		var err error
		got.after, err = cursor.Parse(got.resp.GetCursor())
		w.must("read a reply's cursor", err)
	}
	w.locked(func() {
		if got.resp.GetMayRepeat() {
			w.seen["may_repeat, by "+string(r.style)]++
			w.noteLostRuns()
			got.strangers = w.strangersTo(m)
		}
		if len(got.resp.GetCoverage().GetAhead()) > 0 {
			w.seen["events held back or on their way"]++
		}
		for sled, tips := range got.after.Marks {
			for _, tip := range tips {
				got.readLostRun = got.readLostRun || w.history.lostRuns[runID{sled, tip.Run}]
			}
		}
		w.history.reads = append(w.history.reads, got)
	})
	w.logf("%v on %v", got, m)
	return got
}

// accept is what a caller does with a reply that has reached it.
func (w *world) accept(rng *rand.Rand, r *reader, got *read) {
	switch r.style {
	case byCursor, byList:
		r.cursor = got.resp.GetCursor()
	case byPeek:
		if got.req.GetMaxEvents() > 0 && chance(rng, 25) {
			return // it died before the block was safe
		}
		m := w.anyNode(rng)
		out := w.callMember(m, patience, func(ctx context.Context, p *process) error {
			return p.Sessions.Commit(ctx, &pb.CommitRequest{Session: r.name, Cursor: got.resp.GetCursor()})
		})
		got.committed = out.err == nil && !out.crashed
		w.record(&edit{outcome: out, what: "commit", session: r.name}, m)
	}
	got.accepted = true
	w.logf("   #%d is accepted", got.request)
}

func (w *world) drain(rng *rand.Rand, r *reader) {
	until(healLimit, func() string {
		if got := w.read(rng, r, true); got == nil || len(got.resp.GetEvents())+len(got.resp.GetCoverage().GetAhead()) > 0 {
			return "more"
		}
		return ""
	})
}

func (w *world) record(e *edit, m *machine) {
	w.locked(func() { w.history.edits = append(w.history.edits, e) })
	w.logf("%s %s %s on %v: %v", e.what, e.session, e.value, m, e.outcome)
}

func (w *world) delete(rng *rand.Rand, r *reader) {
	if !chance(rng, 25) {
		return
	}
	e, m := &edit{what: "delete", session: r.name}, w.anyNode(rng)
	e.outcome = w.callMember(m, patience, func(ctx context.Context, p *process) error {
		if err := p.Sessions.Delete(ctx, r.name); err != nil {
			return err
		}
		st, err := p.Store.Peek(entity.SessionKey(r.name))
		e.generation = st.Generation
		return err
	})
	w.record(e, m)
}

// configure changes one of two settings of a session that nobody reads.
func (w *world) configure(rng *rand.Rand) {
	if !chance(rng, 20) {
		return
	}
	e, m := &edit{what: "persona", session: settingsSession, value: fmt.Sprintf("sleds:v%d", rng.Uint32())}, w.anyNode(rng)
	settings := &pb.SessionSettings{Persona: e.value}
	if chance(rng, 50) {
		e.what, settings = "scope", &pb.SessionSettings{Scope: e.value}
	}
	e.outcome = w.callMember(m, patience, func(ctx context.Context, p *process) error {
		_, err := p.Sessions.Update(ctx, &pb.UpdateSessionRequest{Session: e.session, Settings: settings})
		return err
	})
	w.record(e, m)
}

package sim

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// keptLabel is the label that a filtered session asks for.
	keptLabel = "kept"
	// stories is how many stories there are. They are named "0", "1" and so on.
	stories = 4
	// appendTimeout bounds the wait for copies, and for a sled that is cut off.
	appendTimeout = time.Second
)

// writeAnywhere appends a few events to some sled's log. It may go through another node, or wait for copies.
func (w *world) writeAnywhere(rng *rand.Rand) {
	sled := w.anyNode(rng)
	if w.pick(0, func(m *machine) bool { return m == sled && m.stopping }) != nil {
		return
	}
	sub := w.newSubmission(rng, sled, 1+rng.IntN(3))
	if chance(rng, 25) {
		sub.req.Copies = uint32(1 + rng.IntN(max(w.countMembers(), 1)))
	}
	w.submit(rng, sub, func() *machine {
		if chance(rng, 25) {
			return w.anyNode(rng)
		}
		return sled
	})
}

// writeBurst appends a batch on m itself, to give it events that the others lack.
func (w *world) writeBurst(m *machine, s step) {
	rng := rand.New(rand.NewPCG(w.plan.seed, uint64(s.target<<8|s.variant)))
	w.submit(rng, w.newSubmission(rng, m, 1+s.strength%12), func() *machine { return m })
}

func (w *world) countMembers() (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range w.machines {
		if m.joined && !m.retired && !m.isCopy && !m.stopping {
			n++
		}
	}
	return n
}

// newSubmission makes a batch of new events. It has idempotency keys, a request id, or neither.
func (w *world) newSubmission(rng *rand.Rand, sled *machine, size int) *submission {
	sub := &submission{req: &pb.AppendEventsRequest{Sled: sled.name}}
	keyed := chance(rng, 40)
	w.mu.Lock()
	defer w.mu.Unlock()
	for range size {
		name := fmt.Sprintf("e%d", len(w.history.submitted))
		e := &pb.Event{Story: fmt.Sprint(rng.IntN(stories)), FromStage: name, Label: oneOf(rng, keptLabel, "other")}
		if w.plan.claims && chance(rng, 40) {
			e.ToStage = waitingStage
		}
		if keyed {
			e.IdempotencyKey = name
		}
		if chance(rng, 10) {
			e.Session = oneOf(rng, w.plan.sessions...).name
		}
		if w.plan.largeEvents {
			e.Note = strings.Repeat("n", model.MaxNote)
		}
		sub.req.Events = append(sub.req.Events, e)
		w.history.submitted[name] = sub
	}
	if !keyed && chance(rng, 70) {
		sub.req.RequestId = sub.name()
	}
	return sub
}

// submit sends a batch to the node that via chooses, and retries if that is safe.
func (w *world) submit(rng *rand.Rand, sub *submission, via func() *machine) {
	for range maxTries {
		m := via()
		framed := m.name == sub.req.GetSled() && sub.req.GetCopies() <= 1 && chance(rng, framedPercent)
		var duplicate sync.WaitGroup
		if framed && sub.safeToRetry() && chance(rng, 20) {
			// A caller that gave up and tried again can have both tries in one frame.
			duplicate.Go(func() { w.tryAppend(m, sub, true) })
		}
		answered := w.tryAppend(m, sub, framed)
		duplicate.Wait()
		if answered && !chance(rng, lostReplyPercent) || !sub.safeToRetry() {
			return
		}
	}
}

// tryAppend makes one attempt, and reports whether the node acknowledged it.
func (w *world) tryAppend(m *machine, sub *submission, framed bool) bool {
	a := &attempt{forwarded: m.name != sub.req.GetSled()}
	a.outcome = w.call(m, appendTimeout, func(ctx context.Context, p *process) (err error) {
		w.locked(func() { a.held = maps.Clone(p.disk.held) })
		if framed {
			a.resp, err = w.appendInFrame(p, proto.CloneOf(sub.req))
		} else {
			a.resp, err = p.Events.Append(ctx, proto.CloneOf(sub.req))
		}
		return err
	})
	w.locked(func() {
		sub.attempts = append(sub.attempts, a)
		if a.answered() {
			w.checkCopies(sub.req, a.resp)
		}
	})
	w.logf("append %s+%d to %s through %v, copies %d: %v %v",
		sub.name(), len(sub.req.GetEvents()), sub.req.GetSled(), m, sub.req.GetCopies(), idsOf(a.resp), a.outcome)
	return a.answered()
}

func (w *world) appendInFrame(p *process, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
	return p.appendFrames.send(req, func(reqs []*pb.AppendEventsRequest) (replies []reply[*pb.AppendEventsResponse]) {
		if len(reqs) > 1 {
			w.count("a frame of several appends")
		}
		for _, o := range p.Events.AppendAll(p.ctx, reqs) {
			replies = append(replies, reply[*pb.AppendEventsResponse]{o.Response, o.Err})
		}
		return replies
	})
}

// checkCopies compares an acknowledgement with the disks. Two disks with one key count as one copy. w.mu is held.
func (w *world) checkCopies(req *pb.AppendEventsRequest, resp *pb.AppendEventsResponse) {
	w.observeAll()
	for _, e := range idsOf(resp) {
		holders := map[string]bool{}
		for _, d := range w.disks {
			if d.held[e.runID] >= e.seq {
				holders[string(d.key)] = true
			}
		}
		if wanted := max(int(req.GetCopies()), 1); len(holders) < wanted {
			w.fail(checkCopies, "%v was acknowledged with %d of %d copies", e, len(holders), wanted)
		}
	}
}

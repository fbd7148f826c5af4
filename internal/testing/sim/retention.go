package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/model/cursor"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The other checks take it that nothing is ever removed. So retention and redaction have callers
// and checks of their own, under the same faults.

// purge is the callers of a simulation in which data is removed, and what they have seen. world.mu guards it.
type purge struct {
	without rule
	readers []*purgeReader
	// logged is the events and mail that were acknowledged, or that a reply has shown.
	logged map[eventID]*pb.Event
	// letters is the mail that was acknowledged, and shownMail the texts of what was in any reply.
	letters   []sentLetter
	shownMail map[string]bool
	// secrets counts those that were made up. Callers write the last one or two.
	secrets    int
	redactions []madeRedaction

	floors
}

// purgeReader is one caller that carries its cursor, through a session or through lists.
type purgeReader struct {
	session, cursor string
	told            map[eventID]bool
}

type sentLetter struct {
	outcome
	name, sled, to string
}

type madeRedaction struct {
	outcome
	id, secret string
}

func secretNumber(n int) string { return fmt.Sprintf("secret-%d-of-this-run", n) }

// RunRetention is Run for a cluster that has a retention policy, and callers that redact.
func RunRetention(seed uint64, verbose bool) Result { return runRetention(seed, verbose, "") }

func runRetention(seed uint64, verbose bool, without rule) Result {
	w := newWorld(newPlan(seed), verbose)
	w.purge = &purge{
		without: without, logged: map[eventID]*pb.Event{}, shownMail: map[string]bool{}, floors: newFloors(),
	}
	for _, session := range []string{"reader0", "reader1", ""} {
		w.purge.readers = append(w.purge.readers, &purgeReader{session: session, told: map[eventID]bool{}})
	}
	stop := make(chan struct{})
	w.wg.Go(func() { w.watchFloors(stop) })
	if w.startCluster() && w.setPolicy() {
		w.play(calmBefore)
		w.play(storm)
		if w.heal() {
			w.play(calmAfter)
			w.finishRetention()
		}
	}
	close(stop)
	w.close()
	return w.result()
}

// setPolicy makes events, stories and sessions expire several times over within one simulation.
func (w *world) setPolicy() bool {
	policy := &pb.RetentionPolicy{
		Events: durationpb.New(time.Second), Stories: durationpb.New(2 * time.Second),
		Sessions: durationpb.New(2 * time.Second),
	}
	_, err := w.machines[0].process.Retention.Set(context.Background(), &pb.SetRetentionRequest{Policy: policy})
	return w.must("set the policy", err)
}

func (w *world) purgeCallers() []func(*rand.Rand) {
	all := []func(*rand.Rand){w.logSecret, w.logSecret, w.mailSecret, w.storeSecret, w.applyRetention, w.redact}
	for i, r := range w.purge.readers {
		all = append(all, func(rng *rand.Rand) {
			if chance(rng, []int{100, 25, 25}[i]) { // the slow ones fall behind the floors
				w.readPastFloors(rng, r, int32(1+rng.IntN(12)), lostReplyPercent)
			}
		})
	}
	return all
}

// newText returns a name that nothing else has, and a text with that name and often a secret.
func (w *world) newText(rng *rand.Rand) (name, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	name = fmt.Sprint("t", w.history.tick())
	if chance(rng, 50) {
		return name, name
	}
	return name, name + " " + secretNumber(max(w.purge.secrets-rng.IntN(2), 0))
}

// logSecret moves a story. The stories change with time, so that the earlier ones expire.
func (w *world) logSecret(rng *rand.Rand) {
	name, text := w.newText(rng)
	e := &pb.Event{Story: fmt.Sprint(int(time.Since(w.began)/(2*beat)) - rng.IntN(3)), ToStage: name, Note: text}
	m := w.anyNode(rng)
	var resp *pb.AppendEventsResponse
	out := w.call(m, appendTimeout, func(ctx context.Context, p *process) (err error) {
		resp, err = p.Events.Append(ctx, &pb.AppendEventsRequest{Events: []*pb.Event{e}, RequestId: text})
		return err
	})
	w.logf("append %s to story %s on %v: %v %v", name, e.GetStory(), m, idsOf(resp), out)
	w.mustWork("an append", out)
	if out.answered() {
		w.locked(func() { w.purge.logged[idsOf(resp)[0]] = e })
	}
}

func (w *world) mailSecret(rng *rand.Rand) {
	if !chance(rng, 40) {
		return
	}
	name, text := w.newText(rng)
	m, to := w.anyNode(rng), oneOf(rng, "reader0", "reader1")
	var resp *pb.SendMailResponse
	out := w.callMember(m, longTimeout, func(ctx context.Context, p *process) (err error) {
		resp, err = p.Work.Send(ctx, &pb.SendMailRequest{Session: "writer", To: to, Text: text})
		return err
	})
	w.logf("mail %s to %s on %v: %s %v", name, to, m, resp.GetMail().GetId(), out)
	if out.answered() {
		w.locked(func() { w.purge.letters = append(w.purge.letters, sentLetter{out, name, m.name, to}) })
	}
}

// storeSecret writes to a transcript, a memory or a brief. The sessions change with time, like the stories.
func (w *world) storeSecret(rng *rand.Rand) {
	_, text := w.newText(rng)
	period := int(time.Since(w.began) / (4 * beat))
	m, session, kind := w.anyNode(rng), fmt.Sprint("passing", period), rng.IntN(3)
	out := w.callMember(m, longTimeout, func(ctx context.Context, p *process) (err error) {
		switch kind {
		case 0:
			_, err = p.Conversations.Append(ctx, &pb.AppendMessagesRequest{
				Session: session, Format: "openai-chat", Messages: fmt.Sprintf(`[{"role":"user","content":%q}]`, text),
			})
		case 1:
			blocks := []*pb.Block{{Name: "note", Text: text}}
			_, err = p.Conversations.UpdateMemory(ctx, &pb.UpdateMemoryRequest{Session: session, Blocks: blocks})
		default:
			story := fmt.Sprint(2 * period)
			_, err = p.Work.UpdateBrief(ctx, &pb.UpdateBriefRequest{
				Session: session, Story: story, Text: text, Append: true,
			})
		}
		return err
	})
	w.logf("%s of %s on %v: %v", []string{"message", "memory", "brief"}[kind], session, m, out)
}

func (w *world) applyRetention(rng *rand.Rand) {
	if !chance(rng, 30) {
		return
	}
	m := w.anyNode(rng)
	var resp *pb.ApplyRetentionResponse
	out := w.callMember(m, time.Second, func(ctx context.Context, p *process) (err error) {
		resp, err = w.purge.retentionOf(p).Apply(ctx)
		return err
	})
	w.logf("a pass on %v removes %v %v", m, resp.GetRemoved(), out)
	if len(resp.GetRemoved().GetNotices()) > 0 {
		w.count("something that was due had to stay")
	}
}

func (w *world) redact(rng *rand.Rand) {
	if !chance(rng, 15) {
		return
	}
	var r madeRedaction
	w.locked(func() {
		r.secret = secretNumber(w.purge.secrets)
		w.purge.secrets++
	})
	m := w.anyNode(rng)
	r.outcome = w.callMember(m, time.Second, func(ctx context.Context, p *process) error {
		resp, err := p.Retention.Redact(ctx, &pb.RedactRequest{Text: r.secret})
		r.id = resp.GetRedaction().GetId()
		if len(resp.GetPendingSleds()) > 0 {
			w.count("a member missed a redaction")
		}
		return err
	})
	w.logf("redact %s on %v: %v", r.secret, m, r.outcome)
	if r.answered() {
		w.locked(func() { w.purge.redactions = append(w.purge.redactions, r) })
	}
}

// purgeRead is one call of a purgeReader.
type purgeRead struct {
	outcome
	resp          *contextResponse
	before, after cursor.Cursor
	// expired and redacted are what the node knew to be gone before the call.
	expired  holdings
	redacted []string
}

// readPastFloors makes one call, and reports whether it may have left something unread.
func (w *world) readPastFloors(rng *rand.Rand, r *purgeReader, most int32, lostPercent int) (more bool) {
	m, got := w.anyNode(rng), &purgeRead{}
	got.outcome = w.callMember(m, longTimeout, func(ctx context.Context, p *process) (err error) {
		got.expired, got.redacted = w.goneFrom(p)
		got.resp, err = r.ask(ctx, p, most)
		w.noteForgotten(p)
		return err
	})
	got.before, _ = cursor.Parse(r.cursor) // there is none at first
	got.after, _ = cursor.Parse(got.resp.GetCursor())
	w.logf("%q reads %d events and %d expired on %v, up to %v %v",
		r.session, len(got.resp.GetEvents()), got.resp.GetExpired(), m, tipsOf(got.after.Marks), got.outcome)
	if got.refusedAsDeleted() {
		w.count("a reader's session expired")
		r.cursor, r.told = "", map[eventID]bool{}
		return true
	}
	w.mustWork("a read", got.outcome)
	if !got.answered() {
		w.noteMailInLostReply(got.resp)
		return true
	}
	if w.purge.without == countsExpired {
		got.resp.Expired = 0
	}
	accepted := !chance(rng, lostPercent)
	w.locked(func() { w.checkPurgeRead(r, got, accepted) })
	if accepted {
		r.cursor = got.resp.GetCursor()
	}
	return len(got.resp.GetEvents())+len(got.resp.GetCoverage().GetAhead()) > 0
}

func (r *purgeReader) ask(ctx context.Context, p *process, most int32) (*contextResponse, error) {
	if r.session != "" {
		req := &contextRequest{Session: r.session, Cursor: r.cursor, MaxEvents: most, MaxBytes: 256 << 10}
		if r.cursor == "" {
			req.Cursor = "start"
		}
		return p.Sessions.Context(ctx, req)
	}
	page, err := p.Events.List(ctx, &pb.ListEventsRequest{PageSize: most, PageToken: r.cursor})
	return &contextResponse{
		Events: page.GetEvents(), Cursor: page.GetCursor(), MayRepeat: page.GetMayRepeat(),
		Coverage: page.GetCoverage(), Expired: page.GetExpired(),
	}, err
}

func (w *world) mustWork(what string, out outcome) {
	if !out.workedOrExcused() {
		w.must(what, out.err)
	}
}

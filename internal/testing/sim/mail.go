package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// letter is a message, and each attempt to send it. No two have the same text.
type letter struct {
	req      *pb.SendMailRequest
	sled     string
	attempts []*mailAttempt
}

type mailAttempt struct {
	outcome
	id string
	// knewRecipient says that the node had the recipient's session throughout the call.
	knewRecipient bool
}

// sendMail sends a message to a reader or to the conversation, and retries on the same node if that is safe.
func (w *world) sendMail(rng *rand.Rand) {
	m := w.anyNode(rng)
	req := &pb.SendMailRequest{Session: oneOf(rng, w.plan.sessions...).name, To: oneOf(rng, w.plan.sessions...).name}
	if len(w.agents) > 0 && chance(rng, 25) {
		req.To = conversationSession
	}
	l := &letter{req: req, sled: m.name}
	w.locked(func() {
		req.Text = fmt.Sprint("m", len(w.history.letters))
		w.history.letters[req.Text] = l
	})
	if chance(rng, 70) {
		req.RequestId = req.Text
	}
	for range maxTries {
		if w.trySend(m, l) && !chance(rng, lostReplyPercent) || req.GetRequestId() == "" {
			return
		}
	}
}

// trySend makes one attempt, and reports whether the node acknowledged it.
func (w *world) trySend(m *machine, l *letter) bool {
	a := &mailAttempt{}
	a.outcome = w.callMember(m, longTimeout, func(ctx context.Context, p *process) error {
		before, beforeErr := p.Store.Peek(entity.SessionKey(l.req.GetTo()))
		resp, err := p.Work.Send(ctx, l.req)
		after, afterErr := p.Store.Peek(entity.SessionKey(l.req.GetTo()))
		a.id, a.knewRecipient = resp.GetMail().GetId(), before.Exists && before.Generation == after.Generation
		return errors.Join(err, beforeErr, afterErr)
	})
	w.locked(func() { l.attempts = append(l.attempts, a) })
	w.logf("mail %s to %s on %v: %s %v", l.req.GetText(), l.req.GetTo(), m, a.id, a.outcome)
	return a.answered()
}

// startAfresh now and then starts a session again, from now or from a snapshot, which must not skip its mail.
// The session's own caller carries a cursor, so this does not disturb it.
func (w *world) startAfresh(rng *rand.Rand) {
	for _, s := range w.plan.sessions {
		if s.style == byCursor && chance(rng, 20) {
			r := w.newRead(&reader{session: s}, oneOf(rng, "", sledName(0)))
			r.req.Start = oneOf(rng, pb.Start_START_NOW, pb.Start_START_SNAPSHOT)
			r.req.MaxEvents = int32(1 + rng.IntN(12))
			w.tryRead(w.anyNode(rng), longTimeout, &r)
		}
	}
}

// noteNotices looks up the recipients of the mail among events that sledmesh itself wrote.
func (w *world) noteNotices(p *process, events []*pb.Event) error {
	for _, e := range events {
		if !isMail(e) || e.GetSession() != "" {
			continue
		}
		id := idOf(e)
		stored, err := p.Store.Event(e.GetSled(), crdt.Pos{Run: id.run, Seq: id.seq})
		if err != nil {
			return err
		}
		w.locked(func() { w.history.notices[id] = stored.Mail.To })
	}
	return nil
}

// listMail adds the mail to l. If there is any, it also watches the events, which must not show it.
func (p *process) listMail(ctx context.Context, l *listing) (err error) {
	l.mail, err = p.Work.ListMail(ctx, &pb.ListMailRequest{})
	if err != nil || len(l.mail.GetMail()) == 0 {
		return err
	}
	err = p.Store.EachMail(ctx, "", func(e *crdt.Event, _ string) bool {
		l.loggedMail = append(l.loggedMail, feed.ToProto([]crdt.Event{*e})...)
		return true
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, beat/10)
	defer cancel()
	err = p.Events.Watch(ctx, &pb.WatchEventsRequest{}, func(page *pb.WatchEventsResponse) error {
		l.watched = append(l.watched, page.GetEvents()...)
		return nil
	})
	if ctx.Err() != nil && len(l.watched) >= len(l.events.GetEvents()) {
		return nil
	}
	return fmt.Errorf("a watch ended after %d of %d events: %w", len(l.watched), len(l.events.GetEvents()), err)
}

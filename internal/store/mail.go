package store

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/platform/wake"
)

// mailIndex finds mail among the events of the logs, by recipient and by time. Its keys are
// written together with the mail itself.
type mailIndex struct {
	// any says that some log holds mail. Until one does, a context call reads no index.
	any     atomic.Bool
	arrived wake.Keyed[string]
}

func mailboxKey(recipient string) []byte { return appendText([]byte{keyMailTo}, recipient) }

func mailTimeKey(e *crdt.Event) []byte {
	latestFirst := uint64(math.MaxInt64) - uint64(e.UnixNano)
	return append(appendNumbers([]byte{keyMailTime}, latestFirst, e.Pos.Run, ^e.Pos.Seq), e.Sled...)
}

func parseMailTimeKey(key []byte) (sled string, at crdt.Pos) {
	return string(key[25:]), crdt.Pos{Run: number(key[1:], 1), Seq: ^number(key[1:], 2)}
}

func mailToKey(e *crdt.Event) []byte {
	return appendNumbers(appendText(mailboxKey(e.Mail.To), e.Sled), e.Pos.Run, e.Pos.Seq)
}

func (s *Store) loadMail() error {
	return scan(s.db, []byte{keyMailTo}, []byte{keyMailTo}, func(_, _ []byte) (bool, error) {
		s.mail.any.Store(true)
		return false, nil
	})
}

// stageMail indexes the mail in some chunks of a sled's log, and returns its recipients.
func (s *Store) stageMail(g *group, sled string, chunks []chunk) (recipients []string) {
	s.mail.any.Store(true)
	for _, c := range chunks {
		c.each(sled, func(e *crdt.Event, _ []byte) {
			if e.Mail != nil {
				g.set(mailToKey(e), nil)
				g.set(mailTimeKey(e), nil)
				recipients = append(recipients, e.Mail.To)
			}
		})
	}
	return recipients
}

func (x *mailIndex) announce(recipients []string) {
	for _, recipient := range recipients {
		x.arrived.Fire(recipient)
	}
}

// MailArrived is closed when this replica next gets mail for a session. Call release when done with it.
func (s *Store) MailArrived(recipient string) (arrived <-chan struct{}, release func()) {
	return s.mail.arrived.Next(recipient)
}

// UnreadMail returns, for each sled, where its first messages to a session are: up to most, in
// its log's order. It calls unread once for each sled that has ever written to the session, and
// looks only within the spans that it returns.
func (s *Store) UnreadMail(
	recipient string, most int, unread func(sled string) []crdt.Span,
) (found map[string][]crdt.Span, err error) {
	if !s.mail.any.Load() {
		return nil, nil
	}
	mailbox := mailboxKey(recipient)
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: mailbox, UpperBound: prefixEnd(mailbox)})
	if err != nil {
		return nil, readError(err)
	}
	found = map[string][]crdt.Span{}
	for ok := it.First(); ok; {
		fromSled := bytes.Clone(it.Key()[:len(it.Key())-16])
		sled := string(fromSled[len(mailbox) : len(fromSled)-len(textEnd)])
		for _, span := range unread(sled) {
			last := appendNumbers(slices.Clip(fromSled), span.Run, span.Last)
			ok = it.SeekGE(appendNumbers(slices.Clip(fromSled), span.Run, span.First))
			for ; ok && len(found[sled]) < most && bytes.Compare(it.Key(), last) <= 0; ok = it.Next() {
				seq := number(it.Key()[len(fromSled):], 1)
				found[sled] = append(found[sled], crdt.Span{Run: span.Run, First: seq, Last: seq})
			}
			if err := it.Error(); err != nil {
				return nil, readError(errors.Join(err, it.Close()))
			}
		}
		ok = it.SeekGE(prefixEnd(fromSled))
	}
	return found, readError(it.Close())
}

// EachMail visits all mail, the latest first, until visit returns false or ctx ends. With each
// message it passes a position. Given that as after, it starts with the next message.
func (s *Store) EachMail(ctx context.Context, after string, visit func(e *crdt.Event, position string) bool) error {
	start := append(textKey(keyMailTime, after), 0)
	return scan(s.db, []byte{keyMailTime}, start, func(key, _ []byte) (bool, error) {
		sled, at := parseMailTimeKey(key)
		if !s.Holds(sled, at) { // it is not on disk yet
			return true, nil
		}
		e, err := s.Event(sled, at)
		if errors.Is(err, ErrExpired) {
			return true, nil
		}
		return err == nil && visit(e, string(key[1:])), errors.Join(err, ctx.Err())
	})
}

// Event returns one event, which this replica must hold. It fails with ErrExpired if that is gone.
func (s *Store) Event(sled string, at crdt.Pos) (*crdt.Event, error) {
	return s.Events(sled, []crdt.Span{{Run: at.Run, First: at.Seq, Last: at.Seq}})()
}

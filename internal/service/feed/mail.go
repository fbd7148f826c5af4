package feed

import (
	"context"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
)

// maxMail is how many messages of each sled a backlog takes in. It then counts one more, if there are more.
const maxMail = 512

// AddMail adds the mail for a session that marks do not cover. No scope applies to it, but the caller's
// limit does. Mail is held back, and flagged as a repeat, just as events are.
func (f *Feed) AddMail(ctx context.Context, b *Backlog, recipient string, marks crdt.Marks) error {
	if recipient == "" {
		return nil
	}
	found, err := f.logs.UnreadMail(recipient, maxMail+1, func(sled string) []crdt.Span {
		if !grant.LimitOf(ctx).Has(sled) {
			return nil
		}
		return f.readyAfter(ctx, b, crdt.MailKey(sled), marks)
	})
	for sled, spans := range found {
		b.Count += uint64(len(spans))
		b.Mail = append(b.Mail, withoutExpired(f.logs.Events(sled, spans[:min(len(spans), maxMail)])))
	}
	return err
}

// readyAfter returns the part of a log that can be delivered after the tips under a key of a reader's marks.
// That includes what has expired, since mail waits there until it has been told.
func (f *Feed) readyAfter(ctx context.Context, b *Backlog, key string, marks crdt.Marks) (unread []crdt.Span) {
	sled := crdt.SledOf(key)
	var tips, unknown []crdt.Pos
	f.viewFor(ctx, b, noSled, marks, func(logs map[string]*crdt.Log, reader store.Reader) {
		tips = reader.Marks[key]
		unread = logs[sled].After(tips, 0)
		unknown = tipsInUnknownRuns(logs[sled], tips, unread)
	})
	if unknown == nil {
		return unread
	}
	ctx, cancel := context.WithTimeout(ctx, searchWait)
	defer cancel()
	lost := f.lostRuns(ctx, sled, unknown)
	f.logs.View(func(logs map[string]*crdt.Log) { unread = b.readyAfterSearch(logs[sled], key, tips, lost) })
	return unread
}

package feed

import (
	"context"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/service/grant"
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
		key := crdt.MailKey(sled)
		return f.readyAfter(ctx, b, key, marks[key])
	})
	for sled, spans := range found {
		b.Count += uint64(len(spans))
		b.Mail = append(b.Mail, f.logs.Events(sled, spans[:min(len(spans), maxMail)]))
	}
	return err
}

// readyAfter returns the part of a log that can be delivered after tips, which are under key in a reader's marks.
func (f *Feed) readyAfter(ctx context.Context, b *Backlog, key string, tips []crdt.Pos) (unread []crdt.Span) {
	sled := crdt.SledOf(key)
	var unknown []crdt.Pos
	f.logs.View(func(logs map[string]*crdt.Log) {
		unread = logs[sled].After(tips, 0)
		unknown = tipsInUnknownRuns(logs[sled], tips, unread)
	})
	if unknown == nil {
		return unread
	}
	ctx, cancel := context.WithTimeout(ctx, searchWait)
	defer cancel()
	return f.readyAfterSearch(b, key, tips, f.lostRuns(ctx, sled, unknown))
}

package transcript

import (
	"cmp"
	"context"
	"errors"

	"github.com/tidwall/gjson"
)

// Retell says how the next reminder makes up for the reminders that a rewind took out.
type Retell struct {
	// Due says that the reminder must read from the transcript's cursor.
	Due bool `json:"due,omitempty"`
	// First, if not 0, is the position of the session's first reminder, which must be repeated as it
	// was. It may have been a snapshot, and no cursor leads back to one.
	First uint64 `json:"first,omitempty"`
	// Fold says that a backlog too large for one reminder is folded. Otherwise a loop that rewinds at
	// every turn would only ever get the oldest events.
	Fold bool `json:"fold,omitempty"`
}

// FirstText returns the text of the reminder at r.First, or "".
func (r Retell) FirstText(log Log) (text string, err error) {
	if r.First == 0 {
		return "", nil
	}
	err = readOne(log, r.First, func(data []byte) error {
		_, body, err := Decode(data)
		text = gjson.GetBytes(body, "content").Str
		return err
	})
	return text, err
}

func (s *Stored) isReminder() bool { return s != nil && s.Implied && s.Provenance == FromReminder }

// untell moves the cursor back to before the reminders from a position on. toStart says that no
// message of the conversation is kept.
func (s *State) untell(ctx context.Context, log Log, newestRewind, from uint64, toStart bool) error {
	at, reminder, err := findKept(log, newestRewind, from, func(r *Record) bool { return r.Message.isReminder() })
	if err != nil || reminder == nil {
		return err
	}
	untold, err := stateAt(ctx, log, at-1)
	if err != nil {
		return err
	}
	s.Cursor = cmp.Or(untold.Cursor, reminder.Message.Since)
	s.Retell = Retell{Due: true, First: untold.Retell.First, Fold: toStart || untold.Retell.Due}
	if s.Cursor != "" {
		return nil
	}
	_, sent, err := findKept(log, newestRewind, at, func(r *Record) bool { return r.Request != nil })
	if sent != nil {
		s.Cursor, s.Retell.First = sent.Request.Cursor, at
	}
	return err
}

var errFound = errors.New("found")

// findKept returns the first wanted record from a position on, or nil. It skips the gaps.
func findKept(log Log, newestRewind, from uint64, wanted func(*Record) bool) (at uint64, found *Record, err error) {
	err = readKept(log, newestRewind, from, log.Len(), func(position uint64, data []byte) error {
		r, body, err := Decode(data)
		if err != nil || !wanted(r) {
			return err
		}
		r.Body = string(body)
		at, found = position, r
		return errFound
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return at, found, err
}

package crdt

import (
	"cmp"
	"fmt"
)

// Event is a record of a sled's log: a story's move from one stage to another.
type Event struct {
	Sled string
	Pos  Pos
	// UnixNano is when it happened. It orders events for display. Logs and marks do not depend on it.
	UnixNano int64
	// Revision is one more than the highest that the sled had seen for the story.
	Revision uint64

	Project, Story string
	From, To       string
	Label, Note    string
	// Key is the idempotency key, and Session the session that caused the event.
	Key, Session string
	// Agent is the name of that session's agent.
	Agent string
	// Clock is a hybrid logical clock: when the event was logged, in Unix nanoseconds, but later than
	// every event of its story that the sled had seen. It is 0 in events of the first release.
	Clock int64

	// Mail is set if the record is a message and not a move. It then has no story. Note is its text,
	// and Session and Agent are its sender.
	Mail *Mail
}

// Mail is what a message has beyond an event's fields. It is never changed in place.
type Mail struct {
	// To is the recipient's session, and ToAgent its name.
	To, ToAgent string
	// ToGeneration is how often that session had been deleted when the message was sent.
	ToGeneration uint64
	// ReplyTo is the id of the message that this one answers, and Depth how many lead up to it.
	ReplyTo string
	Depth   uint32
	NoWake  bool
}

// MailID names a message for people and models: its sled, its seq, and the start of its run's id.
func (e *Event) MailID() string { return fmt.Sprintf("%s-%d-%04x", e.Sled, e.Pos.Seq, e.Pos.Run>>48) }

// Supersedes reports whether e comes after other in their story. An event comes after all that its
// sled had seen. Of two that did not see each other, the one that was logged later wins. If either
// has no Clock, the higher revision wins.
func (e *Event) Supersedes(other *Event) bool {
	if e.Clock != other.Clock && e.Clock != 0 && other.Clock != 0 {
		return e.Clock > other.Clock
	}
	if e.Revision != other.Revision {
		return e.Revision > other.Revision
	}
	byTime := cmp.Compare(e.UnixNano, other.UnixNano)
	return cmp.Or(byTime, cmp.Compare(e.Sled, other.Sled), e.Pos.Compare(other.Pos)) > 0
}

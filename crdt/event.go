package crdt

import "cmp"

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
}

// Supersedes reports whether e, rather than other, is their story's current state.
func (e *Event) Supersedes(other *Event) bool {
	if e.Revision != other.Revision {
		return e.Revision > other.Revision
	}
	byTime := cmp.Compare(e.UnixNano, other.UnixNano)
	return cmp.Or(byTime, cmp.Compare(e.Sled, other.Sled), e.Pos.Compare(other.Pos)) > 0
}

package transcript

import (
	"slices"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// StartsAgain reports whether a batch begins with the conversation's first message. That is the sign
// of a caller who appends its whole history each time. log is what the window was loaded from.
func (w *Window) StartsAgain(log Log, b *Batch) (bool, error) {
	i := slices.IndexFunc(b.drafts, func(d draft) bool { return d.body.Role != message.System })
	// A lone message may well repeat the first, as "continue" does.
	if i < 0 || len(b.drafts) == 1 && !b.isRequest || b.drafts[i].Provenance != FromUser {
		return false, nil
	}
	_, first, err := findKept(log, w.Rewind, 1, func(r *Record) bool { return r.Message.inHistory() })
	return first != nil && message.Digest(first.Body) == message.Digest(b.drafts[i].raw), err
}

// GrowsUnbuilt reports whether the window is large, and has taken many messages since a request was
// built from it. Only a build compacts by itself.
func (w *Window) GrowsUnbuilt() bool {
	const manyMessages, manyBytes = 100, 1 << 20
	return w.Messages-w.Sent >= manyMessages && w.logBytes >= manyBytes
}

package transcript

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
)

// History is a whole conversation, as a caller's loop keeps it. Its messages have not been parsed,
// because nearly all of them are usually stored already.
type History struct {
	format message.Format
	doc    message.Document
	// leading is how many of the messages are system messages that come before the conversation.
	leading int
}

// ReadHistory finds the messages in a document. It takes the memory that they need from the budget of ctx.
func ReadHistory(ctx context.Context, f message.Format, text string) (*History, error) {
	doc, err := splitDocument(ctx, f, text)
	switch {
	case err != nil:
		return nil, err
	case doc.Requests > 1:
		return nil, errors.New("the input has several request bodies; give only the last, which has the whole history")
	case doc.Continues:
		return nil, errors.New("the request continues a conversation that its provider holds, " +
			"so it is not a whole history; append it instead")
	case doc.StartsWithResponse:
		return nil, errors.New("the input is a model's response, not a whole history; append it instead")
	}
	h := &History{format: f, doc: doc}
	for _, raw := range doc.Messages {
		if role := gjson.Get(raw, "role").Str; role != "system" && role != "developer" {
			break
		}
		h.leading++
	}
	return h, nil
}

// listed is a message that the caller listed, after the leading system messages.
type listed struct {
	position, number uint64
	// exact is the hash of its bytes, which is quicker to compare than its message.Digest.
	exact, digest uint64
}

const listedBytes = 32

func newListed(position uint64, r *Record) listed {
	return listed{position, r.Message.Number, maphash.String(seed, r.Body), message.Digest(r.Body)}
}

func (l listed) is(raw string) bool {
	return l.exact == maphash.String(seed, raw) || l.digest == message.Digest(raw)
}

func (s *Stored) inHistory() bool { return s != nil && !s.Implied && !s.Leading }

func countListed(system []*Entry) int {
	n := 0
	for _, e := range system {
		if !e.Implied {
			n++
		}
	}
	return n
}

// readHistory fills in w.history from the log. New messages keep it up to date after that.
func (w *Window) readHistory(ctx context.Context, log Log) error {
	history := []listed{}
	memory := meter{ctx: ctx}
	err := readKept(log, w.Rewind, 1, w.Position, func(position uint64, data []byte) error {
		if err := memory.hold(2*listedBytes*len(history) + appendCopies*len(data)); err != nil {
			return err
		}
		r, body, err := Decode(data)
		if err == nil && r.Message.inHistory() {
			r.Body = string(body)
			history = append(history, newListed(position, r))
		}
		return err
	})
	w.history = history
	return err
}

// Synced says how a history compared with the transcript, in messages that the caller listed.
type Synced struct {
	Kept, Added, Rewound int
	// Rewinds says that a Rewind record was added.
	Rewinds bool
}

// Sync makes a fork of a full window hold a history. It adds the messages that are new, and first
// rewinds to where the history differs from the transcript. log and opts are what the window was
// loaded with, and the fork must have no staged records.
func (w *Window) Sync(ctx context.Context, log Log, opts LoadOptions, h *History, at time.Time) (Synced, error) {
	if w.history == nil {
		if err := w.readHistory(ctx, log); err != nil {
			return Synced{}, err
		}
	}
	h = &History{format: h.format, doc: w.redactor.document(h.format, h.doc), leading: h.leading}
	conversation := h.doc.Messages[h.leading:]
	keep := 0
	for keep < min(len(w.history), len(conversation)) && w.history[keep].is(conversation[keep]) {
		keep++
	}
	system, drafts, err := w.compareSystem(h)
	if err != nil {
		return Synced{}, &InputError{err}
	}
	newSystem := len(system) < len(w.System) || len(drafts) > 0 && !w.takesLeading()
	added, err := parseDrafts(ctx, h.format, conversation[keep:], "", h.leading+keep)
	if err != nil {
		return Synced{}, &InputError{err}
	}
	drafts = append(drafts, added...)
	countDrafts(tokens.NewCounter(ctx), drafts)

	s := Synced{Kept: keep + countListed(system), Rewinds: newSystem || keep < len(w.history)}
	s.Added = len(h.doc.Messages) - s.Kept
	s.Rewound = len(w.history) + countListed(w.System) - s.Kept
	rewritten := newSystem || answersUnseenRequest(added) || keep < len(w.history) &&
		(w.Rewritten > w.history[keep].position || slices.ContainsFunc(added, draft.hasSignedThinking))
	if s.Rewinds {
		fresh := keep == 0 && !newSystem && !w.mostlyRepeatedBy(conversation)
		if err := w.rewind(ctx, log, opts, keep, system, fresh); err != nil {
			return s, err
		}
	}
	if h.doc.Requests > 0 && !sameTools(h.doc.Tools, w.Tools) {
		if err := w.Stage(Record{Tools: &ToolSet{Tools: h.doc.Tools}}); err != nil {
			return s, err
		}
	}
	if err := w.stageMessages(drafts, at); err != nil {
		return s, err
	}
	if rewritten {
		return s, w.dropThinking()
	}
	return s, ctx.Err()
}

// InputError reports a history that cannot be stored, whatever the state of the session.
type InputError struct{ Err error }

func (e *InputError) Error() string { return e.Err.Error() }
func (e *InputError) Unwrap() error { return e.Err }

// compareSystem returns the window's leading system messages that the history still has, and the
// history's others. A bare list of messages leaves alone the system prompt of an earlier request body.
func (w *Window) compareSystem(h *History) (kept []*Entry, drafts []draft, err error) {
	stored := w.System
	raws := h.doc.Messages[:h.leading]
	implied := 0
	if h.doc.Requests == 0 {
		for ; len(stored) > 0 && stored[0].Implied; stored = stored[1:] {
			kept = append(kept, stored[0])
		}
	} else if h.doc.System != "" && message.Digest(h.doc.System) != blankSystem {
		raws = slices.Concat([]string{h.doc.System}, raws)
		implied = 1
	}
	same := 0
	for same < min(len(stored), len(raws)) && stored[same].Implied == (same < implied) &&
		(stored[same].Body.JSON == raws[same] || message.Digest(stored[same].Body.JSON) == message.Digest(raws[same])) {
		same++
	}
	for i := same; i < len(raws); i++ {
		d, err := newDraft(h.format, raws[i], "")
		switch {
		case err != nil && i < implied:
			return nil, nil, fmt.Errorf("the system prompt: %w", err)
		case err != nil:
			return nil, nil, &message.IndexError{Index: i - implied, Err: err}
		}
		d.Implied, d.Leading = i < implied, true
		drafts = append(drafts, d)
	}
	return append(kept, stored[:same]...), drafts, nil
}

var blankSystem = message.Digest(`{"role":"system"}`)

// sameTools ignores order, so that a caller who shuffles its tools keeps the provider's cache.
func sameTools(a, b []message.Tool) bool {
	return slices.Equal(a, b) || slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func (d draft) hasSignedThinking() bool {
	return d.Format == message.Anthropic && d.body.Has(message.Thinking)
}

// answersUnseenRequest reports whether some new messages hold signed thinking from a request that was
// not built from this transcript, as when a node takes over with an old copy. That request may have
// had a reminder which this transcript lacks.
func answersUnseenRequest(added []draft) bool {
	asked := slices.IndexFunc(added, func(d draft) bool { return d.body.Role != message.Assistant })
	return asked >= 0 && slices.ContainsFunc(added[asked:], draft.hasSignedThinking)
}

// mostlyRepeatedBy reports whether a conversation has at least half of the window's history. That tells
// a loop which drops its oldest messages from one which has started again.
func (w *Window) mostlyRepeatedBy(conversation []string) bool {
	digests := make(map[uint64]bool, len(conversation))
	for _, raw := range conversation {
		digests[message.Digest(raw)] = true
	}
	repeated := 0
	for _, l := range w.history {
		if digests[l.digest] {
			repeated++
		}
	}
	return 2*repeated >= len(w.history)
}

// dropThinking stops sending the thinking so far, except that of a tool round in progress.
func (w *Window) dropThinking() error {
	if w.Head == nil {
		return nil // no request has been built, so the prefix is the caller's own
	}
	return w.Stage(Record{DropThinking: &DropThinking{Before: w.ThinkingBoundary()}})
}

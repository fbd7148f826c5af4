package transcript

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
)

// Batch is messages that have been checked and counted, which is the slow part of an append and
// needs no lock.
type Batch struct {
	system *draft
	tools  []message.Tool
	drafts []draft
	digest []byte
	// isRequest says that the messages came in a request body.
	isRequest bool
}

// draft is a parsed message that has no place in a conversation yet.
type draft struct {
	Stored
	raw  string
	body *message.Message
}

// CheckLabel refuses a provenance that a caller cannot give to a user message.
func (p Provenance) CheckLabel() error {
	if !slices.Contains([]Provenance{"", FromUser, FromReminder, FromSummary, FromRestated, FromScaffolding}, p) {
		return fmt.Errorf("is %.80q; use user, scaffolding, reminder, summary or restated_task", string(p))
	}
	return nil
}

// maxBatchParts is the most content blocks, calls and results in one append.
const maxBatchParts = 200_000

// Prepare reads a document of messages. label, if not empty, is the provenance of its user
// messages, and has passed CheckLabel; without one they are the user's own. It takes from the
// budget of ctx the memory that the messages need.
func Prepare(ctx context.Context, f message.Format, text string, label Provenance) (*Batch, error) {
	return (*Redactor)(nil).Prepare(ctx, f, text, label)
}

// Prepare is the function of that name, but redacts the messages before it counts them.
func (x *Redactor) Prepare(ctx context.Context, f message.Format, text string, label Provenance) (*Batch, error) {
	doc, err := splitDocument(ctx, f, text)
	if err != nil {
		return nil, err
	}
	digest := digestOf(f, label, doc) // a retry is the same batch, whatever was redacted meanwhile
	doc = x.document(f, doc)
	b := &Batch{tools: doc.Tools, digest: digest, isRequest: doc.Requests > 0}
	counter := tokens.NewCounter(ctx)
	if doc.System != "" {
		d, err := newDraft(f, doc.System, "")
		if err != nil {
			return nil, fmt.Errorf("the system prompt: %w", err)
		}
		d.Implied = true
		d.count(counter)
		b.system = &d
	}
	b.drafts, err = parseDrafts(ctx, f, doc.Messages, label, 0)
	if err != nil {
		return nil, err
	}
	countDrafts(counter, b.drafts)
	return b, ctx.Err()
}

// splitDocument finds a document's messages, and takes the memory for their text from the budget of ctx.
func splitDocument(ctx context.Context, f message.Format, text string) (message.Document, error) {
	if len(text) <= message.MaxBytes { // Split refuses more
		memory := meter{ctx: ctx}
		if err := memory.hold(appendCopies * len(text)); err != nil {
			return message.Document{}, err
		}
	}
	return message.Split(f, text)
}

// parseDrafts parses messages. Errors count them from firstIndex.
func parseDrafts(
	ctx context.Context, f message.Format, messages []string, label Provenance, firstIndex int,
) ([]draft, error) {
	memory := meter{ctx: ctx}
	drafts := make([]draft, len(messages))
	parts, need := 0, 0
	for i, raw := range messages {
		d, err := newDraft(f, raw, label)
		if err != nil {
			return nil, &message.IndexError{Index: firstIndex + i, Err: err}
		}
		parts += d.body.CountParts()
		if parts > maxBatchParts {
			return nil, fmt.Errorf("the input has more than %d content blocks, tool calls and results; "+
				"append them in several calls", maxBatchParts)
		}
		need += draftBytes + d.body.Bytes() - len(d.body.JSON)
		if err := memory.hold(need); err != nil {
			return nil, err
		}
		drafts[i] = d
	}
	return drafts, nil
}

// countDrafts counts tokens. A counter is exact only at first, so it starts with the messages that a
// compaction would keep.
func countDrafts(c *tokens.Counter, drafts []draft) {
	for i := range slices.Backward(drafts) {
		drafts[i].count(c)
	}
}

func (d *draft) count(c *tokens.Counter) { d.Tokens, d.ThinkingTokens = d.body.Tokens(c) }

// digestOf returns what tells a retry from other messages under the same key. It is stored.
func digestOf(f message.Format, label Provenance, doc message.Document) []byte {
	digest := sha256.New()
	buffered := bufio.NewWriterSize(digest, 512) // saves a copy of each message; a hash never fails
	_, _ = fmt.Fprintln(buffered, f, label, doc.System, doc.Tools)
	for _, raw := range doc.Messages {
		_, _ = buffered.WriteString(raw)
	}
	_ = buffered.Flush()
	return digest.Sum(nil)[:12]
}

// newDraft parses a message, and does not count it.
func newDraft(f message.Format, raw string, label Provenance) (draft, error) {
	body, err := message.ParseNew(f, raw)
	if err != nil {
		return draft{}, err
	}
	d := draft{Stored: Stored{Format: f}, raw: raw, body: body}
	switch hasContent := body.Has(message.Text, message.Image, message.File); {
	case body.Role == message.System:
		d.Provenance = FromSystem
	case body.Role == message.Assistant:
		d.Provenance = FromModel
	case !hasContent && body.Has(message.Result):
		d.Provenance = FromTool
	case !hasContent && len(body.Parts) == 1 && body.Parts[0].JSON == body.JSON: // a Responses control item
		d.Provenance = FromScaffolding
	default:
		d.Provenance = cmp.Or(label, FromUser)
	}
	return d, nil
}

// AppendOptions guard an append.
type AppendOptions struct {
	// Expect, if not nil, is how many messages the caller has appended before these.
	Expect *uint64
	// Key makes a retry store nothing.
	Key string
	At  time.Time
}

// PositionError refuses an append that expected another position.
type PositionError struct {
	Expected, Have uint64
}

func (e *PositionError) Error() string {
	if e.Have < e.Expected {
		return fmt.Sprintf("this node has %d of the session's messages, not %d: resend from position %d",
			e.Have, e.Expected, e.Have)
	}
	return fmt.Sprintf("the session already has %d appended messages, not %d: list them, then append at position %d",
		e.Have, e.Expected, e.Have)
}

// ErrKeyReused refuses an idempotency key that was used for other messages.
var ErrKeyReused = errors.New("the idempotency key was already used for different messages")

// Append adds a batch to a fork. If it was stored before under the same key, Append adds nothing
// and returns the first receipt.
func (w *Window) Append(b *Batch, opts AppendOptions) (r Receipt, duplicate bool, err error) {
	drafts := b.drafts
	opts.Key = w.Redact(opts.Key)
	if i := slices.IndexFunc(w.Receipts, func(r Receipt) bool { return r.Key == opts.Key }); i >= 0 {
		r = w.Receipts[i]
		if !bytes.Equal(r.Digest, b.digest) {
			return r, false, ErrKeyReused
		}
		if r.Appended <= w.Appended {
			return r, true, nil
		}
		// Only the start of the batch reached this replica, so the retry supplies the rest.
		drafts = drafts[len(drafts)-int(min(r.Appended-w.Appended, uint64(len(drafts)))):]
	} else if opts.Expect != nil && *opts.Expect != w.Appended {
		return r, false, &PositionError{Expected: *opts.Expect, Have: w.Appended}
	}
	resumed := r.Key != ""
	listed := uint64(len(drafts))
	// A caller may send the same system prompt with every batch.
	if b.system != nil && !b.system.body.Blank() && systemHash(b.system.body) != w.outline.system {
		drafts = append([]draft{*b.system}, drafts...)
	}
	r = Receipt{
		Key: opts.Key, Digest: b.digest,
		First: w.Messages + 1, Last: w.Messages + uint64(len(drafts)), Appended: w.Appended + listed,
	}
	if opts.Key != "" && !resumed {
		if err := w.Stage(Record{Receipt: &r}); err != nil {
			return r, false, err
		}
	}
	if b.tools != nil && !slices.Equal(b.tools, w.Tools) {
		if err := w.Stage(Record{Tools: &ToolSet{Tools: b.tools}}); err != nil {
			return r, false, err
		}
	}
	return r, false, w.stageMessages(drafts, opts.At)
}

// takesLeading reports whether a system message that is appended now comes before the conversation.
func (w *Window) takesLeading() bool { return !w.outline.started && w.compactionAt == 0 && w.Sent == 0 }

// stageMessages numbers the drafts, pairs their results with calls, and adds them to a fork.
func (w *Window) stageMessages(drafts []draft, at time.Time) error {
	pairs := pairing{w: w}
	for _, d := range drafts {
		d.Number = w.Messages + 1
		d.UnixMilli = unixMilli(at)
		d.Leading = d.Leading || d.body.Role == message.System && w.takesLeading()
		pairs.place(&d)
		if err := w.stage(&Record{Message: &d.Stored, Body: d.raw}, d.body); err != nil {
			return err
		}
	}
	return nil
}

// Tell adds to a fork a user message that sledmesh wrote itself: a reminder or an update. Of s, it
// uses Provenance, Blocks, Sleds and Since.
func (w *Window) Tell(text string, s Stored, at time.Time) error {
	d, err := newDraft(message.Chat, `{"role":"user","content":`+message.Quote(text)+`}`, s.Provenance)
	if err != nil {
		return err
	}
	d.count(nil)
	d.Number = w.Messages + 1
	d.Turn = d.Number
	d.UnixMilli = unixMilli(at)
	d.Implied = true
	d.Blocks = s.Blocks
	d.Sleds = s.Sleds
	d.Since = s.Since
	return w.stage(&Record{Message: &d.Stored, Body: d.raw}, d.body)
}

func unixMilli(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

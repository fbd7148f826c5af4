package transcript

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// Batch is messages that have been checked and counted, which is the slow part of an append and
// needs no lock.
type Batch struct {
	system *draft
	tools  []message.Tool
	drafts []draft
	digest []byte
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

// Prepare reads a document of messages. label, if not empty, is the provenance of its user
// messages, and has passed CheckLabel; without one they are the user's own.
func Prepare(f message.Format, data []byte, label Provenance) (*Batch, error) {
	doc, err := message.Split(f, data)
	if err != nil {
		return nil, err
	}
	b := &Batch{tools: doc.Tools}
	digest := sha256.New()
	digest.Write(fmt.Appendln(nil, f, label, doc.System, doc.Tools))
	if doc.System != "" {
		d, err := newDraft(f, doc.System, "")
		if err != nil {
			return nil, fmt.Errorf("the system prompt: %w", err)
		}
		d.Implied = true
		b.system = &d
	}
	for i, raw := range doc.Messages {
		// The copy lets the document be freed while some of its messages are still in a window.
		d, err := newDraft(f, strings.Clone(raw), label)
		if err != nil {
			return nil, &message.IndexError{Index: i, Err: err}
		}
		b.drafts = append(b.drafts, d)
		digest.Write([]byte(raw))
	}
	b.digest = digest.Sum(nil)[:12]
	return b, nil
}

func newDraft(f message.Format, raw string, label Provenance) (draft, error) {
	body, err := message.Parse(f, raw)
	if err == nil {
		err = body.CheckNew()
	}
	if err != nil {
		return draft{}, err
	}
	d := draft{Stored: Stored{Format: f}, raw: raw, body: body}
	d.Tokens, d.ThinkingTokens = body.Tokens()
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
	if b.system != nil && !b.system.body.Blank() && !w.hasSystem(b.system.body) {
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

// stageMessages numbers the drafts, pairs their results with calls, and adds them to a fork.
func (w *Window) stageMessages(drafts []draft, at time.Time) error {
	pairs := newPairing(w)
	for _, d := range drafts {
		d.Number = w.Messages + 1
		d.UnixMilli = unixMilli(at)
		d.Leading = d.body.Role == message.System && len(w.Live) == 0 && w.Compaction == nil && w.Sent == 0
		pairs.place(&d)
		if err := w.stage(&Record{Message: &d.Stored, Body: d.raw}, d.body); err != nil {
			return err
		}
	}
	return nil
}

// hasSystem reports whether a request body's system prompt is the one in force, as it is when a
// caller sends the same one with every batch.
func (w *Window) hasSystem(m *message.Message) bool {
	for _, e := range slices.Backward(slices.Concat(w.System, w.Live)) {
		if e.Provenance == FromSystem && e.Implied {
			return message.Plain(e.Body.Parts) == message.Plain(m.Parts)
		}
	}
	return false
}

// Tell adds to a fork a user message that sledmesh wrote itself: a reminder or an update. Of s, it
// uses Provenance, Blocks and Sleds.
func (w *Window) Tell(text string, s Stored, at time.Time) error {
	d, err := newDraft(message.Chat, `{"role":"user","content":`+message.Quote(text)+`}`, s.Provenance)
	if err != nil {
		return err
	}
	d.Number = w.Messages + 1
	d.Turn = d.Number
	d.UnixMilli = unixMilli(at)
	d.Implied = true
	d.Blocks = s.Blocks
	d.Sleds = s.Sleds
	return w.stage(&Record{Message: &d.Stored, Body: d.raw}, d.body)
}

func unixMilli(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// pairing assigns new messages to turns, and results to calls.
type pairing struct {
	// used holds the call ids that are taken.
	used map[string]bool
	// turn is the newest assistant turn, and joinable says that the next assistant message continues it.
	turn     uint64
	joinable bool
	// pending maps the id that a call came with to the unique ids of the calls that await a result.
	pending map[string][]string
}

func newPairing(w *Window) *pairing {
	p := &pairing{used: map[string]bool{}, pending: map[string][]string{}}
	for _, e := range w.Live {
		for _, id := range e.IDs {
			p.used[id] = true
		}
	}
	turn, since := w.lastAssistant()
	if since == nil || since[0].Turn <= w.Sealed {
		return p
	}
	p.turn = since[0].Turn
	// A turn that has been sent takes no more messages, since that would change the cached prefix.
	p.joinable = p.turn > w.Sent && len(turn.Results) == 0 && len(Turns(since)) == 1
	open := map[string]bool{}
	for _, id := range turn.Unanswered() {
		open[id] = true
	}
	for _, e := range turn.Messages {
		for part, id := range e.Parts() {
			if open[id] {
				p.pending[part.ID] = append(p.pending[part.ID], id)
			}
		}
	}
	return p
}

// place sets a draft's Turn, and the IDs of its calls and results.
func (p *pairing) place(d *draft) {
	d.Turn = d.Number
	if d.body.Blank() {
		return
	}
	assistant := d.body.Role == message.Assistant
	if assistant {
		if !p.joinable {
			p.turn = d.Number
			p.pending = map[string][]string{}
		}
		d.Turn = p.turn
	}
	p.joinable = assistant
	for i, part := range d.body.Parts {
		if part.Kind == message.Call {
			id := part.ID
			for suffix := i; id == "" || p.used[id]; suffix++ {
				id = fmt.Sprintf("%s_%d_%d", cmp.Or(part.ID, "call"), d.Number, suffix)
			}
			p.used[id] = true
			p.pending[part.ID] = append(p.pending[part.ID], id)
			d.IDs = append(d.IDs, id)
		}
		if part.Kind == message.Result {
			id := ""
			if waiting := p.pending[part.ID]; len(waiting) > 0 {
				id = waiting[0]
				p.pending[part.ID] = waiting[1:]
				d.Turn = p.turn
			}
			d.IDs = append(d.IDs, id)
		}
	}
}

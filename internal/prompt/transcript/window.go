package transcript

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// maxReceipts is how many keyed appends, and how many response ids, are remembered.
const maxReceipts = 64

// Entry is a message in a window. It is never changed.
type Entry struct {
	Stored
	// Body is the message as it is sent: after any cut.
	Body *message.Message
	// Cut says that Body and Tokens are those of a shortened form.
	Cut bool
	// Position is the position of its record. Sum is the hash of the log up to that record.
	Position, Sum uint64

	standIn  bool   // Body only says that the message was left out
	uncut    *Entry // the entry before it was cut, if that is small enough to hold
	stubHash uint64 // that of the record that Body came from
}

// maxUncutBytes is the size of the largest message that is held whole beside its cut form.
const maxUncutBytes = 256 << 10

// Uncut returns the entry as it was appended, or else the entry itself if that was too large to hold.
func (e *Entry) Uncut() *Entry { return cmp.Or(e.uncut, e) }

// State is the part of a window that a checkpoint stores. Its slices are replaced, never changed.
type State struct {
	// Messages is the number of the newest message; Appended counts those that the caller listed.
	Messages uint64 `json:"messages"`
	Appended uint64 `json:"appended"`
	// Sent is the newest message that has been in a request.
	Sent uint64 `json:"sent,omitempty"`
	// Sealed is the newest turn that takes no more results, because a request has already sent
	// its unanswered calls as interrupted.
	Sealed uint64 `json:"sealed,omitempty"`
	// ThinkingFrom is the first message whose Anthropic thinking blocks are still sent.
	ThinkingFrom uint64 `json:"thinking_from,omitempty"`
	// Redacted is the last such record.
	Redacted Redacted `json:"redacted,omitzero"`
	// Opening is the newest message of the first request after a compaction. User messages up to it
	// may join the summary's message. It is 0 after a compaction by the first release, which joined none.
	Opening uint64 `json:"opening,omitempty"`
	// Rewritten is the position of the last record that changed how requests start.
	Rewritten uint64 `json:"rewritten,omitempty"`
	// Blocks are the blocks as the model was last told them.
	Blocks []Block `json:"blocks,omitempty"`
	// Cursor says how far this branch of the conversation has been told of events.
	Cursor string `json:"cursor,omitempty"`
	// Retell is set by a rewind that moved Cursor back, until the next reminder.
	Retell Retell `json:"retell,omitzero"`
	// Rewind is the position of the newest rewind that left a gap, or 0.
	Rewind uint64 `json:"rewind,omitempty"`
	// Sleds names every sled whose events have been in a reminder, in sorted order.
	Sleds     []string         `json:"sleds,omitempty"`
	Receipts  []Receipt        `json:"receipts,omitempty"`
	Responses []string         `json:"responses,omitempty"`
	Models    []Model          `json:"models,omitempty"`
	Watch     cachewatch.State `json:"watch"`
	// Threads holds the fingerprints of the requests that the caller built itself.
	Threads cachewatch.Threads `json:"threads,omitempty"`
}

// Window is a conversation since its last compaction. The zero Window is an empty conversation.
// A Window that others can see is never changed: Fork it, add to the fork, and store the fork's
// Staged records.
type Window struct {
	State
	// Position is the position of the last record. The first record is at 1.
	Position uint64
	// Head is nil until a request has been built.
	Head *Head
	// Tools came with appended request bodies.
	Tools []message.Tool
	// System holds the leading system messages, and Live the messages after the summary.
	System, Live []*Entry
	// Compaction is the newest, or nil. Summary is its text, and Task the message it restates.
	Compaction *Compaction
	Summary    string
	Task       *Entry
	// Overflow, if not nil, stands for live messages that did not fit in memory. Such a window must
	// be compacted before it is rendered.
	Overflow *Overflow

	trimmed bool
	outline outline
	// redactor is applied to each record that is added. headStub and summaryStub are as Entry.stubHash.
	redactor              *Redactor
	headStub, summaryStub uint64
	// history has every message that a sync compares, summarised or not. It is nil until the first sync.
	history []listed
	// systemBytes and liveBytes are the memory that System and Live hold. logBytes is about how much
	// of the log a load must read.
	systemBytes, liveBytes, logBytes int

	sum, checkpoint uint64   // as in the last record
	headAt, toolsAt uint64   // the positions of the records that set Head and Tools
	compactionAt    uint64   // the position of the compaction that is in force
	staged          [][]byte // the encoded records added since Fork
}

// Fork returns a copy to add records to.
func (w *Window) Fork() *Window {
	fork := *w
	fork.System = slices.Clone(w.System)
	fork.Live = slices.Clone(w.Live)
	fork.outline = w.outline.fork()
	fork.history = slices.Clip(w.history)
	fork.staged = nil
	return &fork
}

// Trim returns the window without its messages, head and summary. A trimmed window is small however
// long the conversation is. It takes appends and usage reports, and gives the same records for
// them as the full one. No request can be built from it.
func (w *Window) Trim() *Window {
	return &Window{
		State: w.State, Position: w.Position, Tools: w.Tools, trimmed: true, outline: w.outline.fork(),
		logBytes: w.logBytes, sum: w.sum, checkpoint: w.checkpoint, headAt: w.headAt, toolsAt: w.toolsAt,
		compactionAt: w.compactionAt, redactor: w.redactor,
	}
}

// Trimmed reports whether the window is a trimmed one.
func (w *Window) Trimmed() bool { return w.trimmed }

// TakeStaged returns the records added since Fork, which the window then no longer holds.
func (w *Window) TakeStaged() [][]byte {
	staged := w.staged
	w.staged = nil
	return staged
}

// Checkpoint returns the position of the newest compaction or rewind, or 0.
func (w *Window) Checkpoint() uint64 { return w.checkpoint }

// appendBounded returns a new slice of the last limit elements of list followed by v.
func appendBounded[T any](list []T, v T, limit int) []T {
	return slices.Concat(list[max(0, len(list)-limit+1):], []T{v})
}

// Stage adds a record to a fork.
func (w *Window) Stage(r Record) error { return w.stage(&r, nil) }

func (w *Window) stage(r *Record, parsed *message.Message) error {
	r.checkpoint = w.checkpoint
	if r.Compaction != nil {
		r.checkpoint = w.Position + 1
	}
	data, err := r.encode(w.sum)
	if err != nil {
		return err
	}
	if clean := w.redactor.rewrite(data, false); clean != nil {
		var body []byte
		r, body, err = Decode(clean)
		if err != nil {
			return err
		}
		r.Body, parsed, data = string(body), nil, r.chain(w.sum, clean)
	}
	w.staged = append(w.staged, data)
	w.logBytes += len(data)
	return w.apply(w.Position+1, r, parsed)
}

// apply changes the window as a record says. If parsed is not nil, it is the record's body.
func (w *Window) apply(position uint64, r *Record, parsed *message.Message) error {
	w.Position = position
	w.sum = r.sum
	w.checkpoint = r.checkpoint
	switch {
	case r.Message != nil:
		return w.applyMessage(r, parsed)
	case r.Cut != nil:
		return w.applyCut(r)
	case r.Tools != nil:
		w.Tools = r.Tools.Tools
		w.toolsAt = position
	case r.Head != nil:
		if !w.trimmed {
			w.Head = r.Head
		}
		w.headAt, w.headStub = position, r.stubHash
		w.Blocks = r.Head.Blocks
		if r.Head.ThinkingFrom != 0 {
			w.ThinkingFrom = max(w.ThinkingFrom, r.Head.ThinkingFrom)
			w.Rewritten = position
		}
	case r.Compaction != nil:
		w.applyCompaction(r)
	case r.Request != nil:
		w.applyRequest(r.Request)
	case r.Usage != nil:
		w.applyUsage(r.Usage)
	case r.Receipt != nil:
		w.Receipts = appendBounded(w.Receipts, *r.Receipt, maxReceipts)
	case r.DropThinking != nil:
		w.ThinkingFrom = r.DropThinking.Before
		w.Rewritten = position
	case r.Redacted != nil:
		w.Redacted = *r.Redacted
	default:
		return fmt.Errorf("%w: record %d is of a kind that this node does not know; upgrade it",
			ErrDamaged, position)
	}
	return nil
}

func (w *Window) applyMessage(r *Record, parsed *message.Message) error {
	m := r.Message
	unreadable := false
	if parsed == nil && w.needsBody(r) {
		var err error
		parsed, unreadable, err = parseStored(m, r.Body)
		if err != nil {
			return err
		}
	}
	w.outline.add(m, parsed)
	w.Messages = m.Number
	if !m.Implied {
		w.Appended++
	}
	if m.isReminder() {
		w.Retell = Retell{}
	}
	if len(m.Blocks) > 0 {
		w.Blocks = Updated(w.Blocks, m.Blocks)
	}
	if len(m.Sleds) > 0 {
		w.Sleds = slices.Compact(slices.Sorted(slices.Values(slices.Concat(w.Sleds, m.Sleds))))
	}
	if w.trimmed {
		return nil
	}
	if w.history != nil && m.inHistory() {
		w.history = append(w.history, newListed(w.Position, r))
	}
	e := &Entry{Stored: *m, Body: parsed, Position: w.Position, Sum: w.sum, standIn: unreadable, stubHash: r.stubHash}
	if e.Leading {
		w.System = append(w.System, e)
		w.systemBytes += e.bytes()
	} else {
		w.Live = append(w.Live, e)
		w.liveBytes += e.bytes()
	}
	return nil
}

// needsBody reports whether apply uses the record's Body.
func (w *Window) needsBody(r *Record) bool {
	return !w.trimmed || r.Message != nil && r.Message.needsBody()
}

// parseStored parses a stored message. The first release stored messages with any number of parts.
// For one that has too many to hold in memory, it returns a stand-in and true. That release also
// counted encrypted content as text, so the counts in m are corrected.
func parseStored(m *Stored, raw string) (body *message.Message, standIn bool, err error) {
	body, err = message.Parse(m.Format, raw)
	standIn = errors.Is(err, message.ErrTooManyParts)
	if standIn {
		role := cmp.Or(map[Provenance]string{FromModel: "assistant", FromSystem: "system"}[m.Provenance], "user")
		body, err = message.Parse(message.Chat,
			`{"role":"`+role+`","content":"[A message with too many content blocks to read was left out.]"}`)
	}
	if err != nil {
		return nil, false, fmt.Errorf("%w: message %d: %w", ErrDamaged, m.Number, err)
	}
	m.Tokens, m.ThinkingTokens = body.Bound(m.Tokens, m.ThinkingTokens)
	return body, standIn, nil
}

// Parse reads the message's JSON, as a window would.
func (s *Stored) Parse(raw string) (*message.Message, error) {
	body, _, err := parseStored(s, raw)
	return body, err
}

// Index returns where message number is, or would be, in Live.
func (w *Window) Index(number uint64) (int, bool) {
	return slices.BinarySearchFunc(w.Live, number, func(e *Entry, n uint64) int { return cmp.Compare(e.Number, n) })
}

func (w *Window) applyCut(r *Record) error {
	i, ok := w.Index(r.Cut.Number)
	if !ok {
		return nil // the message has been summarised since it was cut, or is not in memory
	}
	e := *w.Live[i]
	body, err := message.Parse(e.Format, r.Body)
	if err != nil {
		return fmt.Errorf("%w: the cut of message %d: %w", ErrDamaged, e.Number, err)
	}
	if !e.Cut && len(e.Body.JSON) <= maxUncutBytes {
		e.uncut = w.Live[i]
	}
	e.Body = body
	e.Tokens = r.Cut.Tokens
	e.Cut = true
	e.stubHash = r.stubHash
	w.liveBytes += e.bytes() - w.Live[i].bytes()
	w.Live[i] = &e
	return nil
}

func (w *Window) applyCompaction(r *Record) {
	c := r.Compaction
	if w.Task == nil || w.Task.Position != c.Task {
		w.Task = nil
		if i := slices.IndexFunc(w.Live, func(e *Entry) bool { return e.Position == c.Task }); i >= 0 {
			w.Task = w.Live[i]
		}
	}
	tail, _ := w.Index(c.Through + 1)
	w.Live = slices.Clone(w.Live[tail:])
	w.Compaction = c
	w.compactionAt = w.Position
	w.Summary, w.summaryStub = r.Body, r.stubHash
	w.State = c.State
	w.Overflow = nil
	w.outline = outline{}
	w.liveBytes = 0
	for _, e := range w.System {
		w.outline.add(&e.Stored, e.Body)
	}
	for _, e := range w.Live {
		w.outline.add(&e.Stored, e.Body)
		w.liveBytes += e.bytes()
	}
	w.logBytes = w.systemBytes + w.liveBytes
}

// pinned returns the positions of some leading system messages, the tools and the head.
func (w *Window) pinned(system []*Entry) (positions []uint64) {
	for _, e := range system {
		positions = append(positions, e.Position)
	}
	for _, at := range []uint64{w.toolsAt, w.headAt} {
		if at != 0 {
			positions = append(positions, at)
		}
	}
	return positions
}

// StageCompaction fills in the fields that make c a checkpoint, and adds it to a fork.
func (w *Window) StageCompaction(c Compaction, summary string) error {
	c.Pinned = w.pinned(w.System)
	if tail, _ := w.Index(c.Through + 1); tail < len(w.Live) {
		c.Tail = w.Live[tail].Position
	}
	c.State = w.State
	c.State.ThinkingFrom = max(w.ThinkingFrom, w.ThinkingBoundary())
	c.State.Opening = math.MaxUint64 // until the next request
	c.State.Rewritten = w.Position + 1
	c.State.Watch = w.Watch.Compacted()
	c.State.Models = slices.Clone(w.Models)
	for i := range c.State.Models {
		c.State.Models[i].Compacted = true
		c.State.Models[i].CountOutdated = true
	}
	return w.Stage(Record{Compaction: &c, Body: summary})
}

package transcript

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
)

const (
	// appendCopies is how many copies of a document parsing holds at once: one without white space
	// or cache marks, and two of a text while it is decoded.
	appendCopies = 3
	// draftBytes is what an append holds for each message beside its text and its parts.
	draftBytes = 768
	// entryBytes is the size of an Entry and of the pointers to it.
	entryBytes = 224
)

// meter keeps a call's account in step with an amount of memory that grows and shrinks.
type meter struct {
	ctx  context.Context
	held int
}

// hold makes the account hold about n bytes. It fails if there is no room, or the caller has gone.
func (m *meter) hold(n int) error {
	const slack = 32 << 10 // saves a visit to the budget for each small record
	switch {
	case n > m.held+slack:
		if err := budget.Take(m.ctx, n-m.held); err != nil {
			return err
		}
		m.held = n
	case n < m.held-slack:
		budget.Give(m.ctx, m.held-n)
		m.held = n
	}
	return m.ctx.Err()
}

// ParsingBytes returns the memory that parsing a stored record may take: its text twice or three
// times, and a part for each JSON object, up to about as many as a new message may have.
func ParsingBytes(record []byte) int {
	const perPart, mostForParts = 512, 8 << 20
	return 3*len(record) + min(perPart*bytes.Count(record, []byte("{")), mostForParts)
}

func (e *Entry) bytes() int {
	n := entryBytes + e.Body.Bytes() + blocksBytes(e.Blocks)
	for _, id := range e.IDs {
		n += 16 + len(id)
	}
	if e.uncut != nil {
		n += entryBytes + e.uncut.Body.Bytes()
	}
	return n
}

func blocksBytes(blocks []Block) int {
	n := 0
	for _, b := range blocks {
		n += 48 + len(b.Name) + len(b.Text)
	}
	return n
}

// Bytes estimates the memory that the window holds.
func (w *Window) Bytes() int { return w.headBytes() + w.messageBytes() }

// messageBytes is the part of Bytes that each message adds to.
func (w *Window) messageBytes() int {
	return w.systemBytes + w.liveBytes + w.outline.bytes() + listedBytes*len(w.history)
}

// headBytes is the rest of Bytes.
func (w *Window) headBytes() int {
	const perKey = 256
	n := 1024 + len(w.Summary) + blocksBytes(w.Blocks) + perKey*(len(w.Receipts)+len(w.Responses))
	tools := w.Tools
	if w.Head != nil {
		n += blocksBytes(w.Head.Blocks)
		tools = slices.Concat(tools, w.Head.Tools)
	}
	for _, t := range tools {
		n += 16 + len(t)
	}
	for _, m := range w.Models {
		n += perKey + len(m.Hashes)
	}
	n += w.Threads.Bytes()
	if c := w.Compaction; c != nil {
		n += len(c.Notes) + blocksBytes(c.Changes) + blocksBytes(c.State.Blocks)
	}
	if w.Task != nil {
		n += w.Task.bytes()
	}
	return n
}

// Overflow stands for the oldest live messages of a conversation that is too large to hold in
// memory. It is never stored. The next compaction covers those messages, and works from the notes.
type Overflow struct {
	// Through is the number of the last of them, and Sum is that entry's Sum.
	Through, Sum uint64
	// Tokens is their size.
	Tokens int
	// Notes is what LoadOptions.TakeNotes kept of them.
	Notes json.RawMessage
}

// overflowCount returns how many of the oldest live messages must go to keep Live within limit.
// When it is over, about half goes, so that this is seldom needed.
func (w *Window) overflowCount(limit int) int {
	if n := len(w.Live); n > 0 && w.Live[n-1].standIn {
		return n // results of its calls could not be sent without it
	}
	if w.liveBytes <= limit {
		return 0
	}
	n := 0
	for left := w.liveBytes; left > limit/2 && n < len(w.Live)-1; n++ {
		left -= w.Live[n].bytes()
	}
	// Keep a turn whole, unless it fills the window by itself.
	if start, _ := w.Index(w.Live[n].Turn); start > 0 {
		return start
	}
	return n
}

// overflow drops the first n live messages from memory, and keeps notes on them.
func (w *Window) overflow(n int, takeNotes func(*Window, []*Entry) json.RawMessage) {
	gone := w.Live[:n]
	o := &Overflow{Through: gone[n-1].Number, Sum: gone[n-1].Sum, Tokens: w.tokensOf(gone), Notes: takeNotes(w, gone)}
	if w.Overflow != nil {
		o.Tokens += w.Overflow.Tokens
	}
	for _, e := range gone {
		w.liveBytes -= e.bytes()
	}
	w.Live = slices.Clone(w.Live[n:])
	// A turn that goes on in Live cannot be called a final answer yet.
	for len(w.Live) > 0 && len(gone) > 0 && gone[len(gone)-1].Provenance == FromModel &&
		gone[len(gone)-1].Turn == w.Live[0].Turn {
		gone = gone[:len(gone)-1]
	}
	w.Task = taskAfter(w.Task, gone)
	w.Overflow = o
}

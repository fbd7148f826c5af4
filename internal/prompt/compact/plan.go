// Package compact makes a conversation fit its window: it cuts oversized tool results, chooses
// what a summary replaces, and writes the built-in summary. It deletes nothing, keeps the task in
// flight word for word, and never separates a call from its result.
package compact

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Plan is a compaction that waits for its summary. It holds all that a summariser needs, and
// stays valid while messages are appended.
type Plan struct {
	// Entries are what the summary replaces, together with Previous; the last is number Through.
	Entries []*transcript.Entry
	Through uint64
	// Kept are the messages after those.
	Kept []*transcript.Entry
	// Previous is the current summary, and Notes is what its summariser asked to be given back.
	// Carried is the task that was restated after that summary, or nil.
	Previous string
	Notes    json.RawMessage
	Carried  *transcript.Entry
	// Task is the message to restate, or nil.
	Task *transcript.Entry
	// Tokens is the size that the summary may have; Freed is the least that the request shrinks by.
	Tokens, Freed int

	// spare is how much more than Tokens the summary could have before the request no longer fits.
	spare      int
	tools      []message.Tool
	checkpoint uint64
	// lastSum is the Sum of message Through, or 0 if the current summary already covers it.
	lastSum uint64
}

// Choose returns the plan that keeps a tail of b.Keep tokens, or nil if there is nothing to summarise.
// The newest turn is kept whole if it fits. A call that awaits its result is always kept, and so are
// reminders and updates that have not been sent.
func Choose(w *transcript.Window, b Budget) *Plan {
	task := w.TaskInFlight()
	start := tailStart(w, b, task)
	if w.Overflow == nil && !worthSummarising(w, b, w.Live[:start], task) {
		return nil
	}
	return newPlan(w, b, start)
}

// tailStart returns the index in Live of the first message to keep. It grows the tail backwards, a
// whole turn at a time, until the tail is full.
func tailStart(w *transcript.Window, b Budget, task *transcript.Entry) int {
	room := b.room(w, tokens.Count)
	keep := min(b.keep(), max(room-b.summary(), 0)/2)
	heavy := Heavy(w)
	earliest, newest, latest := tailBounds(w, b)
	start := len(w.Live)
	lowestTurn := w.Messages + 1
	var tailTokens, tokensWithoutTask, bytesWithoutTask int
	images := TaskImages(task)
	for i, e := range slices.Backward(w.Live) {
		n := b.size(w, e)
		tailTokens += n
		images += imagesIn(e.Body.Parts)
		if e == task {
			images -= TaskImages(task)
		} else { // room allows for the task already
			tokensWithoutTask += n
			bytesWithoutTask += len(e.Body.JSON)
		}
		lowestTurn = min(lowestTurn, e.Turn)
		if lowestTurn < e.Number {
			continue // the tail cannot start inside a turn
		}
		limited := b.MaxImages > 0
		full := tailTokens > keep || heavy && bytesWithoutTask > keepBytes || limited && images > b.MaxImages/4
		hasNewestTurn := start <= newest
		cannotFit := tokensWithoutTask > room-shortestSummary || bytesWithoutTask > MaxBytes ||
			limited && images > b.MaxImages
		if start <= latest && (i < earliest || full && hasNewestTurn || cannotFit) {
			break
		}
		start = i
	}
	return start
}

// worthSummarising reports whether a summary that replaces the given entries would gain anything.
func worthSummarising(w *transcript.Window, b Budget, replaced []*transcript.Entry, task *transcript.Entry) bool {
	if slices.ContainsFunc(replaced, func(e *transcript.Entry) bool { return !e.Body.Blank() && e != task }) {
		return true
	}
	// There is no message to add. A request that is too large may still shrink, if its summary can
	// be shorter or it restates a task that is no longer current.
	tooLarge := b.Tokens(w) > b.Limit
	if tooLarge && tokens.Count(w.Summary) > shortestSummary {
		return true
	}
	return w.Task != nil && w.Task != task && (tooLarge || Heavy(w) || b.TooManyImages(w))
}

// tailBounds returns three indexes of Live. The tail starts no sooner than earliest and no later than
// latest. The newest turn starts at newest.
func tailBounds(w *transcript.Window, b Budget) (earliest, newest, latest int) {
	latest = len(w.Live)
	for latest > 0 && w.Live[latest-1].Number > w.Sent && w.Live[latest-1].Implied {
		latest--
	}
	newest = max(latest-1, 0)
	for newest > 0 && w.Live[newest].Body.Blank() {
		newest--
	}
	round, open := w.OpenRound()
	if !open {
		return 0, newest, latest
	}
	newest, _ = w.Index(round.Messages[0].Number)
	switch {
	case w.Waiting():
		latest = min(latest, newest)
	case b.BindsThinking && round.Has(message.Thinking):
		// After a compaction the model would refuse this round's thinking, and it cannot finish the
		// round without it. So the whole round goes into the summary.
		earliest = newest + 1
	}
	return earliest, newest, latest
}

// ChooseThrough returns the plan whose summary ends at a given message.
func ChooseThrough(w *transcript.Window, b Budget, through uint64) (*Plan, error) {
	if o := w.Overflow; o != nil && through < o.Through {
		return nil, fmt.Errorf("%w: the conversation is so large that a summary must end at message %d or later",
			ErrStale, o.Through)
	}
	if sumOf(w, through) == 0 {
		return nil, ErrStale
	}
	tail, _ := w.Index(through + 1)
	p := newPlan(w, b, tail)
	return p, p.check(w)
}

// newPlan returns the plan that summarises the live messages before index start.
func newPlan(w *transcript.Window, b Budget, start int) *Plan {
	p := &Plan{
		Entries: w.Live[:start:start], Kept: w.Live[start:], Previous: w.Summary, Carried: w.Task,
		tools: toolsOf(w), checkpoint: w.Checkpoint(),
	}
	if c := w.Compaction; c != nil {
		p.Through = c.Through
		p.Notes = c.Notes
	}
	if o := w.Overflow; o != nil {
		p.Through = o.Through
		p.lastSum = o.Sum
		p.Notes = o.Notes
		p.Previous = readNotes(o.Notes, "").excerpts(&Plan{Through: o.Through}, nil, overflowTokens)
	}
	for _, e := range p.Entries {
		p.Through = e.Number
		p.lastSum = e.Sum
	}
	if task := w.TaskInFlight(); task != nil && task.Number <= p.Through {
		p.Task = task
	}
	p.setSize(w, b)
	return p
}

// overflowTokens is how much a summarising model is told of the messages that did not fit in memory.
const overflowTokens = 8000

// setSize works out how large the summary may be. It gets what a tail of the default size leaves
// unused, unless it has more than its usual share already. It takes no more than fits, and grows by
// at most half of the messages that it replaces.
func (p *Plan) setSize(w *transcript.Window, b Budget) {
	tail := 0
	for _, e := range p.Kept {
		tail += b.size(w, e)
	}
	rest := b.Head + b.opening(w, p.Task, tokens.Count) + tail
	before := b.Tokens(w)
	fits := b.Limit - rest
	wanted := b.summary()
	if b.Keep == 0 && wanted < b.span()/3 {
		wanted += max(b.keep()-tail, 0)
	}
	const small = 600 // a summary of this size costs too little to be worth shortening
	previous := tokens.Count(w.Summary)
	useful := max(previous+(before-rest-previous)/2, small)
	p.Tokens = max(min(wanted, useful, fits), shortestSummary/2)
	p.spare = max(fits-p.Tokens, 0)
	p.Freed = before - rest - p.Tokens
}

// Errors of Apply.
var (
	ErrStale = errors.New("the summary no longer fits the conversation: " +
		"it ends inside a tool round, or at a message that is not in the live window")
	ErrBlank = errors.New("the summary is blank")
)

// Summary is the text for a plan.
type Summary struct {
	Text string
	// Summarizer says who wrote it, and Notes is handed back in the next plan.
	Summarizer string
	Notes      json.RawMessage
}

// check returns ErrStale if the conversation has been compacted or has branched since the plan was
// made, or if the summary would separate a call from its result.
func (p *Plan) check(w *transcript.Window) error {
	if w.Checkpoint() != p.checkpoint {
		return ErrStale
	}
	if sumOf(w, p.Through) != p.lastSum || w.Overflow != nil && w.Overflow.Through > p.Through {
		return ErrStale
	}
	tail, _ := w.Index(p.Through + 1)
	if slices.ContainsFunc(w.Live[tail:], func(e *transcript.Entry) bool { return e.Turn <= p.Through }) {
		return ErrStale
	}
	if round, _ := w.OpenRound(); w.Waiting() && round.Messages[0].Number <= p.Through {
		return ErrStale
	}
	return nil
}

// sumOf returns the Sum of a live message, or 0 if the window does not have it.
func sumOf(w *transcript.Window, number uint64) uint64 {
	if i, ok := w.Index(number); ok {
		return w.Live[i].Sum
	}
	if o := w.Overflow; o != nil && o.Through == number {
		return o.Sum
	}
	return 0
}

// Apply adds the compaction to a fork, which may have grown since the plan was made.
func (p *Plan) Apply(w *transcript.Window, s Summary, at time.Time) error {
	if strings.TrimSpace(s.Text) == "" {
		return ErrBlank
	}
	if err := p.check(w); err != nil {
		return err
	}
	c := transcript.Compaction{
		Through: p.Through, Summarizer: s.Summarizer, Notes: s.Notes,
		Changes: changedBlocks(w), UnixMilli: at.UnixMilli(),
	}
	task := w.TaskInFlight() // the plan's may have been finished or replaced since
	if task != nil && task.Number <= p.Through {
		c.Task = task.Position
	} else {
		task = nil
	}
	c.Tokens = openingSize(c.Changes, s.Text, task, tokens.Count)
	return w.StageCompaction(c, s.Text)
}

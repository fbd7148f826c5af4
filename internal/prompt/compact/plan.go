// Package compact makes a conversation fit its window: it cuts oversized tool results, chooses
// what a summary replaces, and writes the built-in summary. It deletes nothing, keeps the task in
// flight word for word, and never separates a call from its result.
package compact

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Budget is the sizes that steer compaction, in tokens as the transcript counts them.
type Budget struct {
	// Limit is the largest request that fits, and Threshold the size past which it is compacted.
	Limit, Threshold int
	// Keep is the size of the tail to keep.
	Keep int
	// BindsThinking says that the model refuses thinking whose prefix has changed.
	BindsThinking bool
}

// Images and files cost few tokens for their bytes, so a request can fit the window and still be
// over the 32 MB that providers take.
const (
	// MaxBytes is the size of the messages past which a request is compacted.
	MaxBytes  = 28 << 20
	keepBytes = MaxBytes / 4
)

// Heavy reports whether the messages are over MaxBytes, and enough of that can be summarised.
func Heavy(w *transcript.Window) bool {
	total := 0
	for _, e := range w.Live {
		total += len(e.Body.JSON)
	}
	if w.Task != nil {
		total += len(w.Task.Body.JSON)
	}
	if total <= MaxBytes {
		return false
	}
	task := w.TaskInFlight()
	return task == nil || total-len(task.Body.JSON) > keepBytes
}

// Summary returns the size that a summary may have.
func (b Budget) Summary() int { return min(max(b.Threshold/8, 128), 4000) }

// room returns what is left for the tail beside all that must be in a compacted request.
func (b Budget) room(w *transcript.Window) int {
	return b.Limit - w.HeadSize() - b.Summary() - openingSize(changes(w), "", w.TaskInFlight())
}

func changes(w *transcript.Window) []transcript.Block {
	if w.Head == nil {
		return nil
	}
	return transcript.Changes(w.Head.Blocks, w.Blocks)
}

func openingSize(changes []transcript.Block, summary string, task *transcript.Entry) int {
	n := message.Overhead + tokens.Count(transcript.OpeningText(changes, summary, task != nil))
	switch {
	case task == nil:
	case !task.Body.Has(message.Result):
		n += task.Tokens
	default:
		for p := range task.Parts() {
			if p.Kind != message.Result {
				n += p.Tokens()
			}
		}
	}
	return n
}

// Plan is a compaction that waits for its summary. It holds all that a summariser needs, and
// stays good while messages are appended.
type Plan struct {
	// Entries are what the summary replaces, together with Previous; the last is number Through.
	Entries []*transcript.Entry
	Through uint64
	// Previous is the summary in force, Notes its summariser's memory, and Carried the task that
	// was restated after it.
	Previous string
	Notes    json.RawMessage
	Carried  *transcript.Entry
	// Task is the message to restate, or nil.
	Task *transcript.Entry
	// Tokens is the size that the summary may have; Freed is the least that the request shrinks by.
	Tokens, Freed int

	checkpoint uint64
}

// Choose returns the plan that keeps b.Keep tokens, or nil if there is nothing to summarise. The
// newest turn is kept whole if it can be at all; a call that awaits its result, and reminders and
// updates that have not been sent, always are.
func Choose(w *transcript.Window, b Budget) *Plan {
	task, room := w.TaskInFlight(), b.room(w)
	earliest, newest, latest := bounds(w, b)
	start, size, beside := len(w.Live), 0, 0
	heavy, bytes := Heavy(w), 0
	lowestTurn := w.Messages + 1
	for i, e := range slices.Backward(w.Live) {
		n := w.Size(e) + transcript.RepairTokens*e.Repairs()
		if size += n; e != task { // room allows for the task already
			beside, bytes = beside+n, bytes+len(e.Body.JSON)
		}
		if lowestTurn = min(lowestTurn, e.Turn); lowestTurn < e.Number {
			continue // inside a turn
		}
		full := size > min(b.Keep, max(room/2, 0)) || heavy && bytes > keepBytes
		if start <= latest && (i < earliest || full && (start <= newest || beside > room || bytes > MaxBytes)) {
			break
		}
		start = i
	}
	// With no message to add, only a summary that was written for a larger window is worth redoing.
	if !slices.ContainsFunc(w.Live[:start], func(e *transcript.Entry) bool { return !e.Body.Blank() && e != task }) &&
		(w.Tokens() <= b.Limit || tokens.Count(w.Summary) <= b.Summary()) && (w.Task == nil || w.Task == task || w.Tokens() <= b.Limit && !heavy) {
		return nil
	}
	p := plan(w, b, start)
	// A shorter summary is better than no request. The spare tokens are for where texts are joined.
	const shortest, spare = 64, 8
	if excess := w.Tokens() - p.Freed + spare - b.Limit; excess > 0 && p.Tokens-excess >= shortest {
		p.Tokens, p.Freed = p.Tokens-excess, p.Freed+excess
	}
	return p
}

// bounds returns three indexes of Live: the tail starts no sooner than earliest and no later than
// latest, and newest is the start of the newest turn.
func bounds(w *transcript.Window, b Budget) (earliest, newest, latest int) {
	latest = len(w.Live)
	for latest > 0 && w.Live[latest-1].Number > w.Sent && w.Live[latest-1].Implied {
		latest--
	}
	for newest = max(latest-1, 0); newest > 0 && w.Live[newest].Body.Blank(); {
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
		// The round can be sent neither with its thinking nor without, so it goes into the summary.
		earliest = newest + 1
	}
	return earliest, newest, latest
}

// ChooseThrough returns the plan whose summary ends at a given message.
func ChooseThrough(w *transcript.Window, b Budget, through uint64) (*Plan, error) {
	last, ok := w.Index(through)
	if !ok {
		return nil, ErrStale
	}
	p := plan(w, b, last+1)
	return p, p.check(w)
}

func plan(w *transcript.Window, b Budget, start int) *Plan {
	p := &Plan{Entries: w.Live[:start:start], Previous: w.Summary, Carried: w.Task, Tokens: b.Summary(), checkpoint: w.Checkpoint()}
	if c := w.Compaction; c != nil {
		p.Through, p.Notes, p.Freed = c.Through, c.Notes, c.Tokens
	}
	for _, e := range p.Entries {
		p.Through = e.Number
		p.Freed += w.Size(e)
	}
	if task := w.TaskInFlight(); task != nil && task.Number <= p.Through {
		p.Task = task
	}
	p.Freed -= p.Tokens + openingSize(changes(w), "", p.Task)
	return p
}

// Errors of Apply.
var (
	ErrStale = errors.New("the summary no longer fits the conversation: it ends inside a tool round, or at a message that is not in the live window")
	ErrBlank = errors.New("the summary is blank")
)

// Summary is the text for a plan.
type Summary struct {
	Text string
	// Summarizer says who wrote it, and Notes is handed back in the next plan.
	Summarizer string
	Notes      json.RawMessage
}

func (p *Plan) check(w *transcript.Window) error {
	if w.Checkpoint() != p.checkpoint {
		return ErrStale
	}
	if n := len(p.Entries); n > 0 {
		if i, ok := w.Index(p.Through); !ok || w.Live[i].Sum != p.Entries[n-1].Sum {
			return ErrStale
		}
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

// Apply adds the compaction to a fork, which may have grown since the plan was made.
func (p *Plan) Apply(w *transcript.Window, s Summary, at time.Time) error {
	if strings.TrimSpace(s.Text) == "" {
		return ErrBlank
	}
	if err := p.check(w); err != nil {
		return err
	}
	c := transcript.Compaction{Through: p.Through, Summarizer: s.Summarizer, Notes: s.Notes, Changes: changes(w), UnixMilli: at.UnixMilli()}
	task := w.TaskInFlight() // the plan's may have been finished or replaced since
	if task != nil && task.Number <= p.Through {
		c.Task = task.Position
	} else {
		task = nil
	}
	c.Tokens = openingSize(c.Changes, s.Text, task)
	return w.StageCompaction(c, s.Text)
}

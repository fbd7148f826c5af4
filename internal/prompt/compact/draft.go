package compact

import (
	"sort"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
)

// draft is what has been chosen for a summary so far.
type draft struct {
	// lines holds the text of the chosen excerpts.
	lines map[excerptKey]string
	// fields has a bit for each chosen field of a fact. All are set for a fact that is given in full.
	fields map[*fact]uint32
	named  map[*source]bool
	// shown holds the values in the draft, and inPrompt those in the rest of the prompt.
	shown, inPrompt map[string]bool
}

func newDraft(inPrompt map[string]bool) *draft {
	return &draft{
		lines: map[excerptKey]string{}, fields: map[*fact]uint32{}, named: map[*source]bool{},
		shown: map[string]bool{}, inPrompt: inPrompt,
	}
}

func (d *draft) shows(value string) bool { return d.shown[value] || d.inPrompt[value] }

func addValues(set map[string]bool, text string) {
	for v := range valuesIn(text) {
		set[v.text] = true
	}
}

// candidate is something that a summary could hold.
type candidate interface {
	// cost returns about how many bytes it would add to the draft. It is 0 if it would add nothing.
	cost(d *draft) int
	addTo(d *draft)
}

// queue is the candidates of one sort, best first. Queues divide a summary in proportion to their
// shares, and one that runs out leaves its room to the others.
type queue struct {
	share      int
	candidates []candidate
	// spent is the cost of its chosen candidates. Starting above 0 keeps a queue out of a short
	// summary, where its heading would cost too much.
	spent int
}

// interleave returns the queues' candidates in the order in which they earn a place, up to about limit bytes.
func interleave(queues []queue, inPrompt map[string]bool, limit int) []candidate {
	d := newDraft(inPrompt)
	var order []candidate
	for limit > 0 {
		var next *queue
		nextCost := 0
		for i := range queues {
			q := &queues[i]
			cost := q.nextCost(d)
			if cost > 0 && (next == nil || (q.spent+cost)*next.share < (next.spent+nextCost)*q.share) {
				next, nextCost = q, cost
			}
		}
		if next == nil {
			break
		}
		next.candidates[0].addTo(d)
		order = append(order, next.candidates[0])
		next.candidates = next.candidates[1:]
		next.spent += nextCost
		limit -= nextCost
	}
	return order
}

// nextCost drops the candidates that would add nothing, and returns the cost of the next one, or 0.
func (q *queue) nextCost(d *draft) int {
	for ; len(q.candidates) > 0; q.candidates = q.candidates[1:] {
		if cost := q.candidates[0].cost(d); cost > 0 {
			return cost
		}
	}
	return 0
}

// fill returns the text of the largest draft that takes at most limit tokens. If none does, it
// returns that of the empty draft.
func fill(queues []queue, inPrompt map[string]bool, limit int, write func(*draft) string) string {
	const mostBytesPerToken = 8
	order := interleave(queues, inPrompt, limit*mostBytesPerToken)
	text := func(n int) string {
		d := newDraft(inPrompt)
		for _, c := range order[:n] {
			c.addTo(d)
		}
		return strings.TrimSpace(write(d))
	}
	counts := lineCounts{}
	return text(sort.Search(len(order), func(n int) bool { return counts.total(text(n+1)) > limit }))
}

// lineCounts remembers the tokens of lines, because drafts have most of theirs in common.
type lineCounts map[string]int

func (c lineCounts) total(text string) (n int) {
	for line := range strings.Lines(text) {
		if c[line] == 0 {
			c[strings.Clone(line)] = tokens.Count(message.Defuse(line))
		}
		n += c[line]
	}
	return n
}

package compact

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Extractive is the name of the built-in summariser.
const Extractive = "extractive"

const recallHint = "Earlier messages can be fetched with the recall tool, by a query or by a message's number."

// Extract writes the built-in summary: excerpts chosen by rule, in at most p.Tokens tokens.
func Extract(p *Plan) Summary {
	n := p.notes()
	asked := parametersOf(p.tools)
	text := n.excerpts(p, asked, p.Tokens)
	return Summary{Text: text, Summarizer: Extractive, Notes: n.store(p, asked)}
}

// excerpts writes the notes in at most limit tokens.
func (n *notes) excerpts(p *Plan, asked parameters, limit int) string {
	lead := fmt.Sprintf("Excerpts of messages 1 to %d. No model wrote this.", p.Through)
	canRecall := offersRecall(p.tools)
	if canRecall {
		lead += " " + recallHint
	}
	queues := slices.Concat(n.constraintQueues(p.taskText()), n.Values.valueQueues(asked), n.excerptQueues(p))
	write := func(d *draft) string { return lead + "\n" + n.write(d, p.Task, canRecall) }
	return fill(queues, p.valuesKept(), limit, write)
}

// ProseTokens returns the size to ask of a model's summary. The rest of p.Tokens is for WithValues.
func (p *Plan) ProseTokens() int { return min(p.Tokens/2, 4000) }

// WithValues returns a model's summary followed by the user's constraints and the values that the
// built-in summary would keep, except those that the model has given itself.
func (p *Plan) WithValues(s Summary) Summary {
	n := p.notes()
	asked := parametersOf(p.tools)
	canRecall := offersRecall(p.tools)
	lead := ""
	if canRecall {
		lead = recallHint + "\n"
	}
	inPrompt := p.valuesKept()
	addValues(inPrompt, s.Text)
	// A model that writes too much does not push the values out, as long as the request has room for both.
	left := p.Tokens - tokens.Count(message.Defuse(s.Text)) - 2
	limit := max(left, min(p.Tokens-p.ProseTokens(), left+p.spare))
	queues := slices.Concat(n.constraintQueues(p.taskText()+s.Text), n.Values.valueQueues(asked))
	kept := fill(queues, inPrompt, limit, func(d *draft) string { return lead + n.write(d, p.Task, canRecall) })
	n.Earlier = clip(s.Text, maxEarlierBytes)
	return Summary{Text: strings.TrimSpace(s.Text + "\n\n" + kept), Summarizer: s.Summarizer, Notes: n.store(p, asked)}
}

// Own returns a caller's own text as a summary. It gets no values beside it, but they are noted for
// the summaries after it.
func (p *Plan) Own(text string) Summary {
	n := p.notes()
	n.Earlier = clip(text, maxEarlierBytes)
	if offersRecall(p.tools) {
		text += "\n\n" + recallHint
	}
	return Summary{Text: text, Summarizer: "caller", Notes: n.store(p, parametersOf(p.tools))}
}

// NotesBytes returns the memory that Extract, WithValues or Own needs.
func (p *Plan) NotesBytes() int {
	largest, total := 0, len(p.Notes)+len(p.Previous)
	for _, e := range slices.Concat(p.entriesWithCarriedTask(), p.Kept) {
		size := len(e.Uncut().Body.JSON)
		largest = max(largest, size)
		total += size
	}
	return readingBytes(largest, total)
}

// readingBytes returns the memory that taking notes on some messages needs. They are decoded one at
// a time, and their facts are bounded.
func readingBytes(largest, total int) int { return 3*largest + 8*min(total, maxLedgerBytes) }

// notes returns the notes on everything that the summary replaces.
func (p *Plan) notes() *notes {
	n := readNotes(p.Notes, p.Previous)
	n.add(p.Carried, p.Entries)
	return n
}

// store encodes the notes, with several times the facts that a summary of this size can show.
func (n *notes) store(p *Plan, asked parameters) []byte {
	n.Values.shrink(min(max(48*p.Tokens, 32<<10), maxLedgerBytes), asked)
	return n.encode()
}

// taskText returns the restated task on one line, as its sentences are in the notes.
func (p *Plan) taskText() string {
	if p.Task == nil {
		return ""
	}
	return oneLine(message.Plain(p.Task.Body.Parts), maxReadBytes)
}

// valuesKept returns the values that the prompt has after the summary, which need not repeat them.
func (p *Plan) valuesKept() map[string]bool {
	values := map[string]bool{}
	addValues(values, p.taskText())
	left := 4 * maxReadBytes
	for _, e := range p.Kept {
		for _, part := range e.Body.Parts {
			text := message.Plain(append([]message.Part{part}, part.Content...))
			left -= len(text)
			if left < 0 {
				return values
			}
			addValues(values, text)
		}
	}
	return values
}

func hasResult(e *transcript.Entry) bool { return e.Body.Has(message.Result) }

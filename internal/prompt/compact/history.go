package compact

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// line is one text of a history.
type line struct{ from, text string }

// History returns what the plan replaces, as data for a model to summarise: one JSON object a
// line, in about limit tokens at most. The longest texts lose their middle first; if that is not
// enough, the oldest lines go. It takes the memory that it needs from the budget of ctx.
func (p *Plan) History(ctx context.Context, limit int) (string, error) {
	decoded := len(p.Previous)
	for _, e := range p.entriesWithCarriedTask() {
		decoded += e.Body.Bytes()
	}
	if err := budget.Take(ctx, decoded); err != nil {
		return "", err
	}
	defer budget.Give(ctx, decoded)
	const framing = 16  // tokens of JSON around each text
	const shortest = 48 // a text cut to fewer tokens says too little
	lines := p.lines()
	if maxCount := max(limit/(framing+shortest), 2); len(lines) > maxCount {
		gone := len(lines) - maxCount + 1
		lines = slices.Replace(lines, 1, 1+gone, line{"note", fmt.Sprintf("%d entries are left out here", gone)})
	}
	sizes := make([]int, len(lines))
	counter := tokens.NewCounter(ctx)
	for i, l := range slices.Backward(lines) {
		sizes[i] = counter.Count(l.text)
	}
	perLine := tokens.Cap(sizes, (limit-framing*len(lines))*4/5) // escaping adds tokens
	marker := func(n int) string { return fmt.Sprintf(" [%d bytes left out] ", n) }
	out := make([]string, len(lines))
	for i, l := range lines {
		text := tokens.Cut(l.text, sizes[i], perLine, marker)
		// The line, the joined lines, and the request or the reply that carries them.
		if err := cmp.Or(ctx.Err(), budget.Take(ctx, 3*len(text))); err != nil {
			return "", err
		}
		out[i] = message.Defuse(`{"from":` + message.Quote(l.from) + `,"text":` + message.Quote(text) + `}`)
	}
	return strings.Join(out, "\n"), nil
}

// lines returns every text that the plan replaces, oldest first.
func (p *Plan) lines() []line {
	var lines []line
	if p.Previous != "" {
		lines = append(lines, line{"earlier summary", p.Previous})
	}
	tools := map[string]string{}
	for _, e := range p.entriesWithCarriedTask() {
		if text := message.Plain(e.Body.Parts); text != "" {
			lines = append(lines, line{string(e.Provenance), text})
		}
		for part, id := range e.Parts() {
			switch {
			case part.Kind == message.Call:
				tools[id] = tokens.Head(part.Name, 64)
				lines = append(lines, line{"call of " + tools[id], part.Arguments()})
			case part.Kind != message.Result || e == p.Carried:
			case part.IsError:
				lines = append(lines, line{"error from " + tools[id], message.Plain(part.Content)})
			default:
				lines = append(lines, line{"result of " + tools[id], message.Plain(part.Content)})
			}
		}
	}
	return lines
}

// entriesWithCarriedTask returns the plan's entries, after the task that the previous summary left out.
func (p *Plan) entriesWithCarriedTask() []*transcript.Entry {
	if p.Carried == nil {
		return p.Entries
	}
	return slices.Concat([]*transcript.Entry{p.Carried}, p.Entries)
}

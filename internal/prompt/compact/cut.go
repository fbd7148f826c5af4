package compact

import (
	"context"
	"fmt"
	"slices"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// minResult is the number of tokens that a result keeps, however many results share its turn.
const minResult = 64

// CutResults shortens oversized tool results in a fork. One turn's results may take two fifths of
// the room in a compacted request. Results that have been sent stay as they are, which keeps the
// cached prefix, except in the newest turn of a request that no longer fits.
func CutResults(ctx context.Context, w *transcript.Window, b Budget) error {
	from, _ := w.Index(w.Sent + 1)
	if round, open := w.OpenRound(); open && w.Tokens() > b.Limit {
		newest, _ := w.Index(round.Messages[0].Number)
		from = min(from, newest)
	}
	byTurn := map[uint64][]*transcript.Entry{}
	var turns []uint64
	for _, e := range w.Live[from:] {
		if e.Body.Has(message.Result) {
			if byTurn[e.Turn] == nil {
				turns = append(turns, e.Turn)
			}
			byTurn[e.Turn] = append(byTurn[e.Turn], e)
		}
	}
	if len(turns) == 0 {
		return nil
	}
	allowance := b.room(w) * 2 / 5
	for _, turn := range turns {
		var sizes []int
		for _, e := range byTurn[turn] {
			sizes = append(sizes, e.Tokens)
		}
		limit := max(tokens.Cap(sizes, allowance), minResult)
		for _, e := range byTurn[turn] {
			if e.Tokens > limit {
				if err := cutMessage(ctx, w, e, limit); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// cutMessage shortens the results in one message to limit tokens in all.
func cutMessage(ctx context.Context, w *transcript.Window, e *transcript.Entry, limit int) error {
	parts := e.Body.Parts
	sizes := make([]int, len(parts))
	counter := tokens.NewCounter(ctx)
	for i, p := range parts {
		if p.Kind == message.Result {
			sizes[i] = e.Tokens - message.Overhead
			if len(parts) > 1 {
				sizes[i] = p.Tokens(counter)
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	perResult := max(tokens.Cap(sizes, limit-message.Overhead), minResult)
	if slices.Max(sizes) <= perResult {
		return nil
	}
	var json string
	switch e.Format {
	case message.Chat:
		json = message.Set(e.Body.JSON, "content", shorten(parts[0], perResult))
	case message.Responses:
		json = message.Set(e.Body.JSON, "output", shorten(parts[0], perResult))
		if parts[0].Type != "custom_tool_call_output" { // a built-in tool's output cannot be plain text
			json = message.Set(json, "type", `"function_call_output"`)
		}
	case message.Anthropic:
		blocks := make([]string, len(parts))
		for i, p := range parts {
			if err := ctx.Err(); err != nil {
				return err
			}
			blocks[i] = p.JSON
			if sizes[i] > perResult {
				blocks[i] = message.Set(p.JSON, "content", shorten(p, perResult))
			}
		}
		json = message.Set(e.Body.JSON, "content", message.List(blocks))
	}
	body, err := message.Parse(e.Format, json)
	if err != nil {
		return fmt.Errorf("cut message %d: %w", e.Number, err)
	}
	size, _ := body.Tokens(tokens.NewCounter(ctx))
	if err := ctx.Err(); err != nil || size >= e.Tokens {
		return err
	}
	// The window, the record and the store's write each hold the shorter form.
	if err := budget.Take(ctx, 3*len(json)); err != nil {
		return err
	}
	return w.Stage(transcript.Record{Cut: &transcript.Cut{Number: e.Number, Tokens: size}, Body: json})
}

// shorten returns a result's content as a JSON string of at most limit tokens.
func shorten(result message.Part, limit int) string {
	media := ""
	if slices.ContainsFunc(result.Content, func(p message.Part) bool { return p.Kind != message.Text }) {
		media = "\n[This result's images and files were cut to fit the context window.]"
	}
	limit -= message.Overhead + tokens.Count(media)
	text := tokens.Cut(message.Plain(result.Content), limit, func(omitted int) string {
		return fmt.Sprintf("\n[... %d bytes of this result were cut to fit the context window ...]\n", omitted)
	})
	return message.Quote(text + media)
}

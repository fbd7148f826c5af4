package compact

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// minResult is the number of tokens that a result keeps, however many results share its turn.
const minResult = 64

// ordinaryResult is the size up to which a turn's results stay whole, if they fit beside a summary.
const ordinaryResult = 2000

// CutResults shortens oversized tool results in a fork. One turn's results may take a third of the
// room in a compacted request. Results that have been sent stay as they are, which keeps the
// cached prefix, except in the newest turn of a request that no longer fits.
func CutResults(ctx context.Context, w *transcript.Window, b Budget) error {
	from, _ := w.Index(w.Sent + 1)
	if round, open := w.OpenRound(); open && b.Tokens(w) > b.Limit {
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
	least, room := b.room(w, mostTokens), sync.OnceValue(func() int { return b.room(w, tokens.Count) })
	asked := sync.OnceValue(func() parameters { return parametersOf(toolsOf(w)) })
	for _, turn := range turns {
		var sizes []int
		total := 0
		for _, e := range byTurn[turn] {
			sizes = append(sizes, e.Tokens)
			total += e.Tokens
		}
		// A third of a small window would not hold an ordinary result, so that is cut only if it has to be.
		if total <= least/3 || total <= min(ordinaryResult, room()-b.summary()-callTokens(w, turn)) {
			continue
		}
		limit := max(tokens.Cap(sizes, room()/3), minResult)
		for _, e := range byTurn[turn] {
			if e.Tokens > limit {
				if err := cutMessage(ctx, w, e, limit, asked()); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// callTokens returns the size of the assistant's messages in a turn.
func callTokens(w *transcript.Window, turn uint64) int {
	n := 0
	first, _ := w.Index(turn)
	for _, e := range w.Live[first:] {
		if e.Turn != turn || e.Body.Role != message.Assistant {
			break
		}
		n += w.Size(e)
	}
	return n
}

// cutMessage shortens the results in one message to limit tokens in all.
func cutMessage(ctx context.Context, w *transcript.Window, e *transcript.Entry, limit int, asked parameters) error {
	whole := e.Uncut()
	memory := readingBytes(len(whole.Body.JSON), len(whole.Body.JSON))
	if err := budget.Take(ctx, memory); err != nil {
		return err
	}
	defer budget.Give(ctx, memory)
	parts := whole.Body.Parts
	sizes := make([]int, len(parts))
	counter := tokens.NewCounter(ctx)
	for i, p := range parts {
		if p.Kind == message.Result {
			sizes[i] = whole.Tokens - message.Overhead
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
	var cut string
	switch e.Format {
	case message.Chat:
		cut = message.Set(e.Body.JSON, "content", shorten(parts[0], perResult, asked))
	case message.Responses:
		cut = message.Set(e.Body.JSON, "output", shorten(parts[0], perResult, asked))
		if parts[0].Type != "custom_tool_call_output" { // a built-in tool's output cannot be plain text
			cut = message.Set(cut, "type", `"function_call_output"`)
		}
	case message.Anthropic:
		blocks := make([]string, len(parts))
		for i, p := range parts {
			if err := ctx.Err(); err != nil {
				return err
			}
			blocks[i] = p.JSON
			if sizes[i] > perResult {
				blocks[i] = message.Set(p.JSON, "content", shorten(p, perResult, asked))
			}
		}
		cut = message.Set(e.Body.JSON, "content", message.List(blocks))
	}
	body, err := message.Parse(e.Format, cut)
	if err != nil {
		return fmt.Errorf("cut message %d: %w", e.Number, err)
	}
	size, _ := body.Tokens(tokens.NewCounter(ctx))
	if err := ctx.Err(); err != nil || size >= e.Tokens {
		return err
	}
	// The window, the record and the store's write each hold the shorter form.
	if err := budget.Take(ctx, 3*len(cut)); err != nil {
		return err
	}
	return w.Stage(transcript.Record{Cut: &transcript.Cut{Number: e.Number, Tokens: size}, Body: cut})
}

// shorten returns a result's content as a JSON string of at most limit tokens.
func shorten(result message.Part, limit int, asked parameters) string {
	media := ""
	if slices.ContainsFunc(result.Content, func(p message.Part) bool { return p.Kind != message.Text }) {
		media = "\n[This result's images and files were cut to fit the context window.]"
	}
	limit -= 2*message.Overhead + tokens.Count(media)
	return message.Quote(cutText(message.Plain(result.Content), limit, asked) + media)
}

// cutText shortens a text to limit tokens. It keeps the start and the end, and lists the values
// that only the middle has.
func cutText(text string, limit int, asked parameters) string {
	count := tokens.Count(text)
	if count <= limit {
		return text
	}
	var packed bytes.Buffer
	if len(text) <= maxReadBytes && json.Compact(&packed, []byte(text)) == nil {
		text = packed.String() // white space goes first, which loses nothing
		count = tokens.Count(text)
		if count <= limit {
			return text
		}
	}
	var l ledger
	l.read(0, "", text, byTool)
	share := limit / 4
	if len(l.Sources) > 0 && !l.Sources[0].Facts[0].Prose {
		share = limit * 4 / 5 // JSON is much shorter as a table
	}
	list := ""
	if len(l.Sources) > 0 {
		head, tail := ends(text, count, limit-share, "")
		inPrompt := map[string]bool{}
		addValues(inPrompt, head+" "+tail)
		list = fill(l.valueQueues(asked), inPrompt, share-valuesLeadTokens, l.Sources[0].write)
	}
	if list != "" {
		list = ". Its values include: " + list
	}
	head, tail := ends(text, count, limit, list)
	return head + cutMarker(len(text)-len(head)-len(tail), list) + tail
}

const valuesLeadTokens = 8

func cutMarker(omitted int, list string) string {
	return fmt.Sprintf("\n[... %d bytes of this result were cut to fit the context window%s ...]\n", omitted, list)
}

// ends returns the start and the end of a text of count tokens, which fit in limit with the marker between them.
func ends(text string, count, limit int, list string) (head, tail string) {
	limit -= tokens.Count(cutMarker(len(text), list)) + 2
	kept := len(tokens.Cut(text, count, limit, func(int) string { return "" }))
	return headOf(text, kept*2/3), tailOf(text, kept/3)
}

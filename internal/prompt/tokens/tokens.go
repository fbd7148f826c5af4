// Package tokens measures and shortens text. Counts use the o200k_base vocabulary, offline; for
// a model with another vocabulary they are an estimate, which reported usage corrects.
package tokens

import (
	"context"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/tiktoken-go/tokenizer/codec"
)

const (
	// chunkBytes bounds what the tokenizer sees at once, and with it the tokenizer's memory.
	chunkBytes = 8 << 10
	// exactBytes is the longest text that is counted in full. Longer text is sampled.
	exactBytes = 1 << 20
	// counterBytes is how much a Counter counts in full. It is about a million tokens, which is
	// more than fits in a request.
	counterBytes = 4 << 20
	// shortestSample is the least that is counted of a text.
	shortestSample = 32
)

// The vocabulary is built on first use, so that a node which builds no prompts never holds it.
var vocabulary = sync.OnceValue(codec.NewO200kBase)

// Counter counts many texts for one call, in bounded time. It counts the first 4 MiB as Count does,
// and after that only samples a sixteenth of each text. A nil Counter has no such bound.
type Counter struct {
	done    <-chan struct{}
	counted int // bytes that the tokenizer has seen
}

// NewCounter returns a Counter that gives up when ctx ends. Its results then mean nothing, so
// check ctx before they are used.
func NewCounter(ctx context.Context) *Counter { return &Counter{done: ctx.Done()} }

// Count returns the number of tokens in text. Past 1 MiB it extrapolates from evenly spread
// samples, so its cost is bounded.
func Count(text string) int { return (*Counter)(nil).Count(text) }

// Count returns the number of tokens in text.
func (c *Counter) Count(text string) int {
	allowed := exactBytes
	if c != nil && c.counted >= counterBytes {
		allowed = min(max(len(text)/16, shortestSample), exactBytes)
	}
	if len(text) > allowed {
		return c.sample(text, allowed)
	}
	total := 0
	for text != "" {
		chunk := Head(text, chunkBytes)
		if i := strings.LastIndexByte(chunk, ' '); len(chunk) < len(text) && i > chunkBytes/2 {
			chunk = chunk[:i]
		}
		total += c.countChunk(chunk)
		text = text[len(chunk):]
	}
	return total
}

// sample estimates the tokens in text from about the given number of its bytes.
func (c *Counter) sample(text string, bytes int) int {
	samples := (bytes + chunkBytes - 1) / chunkBytes
	each := bytes / samples
	var total int64
	for i := range samples {
		fromSample := Tail(text, len(text)-i*(len(text)/samples))
		total += int64(c.countChunk(Head(fromSample, each)))
	}
	return int(total * int64(len(text)) / int64(samples*each))
}

func (c *Counter) countChunk(chunk string) int {
	if c == nil {
		return countChunk(chunk)
	}
	select {
	case <-c.done:
		return 0
	default:
		c.counted += len(chunk)
		return countChunk(chunk)
	}
}

func countChunk(chunk string) int {
	n, err := vocabulary().Count(chunk)
	if err != nil {
		return len(chunk) // no token is shorter than a byte
	}
	return n
}

// Head returns the first n bytes of text, or fewer so as not to split a character.
func Head(text string, n int) string {
	if len(text) <= n {
		return text
	}
	for back := 1; back < utf8.UTFMax && n > 0 && !utf8.RuneStart(text[n]); back++ {
		n--
	}
	return text[:max(n, 0)]
}

// Tail returns the last n bytes of text, or fewer so as not to split a character.
func Tail(text string, n int) string {
	if len(text) <= n {
		return text
	}
	i := len(text) - max(n, 0)
	for skip := 1; skip < utf8.UTFMax && i < len(text) && !utf8.RuneStart(text[i]); skip++ {
		i++
	}
	return text[i:]
}

// Cut shortens a text of count tokens to limit tokens by replacing its middle with marker(bytes left
// out). The marker is kept even where it alone is over the limit.
func Cut(text string, count, limit int, marker func(omitted int) string) string {
	if count <= limit {
		return text
	}
	margin := 0.97
	for keep, tries := len(text), 1; ; tries++ {
		keep = int(float64(keep) * float64(max(limit, 0)) / float64(count) * margin)
		head := Head(text, keep*2/3)
		tail := Tail(text, keep/3)
		cut := head + marker(len(text)-len(head)-len(tail)) + tail
		count = Count(cut)
		if count <= limit || keep == 0 {
			return cut
		}
		// If the tokens are all at the ends of the text, small steps would need hundreds of tries.
		if tries >= 3 {
			margin = max(margin*margin, 0.25)
		}
	}
}

// Cap shares total among items of the given sizes, and returns the most that one item may have.
// Items under that limit stay whole, and the larger ones share the rest equally.
func Cap(sizes []int, total int) int {
	sorted := slices.Sorted(slices.Values(sizes))
	left := max(total, 0)
	for i, size := range sorted {
		if share := left / (len(sorted) - i); size > share {
			return share
		}
		left -= size
	}
	return max(total, 0)
}

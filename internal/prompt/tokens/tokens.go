// Package tokens measures and shortens text. Counts use the o200k_base vocabulary, offline; for
// a model with another vocabulary they are an estimate, which reported usage corrects.
package tokens

import (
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
)

// The vocabulary is built on first use, so that a node which builds no prompts never holds it.
var vocabulary = sync.OnceValue(codec.NewO200kBase)

// Count returns the number of tokens in text. Past 1 MiB it extrapolates from evenly spread
// samples, so its cost is bounded.
func Count(text string) int {
	if len(text) > exactBytes {
		const samples = exactBytes / chunkBytes
		var total int64
		for i := range samples {
			fromSample := Tail(text, len(text)-i*(len(text)/samples))
			total += int64(countChunk(Head(fromSample, chunkBytes)))
		}
		return int(total * int64(len(text)) / exactBytes)
	}
	total := 0
	for text != "" {
		chunk := Head(text, chunkBytes)
		if i := strings.LastIndexByte(chunk, ' '); len(chunk) < len(text) && i > chunkBytes/2 {
			chunk = chunk[:i]
		}
		total += countChunk(chunk)
		text = text[len(chunk):]
	}
	return total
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

// Cut shortens text to limit tokens by replacing its middle with marker(bytes left out). The
// marker is kept even where it alone is over the limit.
func Cut(text string, limit int, marker func(omitted int) string) string {
	count := Count(text)
	if count <= limit {
		return text
	}
	for keep := len(text); ; {
		keep = int(float64(keep) * float64(max(limit, 0)) / float64(count) * 0.97)
		head := Head(text, keep*2/3)
		tail := Tail(text, keep/3)
		cut := head + marker(len(text)-len(head)-len(tail)) + tail
		count = Count(cut)
		if count <= limit || keep == 0 {
			return cut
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

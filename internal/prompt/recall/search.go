package recall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sledmesh/sledmesh/internal/model/search"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

const (
	maxQueryBytes = 1024
	maxWords      = 32
	// pageBytes is about how much of a transcript one page of a search reads.
	pageBytes    = 16 << 20
	excerptBytes = 240
)

// Query is the words to look for, in any case.
type Query []search.Text

// ParseQuery splits a text at white space.
func ParseQuery(text string) (Query, error) {
	if len(text) > maxQueryBytes {
		return nil, fmt.Errorf("is %d bytes; the limit is %d", len(text), maxQueryBytes)
	}
	return queryOf(strings.Fields(text))
}

func queryOf(words []string) (Query, error) {
	words = slices.Compact(slices.Sorted(slices.Values(words)))
	switch {
	case len(words) == 0:
		return nil, errors.New("has no words")
	case len(words) > maxWords:
		return nil, fmt.Errorf("has %d words; the limit is %d", len(words), maxWords)
	}
	q := make(Query, len(words))
	for i, word := range words {
		q[i] = search.For(word)
	}
	return q, nil
}

// Match is a message that holds every word of a query.
type Match struct {
	*transcript.Stored
	Rewound bool
	Excerpt string
}

// Search returns up to limit matches, newest first, from the position end back. An end of 0 is the
// end of the log. next is the end for the following page, or 0 if there is none.
func (a Archive) Search(ctx context.Context, q Query, end uint64, limit int) (matches []Match, next uint64, err error) {
	if end == 0 || end > a.Log.Len() {
		end = a.Log.Len()
	}
	standing, err := transcript.ReadStanding(a.Log, 0)
	if err != nil {
		return nil, 0, err
	}
	next, err = scanBack(ctx, a, end, pageBytes, func(m stored) (Match, bool) {
		text := m.text()
		first := len(text)
		for i := range q {
			at := q[i].Index(text)
			if at < 0 {
				return Match{}, false
			}
			first = min(first, at)
		}
		m.Message.IDs, m.Message.Blocks = nil, nil // they can be large, and are of no use to the caller
		return Match{m.Message, standing.Rewound(m.position, m.Record), excerpt(text, first)}, true
	}, func(m Match) bool {
		matches = append(matches, m)
		return len(matches) < limit
	})
	return matches, next, err
}

// excerpt returns the text around a place, with an ellipsis at each end that was cut.
func excerpt(text string, at int) string {
	from, to := around(text, at, excerptBytes)
	piece := strings.Clone(text[from:to])
	if from > 0 {
		piece = "…" + piece
	}
	if to < len(text) {
		piece += "…"
	}
	return piece
}

// around returns the bounds of up to size bytes of text, which start a little before a place.
func around(text string, at, size int) (from, to int) {
	from = runeStart(text, max(0, min(at-size/3, len(text)-size)))
	return from, runeStart(text, from+size)
}

// runeStart returns the last place, up to at, where text can be cut.
func runeStart(text string, at int) int {
	at = min(at, len(text))
	for at > 0 && at < len(text) && !utf8.RuneStart(text[at]) {
		at--
	}
	return at
}

// readable writes out the letters that a JSON text has escaped, so that "Zürich" finds "Z\u00fcrich".
// Any other text stays as it is.
func readable(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	value := jsontext.Value(text)
	if value.Format(jsontext.PreserveRawStrings(false)) != nil {
		return text
	}
	return string(value)
}

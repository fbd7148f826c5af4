package redact

import (
	"cmp"
	"slices"
	"strings"
	"sync"
)

// Span is the bytes of a text from Start up to End.
type Span struct{ Start, End int }

// Set finds the texts of some fingerprints. It is safe for concurrent use. A nil Set finds nothing.
type Set struct {
	// tails has a bit for each value of the tail filter, and byTail has the texts with that value, by length.
	tails     [1 << tailBits / 64]uint64
	byTail    map[uint32][]sought
	searchers sync.Pool
}

// sought is one text of a Set.
type sought struct {
	fingerprint
	// index is its place in searcher.windows.
	index int
	// weight is that of a byte which has just left the rolling hash.
	weight uint64
}

// NewSet returns the set of some fingerprints, or nil if there are none. It skips any that it cannot read.
func NewSet(fingerprints [][]byte) *Set {
	var all []sought
	for _, encoded := range fingerprints {
		if f, ok := decode(encoded); ok {
			all = append(all, sought{fingerprint: f, index: len(all), weight: power(odd, f.Length)})
		}
	}
	if len(all) == 0 {
		return nil
	}
	slices.SortFunc(all, func(a, b sought) int { return cmp.Compare(a.Length, b.Length) })
	s := &Set{byTail: map[uint32][]sought{}}
	s.searchers.New = func() any { return &searcher{windows: make([]window, len(all))} }
	for _, text := range all {
		tail := text.Filter >> wholeBits
		s.tails[tail/64] |= 1 << (tail % 64)
		s.byTail[tail] = append(s.byTail[tail], text)
	}
	return s
}

func power(base uint64, exponent uint32) uint64 {
	result := uint64(1)
	for ; exponent > 0; base, exponent = base*base, exponent/2 {
		if exponent%2 == 1 {
			result *= base
		}
	}
	return result
}

// Holds reports whether Replace would change text.
func (s *Set) Holds(text string) bool { return s.Find(text) != nil }

// Replace returns text with Mark in place of each text of the set. Texts that overlap share one Mark.
func (s *Set) Replace(text string) string {
	// Another round finds something only where a Mark has cut an escape in two.
	for spans := s.Find(text); spans != nil; spans = s.Find(text) {
		var replaced strings.Builder
		at := 0
		for _, span := range spans {
			replaced.WriteString(text[at:span.Start])
			replaced.WriteString(Mark)
			at = span.End
		}
		text = replaced.String() + text[at:]
	}
	return text
}

// Find returns where text holds texts of the set, in order and apart. A match that cuts into a Mark is none.
func (s *Set) Find(text string) []Span {
	if s == nil || len(text) < MinText {
		return nil
	}
	r := s.searchers.Get().(*searcher)
	defer s.searchers.Put(r)
	spans, joined := r.find(s, text, true)
	if joined { // what looked like an escape may be a backslash before a text, as in C:\root
		literal, _ := r.find(s, text, false)
		spans = append(spans, literal...)
	}
	if cap(r.folded) > maxKeptBuffer {
		r.folded = nil
	}
	return unite(spans)
}

// unite sorts spans, and joins those that overlap.
func unite(spans []Span) []Span {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	united := spans[:0]
	for _, span := range spans {
		united = add(united, span)
	}
	return united
}

// add appends span, joined with the last spans if it overlaps them. It must not lie before the last.
func add(spans []Span, span Span) []Span {
	for len(spans) > 0 && spans[len(spans)-1].End > span.Start {
		last := spans[len(spans)-1]
		spans, span = spans[:len(spans)-1], Span{min(last.Start, span.Start), max(last.End, span.End)}
	}
	return append(spans, span)
}

package redact

import "bytes"

// maxKeptBuffer is the largest buffer that a searcher keeps between calls.
const maxKeptBuffer = 4 << 20

// searcher is the memory of one search at a time.
type searcher struct {
	folded  []byte
	windows []window
	// offset is where folded starts, if all that this searcher has searched were laid end to end with gaps.
	// It makes the windows of earlier searches look far away, so that none needs clearing.
	offset int
}

// window is what a searcher knows about one sought text. It keeps repetitive input from costing the
// text's length at every byte.
type window struct {
	// rolling is the hash of as many bytes as the text has, up to end.
	end     int
	rolling uint64
	// matched and refused are the rolling hashes for which the sum was last right and wrong, in this search.
	matched, refused checked
}

type checked struct {
	offset  int
	rolling uint64
}

// find returns the spans of text to replace, and what fold reports.
func (r *searcher) find(s *Set, text string, escapes bool) (spans []Span, joined bool) {
	r.offset++
	r.folded, joined = fold(r.folded[:0], text, escapes)
	for end := s.nextTail(r.folded, MinText); end > 0; end = s.nextTail(r.folded, end+1) {
		var length uint32
		var rolling uint64
		texts := s.byTail[tailFilter(r.folded[end-MinText:])]
		for i := 0; i < len(texts) && int(texts[i].Length) <= end; i++ {
			t := &texts[i]
			if t.Length != length {
				length, rolling = t.Length, r.roll(t, end)
			}
			start := end - int(t.Length-t.Kept)
			if r.matches(t, end, rolling) && !cutsMark(r.folded, start) && !cutsMark(r.folded, end) {
				spans = add(spans, Span{start, end})
			}
		}
	}
	unfold(spans, text, escapes)
	r.offset += len(r.folded)
	r.folded = r.folded[:0]
	return spans, joined
}

// nextTail returns the first end, from the given one, at which b may have a text's last bytes. It is 0 if none.
func (s *Set) nextTail(b []byte, end int) int {
	for rest := b[min(len(b), end-MinText):]; len(rest) >= MinText; rest = rest[1:] {
		if tail := tailFilter(rest); s.tails[tail/64]&(1<<(tail%64)) != 0 {
			return len(b) - len(rest) + MinText
		}
	}
	return 0
}

// roll returns the rolling hash of as many bytes as t has, up to end.
func (r *searcher) roll(t *sought, end int) uint64 {
	w, length := &r.windows[t.index], int(t.Length)
	if from := w.end - r.offset; from < length || end-from >= length {
		w.rolling = extend(0, r.folded[end-length:end])
	} else {
		for i := from; i < end; i++ {
			w.rolling = w.rolling*odd + uint64(r.folded[i]) - uint64(r.folded[i-length])*t.weight
		}
	}
	w.end = r.offset + end
	return w.rolling
}

// matches reports whether t ends at end, where the rolling hash is as given.
func (r *searcher) matches(t *sought, end int, rolling uint64) bool {
	if t.wholeFilter(rolling) != t.Filter&(1<<wholeBits-1) {
		return false
	}
	w, this := &r.windows[t.index], checked{r.offset, rolling}
	switch {
	case this == w.matched:
	case this == w.refused:
	case t.sum(r.folded[end-int(t.Length):end]) == t.Sum:
		w.matched = this
	default:
		w.refused = this
	}
	return this == w.matched
}

// cutsMark reports whether i is inside a Mark of b.
func cutsMark(b []byte, i int) bool {
	return bytes.Contains(b[max(0, i-len(Mark)+1):min(len(b), i+len(Mark)-1)], []byte(Mark))
}

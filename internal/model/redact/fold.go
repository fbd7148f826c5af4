package redact

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// A text is compared in its folded form, which is the same however often it has been escaped, as JSON,
// as a Go string or in a block's line:
//   - Backslashes and carriage returns are dropped.
//   - A control character becomes the letter of its escape, so a line break is the same as \n.
//   - \uXXXX, \UXXXXXXXX and \xXX become their character.
//   - < and > become &lt; and &gt;.
//
// Fingerprints are stored, so these rules can never change.
var folds = map[byte]string{
	'\\': "", '\r': "", '<': "&lt;", '>': "&gt;",
	'\a': "a", '\b': "b", '\f': "f", '\n': "n", '\t': "t", '\v': "v",
}

// changes and foldsTo are folds as arrays.
var changes, foldsTo = func() (changes [256]bool, foldsTo [256]string) {
	for c, folded := range folds {
		changes[c], foldsTo[c] = true, folded
	}
	return changes, foldsTo
}()

// plainRun counts the first bytes of text that folding leaves as they are.
func plainRun(text string) int {
	for i := range len(text) {
		if changes[text[i]] {
			return i
		}
	}
	return len(text)
}

// fold appends text's folded form to b. With escapes false, a backslash never joins what follows it.
// joined reports whether one did.
func fold(b []byte, text string, escapes bool) (folded []byte, joined bool) {
	for {
		plain := plainRun(text)
		b, text = append(b, text[:plain]...), text[plain:]
		if text == "" {
			return b, joined
		}
		var size int
		b, size = foldOne(b, text, escapes)
		text, joined = text[size:], joined || size > 1
	}
}

// foldOne appends the folded form of the byte or escape that starts text, and returns its size in text.
// plainRun(text) must be 0.
func foldOne(b []byte, text string, escapes bool) (folded []byte, size int) {
	if text[0] != '\\' || !escapes {
		return append(b, foldsTo[text[0]]...), 1
	}
	r, size := unescape(text[1:])
	for size > 0 && r == '\\' { // this backslash may start an escape in its turn
		inner, more := unescape(text[1+size:])
		if more == 0 {
			break
		}
		r, size = inner, size+more
	}
	if utf16.IsSurrogate(r) {
		rest := text[1+size:]
		for strings.HasPrefix(rest, `\`) {
			rest = strings.TrimPrefix(strings.TrimPrefix(rest[1:], "u005c"), "u005C")
		}
		low, more := unescape(rest)
		if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
			r, size = pair, len(text)-len(rest)+more-1
		}
	}
	switch {
	case size == 0:
		return b, 1
	case r < utf8.RuneSelf && changes[r]:
		return append(b, foldsTo[r]...), 1 + size
	}
	return utf8.AppendRune(b, r), 1 + size
}

// unescape reads what follows a backslash, if that is r or a character's number. Otherwise size is 0.
func unescape(text string) (r rune, size int) {
	if text == "" {
		return 0, 0
	}
	switch text[0] {
	case 'r':
		return '\r', 1
	case 'x':
		size = len("xXX")
	case 'u':
		size = len("uXXXX")
	case 'U':
		size = len("UXXXXXXXX")
	}
	if size == 0 || len(text) < size {
		return 0, 0
	}
	for _, c := range []byte(text[1:size]) {
		digit := strings.IndexByte("0123456789abcdef", c|' ')
		if digit < 0 || c < '0' || r > utf8.MaxRune>>4 {
			return 0, 0
		}
		r = r<<4 | rune(digit)
	}
	return r, size
}

// unfold turns spans of text's folded form, which are in order and apart, into spans of text.
func unfold(spans []Span, text string, escapes bool) {
	var buffer [utf8.UTFMax]byte
	at, folded := 0, 0 // the same place in the two forms
	// locate returns the bytes of text that the folded byte i comes from.
	locate := func(i int) Span {
		for {
			plain := plainRun(text[at:min(len(text), at+i-folded+1)])
			if folded+plain > i {
				at, folded = at+i-folded, i
				return Span{at, at + 1}
			}
			at, folded = at+plain, folded+plain
			out, size := foldOne(buffer[:0], text[at:], escapes)
			if folded+len(out) > i {
				return Span{at, at + size}
			}
			at, folded = at+size, folded+len(out)
		}
	}
	floor := 0
	for i, s := range spans {
		start := locate(s.Start).Start
		// Backslashes before a quote or an escape belong to it. Before a letter they are part of a path.
		for start > floor && text[start-1] == '\\' && strings.ContainsRune(`"/\`, rune(text[start])) {
			start--
		}
		floor = locate(s.End - 1).End
		spans[i] = Span{start, floor}
	}
}

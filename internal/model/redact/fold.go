package redact

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// A text is compared in its folded form, which is the same however often it has been escaped, as JSON,
// as a Go string or in a block's line:
//   - \n, \r, \t, \uXXXX, \UXXXXXXXX and \xXX become their character. Other backslashes are dropped.
//   - Any other control character that has a letter for an escape becomes that letter.
//   - A run of spaces, tabs and line breaks becomes one space, as it does in a summary.
//   - < and > become &lt; and &gt;.
//
// Fingerprints are stored, so these rules can never change.
var folds = map[byte]string{
	'\\': "", '<': "&lt;", '>': "&gt;", ' ': " ", '\n': " ", '\r': " ", '\t': " ",
	'\a': "a", '\b': "b", '\f': "f", '\v': "v",
}

// changes and foldsTo are folds as arrays. A space changes only after another.
var changes, foldsTo = func() (changes [256]uint8, foldsTo [256]string) {
	for c, folded := range folds {
		changes[c], foldsTo[c] = 2, folded
	}
	changes[' '] = 1
	return changes, foldsTo
}()

// plainRun counts the first bytes of text that folding leaves as they are. last is the folded byte before them.
func plainRun(text string, last byte) int {
	before := changes[last]
	for i := range len(text) {
		this := changes[text[i]]
		if before+this > 1 {
			return i
		}
		before = this
	}
	return len(text)
}

func lastOf(b []byte) byte {
	if len(b) == 0 {
		return 0
	}
	return b[len(b)-1]
}

// fold appends text's folded form to b. With escapes false, a backslash never joins what follows it.
// joined reports whether one did.
func fold(b []byte, text string, escapes bool) (folded []byte, joined bool) {
	for {
		plain := plainRun(text, lastOf(b))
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
// The text must not start with a plain run.
func foldOne(b []byte, text string, escapes bool) (folded []byte, size int) {
	r, size := rune(text[0]), 1
	if r == '\\' && escapes {
		r, size = readEscape(text)
	}
	switch {
	case r >= utf8.RuneSelf || changes[r] == 0:
		return utf8.AppendRune(b, r), size
	case foldsTo[r] == " " && lastOf(b) == ' ':
		return b, size
	}
	return append(b, foldsTo[r]...), size
}

// readEscape reads the escape that starts text, or else its lone backslash.
func readEscape(text string) (r rune, size int) {
	// A backslash that is written by its number may start an escape in its turn.
	for r, size = '\\', 1; r == '\\'; {
		inner, more := unescape(text[size:])
		if more == 0 {
			break
		}
		r, size = inner, size+more
	}
	if !utf16.IsSurrogate(r) {
		return r, size
	}
	rest := text[size:]
	for strings.HasPrefix(rest, `\`) {
		rest = strings.TrimPrefix(strings.TrimPrefix(rest[1:], "u005c"), "u005C")
	}
	low, more := unescape(rest)
	if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
		return pair, len(text) - len(rest) + more
	}
	return r, size
}

// unescape reads what follows a backslash, if that is n, r, t or a character's number. Otherwise size is 0.
func unescape(text string) (r rune, size int) {
	if text == "" {
		return 0, 0
	}
	switch text[0] {
	case 'n', 'r', 't':
		return ' ', 1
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
	var buffer [1 + utf8.UTFMax]byte // the last folded byte, and room for the next
	at, folded := 0, 0               // the same place in the two forms
	// locate returns the bytes of text that the folded byte i comes from.
	locate := func(i int) Span {
		for {
			plain := plainRun(text[at:min(len(text), at+i-folded+1)], buffer[0])
			if skip := min(plain, i-folded); skip > 0 {
				at, folded, buffer[0] = at+skip, folded+skip, text[at+skip-1]
				continue
			}
			if plain > 0 {
				return Span{at, at + 1}
			}
			out, size := foldOne(buffer[:1], text[at:], escapes)
			if folded+len(out)-1 > i {
				return Span{at, at + size}
			}
			at, folded, buffer[0] = at+size, folded+len(out)-1, lastOf(out)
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

package compact

import (
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
)

// A value is a word that an agent may have to repeat exactly, and cannot guess. It is kept whole or
// not at all. kind says which sort of value a word is.
type kind uint8

const (
	ordinary   kind = iota // not a value
	identifier             // an id, a date, a version, an address or a URL
	filePath
	symbol // a name from source code
)

// maxValueBytes is the length of the longest value. A longer word is data, such as base64.
const maxValueBytes = 400

// inWord reports whether r can be part of a word. Scripts that are written without spaces cannot,
// so that a value stands out from the sentence around it.
func inWord(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(`_-./\:@+#~`, r)
	}
	return unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) &&
		!unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai, unicode.Lm)
}

func inURL(r rune) bool { return inWord(r) || strings.ContainsRune("?=&%", r) }

// prefixOf returns the longest start of text whose characters all pass a test.
func prefixOf(text string, test func(rune) bool) string {
	return text[:len(text)-len(strings.TrimLeftFunc(text, test))]
}

// found is a value and where it starts in a text.
type found struct {
	at   int
	text string
	kind kind
}

// valuesIn yields the values in a text, in order.
func valuesIn(text string) iter.Seq[found] {
	return func(yield func(found) bool) {
		for at := 0; at < len(text); {
			at = len(text) - len(strings.TrimLeftFunc(text[at:], func(r rune) bool { return !inWord(r) }))
			word := prefixOf(text[at:], inWord)
			if strings.Contains(word, "://") {
				word = prefixOf(text[at:], inURL)
			}
			if len(word) <= maxValueBytes && !valuesInWord(word, at, yield) {
				return
			}
			at += len(word)
		}
	}
}

// valuesInWord yields the word if it is a value, or else the values among its parts, as in
// "this.userName" or "main.go:12:parseArgs". It returns false if yield does.
func valuesInWord(word string, at int, yield func(found) bool) bool {
	trimmed := strings.TrimLeft(word, "-:")
	at += len(word) - len(trimmed)
	word = strings.TrimRight(trimmed, `.:-\`)
	separator := "."
	if file, _, located := strings.Cut(word, ":"); located && kindOf(file) == filePath {
		separator = ":"
	} else if k := kindOf(word); k != ordinary {
		return yield(found{at, word, k})
	}
	if !strings.Contains(word, separator) {
		return true
	}
	for part := range strings.SplitSeq(word, separator) {
		if k := kindOf(part); (k == filePath || k == symbol) && !yield(found{at, part, k}) {
			return false
		}
		at += len(part) + 1
	}
	return true
}

// extensions tell a file's name from a field of an object, where no directory is given.
var extensions = strings.Fields("c cc cfg conf cpp cs css csv doc docx go h hpp html ini ipynb java jpg js json " +
	"jsonl jsx kt lock md mod pdf php png proto py rb rs rst sh sql svg swift tf toml ts tsx txt xlsx xml yaml yml zip")

// shape counts the sorts of character in a word. A hump is a capital after a small letter.
type shape struct{ digits, upper, lower, humps, other int }

func shapeOf(word string) (s shape) {
	afterLower := false
	for _, r := range word {
		switch {
		case unicode.IsDigit(r):
			s.digits++
		case unicode.IsUpper(r):
			s.upper++
			if afterLower {
				s.humps++
			}
		case unicode.IsLetter(r):
			s.lower++
		default:
			s.other++
		}
		afterLower = unicode.IsLower(r)
	}
	return s
}

// kindOf classifies a word by its form alone.
func kindOf(word string) kind {
	if len(word) < 3 {
		return ordinary
	}
	s := shapeOf(word)
	letters := s.upper + s.lower
	switch {
	case s.digits+s.other+s.humps == 0 && s.lower > 0, letters+s.digits == 0:
		return ordinary
	case strings.Contains(word, "://"), strings.Index(word, "@") > 0 && letters > 0:
		return identifier
	case letters > 0 && isPath(word):
		return filePath
	case letters == 0 && isNumber(word), s.digits <= 3 && s.lower <= 3 && isQuantity(word, s):
		return ordinary
	case s.digits >= 2, s.digits == 1 && (s.lower == 0 || strings.Contains(word, "-")),
		s.upper >= 5 && s.upper == len(word):
		return identifier
	case strings.ContainsAny(word, `.:/\`):
		if s.upper == 0 && strings.Count(word, ".") >= 2 && len(word) > 8 {
			return symbol // a host or a module
		}
		return ordinary
	case s.humps > 0, strings.Contains(word, "_"), strings.Count(word, "-") >= 2:
		return symbol
	}
	return ordinary
}

func isPath(word string) bool {
	slash := strings.LastIndexAny(word, `/\`)
	dot := strings.LastIndexByte(word, '.')
	extension := ""
	if dot > slash {
		extension = word[dot+1:]
	}
	if slash < 0 {
		return dot > 0 && slices.Contains(extensions, extension)
	}
	return extension != "" && shapeOf(extension).lower > 0 || strings.Count(word, "/")+strings.Count(word, `\`) >= 2 ||
		word[0] == '.' || word[0] == '~'
}

// isQuantity reports whether a word is digits and then small letters, as "24th" and "8pm" are.
func isQuantity(word string, s shape) bool {
	return s.digits > 0 && s.digits+s.lower == len(word) && shapeOf(word[:s.digits]).digits == s.digits
}

// isNumber reports whether a word without letters is a small number, a fraction or a time of day.
func isNumber(word string) bool {
	switch {
	case word[0] == '#':
		return false
	case strings.Index(word, ":") == 1, strings.Index(word, ":") == 2:
		return true
	}
	whole, fraction, _ := strings.Cut(word, ".")
	return len(whole) < 4 && !strings.Contains(fraction, ".")
}

// sentences yields the lines of a text, split after each full stop, question mark or exclamation mark.
func sentences(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start := 0
		for i, r := range text {
			stop := strings.ContainsRune(".?!", r) && strings.HasPrefix(text[i+1:], " ") && endsSentence(text[start:i])
			if stop || strings.ContainsRune("\n。？！", r) {
				end := i + utf8.RuneLen(r)
				if s := strings.TrimSpace(text[start:end]); s != "" && !yield(s) {
					return
				}
				start = end
			}
		}
		if s := strings.TrimSpace(text[start:]); s != "" {
			yield(s)
		}
	}
}

// endsSentence reports whether a stop after the text ends a sentence, and not "1.", "Dr." or "e.g.".
func endsSentence(text string) bool {
	end := text[max(len(text)-4, 0):]
	abbreviations := []string{" Dr", " Mr", " Ms", " No"}
	return len(end) == 4 && !strings.Contains(end[2:], ".") && !slices.Contains(abbreviations, end[1:])
}

// headOf returns at most limit bytes from the start of text, and no part of a value.
func headOf(text string, limit int) string {
	head := tokens.Head(text, limit)
	next, _ := utf8.DecodeRuneInString(text[len(head):])
	if whole := strings.TrimRightFunc(head, inURL); inURL(next) && len(head)-len(whole) <= maxValueBytes {
		return whole
	}
	return head
}

// tailOf returns at most limit bytes from the end of text, and no part of a value.
func tailOf(text string, limit int) string {
	tail := tokens.Tail(text, limit)
	previous, _ := utf8.DecodeLastRuneInString(text[:len(text)-len(tail)])
	if whole := strings.TrimLeftFunc(tail, inURL); inURL(previous) && len(tail)-len(whole) <= maxValueBytes {
		return whole
	}
	return tail
}

// gap stands where a part of a text is left out.
const gap = "[...]"

// clip keeps the start and the end of text, in about limit bytes.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.TrimSpace(
		strings.TrimSpace(headOf(text, limit*3/4)) + " " + gap + " " + strings.TrimSpace(tailOf(text, limit/4)))
}

// oneLine clips text to one line, so that it cannot be mistaken for a heading or an item of the summary.
func oneLine(text string, limit int) string {
	return clip(strings.Join(strings.Fields(clip(text, 4*limit)), " "), limit)
}

// nameWords splits a name such as "orderIds" or "order_ids" into "order" and "id".
func nameWords(name string) []string {
	var spaced strings.Builder
	afterLower := false
	for _, r := range name {
		if afterLower && unicode.IsUpper(r) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(r))
		afterLower = unicode.IsLower(r)
	}
	words := strings.FieldsFunc(spaced.String(), func(r rune) bool { return !unicode.IsLetter(r) })
	for i, word := range words {
		words[i] = strings.TrimSuffix(word, "s")
	}
	return words
}

package assemble

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sledmesh/sledmesh/crdt"
)

const (
	opening = "<system-reminder>\n"
	closing = "</system-reminder>\n"
	cutMark = " [cut]"
)

// emptyLineSize is the size of a line whose event has no text: a time, two spaces and a line break.
const emptyLineSize = len("2006-01-02T15:04:05Z  \n")

// minLineSize is a quick lower bound on the size of e's line.
func minLineSize(e *crdt.Event) int {
	return emptyLineSize + len(e.Sled) + len(e.Project) + len(e.Story) +
		len(e.From) + len(e.To) + len(e.Label) + len(e.Note)
}

// Render builds a block again from its Events and Omitted, to repeat a reply that
// was lost. Each sled's events must be in their original order. The sleds may be
// mixed in any way.
func Render(events []crdt.Event, omitted uint64, snapshot bool, maxBytes int) Block {
	b := Block{Events: inBlockOrder(events), Omitted: omitted}
	if len(events) == 0 {
		return b
	}
	text := append(make([]byte, 0, 256*len(events)), opening...)
	for i := range b.Events {
		text = append(appendLine(text, &b.Events[i]), '\n')
	}
	b.setText(text, appendOmitted(nil, omitted, snapshot), max(maxBytes, MinBytes))
	return b
}

// setText sets Text and Lines. The text so far is the opening tag and the events' lines.
func (b *Block) setText(text, omittedLine []byte, maxBytes int) {
	// Page and Digest let only a lone event exceed the budget.
	if limit := maxBytes - len(omittedLine) - len(closing); len(text) > limit && len(b.Events) == 1 {
		end := max(limit-len(cutMark)-1, len(opening))
		for !utf8.RuneStart(text[end]) {
			end--
		}
		text = append(text[:end], cutMark+"\n"...)
	}
	b.Text = string(append(append(text, omittedLine...), closing...))
	b.Lines = strings.Split(b.Text[len(opening):len(b.Text)-len(closing)-1], "\n")
}

// WithExpired returns b with one more line, which says that n events expired before the reader was
// told of them. The line makes Text at most 64 bytes longer, and alone it fits in MinBytes.
func (b Block) WithExpired(n uint64) Block {
	if n == 0 {
		return b
	}
	line := "(" + strconv.FormatUint(n, 10) + " older events expired unread)"
	if n == 1 {
		line = "(1 older event expired unread)"
	}
	b.Text = cmp.Or(strings.TrimSuffix(b.Text, closing), opening) + line + "\n" + closing
	b.Lines = append(slices.Clip(b.Lines), line)
	return b
}

// appendOmitted appends the last line of a digest or snapshot, which counts what it left out.
func appendOmitted(b []byte, omitted uint64, snapshot bool) []byte {
	if omitted == 0 {
		return b
	}
	noun := "events"
	switch {
	case snapshot && omitted == 1:
		noun = "story"
	case snapshot:
		noun = "stories"
	case omitted == 1:
		noun = "event"
	}
	b = strconv.AppendUint(append(b, '('), omitted, 10)
	b = append(append(b, " older "...), noun...)
	return append(b, " left out)\n"...)
}

// appendLine appends "TIME SLED PROJECT/STORY: FROM -> TO (LABEL): NOTE", without the parts that are empty.
func appendLine(b []byte, e *crdt.Event) []byte {
	b = time.Unix(0, e.UnixNano).UTC().AppendFormat(b, time.RFC3339)
	if e.Mail != nil {
		return appendMail(b, e)
	}
	b = append(appendText(append(b, ' '), e.Sled), ' ')
	if e.Project != "" {
		b = append(appendText(b, e.Project), '/')
	}
	b = appendText(b, e.Story)
	if e.From != "" || e.To != "" || e.Label != "" {
		b = append(b, ':')
	}
	if e.From != "" {
		b = appendText(append(b, ' '), e.From)
	}
	if e.From != "" || e.To != "" {
		b = append(b, " ->"...)
	}
	if e.To != "" {
		b = appendText(append(b, ' '), e.To)
	}
	if e.Label != "" {
		b = append(appendText(append(b, " ("...), e.Label), ')')
	}
	if e.Note != "" {
		b = appendText(append(b, ": "...), e.Note)
	}
	return b
}

// appendMail appends: [mail ID from "SENDER", in reply to ID] TEXT. No sled's name starts with a
// bracket, so an event cannot pass for mail. Only mail from sledmesh itself has no quotes.
func appendMail(b []byte, e *crdt.Event) []byte {
	b = append(append(append(b, " [mail "...), e.MailID()...), " from "...)
	if e.Session == "" {
		b = append(b, "sledmesh"...)
	} else {
		b = appendText(b, strconv.Quote(cmp.Or(e.Agent, e.Session)))
	}
	if e.Mail.ReplyTo != "" {
		b = appendText(append(b, ", in reply to "...), e.Mail.ReplyTo)
	}
	return appendText(append(b, "] "...), e.Note)
}

// appendText appends s. It escapes any character that could close the block, start a
// new line, control a terminal, or be invisible to a person who reads the prompt.
func appendText(b []byte, s string) []byte {
	plain := 0
	for plain+8 <= len(s) && allPlain(binary.LittleEndian.Uint64([]byte(s[plain:plain+8]))) {
		plain += 8
	}
	for plain < len(s) && isPlain[s[plain]] {
		plain++
	}
	b = append(b, s[:plain]...)
	for _, r := range s[plain:] {
		const joiner, nonJoiner = '\u200d', '\u200c' // part of emoji, and of Persian and Indic words
		switch {
		case r == '<':
			b = append(b, "&lt;"...)
		case r == '>':
			b = append(b, "&gt;"...)
		case r < utf8.RuneSelf && isPlain[r]:
			b = append(b, byte(r))
		case unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) && r != joiner && r != nonJoiner:
			quoted := strconv.QuoteRuneToASCII(r)
			b = append(b, quoted[1:len(quoted)-1]...)
		default:
			b = utf8.AppendRune(b, r)
		}
	}
	return b
}

// allPlain reports whether isPlain holds for all eight bytes of x.
func allPlain(x uint64) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	// A byte's high bit is set if it is above '~', below ' ', or '<' or '>', which differ in one bit.
	return (x|(x+ones)|(x-' '*ones)|(((x|2*ones)^('>'*ones))-ones))&highs == 0
}

// isPlain says which bytes need no escape: printable ASCII other than '<' and '>'.
var isPlain = func() (plain [256]bool) {
	for c := ' '; c <= '~'; c++ {
		plain[c] = c != '<' && c != '>'
	}
	return plain
}()

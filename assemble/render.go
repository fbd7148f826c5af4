package assemble

import (
	"fmt"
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

// Render builds a block from the Events and Omitted of an earlier one, to repeat
// a reply that was lost. Only the order of each sled's events matters.
func Render(events []crdt.Event, omitted uint64, snapshot bool, maxBytes int) Block {
	b := Block{Events: interleave(events), Omitted: omitted}
	if len(events) == 0 {
		return b
	}
	text := append(make([]byte, 0, 256*len(events)), opening...)
	for i := range b.Events {
		text = append(appendLine(text, &b.Events[i]), '\n')
	}
	b.close(text, appendCount(nil, omitted, snapshot), max(maxBytes, MinBytes))
	return b
}

// close sets Text and Lines, given the opening and the lines of b's events.
func (b *Block) close(text, count []byte, maxBytes int) {
	// Page and Digest let only a lone event exceed the budget.
	if limit := maxBytes - len(count) - len(closing); len(text) > limit && len(b.Events) == 1 {
		end := max(limit-len(cutMark)-1, len(opening))
		for !utf8.RuneStart(text[end]) {
			end--
		}
		text = append(text[:end], cutMark+"\n"...)
	}
	b.Text = string(append(append(text, count...), closing...))
	b.Lines = strings.Split(b.Text[len(opening):len(b.Text)-len(closing)-1], "\n")
}

// appendCount appends a digest's last line, if it left anything out.
func appendCount(b []byte, omitted uint64, snapshot bool) []byte {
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
	return fmt.Appendf(b, "(%d older %s left out)\n", omitted, noun)
}

// appendLine appends "TIME SLED PROJECT/STORY: FROM -> TO (LABEL): NOTE", less its empty parts.
func appendLine(b []byte, e *crdt.Event) []byte {
	b = time.Unix(0, e.UnixNano).UTC().AppendFormat(b, time.RFC3339)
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

// appendText escapes what could close the block, start a line, drive a terminal
// or hide from a person who reads the prompt.
func appendText(b []byte, s string) []byte {
	plain := 0
	for plain+8 <= len(s) && allPlain(s[plain:plain+8]) {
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

// allPlain is isPlain for eight bytes at once.
func allPlain(s string) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	x := uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 | uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
	// A byte's high bit is set if it is above '~', below ' ', or '<' or '>', which differ in one bit.
	return (x|(x+ones)|(x-' '*ones)|(((x|2*ones)^('>'*ones))-ones))&highs == 0
}

var isPlain = func() (plain [256]bool) {
	for c := ' '; c <= '~'; c++ {
		plain[c] = c != '<' && c != '>'
	}
	return plain
}()

// Package search finds plain text in any case. Nodes and sledctl share it, so that both find the same events.
package search

import (
	"math/bits"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sledmesh/sledmesh/internal/model"
)

// Text is what to look for. The zero Text is found everywhere.
//
// It tests two of its bytes at eight places at once, and compares the whole only where both fit. So
// the cases of a letter must be equally long in UTF-8. They are, but for a few such as the Kelvin
// sign, which is not found as a k.
type Text struct {
	text        string
	hasSlash    bool
	first, last anchor
}

// anchor is the bits that one byte of a Text has in every case. want and mask hold them eight times.
type anchor struct {
	offset     int
	want, mask uint64
}

const eachByte = 0x0101010101010101

// For returns the search for a text.
func For(text string) Text {
	if text == "" {
		return Text{}
	}
	first, size := utf8.DecodeRuneInString(text)
	last, _ := utf8.DecodeLastRuneInString(text)
	return Text{text, strings.Contains(text, "/"), anchorOf(first, size-1), anchorOf(last, len(text)-1)}
}

// anchorOf returns the anchor for the last byte of r, which is at offset.
func anchorOf(r rune, offset int) anchor {
	mask := byte(0xff)
	for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
		if utf8.RuneLen(other) == utf8.RuneLen(r) {
			mask &^= lastByte(r) ^ lastByte(other)
		}
	}
	return anchor{offset, uint64(lastByte(r)&mask) * eachByte, uint64(mask) * eachByte}
}

func lastByte(r rune) byte {
	encoded := string(r)
	return encoded[len(encoded)-1]
}

// InEvent reports whether the text is in a story's printed name, or in one of some other fields.
func (t *Text) InEvent(project, story string, fields ...string) bool {
	for _, field := range fields {
		if t.In(field) {
			return true
		}
	}
	return t.In(story) || t.In(project) || t.hasSlash && t.In(model.PrintedName(project, story))
}

// In reports whether the text is in s.
func (t *Text) In(s string) bool { return t.Index(s) >= 0 }

// Index returns where the text first is in s, or -1.
func (t *Text) Index(s string) int {
	places := len(s) - len(t.text) + 1
	switch {
	case t.text == "":
		return 0
	case places <= 0:
		return -1
	}
	first, last := t.first, t.last
	firsts, lasts := s[first.offset:][:places], s[last.offset:][:places]
	at := 0
	for ; at+8 <= places; at += 8 {
		differs := (word(firsts[at:at+8])&first.mask ^ first.want) | (word(lasts[at:at+8])&last.mask ^ last.want)
		// Each zero byte of differs sets its high bit in fits.
		for fits := (differs - eachByte) &^ differs & (0x80 * eachByte); fits != 0; fits &= fits - 1 {
			if place := at + bits.TrailingZeros64(fits)/8; t.starts(s[place:]) {
				return place
			}
		}
	}
	for ; at < places; at++ {
		if firsts[at]&byte(first.mask) == byte(first.want) && lasts[at]&byte(last.mask) == byte(last.want) &&
			t.starts(s[at:]) {
			return at
		}
	}
	return -1
}

func (t *Text) starts(s string) bool { return strings.EqualFold(s[:len(t.text)], t.text) }

// word returns eight bytes as one number, the first lowest.
func word(s string) uint64 {
	return uint64(s[7])<<56 | uint64(s[6])<<48 | uint64(s[5])<<40 | uint64(s[4])<<32 |
		uint64(s[3])<<24 | uint64(s[2])<<16 | uint64(s[1])<<8 | uint64(s[0])
}

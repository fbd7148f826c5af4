package feed

import (
	"math/bits"
	"strings"
	"unicode"
	"unicode/utf8"
)

// phrase finds a text in any case. It tests two of the text's bytes at eight places at once, and
// compares the whole only where both fit. So the cases of a letter must be equally long in UTF-8.
// They are, but for a few such as the Kelvin sign, which is not found as a k.
type phrase struct {
	text        string
	first, last anchor
}

// anchor is the bits that one byte of a phrase has in every case. want and mask hold them eight times.
type anchor struct {
	offset     int
	want, mask uint64
}

const eachByte = 0x0101010101010101

// newPhrase takes valid UTF-8 that is not empty.
func newPhrase(text string) phrase {
	first, size := utf8.DecodeRuneInString(text)
	last, _ := utf8.DecodeLastRuneInString(text)
	return phrase{text, anchorOf(first, size-1), anchorOf(last, len(text)-1)}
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

// in reports whether s has the phrase.
func (p *phrase) in(s string) bool {
	places := len(s) - len(p.text) + 1
	if places <= 0 {
		return false
	}
	first, last := p.first, p.last
	firsts, lasts := s[first.offset:][:places], s[last.offset:][:places]
	at := 0
	for ; at+8 <= places; at += 8 {
		differs := (word(firsts[at:at+8])&first.mask ^ first.want) | (word(lasts[at:at+8])&last.mask ^ last.want)
		// Each zero byte of differs sets its high bit in fits.
		for fits := (differs - eachByte) &^ differs & (0x80 * eachByte); fits != 0; fits &= fits - 1 {
			if p.starts(s[at+bits.TrailingZeros64(fits)/8:]) {
				return true
			}
		}
	}
	for ; at < places; at++ {
		if firsts[at]&byte(first.mask) == byte(first.want) && lasts[at]&byte(last.mask) == byte(last.want) &&
			p.starts(s[at:]) {
			return true
		}
	}
	return false
}

func (p *phrase) starts(s string) bool { return strings.EqualFold(s[:len(p.text)], p.text) }

// word returns eight bytes as one number, the first lowest.
func word(s string) uint64 {
	return uint64(s[7])<<56 | uint64(s[6])<<48 | uint64(s[5])<<40 | uint64(s[4])<<32 |
		uint64(s[3])<<24 | uint64(s[2])<<16 | uint64(s[1])<<8 | uint64(s[0])
}

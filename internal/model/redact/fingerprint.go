// Package redact finds and replaces texts of which it has only fingerprints. The result depends on
// the input and the set of fingerprints alone, and replacing twice changes nothing more.
//
// A fingerprint gives away a text's length, and 20 bits about its last eight bytes. Whoever has one
// can also test a guess of the whole text.
package redact

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	// Mark takes the place of a text.
	Mark = "[redacted]"
	// MinText is the fewest bytes in a text.
	MinText = 8
	// MaxText is the most.
	MaxText = 64 << 10
)

const (
	version = 1
	// tailBits and wholeBits are the sizes of the two filters, which save hashing at most places.
	tailBits, wholeBits = 20, 12
)

// fingerprint describes a text in its folded form. It is stored as it is, big-endian.
type fingerprint struct {
	Version uint8
	// Length is the text's, and Kept is how many of its first bytes are not replaced.
	Length, Kept uint32
	// Filter is a hash of the last eight bytes, and then a salted one of the whole text.
	Filter uint32
	Salt   [16]byte
	Sum    [16]byte
}

// Fingerprint returns the bytes by which a Set finds text. White space around text is no part of it.
// An error says why text cannot be redacted, and does not quote it.
func Fingerprint(text string) ([]byte, error) {
	trimmed := strings.TrimSpace(text)
	folded, _ := fold(nil, trimmed, true)
	folded = bytes.TrimSpace(folded)
	switch {
	case text == "":
		return nil, errors.New("the text is empty")
	case trimmed == "":
		return nil, errors.New("the text is only white space")
	case len(trimmed) > MaxText:
		return nil, fmt.Errorf("the text is %d bytes; the limit is %d", len(trimmed), MaxText)
	case !utf8.ValidString(text):
		return nil, errors.New("the text is not UTF-8")
	case len(trimmed) < MinText:
		return nil, fmt.Errorf("the text is %d bytes; it needs at least %d, or it would match too much",
			len(trimmed), MinText)
	case len(folded) < MinText:
		return nil, fmt.Errorf("without its escapes and repeated spaces the text is %d bytes; it needs at least %d",
			len(folded), MinText)
	case strings.Contains(Mark, string(folded)) || strings.Contains(string(folded), Mark):
		return nil, fmt.Errorf("the text holds %s or is part of it, and that is what replaces a text", Mark)
	}
	return encode(folded, 0), nil
}

// FingerprintAfter returns the bytes by which a Set finds text only where it follows lead, which stays.
// It returns nil if the two are too short to find, or if text leaves nothing to replace.
func FingerprintAfter(lead, text string) []byte {
	kept, _ := fold(nil, lead, true)
	folded, _ := fold(nil, lead+text, true)
	folded = bytes.TrimRight(folded, " ")
	if len(folded) < MinText || len(folded) <= len(kept) || string(folded[len(kept):]) == Mark {
		return nil
	}
	return encode(folded, len(kept))
}

// HasLead reports whether a fingerprint finds its text only after a lead.
func HasLead(encoded []byte) bool {
	f, ok := decode(encoded)
	return ok && f.Kept > 0
}

func encode(folded []byte, kept int) []byte {
	f := fingerprint{Version: version, Length: uint32(len(folded)), Kept: uint32(kept)}
	_, _ = rand.Read(f.Salt[:]) // it never fails
	f.Filter = tailFilter(folded[len(folded)-MinText:])<<wholeBits | f.wholeFilter(extend(0, folded))
	f.Sum = f.sum(folded)
	encoded, _ := binary.Append(nil, binary.BigEndian, f) // its size is fixed
	return encoded
}

func decode(encoded []byte) (f fingerprint, ok bool) {
	_, err := binary.Decode(encoded, binary.BigEndian, &f)
	return f, err == nil && f.Version == version && f.Length >= MinText && f.Kept < f.Length
}

func (f *fingerprint) sum(folded []byte) [16]byte {
	var sum [sha256.Size]byte
	h := sha256.New()
	h.Write(f.Salt[:])
	h.Write(folded)
	return [16]byte(h.Sum(sum[:0]))
}

// odd is the base of the rolling hash, and spreads the bits of a word over its high end.
const odd = 0x9e3779b97f4a7c15

// tailFilter hashes the first eight bytes of b.
func tailFilter(b []byte) uint32 {
	return uint32(binary.LittleEndian.Uint64(b) * odd >> (64 - tailBits))
}

// wholeFilter shortens a text's rolling hash. It is not linear, so it cannot be solved for a part of the text.
func (f *fingerprint) wholeFilter(rolling uint64) uint32 {
	x := (rolling ^ binary.LittleEndian.Uint64(f.Salt[:])) * odd
	return uint32((x ^ x>>32) * odd >> (64 - wholeBits))
}

// extend returns the rolling hash of a text with b added to it.
func extend(rolling uint64, b []byte) uint64 {
	for _, c := range b {
		rolling = rolling*odd + uint64(c)
	}
	return rolling
}

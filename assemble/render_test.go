package assemble

import (
	"encoding/binary"
	"testing"
)

func TestEightBytesAtOnceArePlainOnlyIfEachIs(t *testing.T) {
	for at := range 7 {
		for pair := range 1 << 16 { // a carry or a borrow reaches the next byte
			word := []byte("aaaaaaaa")
			word[at], word[at+1] = byte(pair), byte(pair>>8)
			if got, want := allPlain(binary.LittleEndian.Uint64(word)), isPlain[word[at]] && isPlain[word[at+1]]; got != want {
				t.Fatalf("%q: got %v", word, got)
			}
		}
	}
}

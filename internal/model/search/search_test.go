package search

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestATextIsFoundWhereverItsCasesFoldAlike(t *testing.T) {
	letters, rng := []rune("aAbB@`[{ \x00\x01éÉрРяЯσςΣ語🙂"), rand.New(rand.NewPCG(1, 1))
	random := func(n int) (text string) {
		for range n {
			text += string(letters[rng.IntN(len(letters))])
		}
		return text
	}
	fold := func(s string) string { return strings.ToLower(strings.ToUpper(s)) }
	for range 20_000 {
		needle, haystack := random(rng.IntN(4)), random(rng.IntN(30))
		if rng.IntN(2) == 0 {
			haystack += strings.ToUpper(needle) + random(rng.IntN(10))
		}
		text := For(needle)
		if got := text.In(haystack); got != strings.Contains(fold(haystack), fold(needle)) {
			t.Fatalf("%q in %q: got %v", needle, haystack, got)
		}
	}
}

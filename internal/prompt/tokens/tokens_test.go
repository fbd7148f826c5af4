package tokens

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestLongTextCountsWithinOnePercentOfTheTokenizer(t *testing.T) {
	const unit = "func main() { fmt.Println(\"héllo, 世界\") }\n"
	each := countChunk(unit)
	for _, n := range []int{1, 2000, 100_000} {
		if got, want := Count(strings.Repeat(unit, n)), n*each; got*100 < want*99 || got*100 > want*101 {
			t.Errorf("%d lines: got %d, want %d", n, got, want)
		}
	}
}

func TestCutFitsAndSplitsNoCharacter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, limit := strings.Repeat(rapid.String().Draw(t, "text"), 20), rapid.IntRange(4, 200).Draw(t, "limit")
		got := Cut(text, Count(text), limit, func(int) string { return "[cut]" })
		if Count(got) > limit || !utf8.ValidString(got) || got != text && !strings.Contains(got, "[cut]") {
			t.Fatalf("got %q", got)
		}
	})
}

func TestCapLeavesSmallItemsWhole(t *testing.T) {
	if got := Cap([]int{900, 10, 500}, 410); got != 200 {
		t.Errorf("got %d, want 200", got)
	}
}

func TestCounterSamplesOnceItHasCountedEnough(t *testing.T) {
	text := strings.Repeat("func main() { fmt.Println(\"héllo, 世界\") }\n", 500)
	c := NewCounter(t.Context())
	want := c.Count(text)
	c.counted = counterBytes
	got := c.Count(text)
	if seen := c.counted - counterBytes; want != Count(text) || seen > len(text)/16 || got*100 < want*95 || got*100 > want*105 {
		t.Errorf("got %d from %d bytes, want about %d", got, seen, want)
	}
}

func TestCutTakesFewTriesWhenTheTokensAreAllAtTheEnds(t *testing.T) {
	dense := strings.Repeat("1.", 2000)
	tries := 0
	text := dense + strings.Repeat(" ", 40_000) + dense
	got := Cut(text, Count(text), 8000, func(int) string { tries++; return "[cut]" })
	if tries > 12 || Count(got) > 8000 {
		t.Errorf("%d tries left %d tokens", tries, Count(got))
	}
}

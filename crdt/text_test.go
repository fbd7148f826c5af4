package crdt_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/crdt"
)

func edited(t *testing.T, text crdt.Text, edit crdt.TextEdit) crdt.Text {
	t.Helper()
	text, err := text.Edit(edit)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// mergedText merges other as it would come from the network.
func mergedText(t *testing.T, text, other crdt.Text) crdt.Text {
	t.Helper()
	other, err := crdt.DecodeText(other.Encode())
	if err == nil {
		text, err = text.Merge(other)
	}
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestTextsKeepEveryLineThatNobodyRemovedAndEndWithTheSameBytes(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 1))
		var replicas [3]crdt.Text
		var written []string
		removed := map[string]bool{}
		for step := range 25 {
			i, line := r.IntN(3), fmt.Sprintf("é🛷\x01 line %d\n", step)
			lines := slices.Collect(strings.Lines(replicas[i].Info().Text))
			at := r.IntN(len(lines) + 1)
			switch r.IntN(4) {
			case 0:
				replicas[i] = mergedText(t, replicas[i], replicas[r.IntN(3)])
				continue
			case 1:
				replicas[i] = edited(t, replicas[i], crdt.TextEdit{Text: line, Append: true})
			default:
				end := min(at+r.IntN(2), len(lines))
				for _, old := range lines[at:end] {
					removed[old] = true
				}
				want := strings.Join(slices.Replace(lines, at, end, line), "")
				replicas[i] = edited(t, replicas[i], crdt.TextEdit{Text: want})
				if got := replicas[i].Info().Text; got != want {
					t.Fatalf("seed %d: got %q, want %q", seed, got, want)
				}
			}
			written = append(written, line)
		}
		for round := range 9 {
			replicas[round%3] = mergedText(t, replicas[round%3], replicas[(round+2)%3])
		}
		got := slices.Sorted(strings.Lines(replicas[0].Info().Text))
		want := slices.DeleteFunc(written, func(line string) bool { return removed[line] })
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Errorf("seed %d: got %q, want %q", seed, got, want)
		}
		if first := replicas[0].Encode(); !bytes.Equal(first, replicas[1].Encode()) || !bytes.Equal(first, replicas[2].Encode()) {
			t.Errorf("seed %d: the replicas differ", seed)
		}
	}
}

func TestAnEditFromAnEarlierVersionKeepsWhatWasWrittenSince(t *testing.T) {
	var empty crdt.Text
	first := edited(t, empty, crdt.TextEdit{Text: "goal\nstate\n", Author: "ann", UnixNano: 1})
	text := edited(t, first, crdt.TextEdit{Text: "decision\n", Append: true, Author: "bob", UnixNano: 2})
	text = edited(t, text, crdt.TextEdit{Text: "new goal\nstate\n", Base: first.Info().Version, Author: "ann", UnixNano: 3})
	if info := text.Info(); info.Text != "new goal\nstate\ndecision\n" || !slices.Equal(info.Authors, []string{"ann", "bob"}) {
		t.Errorf("got %+v", info)
	}
	if got := edited(t, first, crdt.TextEdit{Text: "other\n", Base: empty.Info().Version}).Info().Text; strings.Count(got, "\n") != 3 {
		t.Errorf("an edit of the empty text gave %q", got)
	}
	for _, base := range []string{text.Info().Version, "nonsense", "."} {
		if _, err := first.Edit(crdt.TextEdit{Text: "x\n", Base: base}); !errors.Is(err, crdt.ErrUnknownBase) {
			t.Errorf("the base %q gave %v", base, err)
		}
	}
}

func TestADamagedTextIsRefused(t *testing.T) {
	good := edited(t, crdt.Text{}, crdt.TextEdit{Text: "goal\n"})
	for at := range good.Encode() {
		damaged := bytes.Clone(good.Encode())
		damaged[at] ^= 0x10
		text, err := crdt.DecodeText(damaged)
		if err == nil {
			text, err = crdt.Text{}.Merge(text)
		}
		if err == nil && !bytes.Equal(text.Encode(), good.Encode()) {
			t.Errorf("damage at byte %d gave %+v", at, text.Info())
		}
	}
}

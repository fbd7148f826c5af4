package crdt

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// literal is a Redactor of one text.
type literal string

func (l literal) Find(text string) (spans [][2]int) {
	for i := range len(text) {
		if strings.HasPrefix(text[i:], string(l)) {
			spans = append(spans, [2]int{i, i + len(l)})
		}
	}
	return spans
}

func (l literal) Field(name, content string) (string, string) {
	return strings.ReplaceAll(name, string(l), "[redacted]"), strings.ReplaceAll(content, string(l), "[redacted]")
}

// changeBytes returns the uncompressed bytes of every change in a saved document.
func changeBytes(t *testing.T, saved []byte) (all string) {
	t.Helper()
	doc, err := loadAutomerge(saved)
	if err != nil {
		t.Fatal(err)
	}
	changes, err := doc.Changes()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range changes {
		all += string(c.Save())
	}
	return all
}

type redactable[T any] interface {
	Redact(Redactor) (T, bool, error)
	Merge(T) (T, error)
}

// redacted applies a rule, and checks that a second time changes nothing.
func redacted[T redactable[T]](t *testing.T, v T, text string) T {
	t.Helper()
	v, _, err := v.Redact(literal(text))
	if err != nil {
		t.Fatal(err)
	}
	if _, again, err := v.Redact(literal(text)); again || err != nil {
		t.Fatalf("redacting again: changed %v, error %v", again, err)
	}
	return v
}

func joined[T redactable[T]](t *testing.T, a, b T) T {
	t.Helper()
	a, err := a.Merge(b)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func edited(t *testing.T, text Text, edit TextEdit) Text {
	t.Helper()
	text, err := text.Edit(edit)
	if err == nil {
		text, err = DecodeText(text.Encode())
	}
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func written(t *testing.T, d Doc, writer uint64, field string, content []byte) Doc {
	t.Helper()
	d, err := d.SetAs(writer, map[string][]byte{field: content})
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestRedactingADocRemovesOverwrittenAndDeletedText(t *testing.T) {
	padding := strings.Repeat("long enough to be compressed ", 100)
	d := written(t, Doc{}, 1, "kept", []byte(padding))
	d = written(t, d, 1, "a", []byte("was hunter22 "+padding))
	d = written(t, d, 1, "a", []byte("now "+padding))
	d = written(t, written(t, d, 1, "hunter22", []byte("x")), 1, "hunter22", nil)
	if strings.Count(changeBytes(t, d.saved), "hunter22") < 2 {
		t.Fatal("the history does not hold the text to begin with")
	}
	clean := redacted(t, d, "hunter22")
	if strings.Contains(changeBytes(t, clean.saved), "hunter22") || clean.Hash() != d.Hash() || clean.epoch <= d.epoch {
		t.Errorf("the text is left, or the hash or the epoch is wrong: %+v", clean)
	}
}

func TestARedactedDocMergesWithOneThatIsNot(t *testing.T) {
	d := written(t, written(t, Doc{}, 1, "note", []byte("a hunter22 b")), 1, "of hunter22", []byte("c"))
	clean := redacted(t, d, "hunter22")
	for _, merged := range []Doc{joined(t, d, clean), joined(t, clean, d)} {
		merged = redacted(t, merged, "hunter22")
		note, _ := merged.Get("note")
		renamed, _ := merged.Get("of [redacted]")
		if note != "a [redacted] b" || renamed != "c" || merged.Hash() != clean.Hash() {
			t.Errorf("the merged document has %q and %q", note, renamed)
		}
	}
	deleted := written(t, d, 2, "of hunter22", nil)
	if _, back := joined(t, deleted, clean).Get("of [redacted]"); back {
		t.Error("a deleted field came back under its redacted name")
	}
}

func TestRedactingATextFindsWhatSeveralEditsWroteAndOneDeleted(t *testing.T) {
	const key = "BEGIN\nsecond-body\nEND"
	text := edited(t, Text{}, TextEdit{Text: "goal\nBEGIN\nfirst-body\nEND\n", Author: "ann"})
	text = edited(t, text, TextEdit{Text: "goal\n" + key + "\n", Author: "ann", UnixNano: 1})
	text = edited(t, text, TextEdit{Text: "goal\ndone\n", Author: "ann", UnixNano: 2})
	if !strings.Contains(changeBytes(t, text.saved), "second-body") {
		t.Fatal("the history does not hold the text to begin with")
	}
	clean := redacted(t, text, key)
	if strings.Contains(changeBytes(t, clean.saved), "second-body") || clean.Info().Text != "goal\ndone\n" {
		t.Errorf("the text is left, or the brief is now %q", clean.Info().Text)
	}
}

// Three members edit, redact and merge at random. Each line has a number, by which it can be followed.
func TestEditsSurviveRedactionsInAnyOrder(t *testing.T) {
	secrets := []string{"pässwörd🔑1", "wörd🔑1 tail", "top\nsecret"}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		members, alive := make([]Text, 3), map[string]bool{}
		for step := range 30 {
			m, number := &members[random.IntN(3)], fmt.Sprintf("#%d;", step)
			lines := slices.Collect(strings.Lines(m.Info().Text))
			edit := TextEdit{Author: []string{"ann", "bob", secrets[0]}[random.IntN(3)], UnixNano: int64(step)}
			switch at := random.IntN(len(lines) + 1); random.IntN(6) {
			case 0:
				*m = redacted(t, *m, secrets[random.IntN(3)])
				continue
			case 1, 2:
				*m = joined(t, *m, members[random.IntN(3)])
				continue
			case 3:
				if at < len(lines) && strings.Count(lines[at], ";") == 1 && strings.HasSuffix(lines[at], "é\n") {
					delete(alive, lines[at][:strings.Index(lines[at], ";")+1])
					lines = slices.Delete(lines, at, at+1)
				}
			default:
				at = min(at, len(lines))
				for at < len(lines) && lines[at][0] != '#' {
					at++
				}
				alive[number] = true
				lines = slices.Insert(lines, at, number+[]string{"é", secrets[0] + " tail", fmt.Sprint(secrets[2], step)}[step%3]+"\n")
			}
			edit.Text = strings.Join(lines, "")
			*m = edited(t, *m, edit)
			if m.Info().Text != edit.Text {
				t.Fatalf("seed %d: an edit gave %q, not %q", seed, m.Info().Text, edit.Text)
			}
		}
		for i := range members {
			for _, j := range random.Perm(3) {
				members[i] = redacted(t, members[i], secrets[j])
			}
		}
		a := joined(t, joined(t, members[0], members[1]), members[2])
		b := joined(t, members[2], joined(t, members[1], members[0]))
		if a.Info().Version != b.Info().Version || !bytes.Equal(joined(t, a, b).Encode(), joined(t, b, a).Encode()) {
			t.Fatalf("seed %d: the members differ: %q and %q", seed, a.Info().Text, b.Info().Text)
		}
		for number := range alive {
			if strings.Count(a.Info().Text, number) != 1 {
				t.Fatalf("seed %d: %q does not have %s once", seed, a.Info().Text, number)
			}
		}
		all := changeBytes(t, a.saved) + string(a.Encode())
		if strings.Count(a.Info().Text, "#") != len(alive) || strings.Contains(all, "wörd") || strings.Contains(all, "secret") {
			t.Fatalf("seed %d: a deleted line or a secret is left in %q", seed, a.Info().Text)
		}
	}
}

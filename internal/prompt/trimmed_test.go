package prompt_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

// naivePlace works out a new entry's turn and ids from all the live entries before it.
func naivePlace(before []*transcript.Entry, state transcript.State, e *transcript.Entry) (turn uint64, ids []string) {
	used := map[string]bool{}
	for _, earlier := range before {
		for _, id := range earlier.IDs {
			used[id] = true
		}
	}
	var round transcript.Turn
	var roundTurn uint64
	joinable := false
	for _, t := range transcript.Turns(before) {
		joinable = t.Messages[0].Body.Role == message.Assistant && len(t.Results) == 0
		if t.Messages[0].Body.Role == message.Assistant {
			round, roundTurn = t, t.Messages[0].Turn
		}
	}
	turn = e.Number
	if e.Body.Role == message.Assistant && !e.Body.Blank() && joinable && roundTurn > state.Sent {
		turn = roundTurn
	}
	open := round.Unanswered()
	for i, part := range e.Body.Parts {
		switch part.Kind {
		case message.Call:
			id := part.ID
			for suffix := i; id == "" || used[id]; suffix++ {
				id = fmt.Sprintf("%s_%d_%d", cmp.Or(part.ID, "call"), e.Number, suffix)
			}
			used[id] = true
			ids = append(ids, id)
		case message.Result:
			found := ""
			for _, m := range round.Messages {
				for call, id := range m.Parts() {
					if found == "" && call.ID == part.ID && slices.Contains(open, id) && roundTurn > state.Sealed {
						found, turn = id, roundTurn
					}
				}
			}
			open = slices.DeleteFunc(open, func(id string) bool { return id == found })
			ids = append(ids, found)
		default:
		}
	}
	return turn, ids
}

// anyAppend draws a document: a few untidy messages, or a request body with a system prompt and tools.
func anyAppend(t *rapid.T, next uint64) (message.Format, string) {
	switch rapid.IntRange(0, 7).Draw(t, "kind") {
	case 0:
		return message.Chat, say("user", rapid.SampledFrom([]string{"", "task"}).Draw(t, "request"))
	case 1:
		return message.Chat, fmt.Sprintf(`{"system":"rules %d","tools":[{"name":"f%d"}],"messages":[]}`,
			rapid.IntRange(0, 1).Draw(t, "system"), rapid.IntRange(0, 1).Draw(t, "tools"))
	case 2: // ids that look renamed, and a round in one batch
		ids := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "", "call", fmt.Sprintf("a_%d_0", next)}), 3, 3).Draw(t, "ids")
		return message.Chat, call(ids[0], ids[1]) + result(ids[2], "x") + result(ids[0], "y")
	}
	return untidy(t)
}

func TestATrimmedWindowGivesTheSameRecordsAsTheFullOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, r := newSession(t), request(message.Chat, 4000)
		var trimmed *transcript.Window
		// both makes a change on each kind of window, and compares their records.
		both := func(change func(*transcript.Window) error) {
			switch rapid.IntRange(0, 5).Draw(t, "source") {
			case 0:
				trimmed = nil
			case 1:
				trimmed = s.window.Trim()
			}
			loaded, err := transcript.Load(t.Context(), s.log, trimmed, transcript.LoadOptions{Trimmed: true})
			s.must(err)
			s.must(change(loaded.Fork())) // a fork that is dropped leaves no trace
			trimmed = loaded.Fork()
			s.must(change(trimmed))
			end := len(s.log)
			s.must(s.change(change))
			if got := trimmed.TakeStaged(); !slices.EqualFunc(got, s.log[end:], slices.Equal) {
				t.Fatalf("got %.400q\nwant %.400q", got, s.log[end:])
			}
			if len(trimmed.Live)+len(trimmed.System) > 0 || trimmed.Head != nil {
				t.Fatalf("the trimmed window holds %+v", trimmed)
			}
		}
		for step := range rapid.IntRange(1, 50).Draw(t, "steps") {
			switch rapid.IntRange(0, 9).Draw(t, "action") {
			case 0:
				r.KeepTokens = rapid.SampledFrom([]int{1, 100}).Draw(t, "keep")
				s.compact(r.Target)
			case 1:
				_, _ = s.tryBuild(r) // an empty or oversized conversation changes nothing
			case 2:
				both(func(w *transcript.Window) error {
					response := prompt.Response{Key: r.Key(), Usage: cachewatch.Usage{Input: step}, ID: fmt.Sprint(step / 4), At: epoch}
					_, _, err := prompt.Report(w, cachewatch.Defaults(), response)
					return err
				})
			default:
				before := s.window
				f, text := anyAppend(t, before.Messages+1)
				label := rapid.SampledFrom([]transcript.Provenance{"", "", transcript.FromScaffolding}).Draw(t, "label")
				batch, err := transcript.Prepare(t.Context(), f, text, label)
				s.must(err)
				key := rapid.SampledFrom([]string{"", string(label) + text}).Draw(t, "key")
				both(func(w *transcript.Window) error {
					_, _, err := w.Append(batch, transcript.AppendOptions{Key: key, At: epoch})
					return err
				})
				checkAgainstNaive(t, before, s.window, text)
			}
			round, open := s.window.OpenRound()
			if want := open && len(round.Unanswered()) > 0; s.window.Waiting() != want {
				t.Fatalf("Waiting is not %v", want)
			}
		}
	})
}

func checkAgainstNaive(t *rapid.T, before, after *transcript.Window, document string) {
	for i := len(before.Live); i < len(after.Live); i++ {
		e := after.Live[i]
		if turn, ids := naivePlace(after.Live[:i], before.State, e); e.Turn != turn || !slices.Equal(e.IDs, ids) {
			t.Fatalf("message %d has turn %d and ids %q, want %d and %q", e.Number, e.Turn, e.IDs, turn, ids)
		}
	}
	if !strings.HasPrefix(document, `{"system"`) || len(after.Receipts) > 0 {
		return
	}
	inForce := false
	for _, e := range slices.Concat(before.System, before.Live) {
		if e.Provenance == transcript.FromSystem && e.Implied {
			inForce = strings.Contains(document, message.Plain(e.Body.Parts))
		}
	}
	if stored := after.Messages > before.Messages; stored == inForce {
		t.Fatalf("the system prompt was in force: %v; it was stored: %v", inForce, stored)
	}
}

func TestAnAppendToATrimmedWindowCostsTheSameForAnyShapeOfTranscript(t *testing.T) {
	large := strings.Repeat(" ", 20_000) + "x"
	for name, unit := range map[string]string{
		"small users": say("user", "x"), "large users": say("user", large), "one long turn": say("assistant", "x"),
		"rounds": call("c#") + result("c#", "x"), "open calls": call("c#"), "system": say("system", "x"),
	} {
		s := newSession(t, shape("", unit, "").Text(400_000))
		w, err := transcript.Load(t.Context(), s.log, nil, transcript.LoadOptions{Trimmed: true})
		s.must(err)
		batch, err := transcript.Prepare(t.Context(), message.Chat, say("user", "hi"), "")
		s.must(err)
		n := prompttest.Allocated(func() { _, _, err = w.Fork().Append(batch, transcript.AppendOptions{}) })
		s.must(err)
		if n > 16<<10 || w.Bytes() > s.window.Bytes()/10 {
			t.Errorf("%s: the append allocated %d bytes, and the window holds %d of %d", name, n, w.Bytes(), s.window.Bytes())
		}
	}
}

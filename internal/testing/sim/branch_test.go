package sim

import (
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// copySessionAndEvents gives a machine another's marks for the conversation and the events of
// that one's present run, but not its transcript.
func copySessionAndEvents(t *testing.T, from, to *machine) {
	t.Helper()
	source, target := from.process.Store, to.process.Store
	events, err := source.Fetch(&wire.Log{Sled: from.name}, source.OwnHead().Run, 1, 1<<10)
	check(t, err)
	_, err = target.Put(t.Context(), events)
	check(t, err)

	key := entity.SessionKey(conversationSession)
	theirs, err := source.Export(key, false)
	check(t, err)
	ours, err := target.Lock(t.Context(), key)
	check(t, err)
	defer ours.Unlock()
	check(t, ours.MergeCopy(theirs, target.MergeMarks))
	check(t, ours.Commit())
}

func TestAnEventToldOnABranchThatNeverArrivesIsToldAgain(t *testing.T) {
	// A node that was restored to a time when it was the home branches without knowing it.
	for _, restored := range []bool{false, true} {
		scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
			a, b := m[0], m[1]
			writer := &agent{name: "agent"}
			appendOn := func(m *machine) {
				next := w.newBatch(writer, 2)
				check(t, w.appendMessages(m, next, false).err)
				writer.acknowledged = append(writer.acknowledged, next)
			}
			appendOn(b)
			w.backUp(step{target: 1})
			appendOn(a)
			time.Sleep(time.Second)
			w.split(1, refused)
			if restored {
				w.restore(step{})
			} else {
				w.restartNow(b)
				w.writeBurst(b, step{})
			}
			if call := w.buildPrompt(b, writer, false); call.newEvents == 0 || call.mayDiverge == restored {
				t.Fatalf("want b to tell of its event on a branch; got the %v", call)
			}
			for range 2 * entity.MaxReceipts { // a's branch is to be much the longer one
				appendOn(a)
				logOne(t, a)
				check(t, w.buildPrompt(a, writer, false).err)
			}

			copySessionAndEvents(t, b, a)
			if call := w.buildPrompt(a, writer, false); call.newEvents != 1 {
				t.Errorf("restored %v: want a to tell of b's last event; got the %v", restored, call)
			}
		})
	}
}

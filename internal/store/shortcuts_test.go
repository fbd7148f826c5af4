package store

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
)

func TestARequestIDIsLoggedOnceInAnyOrderAndAcrossRestarts(t *testing.T) {
	fs, rng := vfs.NewCrashableMem(), rand.New(rand.NewPCG(2, 2))
	s, logged := openOn(t, fs, "a"), map[string]crdt.Pos{}
	for round := range 400 {
		switch round % 40 {
		case 19:
			s, fs = afterPowerLoss(t, fs, "a")
		case 39: // so many series that the index starts afresh
			flood := make([]*Append, maxSeries+1)
			for i := range flood {
				flood[i] = &Append{Events: []crdt.Event{{Story: "s"}}, RequestID: fmt.Sprintf("%d-%d-%012d", round, i, 0)}
			}
			s.Append(flood...)
		}
		group := make([]*Append, 1+rng.IntN(8))
		for i := range group {
			stem := []string{"", "c", "client", "client0"}[rng.IntN(4)]
			group[i] = &Append{Events: []crdt.Event{{Story: "s"}}, RequestID: fmt.Sprintf("%s%012x", stem, round+rng.IntN(6))}
		}
		s.Append(group...)
		for _, a := range group {
			check(t, a.Err)
			if earlier, ok := logged[a.RequestID]; ok && earlier != a.Results[0].Pos {
				t.Fatalf("%s is at %v and at %v", a.RequestID, earlier, a.Results[0].Pos)
			}
			logged[a.RequestID] = a.Results[0].Pos
		}
	}
}

func TestShortReadsOfOldEventsGiveEachSpanItsOwn(t *testing.T) {
	s, rng := openOn(t, vfs.NewMem(), "a"), rand.New(rand.NewPCG(3, 3))
	const slots = len(pages{})
	const total = (slots + 64) * pageEvents // so that pages share slots
	events := make([]crdt.Event, total)
	for i := range events {
		events[i] = crdt.Event{Story: fmt.Sprint(i + 1), Note: strings.Repeat("n", rng.IntN(model.MaxNote)>>rng.IntN(12))}
	}
	run := logEvents(t, s, events...)[0].Pos.Run
	for range 5000 {
		span := crdt.Span{Run: run, First: uint64(1 + rng.IntN(4*pageEvents) + rng.IntN(2)*slots*pageEvents)}
		span.Last = span.First + rng.Uint64N(20)
		got := drain(t, s.Events("a", []crdt.Span{span}))
		for i, e := range got {
			if want := events[span.First-1+uint64(i)]; e.Story != want.Story || e.Note != want.Note || uint64(len(got)) != span.Last-span.First+1 {
				t.Fatalf("%v gave %d events, with story %s in place of %s", span, len(got), e.Story, want.Story)
			}
		}
	}
}

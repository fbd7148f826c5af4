package store

import (
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/crdt"
)

func TestWritesAreSlowedOnlyPastTheLimitAndDuringARound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openOn(t, vfs.NewMem(), "a")
		took := func(events int) time.Duration {
			batch := make([]crdt.Event, events)
			for i := range batch {
				batch[i] = crdt.Event{Story: "s", Note: strings.Repeat("n", 4000)}
			}
			start := time.Now()
			logEvents(t, s, batch...)
			return time.Since(start)
		}
		second := brakedRate / 4000
		took(1)
		check(t, s.flush(t.Context()))
		time.Sleep(time.Second)
		s.SetSizeLimit(1)
		if d := took(second) + took(second) + took(second); d != 0 {
			t.Errorf("outside a round, writes waited %v", d)
		}

		hold := s.Hold() // it keeps the round from ending
		check(t, s.Expire(crdt.Marks{"a": {{Run: s.OwnHead().Run, Seq: 1}}}, nil))
		go func() { _ = s.Tidy(t.Context()) }()
		time.Sleep(time.Second)
		took(1)
		if first, short, next := took(second), took(1), took(second); first != 0 || short > 10*time.Millisecond || next < 900*time.Millisecond {
			t.Errorf("a large write waited %v, a short one after it %v, and the next large one %v", first, short, next)
		}
		time.AfterFunc(time.Millisecond, hold.Release)
		if d := took(second); d > 500*time.Millisecond {
			t.Errorf("a write waited %v, though the round had ended", d)
		}
	})
}

func TestTablesOfOneRunsEventsLeaveLevelZeroWithoutBeingRewritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openOn(t, vfs.NewMem(), "a")
		random, note := rand.New(rand.NewPCG(1, 1)), make([]byte, 4000)
		for range 3 {
			for range tableSize / 2 / len(note) {
				for i := range note {
					note[i] = byte('0' + random.IntN(64))
				}
				logEvents(t, s, crdt.Event{Story: "s", Note: string(note)})
			}
			check(t, s.flush(t.Context()))
			synctest.Wait()
		}
		if m := s.db.Metrics(); m.Total().TableBytesMoved < tableSize || m.Levels[0].TablesSize > tableSize/8 {
			t.Errorf("got\n%v", m)
		}
	})
}

package feed

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/scope"
)

func parse(t *testing.T, text string) scope.Scope {
	t.Helper()
	sc, err := scope.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return sc
}

func dispatchOne(ws *waiters, e *crdt.Event) {
	ws.dispatch(func(after crdt.Marks, visit func(*crdt.Event)) (crdt.Marks, error) {
		visit(e)
		return after, nil
	})
}

func noHeads() crdt.Marks { return nil }

func TestAnEventWakesExactlyTheWaitersWhoseFilterItPasses(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	pick := func(from ...string) string { return from[rng.IntN(len(from))] }
	word := func(letters ...string) (text string) {
		for range 1 + rng.IntN(3) {
			text += pick(letters...)
		}
		return text
	}
	ws, waiting, woken := newWaiters(), map[*waiter]bool{}, 0
	for range 3000 {
		var clauses []string
		for _, keyword := range []string{"sleds", "project", "story", "label"} {
			letters := []string{"a", "b"}
			if keyword != "sleds" {
				letters = []string{"a", "b", "é", "*", "?", `\*`}
			}
			if rng.IntN(3) == 0 {
				clauses = append(clauses, keyword+":"+word(letters...)+pick("", ","+word(letters...)))
			}
		}
		waiting[ws.add(Filter{Scope: parse(t, strings.Join(clauses, ";")), NotBy: pick("", "s")}, noHeads)] = true

		text := func() string { return word("a", "b", "é", "*") }
		e := &crdt.Event{Sled: word("a", "b"), Project: text(), Story: text(), Label: text(), Session: pick("", "s")}
		dispatchOne(ws, e)
		for w := range waiting {
			want := w.filter.Scope.HasSled(e.Sled) && w.filter.Keeps(e)
			if closed(w.woken) != want {
				t.Fatalf("%+v woke the waiter for %q: %v", e, w.filter.Scope, !want)
			}
			if want {
				woken++
				delete(waiting, w)
			}
		}
	}
	for w := range waiting {
		ws.remove(w)
	}
	if woken < 1000 || len(ws.groups)+len(ws.index.filed)+len(ws.index.affixes) > 0 {
		t.Errorf("%d were woken, and the index still holds %v", woken, ws.index)
	}
}

func TestAnEventIsNotComparedWithTheScopesOfOtherStories(t *testing.T) {
	for _, pattern := range []string{
		"story:other-%d", "story:other-%d-*", "story:*-other-%d", "project:other-%d", "label:other-%d",
		"sleds:other-%d", "sleds:a; story:*; project:other-%d", "project:web; story:42_*; label:other-%d",
	} {
		var index scopeIndex[int]
		for i := range 10_000 {
			index.add(parse(t, fmt.Sprintf(pattern, i)), i)
		}
		compared := 0
		index.each(&crdt.Event{Sled: "a", Project: "web", Story: "42_login"}, func(int) { compared++ })
		if compared > 2 {
			t.Errorf("%s: the event was compared with %d scopes", pattern, compared)
		}
	}
}

func TestLongScansTakeTurnsAndStopWithTheirCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &Feed{scanTurns: make(chan struct{}, 1)}
		steps := func(s *scan, n int) (err error) {
			for i := 0; i < n && err == nil; i++ {
				err = s.step()
			}
			return err
		}
		ctx, hangUp := context.WithCancel(t.Context())
		first, second, done := f.newScan(t.Context()), f.newScan(ctx), make(chan error, 1)
		if err := errors.Join(steps(first, ScanSlice), steps(second, ScanSlice-1)); err != nil {
			t.Fatal(err)
		}
		go func() {
			defer second.end()
			done <- steps(second, 100*ScanSlice)
		}()
		synctest.Wait()
		if second.steps != ScanSlice {
			t.Errorf("the second scan took %d steps during the turn of the first", second.steps)
		}
		if err := steps(first, ScanSlice); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if second.steps != 2*ScanSlice {
			t.Errorf("the second scan has taken %d steps after one turn", second.steps)
		}
		hangUp()
		if err := <-done; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

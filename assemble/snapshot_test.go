package assemble

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sledmesh/sledmesh/crdt"
)

func snapshotOf(t *testing.T, events []crdt.Event, opts Options) (block Block, shown []string) {
	t.Helper()
	block, err := Snapshot(func() (e *crdt.Event, _ error) {
		if len(events) > 0 {
			e, events = &events[0], events[1:]
		}
		return e, nil
	}, opts)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range block.Events {
		shown = append(shown, e.Story+":"+e.To+e.Note)
	}
	if again := Render(block.Events, block.Omitted, true, opts.MaxBytes); again.Text != block.Text {
		t.Errorf("the block\n%s\nis repeated as\n%s", block.Text, again.Text)
	}
	return block, shown
}

func TestASnapshotGivesRoomToUnfinishedStoriesThenFinishedOnesThenNotes(t *testing.T) {
	events := logOf(
		crdt.Event{Story: "a", To: "blocked"}, crdt.Event{Story: "a", Note: "why"}, crdt.Event{Story: "b", To: "qa"},
		crdt.Event{Story: "c", To: "Done"}, crdt.Event{Story: "d", To: "merged"})
	events[1].UnixNano += 100 // the note makes a the most recent story
	for most, want := range map[int][]string{
		1: {"a:blocked"},
		2: {"a:blocked", "b:qa"},
		3: {"a:blocked", "b:qa", "d:merged"},
		4: {"a:blocked", "b:qa", "c:Done", "d:merged"},
		5: {"a:blocked", "a:why", "b:qa", "c:Done", "d:merged"},
	} {
		block, shown := snapshotOf(t, events, Options{MaxBytes: 8000, MaxEvents: most})
		if !slices.Equal(shown, want) || block.Omitted != uint64(max(4-most, 0)) {
			t.Errorf("with room for %d: got %q and %d omitted; want %q", most, shown, block.Omitted, want)
		}
	}
	for budget := MinBytes; budget < 300; budget++ {
		if block, _ := snapshotOf(t, events, Options{MaxBytes: budget}); len(block.Text) > budget {
			t.Errorf("%d bytes in a budget of %d", len(block.Text), budget)
		}
	}
}

func TestTheNoteOfAStoryThatASnapshotHasForgottenIsNoStory(t *testing.T) {
	var events []crdt.Event
	for i := range maxStories {
		events = append(events, crdt.Event{Story: fmt.Sprint(i), To: "qa"})
	}
	events = logOf(append(events, crdt.Event{Story: "z", To: "done"}, crdt.Event{Story: "z", Note: "FYI"})...)
	block, shown := snapshotOf(t, events, Options{MaxBytes: 8000, MaxEvents: 1})
	if want := fmt.Sprint(maxStories-1, ":qa"); shown[0] != want || block.Omitted != maxStories {
		t.Errorf("got %q and %d omitted; want %s and %d", shown, block.Omitted, want, maxStories)
	}
}

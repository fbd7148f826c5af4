package assemble

import (
	"cmp"
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
)

// Digest reads the whole backlog and returns as much of it as fits in one block.
// Omitted counts the events that it left out.
//
// Each story's latest event gets room first, starting with the most recent story.
// The remaining room goes to earlier events, starting with the story that has the
// fewest, so a busy story is folded before a quiet one. A story is folded from its
// oldest event on: what it shows has no gaps.
func Digest(sources []Source, opts Options) (Block, error) {
	opts.MaxBytes = max(opts.MaxBytes, MinBytes)
	held := newHeldStories(opts.MaxBytes)
	read, err := held.take(sources, opts)
	if err != nil {
		return Block{}, err
	}

	chosen := selection{opts: opts, total: held.seen}
	var histories []*history
	for _, e := range held.newestFirst() {
		if chosen.add(e) && held.histories[keyOf(e)] != nil {
			histories = append(histories, held.histories[keyOf(e)])
		}
	}
	slices.SortStableFunc(histories, func(a, b *history) int { return cmp.Compare(a.seen, b.seen) })
	for _, story := range histories {
		for _, e := range slices.Backward(story.events) {
			if !chosen.add(e) {
				break
			}
		}
	}

	block := chosen.render()
	block.Read = read.Read
	block.Consumed = read.Consumed
	return block, nil
}

// Snapshot takes a source that yields each story's current event, and returns the
// most recent ones that fit. Omitted counts stories, and Read is not set.
func Snapshot(stories Source, opts Options) (Block, error) {
	opts.MaxBytes = max(opts.MaxBytes, MinBytes)
	held := newHeldStories(0)
	if _, err := held.take([]Source{stories}, opts); err != nil {
		return Block{}, err
	}
	chosen := selection{opts: opts, total: held.seen, snapshot: true}
	for _, e := range held.newestFirst() {
		if !chosen.add(e) {
			break
		}
	}
	return chosen.render(), nil
}

// selection is the events that have been chosen for a digest or a snapshot.
type selection struct {
	opts     Options
	snapshot bool
	total    uint64 // how many events there were to choose from

	events    []crdt.Event
	lineBytes int // the size of their lines
	scratch   []byte
}

// add chooses e if its line fits together with the line that counts the rest.
// The first event is always chosen, and is cut if it is too long.
func (s *selection) add(e *crdt.Event) bool {
	first := len(s.events) == 0
	room := s.opts.MaxBytes - len(opening) - len(closing) - s.lineBytes
	if !first && (len(s.events) == s.opts.MaxEvents || minLineSize(e) > room) {
		return false
	}
	s.scratch = append(appendLine(s.scratch[:0], e), '\n')
	size := len(s.scratch)
	s.scratch = appendOmitted(s.scratch, s.total-uint64(len(s.events))-1, s.snapshot)
	if !first && len(s.scratch) > room {
		return false
	}
	s.events = append(s.events, *e)
	s.lineBytes += size
	return true
}

// render builds the block through Render, so that a receipt rebuilds the same text.
func (s *selection) render() Block {
	slices.SortFunc(s.events, func(a, b crdt.Event) int { return a.Pos.Compare(b.Pos) })
	return Render(s.events, s.total-uint64(len(s.events)), s.snapshot, s.opts.MaxBytes)
}

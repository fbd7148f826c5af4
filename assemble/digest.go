package assemble

import (
	"cmp"
	"math"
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
//
// If mail takes more than half of the block, the block has only mail, and no event is read.
func Digest(sources []Source, opts Options) (Block, error) {
	opts.MaxBytes = max(opts.MaxBytes, MinBytes)
	mail, err := Page(nil, opts)
	if err != nil || len(mail.Text) > opts.MaxBytes/2 || opts.MaxEvents > 0 && len(mail.Events) == opts.MaxEvents {
		return mail, err
	}
	held := newHeldStories(opts.MaxBytes)
	read, err := held.take(sources, opts)
	if err != nil {
		return Block{}, err
	}

	chosen := newSelection(opts, held.seen, mail)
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
	block.addRead(mail)
	return block, nil
}

// Snapshot takes a source that yields each story's current event, and returns those that fit.
// Unfinished stories get room before finished ones, and recent ones before older ones. If a story's
// move is followed in the source by a later event without a stage, that gets the room that is left.
// Omitted counts stories, and Read covers only the mail.
func Snapshot(stories Source, opts Options) (Block, error) {
	opts.MaxBytes = max(opts.MaxBytes, MinBytes)
	forMail := opts
	forMail.MaxBytes -= len(appendOmitted(nil, math.MaxUint32, true))
	mail, err := Page(nil, forMail)
	if err != nil {
		return Block{}, err
	}
	held := newHeldStories(0)
	held.notes = map[storyKey]*crdt.Event{}
	if _, err := held.take([]Source{stories}, opts); err != nil {
		return Block{}, err
	}
	chosen := newSelection(opts, held.seen, mail)
	chosen.snapshot = true
	var notes []*crdt.Event
	for _, e := range held.newestFirst() {
		if !chosen.add(e) {
			break
		}
		if note := held.notes[keyOf(e)]; note != nil {
			notes = append(notes, note)
		}
	}
	for _, note := range notes {
		chosen.total++ // so that the note does not count as a story
		if !chosen.add(note) {
			chosen.total--
		}
	}
	block := chosen.render()
	block.addRead(mail)
	return block, nil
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

// newSelection starts with the mail, and is to choose from total events.
func newSelection(opts Options, total uint64, mail Block) *selection {
	s := &selection{opts: opts, total: total + uint64(len(mail.Events)), events: mail.Events}
	for i := range mail.Events {
		s.lineBytes += len(appendLine(nil, &mail.Events[i])) + len("\n")
	}
	return s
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

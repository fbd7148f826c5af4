package assemble

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/crdt"
)

// Digest reads the whole backlog, and returns each story's latest event. If they
// do not fit it keeps the most recent. Omitted counts the events left out.
func Digest(sources []Source, opts Options) (Block, error) { return fold(sources, opts, false) }

// Snapshot is Digest for a source that yields each story's current event.
// Omitted counts stories, and Read is not set.
func Snapshot(stories Source, opts Options) (Block, error) {
	b, err := fold([]Source{stories}, opts, true)
	b.Read, b.Consumed = nil, 0
	return b, err
}

// maxStories bounds a fold's memory. It is more than twice the lines of the
// largest block; past it, the older half is forgotten.
const maxStories = 1 << 14

func fold(sources []Source, opts Options, snapshot bool) (Block, error) {
	opts.MaxBytes = max(opts.MaxBytes, MinBytes)
	type story struct{ project, id string }
	latest := map[story]*crdt.Event{}
	newestFirst := func() []*crdt.Event {
		return slices.SortedFunc(maps.Values(latest), func(a, b *crdt.Event) int {
			return cmp.Or(cmp.Compare(b.UnixNano, a.UnixNano), cmp.Compare(b.Sled, a.Sled), b.Pos.Compare(a.Pos))
		})
	}
	var total uint64
	read, err := Take(sources, opts.Keep, func(e *crdt.Event) bool {
		total++
		if old := latest[story{e.Project, e.Story}]; old == nil || e.Supersedes(old) {
			e = detach(e)
			latest[story{e.Project, e.Story}] = e
		}
		if len(latest) > maxStories {
			for _, e := range newestFirst()[maxStories/2:] {
				delete(latest, story{e.Project, e.Story})
			}
		}
		return true
	})
	if err != nil {
		return Block{}, err
	}

	var shown []crdt.Event
	room := opts.MaxBytes - len(opening) - len(closing)
	for _, e := range newestFirst() {
		room -= len(appendLine(nil, e)) + 1
		needed := len(appendCount(nil, total-uint64(len(shown))-1, snapshot))
		if len(shown) > 0 && (room < needed || len(shown) == opts.MaxEvents) {
			break
		}
		shown = append(shown, *e)
	}
	slices.SortFunc(shown, func(a, b crdt.Event) int { return a.Pos.Compare(b.Pos) })
	b := Render(shown, total-uint64(len(shown)), snapshot, opts.MaxBytes)
	b.Read, b.Consumed = read.Read, read.Consumed
	return b, nil
}

// detach copies e and its text, which may be part of a much larger buffer.
func detach(e *crdt.Event) *crdt.Event {
	c := *e
	fields := [...]*string{&c.Project, &c.Story, &c.From, &c.To, &c.Label, &c.Note, &c.Key, &c.Session}
	var parts [len(fields)]string
	for i, f := range fields {
		parts[i] = *f
	}
	text := strings.Join(parts[:], "")
	for _, f := range fields {
		*f, text = text[:len(*f)], text[len(*f):]
	}
	return &c
}

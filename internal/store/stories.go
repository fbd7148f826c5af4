package store

import (
	"bytes"
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/scope"
)

// Story is one story's state.
type Story struct {
	// Latest is its last event of any kind.
	Latest crdt.Event
	// Move is its last event that has a stage to go to. It is the zero Event if there is none.
	Move crdt.Event
}

// Stories is the current stories at one moment. Close it after use.
type Stories struct {
	// Heads covers exactly the events that the stories reflect.
	Heads    crdt.Marks
	snapshot *pebble.Snapshot
}

// Stories returns the stories as they are now.
func (s *Store) Stories() (*Stories, error) {
	view := &Stories{}
	err := s.commit(&write{
		essential: true,
		stage: func(g *group) {
			s.stories.flush(g)
			view.Heads = s.Heads()
		},
		publish: func() { view.snapshot = s.db.NewSnapshot() },
	})
	return view, err
}

// Close releases the view.
func (v *Stories) Close() { _ = v.snapshot.Close() } // it fails only if closed twice

// Current returns a function that yields each story in sc, by project and story, and then nil. It
// starts after the story named. It calls step for each story that it looks at, in sc or not, and
// fails if that does.
func (v *Stories) Current(sc scope.Scope, afterProject, afterStory string, step func() error) func() (*Story, error) {
	var page []Story
	next := append(storyKey(nil, afterProject, afterStory), 0)
	done := false
	return func() (*Story, error) {
		if len(page) == 0 && !done {
			done = true
			err := scan(v.snapshot, []byte{keyStory}, next, func(key, value []byte) (bool, error) {
				if len(page) == 256 {
					next, done = bytes.Clone(key), false
					return false, nil
				}
				if err := step(); err != nil {
					return false, err
				}
				var all currents
				err := all.merge(bytes.Clone(value))
				if st, ok := all.within(sc); ok {
					page = append(page, st)
				}
				return true, err
			})
			if err != nil {
				return nil, err
			}
		}
		if len(page) == 0 {
			return nil, nil
		}
		st := &page[0]
		page = page[1:]
		return st, nil
	}
}

// Find returns one story, or nil if it is not in sc.
func (v *Stories) Find(sc scope.Scope, project, story string) (*Story, error) {
	value, closer, err := v.snapshot.Get(storyKey(nil, project, story))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, readError(err)
	}
	defer closer.Close()
	var all currents
	if err := all.merge(bytes.Clone(value)); err != nil {
		return nil, readError(err)
	}
	if st, ok := all.within(sc); ok {
		return &st, nil
	}
	return nil, nil
}

// Projects returns every project that has a story, in order. "" stands for no project.
func (v *Stories) Projects() (projects []string, err error) {
	prefix := []byte{keyStory}
	it, err := v.snapshot.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: prefixEnd(prefix)})
	if err != nil {
		return nil, readError(err)
	}
	for ok := it.First(); ok; {
		escaped, _, _ := strings.Cut(string(it.Key()[1:]), textEnd)
		project := strings.ReplaceAll(escaped, "\x00\xff", "\x00")
		projects = append(projects, project)
		ok = it.SeekGE(prefixEnd(appendText(prefix, project)))
	}
	return projects, readError(it.Close())
}

package store

import (
	"bytes"
	"cmp"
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

// Stories is the current stories at one moment. Close it after use. It is not safe for concurrent use.
type Stories struct {
	// Heads covers exactly the events that the stories reflect.
	Heads crdt.Marks
	rows  *pebble.Iterator
	rules *rules
}

// Stories returns the stories as they are now.
func (s *Store) Stories() (*Stories, error) {
	rules := s.unerased()
	view, err := s.rawStories()
	view.rules = rules
	return view, err
}

// rawStories is Stories without the redactions that have not reached the disk.
func (s *Store) rawStories() (*Stories, error) {
	view := &Stories{}
	w := &write{essential: true, stage: func(g *group) {
		s.stories.flush(g)
		view.Heads = s.Heads()
	}}
	w.publish = func() {
		view.rows, w.err = s.db.NewIter(&pebble.IterOptions{
			LowerBound: []byte{keyStory}, UpperBound: []byte{keyStory + 1},
		})
	}
	return view, s.commit(w)
}

// Close releases the view.
func (v *Stories) Close() { _ = v.rows.Close() } // a read has reported any error

// scan visits the rows from a key on, until visit returns false.
func (v *Stories) scan(from []byte, visit func(key []byte, row currents) bool) error {
	return scanWith(v.rows, from, func(key, value []byte) (bool, error) {
		var row currents
		err := row.merge(bytes.Clone(value))
		return err == nil && visit(key, v.rules.row(row)), err
	})
}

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
			var stepErr error
			err := v.scan(next, func(key []byte, row currents) bool {
				if len(page) == 256 {
					next, done = bytes.Clone(key), false
					return false
				}
				if st, ok := row.within(sc); ok {
					page = append(page, st)
				}
				stepErr = step()
				return stepErr == nil
			})
			if err := cmp.Or(err, stepErr); err != nil {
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
func (v *Stories) Find(sc scope.Scope, project, story string) (found *Story, err error) {
	wanted := storyKey(nil, project, story)
	err = v.scan(wanted, func(key []byte, row currents) bool {
		if st, ok := row.within(sc); ok && bytes.Equal(key, wanted) {
			found = &st
		}
		return false
	})
	return found, err
}

// Projects returns every project that has a story, in order. "" stands for no project.
func (v *Stories) Projects() (projects []string, err error) {
	for ok := v.rows.First(); ok; {
		escaped, _, _ := strings.Cut(string(v.rows.Key()[1:]), textEnd)
		project := strings.ReplaceAll(escaped, "\x00\xff", "\x00")
		projects = append(projects, v.rules.text(project))
		ok = v.rows.SeekGE(prefixEnd(appendText([]byte{keyStory}, project)))
	}
	return projects, readError(v.rows.Error())
}

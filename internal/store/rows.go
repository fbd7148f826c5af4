package store

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
)

// A row is the value of one keyStory. This file changes rows in the ways that merging events cannot.

// size is about the bytes that cs takes on disk.
func (cs currents) size() (bytes int) {
	for _, c := range cs {
		bytes += 64 + len(c.record)
	}
	return bytes
}

// fileUnder adds each event to the encoded row of its story.
func (cs currents) fileUnder(rows map[string][]byte) {
	for i, c := range cs {
		var e crdt.Event
		decodeEvent(c.record, &e) // it was decoded when it was offered
		key := string(storyKey(nil, e.Project, e.Story))
		rows[key] = cs[i : i+1].encode(rows[key])
	}
}

// mergeRows stages events that did not come through a log.
func (x *storyIndex) mergeRows(g *group, rows map[string][]byte) {
	for key, row := range rows {
		g.check(g.batch.Merge([]byte(key), row, nil))
		x.reload(key)
	}
}

// reload makes the next append to a story read its revision from disk.
func (x *storyIndex) reload(key string) {
	if st := x.cached[key]; st != nil && len(st.fresh) == 0 {
		delete(x.cached, key)
	} else if st != nil {
		st.loaded = false
	}
}

// editRows replaces each row by what edit makes of it, and returns how many it has changed. edit
// returns its argument if it has nothing to change. Without write it only counts.
func (s *Store) editRows(ctx context.Context, write bool, edit func(currents) currents) (n uint64, err error) {
	changes := func(row currents) bool {
		edited := edit(row)
		return len(edited) != len(row) || len(row) > 0 && &edited[0] != &row[0]
	}
	var keys [][]byte
	var writeErr error
	stories, err := s.rawStories()
	if err != nil {
		return 0, err
	}
	defer stories.Close()
	err = stories.scan(nil, func(key []byte, row currents) bool {
		if changes(row) {
			n, keys = n+1, append(keys, bytes.Clone(key))
		}
		if len(keys) == sweepBatch/4 {
			writeErr, keys = s.replaceRows(write, keys, edit), nil
		}
		return writeErr == nil && ctx.Err() == nil
	})
	if err := errors.Join(err, writeErr, ctx.Err()); err != nil {
		return 0, err
	}
	return n, s.replaceRows(write, keys, edit)
}

func (s *Store) replaceRows(really bool, keys [][]byte, edit func(currents) currents) error {
	if !really || len(keys) == 0 {
		return nil
	}
	w := &write{essential: true, early: true}
	w.stage = func(g *group) {
		rows := map[string][]byte{}
		for _, key := range keys {
			var row currents
			if st := s.stories.cached[string(key)]; st != nil {
				row = slices.Clone(st.fresh)
			}
			value, err := s.get(key)
			w.err = errors.Join(err, readError(row.merge(value)))
			if w.err != nil {
				return
			}
			edit(row).fileUnder(rows)
		}
		for _, key := range keys {
			g.check(g.batch.Delete(key, nil))
			s.stories.reload(string(key))
		}
		s.stories.mergeRows(g, rows)
		g.eraseOld(pebble.KeyRange{Start: keys[0], End: append(keys[len(keys)-1], 0)})
	}
	return s.commit(w)
}

// pruneIfFree prunes a row for Pebble, which must not wait for the store. A later merge can do it as well.
// Reads merge too, and a redaction must read every event that a compaction might keep.
func (s *Store) pruneIfFree(row currents) currents {
	if len(row) < 2 || s.unerased() != nil || !s.mu.TryRLock() {
		return row
	}
	defer s.mu.RUnlock()
	return row.pruned(s.logs)
}

// unexpired returns a function that drops from a row what has expired under some story floors. An
// event below its floor stays for as long as the story has a later one, above its floor, that had seen it.
func (s *Store) unexpired(floors crdt.Marks) func(currents) currents {
	return func(row currents) currents {
		s.ViewAll(func(logs map[string]*crdt.Log) { row = row.pruned(logs) })
		below := func(c current) bool { return s.covers(c.rank.Sled, floors[c.rank.Sled], c.rank.Pos) }
		expired := func(c current) bool {
			return below(c) && !slices.ContainsFunc(row, func(later current) bool {
				return later.rank.Revision > c.rank.Revision && later.rank.Clock >= c.rank.Clock && !below(later)
			})
		}
		if !slices.ContainsFunc(row, expired) {
			return row
		}
		return slices.DeleteFunc(slices.Clone(row), expired)
	}
}

func (s *Store) sweepStories(ctx context.Context) error {
	_, err := s.editRows(ctx, true, s.unexpired(s.StoryFloors()))
	return err
}

// ExpiringStories counts the stories that would go if their floors were raised to these, and all stories.
func (s *Store) ExpiringStories(ctx context.Context, floors crdt.Marks) (expiring, all uint64, err error) {
	unexpired := s.unexpired(s.MergeMarks(floors, s.StoryFloors()))
	expiring, err = s.editRows(ctx, false, func(row currents) currents {
		all++
		if len(unexpired(row)) == 0 {
			return nil
		}
		return row
	})
	return expiring, all, err
}

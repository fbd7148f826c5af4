package store

import (
	"cmp"
	"slices"
	"strings"
)

// lastOpening names the latest time that any release opened the database: Pebble writes an OPTIONS
// file with a new number each time. It is "" if there is no such file.
func (s *Store) lastOpening() string {
	names, _ := s.opts.FS.List(s.opts.FS.PathJoin(s.opts.Dir, dbDir)) // opening it reports what is wrong
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "OPTIONS-") })
	return slices.MaxFunc(append(names, ""), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
}

// recoverMoves indexes every event again if the first release may have had the directory since this
// one last did. That release keeps only each sled's last event of a story, so a note takes the place
// of the move before it. previous is the lastOpening before this one.
func (s *Store) recoverMoves(previous string) error {
	kept, err := s.get([]byte{keyMovesKept})
	upgraded, upgradedErr := s.get([]byte{keyUpgraded})
	if err := cmp.Or(err, upgradedErr); err != nil {
		return err
	}
	s.upgraded = s.opts.Now().UnixNano()
	if len(upgraded) == 8 && (s.FormatRaised() || string(kept) == previous) {
		s.upgraded = int64(number(upgraded, 0))
		if s.FormatRaised() { // the first release refuses a raised format
			return nil
		}
	} else {
		err = s.indexAll()
	}
	if err != nil && s.damaged.Load() {
		return nil // the node starts and reports the damage, as it would have
	} else if err != nil {
		return err
	}
	opening := s.lastOpening()
	return s.commit(&write{essential: true, stage: func(g *group) {
		g.set([]byte{keyMovesKept}, []byte(opening))
		g.set([]byte{keyUpgraded}, appendNumbers(nil, uint64(s.upgraded)))
	}})
}

func (s *Store) indexAll() error {
	flush := func() error { return s.commit(&write{essential: true, stage: s.stories.flush}) }
	for sled, log := range s.logs {
		for _, span := range log.After(log.Floor(), 0) {
			err := s.eachChunk(sled, span, func(c chunk) error {
				s.stories.index([]sledChunks{{sled, []chunk{c}}})
				if s.stories.due() {
					return flush()
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return flush()
}

package store

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// A log's floor says which of its events have expired. Raising it hides them at once, and Tidy then
// deletes them. Below the floor only the remains are left: the stories' state, and mail that waits.

// ErrExpired is the error for a read of an event that is gone.
var ErrExpired = fault.New(codes.Aborted, "an event expired during this call: try again")

// floors is how far one sled's log has expired. Its slices are never changed in place.
type floors struct {
	events []crdt.Pos
	// stories is how far the stories' state has expired too. swept is how far the events are deleted.
	stories, swept []crdt.Pos
}

func (f floors) encode() []byte {
	return crdt.Marks{"events": f.events, "stories": f.stories, "swept": f.swept}.Encode()
}

func (s *Store) loadFloors() error {
	return scan(s.db, []byte{keyFloor}, []byte{keyFloor}, func(key, value []byte) (bool, error) {
		stored, err := crdt.DecodeMarks(value)
		if err != nil || s.logs[string(key[1:])] == nil {
			return false, errors.Join(errDamaged, err)
		}
		s.setFloors(string(key[1:]), floors{stored["events"], stored["stories"], stored["swept"]})
		return true, nil
	})
}

// setFloors is called with s.mu held.
func (s *Store) setFloors(sled string, f floors) {
	if old := s.floors[sled]; !slices.Equal(f.stories, old.stories) {
		s.tidying.stories.Store(true)
		s.tidying.events.Store(true) // for the Arrivals that go with them
	} else if !slices.Equal(f.events, old.events) {
		s.tidying.events.Store(true)
	}
	s.floors[sled] = f
	s.logs[sled].Expire(f.events)
}

// Expired reports whether an event that this replica holds is below its log's floor.
func (s *Store) Expired(sled string, at crdt.Pos) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.expired(sled, at)
}

func (s *Store) expired(sled string, at crdt.Pos) bool {
	log := s.logs[sled]
	if len(log.Floor()) == 0 || at.Run == 0 || !log.Holds(at) {
		return false
	}
	live, _ := log.SplitExpired([]crdt.Span{{Run: at.Run, First: at.Seq, Last: at.Seq}})
	return live == nil
}

// StoryFloors returns how far the stories' state has expired.
func (s *Store) StoryFloors() crdt.Marks {
	s.mu.RLock()
	defer s.mu.RUnlock()
	marks := crdt.Marks{}
	for sled, f := range s.floors {
		if f.stories != nil {
			marks[sled] = f.stories
		}
	}
	return marks
}

// Expire raises the floors of the logs, and those of the stories' state. It ignores the positions
// that this replica lacks, and those for stories whose events have not expired. It works on a full disk.
func (s *Store) Expire(events, stories crdt.Marks) error {
	return s.changeFloors(func(sled string, log *crdt.Log, f *floors) {
		f.events = raise(log, f.events, events[sled], log.Holds)
		f.stories = raise(log, f.stories, stories[sled], func(tip crdt.Pos) bool { return log.Covers(f.events, tip) })
	})
}

// raise returns floor, with those of tips that are allowed.
func raise(log *crdt.Log, floor, tips []crdt.Pos, allowed func(crdt.Pos) bool) []crdt.Pos {
	tips = slices.DeleteFunc(slices.Clone(tips), func(tip crdt.Pos) bool { return tip.Run == 0 || !allowed(tip) })
	if len(tips) == 0 {
		return floor
	}
	return log.Reduce(append(tips, floor...))
}

// changeFloors calls change for each sled, and stores what it has changed.
func (s *Store) changeFloors(change func(sled string, log *crdt.Log, f *floors)) error {
	s.flooring.Lock()
	defer s.flooring.Unlock()
	changed := map[string]floors{}
	s.mu.RLock()
	for sled, log := range s.logs {
		old := s.floors[sled]
		f := old
		change(sled, log, &f)
		if !slices.Equal(f.events, old.events) || !slices.Equal(f.stories, old.stories) ||
			!slices.Equal(f.swept, old.swept) {
			changed[sled] = f
		}
	}
	s.mu.RUnlock()
	if len(changed) == 0 {
		return nil
	}
	return s.commit(&write{essential: true, stage: func(g *group) {
		s.stories.flush(g) // a start could not index the expired events again
		for sled, f := range changed {
			g.set(textKey(keyFloor, sled), f.encode())
		}
	}, publish: func() { s.publishFloors(changed, nil) }})
}

// publishFloors makes floors visible, together with the runs that were skipped to reach them.
func (s *Store) publishFloors(changed map[string]floors, skipped []crdt.Run) {
	s.mu.Lock()
	for sled, f := range changed {
		for _, run := range skipped {
			_ = s.logOf(sled).Add(run) // it was checked before it was staged
			s.tails.drop(sled)
			s.arrivals.note(sled, s.opts.Now())
		}
		s.setFloors(sled, f)
	}
	s.sortLogs()
	s.mu.Unlock()
	s.changed.Fire()
	s.tidySoon()
}

// Skip extends a sled's log by events that expired before they reached this replica. Each run comes
// after its parent, and its Head is its floor. mail is the remains that KeepStories returned.
func (s *Store) Skip(sled string, runs []crdt.Run, mail []crdt.Event) error {
	if err := checkSledName(sled); err != nil {
		return err
	}
	defer s.Hold().Release()
	defer s.lockPuts(sled)()
	s.flooring.Lock()
	defer s.flooring.Unlock()
	s.mu.RLock()
	f := s.floors[sled]
	next, fresh, err := extend(s.logs[sled], runs)
	s.mu.RUnlock()
	if err != nil {
		return fmt.Errorf("%w floor of %q: %w", wire.ErrMalformed, sled, err)
	}
	for _, run := range runs {
		f.events = raise(next, f.events, []crdt.Pos{{Run: run.ID, Seq: run.Head}}, next.Holds)
	}
	var recipients []string
	w := &write{essential: true, publish: func() {
		s.publishFloors(map[string]floors{sled: f}, fresh)
		s.mail.announce(recipients)
	}}
	w.stage = func(g *group) {
		if sled == s.name && slices.ContainsFunc(fresh, func(run crdt.Run) bool { return run.ID == s.own.ID }) {
			w.err = fmt.Errorf("%w: only this process writes run %016x", wire.ErrMalformed, s.own.ID)
			return
		}
		s.stories.flush(g)
		for _, run := range fresh {
			g.stageRun(sledLog(sled), run)
		}
		g.set(textKey(keyFloor, sled), f.encode())
		for _, e := range mail {
			if e.Sled == sled && next.Holds(e.Pos) && !s.Holds(sled, e.Pos) {
				c := s.redactions().events(sled, loneChunk(&e))
				g.stageChunk(sledLog(sled), c)
				recipients = append(recipients, s.stageMail(g, sled, []chunk{c})...)
			}
		}
	}
	return s.commit(w)
}

// extend returns a copy of log with runs added, and those of them that add something.
func extend(log *crdt.Log, runs []crdt.Run) (next *crdt.Log, fresh []crdt.Run, err error) {
	next = &crdt.Log{}
	for _, span := range log.After(nil, 0) {
		run, _ := log.Run(span.Run)
		err = errors.Join(err, next.Add(run))
	}
	for _, run := range runs {
		if !next.Holds(crdt.Pos{Run: run.ID, Seq: run.Head}) {
			err = errors.Join(err, next.Add(run))
			fresh = append(fresh, run)
		}
	}
	return next, fresh, err
}

func loneChunk(e *crdt.Event) chunk {
	return chunk{crdt.Span{Run: e.Pos.Run, First: e.Pos.Seq, Last: e.Pos.Seq}, appendRecord(nil, encodeEvent(nil, e))}
}

// Floors returns marks that cover every event that has expired.
func (s *Store) Floors() crdt.Marks {
	return s.marksAt((*crdt.Log).Floor)
}

// Ends returns the last position of each branch among some spans of a log.
func Ends(log *crdt.Log, spans []crdt.Span) (ends []crdt.Pos) {
	followed := map[crdt.Pos]bool{}
	for _, span := range spans {
		run, _ := log.Run(span.Run)
		followed[run.Parent] = true
	}
	for _, span := range spans {
		if end := (crdt.Pos{Run: span.Run, Seq: span.Last}); !followed[end] {
			ends = append(ends, end)
		}
	}
	return log.Reduce(ends)
}

package store

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// remainsPage is about how many bytes one call of Remains reads.
const remainsPage = 512 << 10

// RemainsOfMail is where Remains starts for a member that wants only the mail.
var RemainsOfMail = []byte{keyMailTime}

// Remains returns a page of the expired events that this replica still holds, for a member that never
// had them: first those that decide a story's state, and then the mail that waits.
func (s *Store) Remains(from []byte) (*wire.Remains, error) {
	stories, err := s.Stories()
	if err != nil {
		return nil, err
	}
	defer stories.Close()
	page, read := &wire.Remains{}, 0
	hasRoom := func(key []byte, size int) bool {
		if read >= remainsPage {
			page.Next = bytes.Clone(key)
		}
		read += size
		return page.Next == nil
	}
	err = stories.scan(from, func(key []byte, all currents) bool {
		if !hasRoom(key, all.size()) {
			return false
		}
		for _, c := range all {
			if e := c.rank; s.Expired(e.Sled, e.Pos) && decodeEvent(c.record, &e) {
				page.Events = append(page.Events, PackEvent(&e))
			}
		}
		return true
	})
	if err != nil || page.Next != nil {
		return page, err
	}
	return page, s.eachExpiredMail(from, func(key []byte, e *crdt.Event) (bool, error) {
		if hasRoom(key, recordRoom(e)) {
			page.Events = append(page.Events, PackEvent(e))
		}
		return page.Next == nil, nil
	})
}

// eachExpiredMail visits the mail that is below a floor and still here, from a key of keyMailTime on.
func (s *Store) eachExpiredMail(from []byte, visit func(key []byte, e *crdt.Event) (bool, error)) error {
	return scan(s.db, []byte{keyMailTime}, from, func(key, _ []byte) (bool, error) {
		sled, at := parseMailTimeKey(key)
		if !s.Expired(sled, at) {
			return true, nil
		}
		e, err := s.Event(sled, at)
		if errors.Is(err, ErrExpired) { // it was dropped during the scan
			return true, nil
		}
		if err != nil {
			return false, err
		}
		return visit(key, e)
	})
}

// KeepStories takes in the stories' state from a page of a member's Remains. It returns the page's
// mail, for Skip. The error for a page that is refused wraps wire.ErrMalformed.
func (s *Store) KeepStories(page *wire.Remains) (mail []crdt.Event, err error) {
	defer s.Hold().Release()
	rows, size := map[string][]byte{}, 0
	for _, seg := range page.GetEvents() {
		e, err := UnpackEvent(seg)
		if err := cmp.Or(err, checkSledName(e.Sled)); err != nil {
			return nil, err
		}
		switch {
		case s.Holds(e.Sled, e.Pos): // then its story was indexed, and may have expired since
		case e.Mail != nil:
			mail = append(mail, e)
		default:
			var row currents
			row.offer(&e, encodeEvent(nil, &e))
			s.redactions().row(row).fileUnder(rows)
			size += row.size()
		}
	}
	if len(rows) == 0 {
		return mail, nil
	}
	return mail, s.commit(&write{size: size, stage: func(g *group) { s.stories.mergeRows(g, rows) }})
}

// ExpiredEvents returns those of some expired events that are still among the stories' state.
// It calls step for each story, and fails if that does.
func (s *Store) ExpiredEvents(wanted func(sled string, at crdt.Pos) bool, step func() error) ([]crdt.Event, error) {
	stories, err := s.Stories()
	if err != nil {
		return nil, err
	}
	defer stories.Close()
	var events []crdt.Event
	var stepErr error
	err = stories.scan(nil, func(_ []byte, all currents) bool {
		for _, c := range all {
			if e := c.rank; wanted(e.Sled, e.Pos) && decodeEvent(c.record, &e) {
				events = append(events, e)
			}
		}
		stepErr = step()
		return stepErr == nil
	})
	return events, errors.Join(err, stepErr)
}

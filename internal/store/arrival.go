package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"maps"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
)

// Callers choose their events' times, so an event's age is counted from when it reached this replica.
// About once a second, while events arrive, a write also records how far the logs have come.

// Arrival says that some logs had come as far as Heads at a time, by this node's clock.
type Arrival struct {
	UnixNano int64
	Heads    crdt.Marks
	// Events is how many events all logs then had, including the expired ones.
	Events uint64
}

const (
	arrivalPace = time.Second
	// Once its events have expired, an Arrival only dates their stories. It is then merged with
	// those that differ from it by less than this fraction of its age.
	arrivalPrecision = 32
)

// arrivals is what has come since the last Arrival was written. Store.mu guards it.
type arrivals struct {
	sleds       map[string]bool
	first, last int64
	// next numbers the keys.
	next uint64
}

func (a *arrivals) note(sled string, now time.Time) {
	if a.sleds == nil {
		a.sleds, a.first = map[string]bool{}, now.UnixNano()
	}
	a.sleds[sled], a.last = true, now.UnixNano()
}

func (a Arrival) encode() []byte {
	return append(binary.AppendUvarint(appendNumbers(nil, uint64(a.UnixNano)), a.Events), a.Heads.Encode()...)
}

func decodeArrival(b []byte) (a Arrival, err error) {
	if len(b) <= 8 {
		return a, errDamaged
	}
	events, n := binary.Uvarint(b[8:])
	a = Arrival{UnixNano: int64(number(b, 0)), Events: events}
	a.Heads, err = crdt.DecodeMarks(b[8+max(n, 0):])
	if n <= 0 || err != nil {
		return a, errDamaged
	}
	return a, nil
}

// loadArrivals counts whatever has no Arrival yet as arriving now.
func (s *Store) loadArrivals() error {
	last, err := s.lastKey([]byte{keyArrival})
	if len(last) > 1 {
		s.arrivals.next = number([]byte(last[1:]), 0) + 1
	}
	for sled, log := range s.logs {
		if log.After(log.Floor(), 0) != nil {
			s.arrivals.note(sled, s.opts.Now())
		}
	}
	return err
}

// latestArrival is called with s.mu held.
func (s *Store) latestArrival() Arrival {
	a := Arrival{UnixNano: s.arrivals.last, Heads: make(crdt.Marks, len(s.arrivals.sleds))}
	for sled := range s.arrivals.sleds {
		a.Heads[sled] = s.logs[sled].Heads()
	}
	for _, log := range s.logs {
		a.Events += log.Len()
	}
	return a
}

// stageArrival adds an Arrival to a group that writes anyway, if one is due. Only the leader changes
// s.arrivals, so it can read them without the lock.
func (s *Store) stageArrival(g *group) {
	if s.arrivals.sleds == nil || g.batch.Empty() ||
		time.Duration(s.opts.Now().UnixNano()-s.arrivals.first).Abs() < arrivalPace {
		return
	}
	s.mu.RLock()
	value := s.latestArrival().encode()
	s.mu.RUnlock()
	g.set(appendNumbers([]byte{keyArrival}, s.arrivals.next), value)
	g.hasArrival = true
}

func (s *Store) publishArrival() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrivals = arrivals{next: s.arrivals.next + 1}
}

// Arrivals visits the Arrivals in order, until visit returns false or ctx ends. Together they cover every
// event whose story has not expired.
func (s *Store) Arrivals(ctx context.Context, visit func(Arrival) bool) error {
	s.mu.RLock()
	latest, end := s.latestArrival(), s.arrivals.next
	s.mu.RUnlock()
	more := true
	err := scan(s.db, []byte{keyArrival}, nil, func(key, value []byte) (bool, error) {
		a, err := decodeArrival(value)
		if err != nil || number(key[1:], 0) >= end {
			return false, err
		}
		more = visit(a)
		return more, ctx.Err()
	})
	if err == nil && more && len(latest.Heads) > 0 {
		visit(latest)
	}
	return err
}

// thinArrivals merges the Arrivals of expired events, and deletes those whose stories have expired too.
func (s *Store) thinArrivals(ctx context.Context) error {
	type merged struct {
		Arrival
		key   []byte
		since int64
	}
	var kept []merged
	var last []byte
	now, storyFloors, seen := s.opts.Now().UnixNano(), s.StoryFloors(), 0
	err := scan(s.db, []byte{keyArrival}, nil, func(key, value []byte) (bool, error) {
		a, err := decodeArrival(value)
		s.mu.RLock()
		expired := s.allExpired(a.Heads)
		maps.DeleteFunc(a.Heads, func(sled string, tips []crdt.Pos) bool {
			return coversAll(s.logs[sled], storyFloors[sled], tips)
		})
		s.mu.RUnlock()
		if err != nil || !expired {
			return false, err
		}
		last, seen = bytes.Clone(key), seen+1
		n := len(kept)
		switch {
		case len(a.Heads) == 0:
		case n > 0 && a.UnixNano >= kept[n-1].since && a.UnixNano-kept[n-1].since < (now-a.UnixNano)/arrivalPrecision:
			maps.Copy(kept[n-1].Heads, a.Heads)
			kept[n-1].UnixNano, kept[n-1].Events = a.UnixNano, a.Events
		default:
			kept = append(kept, merged{a, last, a.UnixNano})
		}
		return true, ctx.Err()
	})
	if err != nil || seen == len(kept) {
		return err
	}
	return s.commit(&write{essential: true, stage: func(g *group) {
		g.erase(pebble.KeyRange{Start: []byte{keyArrival}, End: append(last, 0)})
		for _, m := range kept {
			g.set(m.key, m.encode())
		}
	}})
}

func coversAll(log *crdt.Log, marks, tips []crdt.Pos) bool {
	for _, tip := range tips {
		if !log.Covers(marks, tip) {
			return false
		}
	}
	return true
}

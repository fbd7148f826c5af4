package store

import (
	"context"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// past is what the store has worked out from the list of forgotten sleds. Store.mu guards it.
type past struct {
	list *forgotten.List
	// reached is the records whose events have all expired here too, and through the last of those.
	reached map[*forgotten.Record]bool
	through []crdt.Pos
	// returned names the sleds that are in a record, and whose logs are in use all the same.
	returned []string
	// digest stands for the logs that are not in use.
	digest uint64
}

func (s *Store) loadForgotten() error {
	var records []*wire.Forgotten
	err := s.Each(context.Background(), entity.AllForgotten, func(_ entity.Key, st entity.State) bool {
		records = append(records, st.Forgotten)
		return true
	})
	s.addForgotten(records)
	return err
}

// addForgotten takes in records of forgotten sleds that are on disk.
func (s *Store) addForgotten(records []*wire.Forgotten) {
	if len(records) == 0 {
		return
	}
	s.mu.Lock()
	s.past.list = forgotten.NewList(slices.Concat(s.past.list.Stored, records))
	s.sortLogs()
	s.mu.Unlock()
	s.changed.Fire()
}

// ForgottenSleds returns the records of forgotten sleds that this replica has.
func (s *Store) ForgottenSleds() *forgotten.List {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.past.list
}

// sortLogs takes the logs of forgotten sleds out of use, so that they cost a call nothing. It is
// called with s.mu held.
func (s *Store) sortLogs() {
	p := past{list: s.past.list, reached: map[*forgotten.Record]bool{}}
	reachedAt, ends := map[crdt.Pos]bool{{}: true}, crdt.Marks{}
	for _, r := range p.list.Records {
		if !reachedAt[r.Parent] || !s.allExpired(r.Heads) {
			continue
		}
		p.reached[r], reachedAt[r.At] = true, true
		p.through = append(slices.DeleteFunc(p.through, func(at crdt.Pos) bool { return at == r.Parent }), r.At)
		for sled, tips := range r.Heads {
			ends[sled] = append(ends[sled], tips...)
		}
	}
	p.through = p.list.Reduce(p.through)
	s.inUse = make(map[string]*crdt.Log, len(s.logs)-len(ends))
	for sled, log := range s.logs {
		if ends[sled] != nil && log.After(ends[sled], 0) == nil {
			p.digest ^= xxhash.Sum64(wire.Encode(s.headsOf(sled)))
			continue
		}
		s.inUse[sled] = log
		if p.list.Ends(sled) != nil {
			p.returned = append(p.returned, sled)
		}
	}
	s.past = p
}

func (s *Store) allExpired(marks crdt.Marks) bool {
	for sled, tips := range marks {
		if slices.ContainsFunc(tips, func(tip crdt.Pos) bool { return !s.expired(sled, tip) }) {
			return false
		}
	}
	return true
}

// headsOf is called with s.mu held.
func (s *Store) headsOf(sled string) *wire.Heads {
	f := s.floors[sled]
	return &wire.Heads{
		Sled: sled, Tips: wire.ToTips(s.logs[sled].Heads()),
		Floor: wire.ToTips(f.events), StoryFloor: wire.ToTips(f.stories),
	}
}

// ViewAll is View with the logs of the forgotten sleds too.
func (s *Store) ViewAll(read func(logs map[string]*crdt.Log)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	read(s.logs)
}

// Forgotten reports whether a sled's log is out of use: View and Heads leave it out.
func (s *Store) Forgotten(sled string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.logs[sled] != nil && s.inUse[sled] == nil
}

// ForgottenDigest is equal on replicas that have the same logs out of use. It is 0 if there are none.
func (s *Store) ForgottenDigest() uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.past.digest
}

// ForgottenHeads describes the logs that are out of use, for a peer. They count as having no events.
func (s *Store) ForgottenHeads() (heads []*wire.Heads) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for sled := range s.logs {
		if s.inUse[sled] == nil {
			heads = append(heads, s.headsOf(sled))
		}
	}
	return heads
}

// Reader is where some marks stand with respect to the forgotten sleds.
type Reader struct {
	// Marks also names the sleds that were forgotten and have come back.
	Marks crdt.Marks
	// Expired counts the forgotten sleds' events that the reader has missed.
	Expired uint64
	// Through, if set, belongs under forgotten.Key once the reader has been told of that.
	Through []crdt.Pos
	// Unknown is the positions under that key whose records have not arrived.
	Unknown []crdt.Pos
}

// ViewFor is View for a reader who has come as far as marks, and wants the events of some sleds.
func (s *Store) ViewFor(marks crdt.Marks, wants func(sled string) bool, read func(map[string]*crdt.Log, Reader)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	p := &s.past
	r := Reader{Marks: marks, Unknown: p.list.Unknown(marks)}
	if len(p.returned) > 0 && len(marks[forgotten.Key]) > 0 {
		r.Marks = maps.Clone(marks)
		for _, sled := range p.returned {
			for _, key := range []string{sled, crdt.MailKey(sled)} {
				r.Marks[key] = slices.Concat(marks[key], p.list.Implied(marks, sled))
			}
		}
	}
	if p.through != nil && !slices.Equal(p.through, marks[forgotten.Key]) {
		r.Expired, r.Through = s.missed(marks, wants), p.through
	}
	read(s.inUse, r)
}

// missed counts the events of the logs that are out of use, which marks do not cover.
func (s *Store) missed(marks crdt.Marks, wants func(sled string) bool) (n uint64) {
	counted := map[string]bool{}
	for _, record := range s.past.list.Unread(marks) {
		for sled := range record.Heads {
			if !s.past.reached[record] || s.inUse[sled] != nil || counted[sled] || !wants(sled) {
				continue
			}
			counted[sled] = true
			n += Count(s.logs[sled].After(slices.Concat(marks[sled], s.past.list.Implied(marks, sled)), 0))
		}
	}
	return n
}

// Count returns how many records some spans have.
func Count(spans []crdt.Span) (n uint64) {
	for _, s := range spans {
		n += s.Last - s.First + 1
	}
	return n
}

package store

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// Append is a batch of valid events for this node's own log, and its outcome.
type Append struct {
	Events []crdt.Event
	// RequestID, if set, makes a later Append with the same id return the same Results.
	RequestID string
	// Now is the wall clock, in Unix nanoseconds. The events' Clock is no earlier.
	Now int64

	Results []Result
	Err     error

	// asGiven is Events before they were redacted, if they were.
	asGiven []crdt.Event
}

// given returns an event as its caller gave it. A retry is compared with that, since it may come after a redaction.
func (a *Append) given(i int) *crdt.Event {
	if a.asGiven != nil {
		return &a.asGiven[i]
	}
	return &a.Events[i]
}

// Result is where an event is.
type Result struct {
	Pos crdt.Pos
	// Duplicate says that the log already held the event's idempotency key.
	Duplicate bool
}

// after returns the result that lies n events after r in a stretch of like results.
func (r Result) after(n uint64) Result {
	r.Pos.Seq += n
	return r
}

// Append logs each batch, whole or not at all, and sets its Results or Err.
func (s *Store) Append(batches ...*Append) {
	defer s.Hold().Release()
	room := 0
	for _, a := range batches {
		s.redactions().batch(a)
		for i := range a.Events {
			room += recordRoom(&a.Events[i])
		}
	}
	stage := func(g *group, full error) {
		if g.appends.records == nil && full == nil {
			g.appends.records = make([]byte, 0, g.room)
			g.appends.staged = make(map[string][]byte, len(batches))
		}
		for _, a := range batches {
			a.Results, a.Err = s.stageAppend(g, a, full)
		}
	}
	w := &write{room: room, stage: func(g *group) { stage(g, nil) }}
	w.refused = func(g *group) {
		stage(g, w.err)
		w.err = nil
	}
	if err := s.commit(w); err != nil {
		for _, a := range batches {
			a.Results, a.Err = nil, err
		}
	}
}

// Wrote is closed when this node next logs an event.
func (s *Store) Wrote() <-chan struct{} { return s.wrote.Next() }

// OwnHead is the last event that this process logged; the zero Pos before its first.
func (s *Store) OwnHead() crdt.Pos {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.ownHead
}

// appendGroup is the events that a group adds to the node's own run.
type appendGroup struct {
	records []byte
	count   uint64
	hasMail bool
	// staged holds the group's idempotency keys and request ids, which Pebble cannot show yet.
	staged  map[string][]byte
	scratch []byte
}

func (s *Store) lookUp(g *group, key []byte) ([]byte, error) {
	if value, ok := g.appends.staged[string(key)]; ok {
		return value, nil
	}
	value, err := s.get(key)
	if value != nil && namesOnly(key[0], value, func(at crdt.Pos) bool { return s.Expired(s.name, at) }) {
		return nil, nil
	}
	return value, err
}

func (g *group) remember(key, value []byte) {
	g.appends.staged[string(key)] = value
	g.set(key, value)
}

// stageAppend adds a batch to the group. If full is set it adds nothing, and fails with that unless
// the events are in the log already: a refused retry would tell its caller that they are not.
func (s *Store) stageAppend(g *group, a *Append, full error) ([]Result, error) {
	var requestKey []byte
	if a.RequestID != "" {
		requestKey = textKey(keyRequest, a.RequestID)
		if earlier, err := s.earlierResults(g, a.RequestID, requestKey); err != nil {
			return nil, err
		} else if earlier != nil {
			return decodeResults(earlier, a)
		}
	}
	if s.own.Head == s.own.Parent.Seq {
		// The run opens with its first event. Following the longest branch keeps a
		// restored or wiped log a chain, if the peers' copies have come back by now.
		s.mu.RLock()
		parent := s.logs[s.name].Longest()
		s.mu.RUnlock()
		s.own = crdt.Run{ID: newRunID(), Parent: parent, Head: parent.Seq}
	}
	results, stories, err := s.place(g, a)
	if err != nil {
		return nil, err
	}
	if full != nil && slices.ContainsFunc(results, func(r Result) bool { return !r.Duplicate }) {
		return nil, full
	}

	// Nothing fails from here on.
	ag := &g.appends
	for i := range a.Events {
		e := &a.Events[i]
		if results[i].Duplicate {
			continue
		}
		if e.Mail == nil {
			stories[i].stamp(e, a.Now)
		} else {
			e.Clock, ag.hasMail = a.Now, true
		}
		ag.scratch = encodeEvent(ag.scratch[:0], e)
		ag.records = appendRecord(ag.records, ag.scratch)
		ag.count++
		s.own.Head++
		if e.Key != "" {
			g.remember(textKey(keyEvent, e.Key), keyedEvent(results[i].Pos, a.given(i)))
		}
	}
	if requestKey != nil && full == nil {
		g.remember(requestKey, encodeResults(results, a))
	}
	return results, nil
}

// place finds each event's position and story. An event whose idempotency key is already
// in the log gets the position of the earlier event. Such an event has no story, and nor has mail.
func (s *Store) place(g *group, a *Append) ([]Result, []*story, error) {
	events := a.Events
	results := make([]Result, len(events))
	stories := make([]*story, len(events))
	var inBatch map[string][]byte
	next := crdt.Pos{Run: s.own.ID, Seq: s.own.Head + 1}
	for i := range events {
		e := &events[i]
		var err error
		if e.Key != "" {
			earlier := inBatch[e.Key]
			if earlier == nil {
				earlier, err = s.lookUp(g, textKey(keyEvent, e.Key))
				if err != nil {
					return nil, nil, err
				}
			}
			if earlier != nil && number(earlier, 2) != moveHash(a.given(i)) {
				return nil, nil, fault.New(codes.AlreadyExists,
					"events[%d].idempotency_key: sled %q has logged another event under the key %q", i, s.name, e.Key)
			}
			if earlier != nil {
				results[i] = Result{Pos: crdt.Pos{Run: number(earlier, 0), Seq: number(earlier, 1)}, Duplicate: true}
				continue
			}
			if inBatch == nil {
				inBatch = map[string][]byte{}
			}
			inBatch[e.Key] = keyedEvent(next, a.given(i))
		}
		if e.Mail == nil {
			stories[i], err = s.stories.withRevision(s, e)
		}
		if err != nil {
			return nil, nil, err
		}
		results[i].Pos = next
		next.Seq++
	}
	return results, stories, nil
}

// finishAppends stages the group's events, and returns the function that publishes them.
func (s *Store) finishAppends(g *group) (publish func()) {
	ag, run := &g.appends, s.own
	if ag.count == 0 {
		return func() {}
	}
	if cap(ag.records) > 2*len(ag.records) {
		ag.records = bytes.Clone(ag.records) // the tail would keep the unused room alive
	}
	chunks := g.stageEvents(s.name, run, run.Head-ag.count+1, ag.records)
	var recipients []string
	if ag.hasMail {
		recipients = s.stageMail(g, s.name, chunks)
	}
	return func() {
		s.publishEvents(s.name, run, chunks, true)
		s.mail.announce(recipients)
		s.appended.Add(float64(ag.count))
		s.wrote.Fire()
	}
}

func keyedEvent(at crdt.Pos, e *crdt.Event) []byte {
	return appendNumbers(make([]byte, 0, 24), at.Run, at.Seq, moveHash(e))
}

// moveHash covers what a retry must not change. Its time may differ, and so may the note of a move.
func moveHash(e *crdt.Event) uint64 {
	var buf [128]byte
	b := buf[:0]
	for _, text := range [...]string{e.Project, e.Story, e.From, e.To, e.Label} {
		b = append(append(b, text...), 0xff)
	}
	if e.Mail != nil {
		b = append(b, e.Note...)
	}
	return xxhash.Sum64(b)
}

func batchHash(a *Append) (sum uint64) {
	for i := range a.Events {
		sum = 31*sum + moveHash(a.given(i))
	}
	return sum
}

// encodeResults writes the batch's hash, then each stretch of consecutive
// results: run, first seq, and twice its length, plus one for duplicates.
func encodeResults(results []Result, a *Append) []byte {
	b := appendNumbers(make([]byte, 0, 24), batchHash(a))
	for len(results) > 0 {
		first, n := results[0], uint64(1)
		for n < uint64(len(results)) && results[n] == first.after(n) {
			n++
		}
		results, n = results[n:], 2*n
		if first.Duplicate {
			n++
		}
		b = binary.AppendUvarint(binary.AppendUvarint(appendNumbers(b, first.Pos.Run), first.Pos.Seq), n)
	}
	return b
}

func decodeResults(b []byte, a *Append) ([]Result, error) {
	if number(b, 0) != batchHash(a) {
		return nil, fault.New(codes.AlreadyExists, "request_id: %q was used for other events", a.RequestID)
	}
	results := make([]Result, 0, len(a.Events))
	for b = b[8:]; len(b) > 0; {
		seq, i := binary.Uvarint(b[8:])
		n, j := binary.Uvarint(b[8+i:])
		for k := range n / 2 {
			results = append(results, Result{crdt.Pos{Run: number(b, 0), Seq: seq + k}, n%2 == 1})
		}
		b = b[8+i+j:]
	}
	return results, nil
}

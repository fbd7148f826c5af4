package store

import "github.com/sledmesh/sledmesh/crdt"

// Sieve picks events where they lie on disk, so that the others are never copied. The arguments of
// its functions are valid only during the call.
type Sieve struct {
	// MayHold gets the bytes of many records, in which each text of an event lies whole. If it
	// returns false, they are not decoded.
	MayHold func(records string) bool
	Keeps   func(*crdt.Event) bool
}

// siftBytes is about how much Sift reads between two calls of looked.
const siftBytes = 1 << 20

// Sift is Events for a reader that wants few of them. It yields those that the sieve keeps. Now and
// then, and at the end of each span, it also yields another, which shows how far it has come.
// It tells looked how many events it has passed over, and fails if that does.
func (s *Store) Sift(sled string, spans []crdt.Span, sieve Sieve, looked func(int) error) func() (*crdt.Event, error) {
	f := &sifter{sieve: sieve, span: crdt.Span{First: 1}, room: 4 << 10, event: crdt.Event{Sled: sled}}
	return func() (*crdt.Event, error) {
		if len(f.seqs) == 0 {
			for f.span.First > f.span.Last {
				if len(spans) == 0 {
					return nil, nil
				}
				f.span, spans = spans[0], spans[1:]
			}
			first := f.span.First
			if err := f.fill(s); err != nil {
				return nil, err
			}
			if err := looked(int(f.span.First-first) - len(f.seqs)); err != nil {
				return nil, err
			}
		}
		record, rest, ok := nextRecord(f.records)
		if !ok || !decodeEvent(record, &f.event) {
			return nil, readError(errDamaged)
		}
		f.event.Pos = crdt.Pos{Run: f.span.Run, Seq: f.seqs[0]}
		f.records, f.seqs = rest, f.seqs[1:]
		return &f.event, nil
	}
}

type sifter struct {
	sieve Sieve
	span  crdt.Span // what is left to read of the present span
	room  int       // for the records of one fill; it doubles, so that a short page stays cheap
	event crdt.Event
	// records and seqs are the events that wait to be yielded.
	records []byte
	seqs    []uint64
}

// fill reads on in the span, and finds at least one event to yield.
func (f *sifter) fill(s *Store) error {
	log, read := sledLog(f.event.Sled), 0
	f.records = nil // earlier events still point into it
	from := log.key(keyChunk, f.span.Run, f.span.First)
	ended, rules := false, s.unerased()
	err := scan(s.db, log.key(keyChunk, f.span.Run), from, func(key, value []byte) (bool, error) {
		c, err := parseChunk(key, value)
		if err != nil || c.First > f.span.First {
			return false, errDamaged
		}
		c = rules.events(f.event.Sled, c)
		if c.First < f.span.First || c.Last > f.span.Last {
			c.records, _ = c.cut(f.span.First, f.span.Last, len(c.records))
			c.First, c.Last = f.span.First, min(c.Last, f.span.Last)
		}
		if f.sieve.MayHold(textIn(c.records)) && !f.pick(c) {
			return false, errDamaged
		}
		read += len(value)
		f.span.First = c.Last + 1
		ended = f.span.First > f.span.Last || read >= siftBytes || len(f.records) >= f.room
		if ended && (len(f.seqs) == 0 || f.seqs[len(f.seqs)-1] != c.Last) {
			record, _ := c.cut(c.Last, c.Last, 1)
			f.records, f.seqs = append(f.records, record...), append(f.seqs, c.Last)
		}
		return !ended, nil
	})
	if err == nil && !ended {
		return readError(errDamaged)
	}
	f.room = min(2*f.room, 128<<10)
	return err
}

// pick copies the records of c that the sieve keeps. It returns false if one is damaged.
func (f *sifter) pick(c chunk) bool {
	for seq := c.First; seq <= c.Last; seq++ {
		record, rest, ok := nextRecord(c.records)
		if !ok || !decodeEvent(record, &f.event) {
			return false
		}
		if f.sieve.Keeps(&f.event) {
			f.records, f.seqs = appendRecord(f.records, record), append(f.seqs, seq)
		}
		c.records = rest
	}
	return true
}

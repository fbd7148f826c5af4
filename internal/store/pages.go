package store

import (
	"sync/atomic"

	"github.com/sledmesh/sledmesh/crdt"
)

// pages caches older events for sessions that work through a backlog, a few events at each call.
// Whatever changes or deletes records empties the pages. A new page replaces the one in its slot.
type pages [256]atomic.Pointer[page]

// page is records that lie between two multiples of pageEvents.
type page struct {
	sled string
	chunk
}

const (
	pageEvents = 64
	pageBytes  = 16 << 10
)

// readPaged is readRecords through the pages.
func (s *Store) readPaged(sled string, span crdt.Span, size int) ([]byte, uint64, error) {
	defer s.Hold().Release()
	slot := &s.pages[(span.Run+span.First/pageEvents)%uint64(len(s.pages))]
	p := slot.Load()
	if p == nil || p.Run != span.Run || p.sled != sled || span.First < p.First || span.First > p.Last {
		toPageEnd := crdt.Span{Run: span.Run, First: span.First, Last: min(span.Last, span.First|(pageEvents-1))}
		records, n, err := s.readRecords(sledLog(sled), toPageEnd, pageBytes)
		if err != nil {
			return nil, 0, err
		}
		p = &page{sled, chunk{crdt.Span{Run: span.Run, First: span.First, Last: span.First + n - 1}, records}}
		slot.Store(p)
	}
	records, n := p.cut(span.First, span.Last, size)
	return records, n, nil
}

package store

import (
	"bytes"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
)

// sweepBatch is how many keys one write of a sweep looks at. Appends wait for that long.
const sweepBatch = 1024

// sweepEvents deletes the events below the floors, and what goes with them.
func (s *Store) sweepEvents(ctx context.Context) error {
	s.mu.RLock()
	all := maps.Clone(s.floors)
	gone := map[string][]crdt.Span{}
	for sled, f := range all {
		_, gone[sled] = s.logs[sled].SplitExpired(s.logs[sled].After(f.swept, 0))
	}
	s.mu.RUnlock()
	if len(all) == 0 {
		return nil
	}
	if err := s.grace.wait(ctx); err != nil {
		return err
	}
	waiting, err := s.sweepMail(ctx, all)
	if err != nil {
		return err
	}
	for sled, spans := range gone {
		if err := s.deleteEvents(sled, spans, waiting[sled]); err != nil {
			return err
		}
	}
	s.emptyCaches()
	if err := s.changeFloors(func(sled string, _ *crdt.Log, f *floors) { f.swept = all[sled].events }); err != nil {
		return err
	}
	if err := s.sweepRequests(ctx); err != nil {
		return err
	}
	return s.thinArrivals(ctx)
}

// deleteEvents deletes spans of a sled's log. Each message that waits in them becomes a chunk of its own.
func (s *Store) deleteEvents(sled string, spans []crdt.Span, waiting []chunk) error {
	log := sledLog(sled)
	for _, span := range spans {
		// The chunk that ends the span may go on past it.
		err := scan(s.db, log.key(keyChunk, span.Run), log.key(keyChunk, span.Run, span.Last+1),
			func(key, value []byte) (bool, error) {
				c, err := parseChunk(key, value)
				if err == nil && c.First <= span.Last {
					rest, _ := c.cut(span.Last+1, c.Last, math.MaxInt)
					c.First, c.records = span.Last+1, bytes.Clone(rest)
					waiting = append(waiting, c)
				}
				return false, err
			})
		if err != nil {
			return err
		}
	}
	return s.commit(&write{essential: true, stage: func(g *group) {
		for _, span := range spans {
			g.erase(chunkRange(log, span))
		}
		for _, c := range waiting {
			g.stageChunk(log, c)
			g.eraseOld(chunkRange(log, c.Span))
		}
	}})
}

// chunkRange is the keys of the chunks that end within a span.
func chunkRange(log logKey, span crdt.Span) pebble.KeyRange {
	return pebble.KeyRange{
		Start: log.key(keyChunk, span.Run, span.First), End: log.key(keyChunk, span.Run, span.Last+1),
	}
}

// sweepMail drops the expired mail that no longer waits. It returns, by sled, the mail that does
// and lies among the events that are to be deleted now.
func (s *Store) sweepMail(ctx context.Context, all map[string]floors) (waiting map[string][]chunk, err error) {
	waiting = map[string][]chunk{}
	var dropped []*crdt.Event
	var mailSeen time.Time
	drop := func() error {
		return s.commit(&write{essential: true, stage: func(g *group) {
			for _, e := range dropped {
				g.check(g.batch.Delete(mailToKey(e), nil))
				g.check(g.batch.Delete(mailTimeKey(e), nil))
				if s.covers(e.Sled, all[e.Sled].swept, e.Pos) {
					g.erase(chunkRange(sledLog(e.Sled), loneChunk(e).Span))
				}
			}
			dropped = nil
		}})
	}
	err = s.eachExpiredMail(nil, func(_ []byte, e *crdt.Event) (bool, error) {
		f := all[e.Sled]
		waits, err := s.waits(e)
		switch {
		case err != nil || !s.covers(e.Sled, f.events, e.Pos): // the floor has risen again
		case !waits:
			dropped = append(dropped, e)
		case !s.covers(e.Sled, f.swept, e.Pos):
			waiting[e.Sled] = append(waiting[e.Sled], loneChunk(e))
			fallthrough
		default:
			mailSeen = time.Now()
		}
		if err == nil && len(dropped) == sweepBatch {
			err = drop()
		}
		return err == nil && ctx.Err() == nil, err
	})
	if err == nil {
		err = drop()
	}
	if err != nil {
		return nil, err
	}
	s.tidying.mailSeen = mailSeen
	return waiting, ctx.Err()
}

// DropMail deletes the expired mail that isOver picks, beside that which this replica can see to be told.
func (s *Store) DropMail(ctx context.Context, isOver func(*crdt.Event) bool) error {
	s.tidying.isOver.Store(&isOver)
	defer s.tidying.isOver.Store(nil)
	return s.Tidy(ctx)
}

// waits reports whether a message may yet be told: it has not been, and its session was not deleted since.
func (s *Store) waits(e *crdt.Event) (bool, error) {
	if isOver := s.tidying.isOver.Load(); isOver != nil && (*isOver)(e) {
		return false, nil
	}
	st, err := s.Peek(entity.SessionKey(e.Mail.To))
	s.mu.RLock()
	defer s.mu.RUnlock()
	told := slices.Concat(st.Marks[crdt.MailKey(e.Sled)], s.past.list.Ends(e.Sled))
	return st.Generation <= e.Mail.ToGeneration && !s.logs[e.Sled].Covers(told, e.Pos), err
}

func (s *Store) covers(sled string, tips []crdt.Pos, at crdt.Pos) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.logs[sled].Covers(tips, at)
}

// SledsWithExpiredMail names the sleds of whose logs some expired message still waits.
func (s *Store) SledsWithExpiredMail() (map[string]bool, error) {
	sleds := map[string]bool{}
	return sleds, s.eachExpiredMail(nil, func(_ []byte, e *crdt.Event) (bool, error) {
		sleds[e.Sled] = true
		return true, nil
	})
}

package feed

import (
	"context"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
)

// ScanSlice is how many events or stories a scan reads in one turn. A scan that reads fewer never waits.
const ScanSlice = 4096

// sourceCost is the largest buffer through which the store reads a sled's events.
const sourceCost = 256 << 10

// scan is one caller's pass over events or stories. After its first slice it takes turns with the
// other long scans, on at most half of the processors. So no number of them can keep the node from
// answering other calls. It stops within a slice once its caller has gone.
type scan struct {
	ctx     context.Context
	turns   chan struct{} // has an item for each scan that is running
	steps   int
	hasTurn bool
	// sources is how many read buffers the scan holds. account pays for them once it must wait for turns.
	sources int
	account *budget.Account
}

// newScan starts a scan, which must be ended.
func (f *Feed) newScan(ctx context.Context) *scan { return &scan{ctx: ctx, turns: f.scanTurns} }

// step counts one event or story.
func (s *scan) step() error { return s.count(1) }

// count counts n of them.
func (s *scan) count(n int) error {
	slice := s.steps / ScanSlice
	s.steps += n
	if s.steps/ScanSlice == slice {
		return nil
	}
	s.yield()
	if slice == 0 {
		s.account = budget.From(s.ctx).Sibling()
		if err := s.account.Take(s.ctx, max(s.sources, 1)*sourceCost); err != nil {
			return err
		}
	}
	select {
	case s.turns <- struct{}{}:
		s.hasTurn = true
	case <-s.ctx.Done():
	}
	return s.ctx.Err()
}

// end gives up the scan's turn and its memory. A nil scan has neither.
func (s *scan) end() {
	if s != nil {
		s.yield()
		s.account.Close()
	}
}

func (s *scan) yield() {
	if s.hasTurn {
		s.hasTurn = false
		<-s.turns
	}
}

// paced returns source, with a step before each event.
func (s *scan) paced(source assemble.Source) assemble.Source {
	s.sources++
	return func() (*crdt.Event, error) {
		if err := s.step(); err != nil {
			return nil, err
		}
		return source()
	}
}

package feed

import (
	"cmp"
	"context"
	"slices"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/store"
)

// firstWindow is how many events of a run are read at first. Each further window is twice as long, up to a slice.
const firstWindow = 64

// rewinder goes backwards through the events that a query keeps: each sled's against the order of its
// log, and among the sleds the latest first.
type rewinder struct {
	logs  Logs
	query *query
	sieve *store.Sieve
	scan  *scan
	// open is the runs that are not used up, and whose followers all are.
	open []*rewoundRun
	// expired counts the events that lie before the first that it can read.
	expired uint64
}

// rewoundRun is one run, as far as a rewinder has gone back through it.
type rewoundRun struct {
	sled      string
	parent    *rewoundRun
	followers int       // the runs that follow it and are not used up
	unread    crdt.Span // its start
	window    uint64
	matches   []match     // those that were read and not taken, oldest first
	taken     []crdt.Span // the latest first
	source    assemble.Source
}

type match struct {
	seq      uint64
	unixNano int64
}

func (r *rewoundRun) last() match { return r.matches[len(r.matches)-1] }

// readTail fills p from the last n events that q keeps, and returns the marks at the end of p.
func (f *Feed) readTail(ctx context.Context, q *query, n int, p *page) (crdt.Marks, error) {
	w := &rewinder{logs: f.logs, query: q, sieve: q.sieve(), scan: f.newScan(ctx)}
	defer w.scan.end()
	defer f.logs.Hold().Release()
	heads := w.start()
	var order []*rewoundRun // the run of each event that is taken
	for len(order) < n {
		if err := w.refill(); err != nil {
			return nil, err
		}
		if len(w.open) == 0 {
			p.expired = w.expired // the tail would have reached into them
			break
		}
		order = append(order, w.take())
	}
	read := w.position()
	for _, run := range slices.Backward(order) {
		if run.source == nil {
			slices.Reverse(run.taken)
			run.source = f.logs.Events(run.sled, run.taken)
		}
		e, err := run.source()
		if err != nil {
			return nil, err
		}
		if !p.accept(e) {
			return f.logs.MergeMarks(nil, read), nil
		}
		if tips := read[e.Sled]; len(tips) > 0 && tips[len(tips)-1].Run == e.Pos.Run {
			tips[len(tips)-1] = e.Pos
		} else {
			read[e.Sled] = append(tips, e.Pos)
		}
	}
	return heads, nil
}

// start opens the last run of each branch of the scope's logs, and returns the marks at their ends.
func (w *rewinder) start() crdt.Marks {
	heads := crdt.Marks{}
	w.logs.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			if !w.query.scope.HasSled(sled) || log.Len() == 0 {
				continue
			}
			heads[sled] = log.Heads()
			_, expired := log.SplitExpired(log.After(nil, 0))
			w.expired += store.Count(expired)
			runs := map[uint64]*rewoundRun{}
			for _, span := range log.After(log.Floor(), 0) {
				run, _ := log.Run(span.Run)
				parent := runs[run.Parent.Run]
				if parent != nil {
					parent.followers++
				}
				runs[run.ID] = &rewoundRun{sled: sled, parent: parent, unread: span, window: firstWindow}
			}
			for _, run := range runs {
				if run.followers == 0 {
					w.open = append(w.open, run)
				}
			}
		}
	})
	return heads
}

// refill reads until each open run has a match. A run that is used up makes way for its parent.
func (w *rewinder) refill() error {
	for i := 0; i < len(w.open); {
		switch run := w.open[i]; {
		case len(run.matches) > 0:
			i++
		case run.unread.First <= run.unread.Last:
			if err := w.readWindow(run); err != nil {
				return err
			}
		case run.parent != nil && run.parent.followers == 1:
			w.open[i] = run.parent
		default:
			if run.parent != nil {
				run.parent.followers--
			}
			w.open = slices.Delete(w.open, i, i+1)
		}
	}
	return nil
}

// readWindow finds the matches at the end of what is unread of a run.
func (w *rewinder) readWindow(run *rewoundRun) error {
	window := run.unread
	window.First = max(window.First, window.Last-min(window.Last, run.window-1))
	run.unread.Last, run.window = window.First-1, min(2*run.window, ScanSlice)
	next := w.logs.Events(run.sled, []crdt.Span{window})
	if w.sieve != nil {
		next = w.logs.Sift(run.sled, []crdt.Span{window}, *w.sieve, w.scan.count)
	}
	for {
		e, err := next()
		if e == nil {
			return err
		}
		if w.query.keeps(e) {
			run.matches = append(run.matches, match{e.Pos.Seq, e.UnixNano})
		}
		if err := w.scan.step(); err != nil {
			return err
		}
	}
}

// take takes the latest match of the open runs, and returns its run.
func (w *rewinder) take() *rewoundRun {
	run := slices.MaxFunc(w.open, func(a, b *rewoundRun) int {
		return cmp.Or(cmp.Compare(a.last().unixNano, b.last().unixNano), cmp.Compare(a.sled, b.sled),
			cmp.Compare(a.unread.Run, b.unread.Run))
	})
	seq := run.last().seq
	run.matches = run.matches[:len(run.matches)-1]
	if n := len(run.taken); n > 0 && run.taken[n-1].First == seq+1 {
		run.taken[n-1].First = seq
	} else {
		run.taken = append(run.taken, crdt.Span{Run: run.unread.Run, First: seq, Last: seq})
	}
	return run
}

// position returns marks that cover every match that was not taken, and none that was.
func (w *rewinder) position() crdt.Marks {
	marks := crdt.Marks{}
	for _, open := range w.open {
		var covered uint64 // a run needs a tip of its own only if it goes on past the start of its follower
		for run := open; run != nil; run = run.parent {
			seq := run.unread.Last
			if len(run.matches) > 0 {
				seq = run.last().seq
			}
			if seq >= run.unread.First && seq != covered {
				marks[run.sled] = append(marks[run.sled], crdt.Pos{Run: run.unread.Run, Seq: seq})
			}
			covered = 0
			if seq >= run.unread.First {
				covered = run.unread.First - 1
			}
		}
	}
	return marks
}

package feed

import (
	"context"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/scope"
)

// searchWait is how long a call waits for the members to say whether they have a run.
const searchWait = 40 * time.Millisecond

// Backlog is the events of a scope's sleds that a reader has not read.
type Backlog struct {
	// Sources yield the events that can be delivered now, one source for each sled, unfiltered.
	Sources []assemble.Source
	// Mail yields the reader's mail, once AddMail has been called.
	Mail []assemble.Source
	// Count also includes the events that are held back.
	Count uint64
	// Expired counts the unread events that are gone. Passed covers them, and belongs in the
	// reader's marks once it has been told that count.
	Expired uint64
	Passed  crdt.Marks

	// hold keeps the sources' events from being deleted.
	hold *store.Hold
	// heldBack names the sleds that have events held back.
	heldBack []string
	// mayRepeatThroughSeq is, for each key of the marks, the last seq that the reader may have read in a lost run.
	mayRepeatThroughSeq map[string]uint64
	// scan paces the sources. It is nil for a short backlog.
	scan *scan
}

// Close must be called as soon as the sources have been read. The rest of the Backlog stays usable.
func (b *Backlog) Close() {
	b.scan.end()
	b.hold.Release()
	b.hold = nil
	b.Sources, b.Mail = nil, nil // they hold buffers, and a waiter keeps its last Backlog
}

// MayRepeat reports whether the reader may have been given one of events before.
func (b *Backlog) MayRepeat(events []crdt.Event) bool {
	if b.mayRepeatThroughSeq == nil {
		return false
	}
	return slices.ContainsFunc(events, func(e crdt.Event) bool {
		if e.Mail != nil {
			return e.Pos.Seq <= b.mayRepeatThroughSeq[crdt.MailKey(e.Sled)]
		}
		return e.Pos.Seq <= b.mayRepeatThroughSeq[e.Sled]
	})
}

// Backlog finds the events that marks do not cover. The caller must close the result.
//
// A mark may be in a run that this replica lacks, and then there is no telling which events it
// covers. Those events are held back until the run arrives. If every member says that it lacks
// the run too, the run is lost, and they are delivered as possible repeats.
func (f *Feed) Backlog(ctx context.Context, sc scope.Scope, marks crdt.Marks) *Backlog {
	return f.backlog(ctx, sc, marks, nil)
}

// backlog is Backlog, whose long sources may pass over the events that a query does not keep. q may be nil.
func (f *Feed) backlog(ctx context.Context, sc scope.Scope, marks crdt.Marks, q *query) *Backlog {
	b := &Backlog{hold: f.logs.Hold()}
	var unknownRuns crdt.Marks
	f.viewFor(ctx, b, sc.HasSled, marks, func(logs map[string]*crdt.Log, reader store.Reader) {
		marks = reader.Marks
		b.pass(forgotten.Key, reader.Through, reader.Expired)
		for sled, log := range logs {
			if !sc.HasSled(sled) {
				continue
			}
			unread := log.After(marks[sled], 0)
			if len(unread) == 0 {
				continue
			}
			live, _ := log.SplitExpired(unread)
			b.Count += store.Count(live)
			if tips := tipsInUnknownRuns(log, marks[sled], unread); tips != nil {
				if unknownRuns == nil {
					unknownRuns = crdt.Marks{}
				}
				unknownRuns[sled] = tips
			} else {
				f.addSource(b, sled, log, unread, q)
			}
		}
	})
	if unknownRuns != nil {
		searchCtx, cancel := context.WithTimeout(ctx, searchWait)
		defer cancel()
		for sled, tips := range unknownRuns {
			lost := f.lostRuns(searchCtx, sled, tips)
			f.logs.View(func(logs map[string]*crdt.Log) {
				f.addSource(b, sled, logs[sled], b.readyAfterSearch(logs[sled], sled, marks[sled], lost), q)
			})
		}
	}
	if b.Count >= ScanSlice || unknownRuns != nil {
		b.scan = f.newScan(ctx)
		for i, source := range b.Sources {
			b.Sources[i] = b.scan.paced(source)
		}
	}
	return b
}

// addSource adds unread spans of a sled's log to b: as a source, or to the count of those that have expired.
func (f *Feed) addSource(b *Backlog, sled string, log *crdt.Log, unread []crdt.Span, q *query) {
	live, expired := log.SplitExpired(unread)
	if expired != nil {
		b.pass(sled, store.Ends(log, expired), store.Count(expired))
	}
	if len(live) > 0 {
		b.Sources = append(b.Sources, f.source(b, sled, live, q))
	}
}

func (f *Feed) source(b *Backlog, sled string, spans []crdt.Span, q *query) assemble.Source {
	if q != nil && store.Count(spans) >= ScanSlice {
		if sieve := q.sieve(); sieve != nil {
			return f.logs.Sift(sled, spans, *sieve, func(n int) error { return b.scan.count(n) })
		}
	}
	return f.logs.Events(sled, spans)
}

// tipsInUnknownRuns returns the tips that are in runs which log lacks, and may cover part of unread.
func tipsInUnknownRuns(log *crdt.Log, tips []crdt.Pos, unread []crdt.Span) (unknown []crdt.Pos) {
	for _, tip := range tips {
		_, known := log.Run(tip.Run)
		if !known && slices.ContainsFunc(unread, func(s crdt.Span) bool { return s.First <= tip.Seq }) {
			unknown = append(unknown, tip)
		}
	}
	return unknown
}

// lostRuns asks the members about the runs of some tips, and returns those that nobody holds.
func (f *Feed) lostRuns(ctx context.Context, sled string, tips []crdt.Pos) map[uint64]bool {
	lost := map[uint64]bool{}
	for _, tip := range tips {
		lost[tip.Run] = f.peers.RunLost(ctx, sled, tip.Run)
	}
	return lost
}

// readyAfterSearch returns what can be delivered after tips, of which one is in an unknown run. That
// run may have arrived during the search. key is the tips' key in the reader's marks.
func (b *Backlog) readyAfterSearch(log *crdt.Log, key string, tips []crdt.Pos, lost map[uint64]bool) []crdt.Span {
	var holdThroughSeq uint64
	for _, tip := range tips {
		if _, known := log.Run(tip.Run); known {
			continue
		}
		if lost[tip.Run] {
			b.mayRepeatThrough(key, tip.Seq)
		} else {
			holdThroughSeq = max(holdThroughSeq, tip.Seq)
		}
	}
	ready := log.After(tips, holdThroughSeq)
	if store.Count(ready) < store.Count(log.After(tips, 0)) {
		b.heldBack = append(b.heldBack, crdt.SledOf(key))
	}
	return ready
}

func (b *Backlog) mayRepeatThrough(key string, seq uint64) {
	if b.mayRepeatThroughSeq == nil {
		b.mayRepeatThroughSeq = map[string]uint64{}
	}
	b.mayRepeatThroughSeq[key] = max(b.mayRepeatThroughSeq[key], seq)
}

// KnowsRuns reports whether this replica has every run that marks name. If so, Backlog asks no member.
func (f *Feed) KnowsRuns(marks crdt.Marks) (all bool) {
	f.logs.ViewFor(marks, noSled, func(logs map[string]*crdt.Log, reader store.Reader) {
		all = reader.Unknown == nil
		for key, tips := range marks {
			for _, tip := range tips {
				_, known := logs[crdt.SledOf(key)].Run(tip.Run)
				all = all && (known || key == forgotten.Key)
			}
		}
	})
	return all
}

// Unread counts the events of a scope's sleds that marks do not cover and that have not expired, before any filter.
func (f *Feed) Unread(sc scope.Scope, marks crdt.Marks) (n uint64) {
	f.logs.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			if sc.HasSled(sled) {
				live, _ := log.SplitExpired(log.After(marks[sled], 0))
				n += store.Count(live)
			}
		}
	})
	return n
}

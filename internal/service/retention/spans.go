package retention

import (
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/store"
)

// events is some of the events of each sled. Each span comes after those that it follows in its log.
type events map[string][]crdt.Span

func (es events) count() (n uint64) {
	for _, spans := range es {
		n += store.Count(spans)
	}
	return n
}

func (es events) add(more events) {
	for sled, spans := range more {
		for _, span := range spans {
			if n := len(es[sled]); n > 0 && es[sled][n-1].Run == span.Run && es[sled][n-1].Last+1 == span.First {
				es[sled][n-1].Last = span.Last
			} else {
				es[sled] = append(es[sled], span)
			}
		}
	}
}

// part returns the i-th of n equal parts of each sled's events.
func (es events) part(i, n uint64) events {
	out := events{}
	for sled, spans := range es {
		total := store.Count(spans)
		skip, want := total*i/n, total*(i+1)/n-total*i/n
		for _, span := range spans {
			size := span.Last - span.First + 1
			if skip >= size {
				skip -= size
				continue
			}
			if take := min(want, size-skip); take > 0 {
				first := span.First + skip
				out[sled] = append(out[sled], crdt.Span{Run: span.Run, First: first, Last: first + take - 1})
				want -= take
			}
			skip = 0
		}
	}
	return out
}

// logs answers questions about the shapes of a replica's logs.
type logs struct {
	view func(func(map[string]*crdt.Log))
}

// live returns the events that have not expired, and that marks do not cover.
func (l logs) live(marks crdt.Marks) events {
	out := events{}
	l.view(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			if live, _ := log.SplitExpired(log.After(marks[sled], 0)); len(live) > 0 {
				out[sled] = live
			}
		}
	})
	return out
}

// expired returns the events after marks that have expired, or that more covers.
func (l logs) expired(marks, more crdt.Marks) events {
	after, floors := events{}, crdt.Marks{}
	l.view(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			after[sled], floors[sled] = log.After(marks[sled], 0), slices.Concat(log.Floor(), more[sled])
		}
	})
	return l.within(after, floors)
}

// within returns those of es that marks cover.
func (l logs) within(es events, marks crdt.Marks) events {
	out := events{}
	l.view(func(logs map[string]*crdt.Log) {
		for sled, spans := range es {
			firstUncovered := map[uint64]uint64{}
			for _, span := range logs[sled].After(marks[sled], 0) {
				firstUncovered[span.Run] = span.First
			}
			for _, span := range spans {
				if first, partly := firstUncovered[span.Run]; partly {
					span.Last = min(span.Last, first-1)
				}
				if span.First <= span.Last {
					out[sled] = append(out[sled], span)
				}
			}
		}
	})
	return out
}

// ends returns the marks that cover es, and all that comes before.
func (l logs) ends(es events) crdt.Marks {
	marks := crdt.Marks{}
	l.view(func(logs map[string]*crdt.Log) {
		for sled, spans := range es {
			marks[sled] = store.Ends(logs[sled], spans)
		}
	})
	return marks
}

// takesOneBranch reports whether a sled's log forks, and tips cover events of one branch and none of another.
func (l logs) takesOneBranch(sled string, tips []crdt.Pos) (found bool) {
	l.view(func(logs map[string]*crdt.Log) {
		log := logs[sled]
		tips = log.Reduce(tips)
		found = len(tips) > 0 && slices.ContainsFunc(log.After(tips, 0), func(span crdt.Span) bool {
			before := crdt.Pos{Run: span.Run, Seq: span.First - 1}
			if run, _ := log.Run(span.Run); before.Seq == run.Parent.Seq {
				before = run.Parent
			}
			return !slices.Contains(tips, before) && (before.Run == 0 || log.Covers(tips, before))
		})
	})
	return found
}

// Package crdt holds the values that sledmesh replicates, and their merges: a
// grow-only Log, the Marks that say how far a reader has come, and the Doc that
// several nodes edit. Every merge is commutative, associative and idempotent,
// and none reads a clock.
package crdt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Pos is the position of a record: the run that wrote it, and its distance from
// the start of the log. The zero Pos is the start itself.
type Pos struct {
	Run uint64
	Seq uint64
}

// Compare orders positions by seq, then run.
func (p Pos) Compare(q Pos) int {
	return cmp.Or(cmp.Compare(p.Seq, q.Seq), cmp.Compare(p.Run, q.Run))
}

// Run is what one process wrote to a log between its start and its end: the
// records from Parent.Seq+1 to Head. ID is random and not zero.
type Run struct {
	ID     uint64
	Parent Pos
	Head   uint64
}

// Span is the records First to Last of one run.
type Span struct {
	Run         uint64
	First, Last uint64
}

// Log describes one writer's history: which records a replica holds, and what
// comes before each. It does not hold the records themselves. Usually it is a chain
// of runs. Restoring or copying the writer's disk makes a branch, and wiping it makes
// a second root. If a Log has a record, it has all the records before that one.
//
// The zero Log is empty, and a nil one can be read. It is not safe for concurrent use.
type Log struct {
	runs map[uint64]*run
	ends []*run // the runs whose last record nothing follows, by ID
	size uint64
	// floor is never changed in place.
	floor []Pos
}

type run struct {
	Run
	parent *run
	depth  int
	floor  uint64 // the last seq that has expired, or 0
}

// ErrNoParent says that a run cannot be added before the record that it follows.
var ErrNoParent = errors.New("the record that the run follows is missing")

// Check returns the error that Add would.
func (l *Log) Check(r Run) error {
	if r.ID == 0 || r.Head <= r.Parent.Seq || (r.Parent.Run == 0) != (r.Parent.Seq == 0) || r.ID == r.Parent.Run {
		return fmt.Errorf("run %016x is malformed", r.ID)
	}
	if have := l.find(r.ID); have != nil {
		if have.Parent != r.Parent {
			return fmt.Errorf("run %016x has another parent here", r.ID)
		}
		return nil
	}
	if p := l.find(r.Parent.Run); p != nil && r.Parent.Seq <= p.Parent.Seq {
		return fmt.Errorf("run %016x follows a record that cannot exist", r.ID)
	}
	if !l.Holds(r.Parent) {
		return ErrNoParent
	}
	return nil
}

// Add merges a run into the log. After an error the log is unchanged.
func (l *Log) Add(r Run) error {
	if err := l.Check(r); err != nil {
		return err
	}
	n := l.runs[r.ID]
	if n == nil {
		n = &run{Run: Run{ID: r.ID, Parent: r.Parent, Head: r.Parent.Seq}, parent: l.runs[r.Parent.Run]}
		if n.parent != nil {
			n.depth = n.parent.depth + 1
			if n.parent.Head == r.Parent.Seq {
				l.ends = slices.DeleteFunc(l.ends, func(e *run) bool { return e == n.parent })
			}
		}
		if l.runs == nil {
			l.runs = map[uint64]*run{}
		}
		l.runs[r.ID] = n
	}
	if r.Head > n.Head {
		l.size += r.Head - n.Head
		n.Head = r.Head
		i, found := slices.BinarySearchFunc(l.ends, n.ID, func(e *run, id uint64) int { return cmp.Compare(e.ID, id) })
		if !found {
			l.ends = slices.Insert(l.ends, i, n)
		}
	}
	return nil
}

func (l *Log) find(id uint64) *run {
	if l == nil {
		return nil
	}
	return l.runs[id]
}

// Run returns the run with an id, as far as the log holds it.
func (l *Log) Run(id uint64) (Run, bool) {
	if n := l.find(id); n != nil {
		return n.Run, true
	}
	return Run{}, false
}

// Holds reports whether the log has the record at p.
func (l *Log) Holds(p Pos) bool {
	n := l.find(p.Run)
	return p == Pos{} || n != nil && p.Seq > n.Parent.Seq && p.Seq <= n.Head
}

// Len is the number of records, on all branches.
func (l *Log) Len() uint64 {
	if l == nil {
		return 0
	}
	return l.size
}

// Heads returns the last record of each branch, sorted by run. Two logs of one writer
// are equal if their heads are.
func (l *Log) Heads() []Pos {
	if l == nil {
		return nil
	}
	heads := make([]Pos, len(l.ends))
	for i, n := range l.ends {
		heads[i] = Pos{n.ID, n.Head}
	}
	return heads
}

// Longest returns the head of the longest branch. The higher run id breaks a tie.
func (l *Log) Longest() Pos {
	return slices.MaxFunc(append(l.Heads(), Pos{}), Pos.Compare)
}

// Path returns the records that lead up to tip and have a seq above after, oldest first.
func (l *Log) Path(tip Pos, after uint64) []Span {
	var spans []Span
	for n, last := l.find(tip.Run), tip.Seq; n != nil && last > after; n, last = n.parent, n.Parent.Seq {
		spans = append(spans, Span{n.ID, max(n.Parent.Seq, after) + 1, min(last, n.Head)})
	}
	slices.Reverse(spans)
	return spans
}

// coveredThrough returns the highest seq in run n that is one of tips or an ancestor of one, or 0.
func (l *Log) coveredThrough(tips []Pos, n *run) (seq uint64) {
	for _, tip := range tips {
		at, last := l.find(tip.Run), tip.Seq
		for at != nil && at.depth > n.depth {
			at, last = at.parent, at.Parent.Seq
		}
		if at == n {
			seq = max(seq, last)
		}
	}
	return seq
}

// Covers reports whether p is one of tips, or known to be an ancestor of one.
func (l *Log) Covers(tips []Pos, p Pos) bool {
	if n := l.find(p.Run); n != nil {
		return l.coveredThrough(tips, n) >= p.Seq
	}
	return slices.ContainsFunc(tips, func(t Pos) bool { return t.Run == p.Run && t.Seq >= p.Seq })
}

// Reduce returns tips, sorted by run, without those that another covers. Tips in runs
// that the log lacks are kept.
func (l *Log) Reduce(tips []Pos) []Pos {
	tips = slices.Clone(tips)
	slices.SortFunc(tips, func(a, b Pos) int { return cmp.Or(cmp.Compare(a.Run, b.Run), cmp.Compare(b.Seq, a.Seq)) })
	tips = slices.CompactFunc(tips, func(a, b Pos) bool { return a.Run == b.Run })
	if len(tips) < 2 {
		return tips
	}
	kept := make([]Pos, 0, len(tips))
	for i, tip := range tips {
		if !l.Covers(tips[:i], tip) && !l.Covers(tips[i+1:], tip) {
			kept = append(kept, tip)
		}
	}
	return kept
}

// After returns the records that tips do not cover, each after its ancestors.
//
// If a tip is in a run that the log lacks, it may cover any record up to its seq.
// To avoid repeating those, pass the highest seq of such tips as holdThroughSeq.
// After then leaves out the records up to that seq, and their descendants. Pass 0
// to leave out nothing.
func (l *Log) After(tips []Pos, holdThroughSeq uint64) []Span {
	if l == nil || len(l.ends) == 1 && len(tips) == 1 && tips[0] == (Pos{l.ends[0].ID, l.ends[0].Head}) {
		return nil
	}
	var spans []Span
	var seen map[*run]bool // whether the run's uncovered records are held back
	if len(l.ends) > 1 {
		seen = map[*run]bool{}
	}
	type step struct {
		*run
		first uint64
	}
	for _, end := range l.ends {
		// Walk back from the branch's end to a run that is covered, or that another branch shares.
		var path []step
		held := false
		for n := end; n != nil; n = n.parent {
			if h, ok := seen[n]; ok {
				held = h && len(path) > 0 && l.coveredThrough(tips, n) < path[len(path)-1].Parent.Seq
				break
			}
			covered := l.coveredThrough(tips, n)
			if len(path) > 0 && covered >= path[len(path)-1].Parent.Seq {
				break
			}
			path = append(path, step{n, max(covered, n.Parent.Seq) + 1})
			if covered > 0 {
				break
			}
		}
		for _, s := range slices.Backward(path) {
			held = held || s.first <= holdThroughSeq
			if seen != nil {
				seen[s.run] = held
			}
			if !held && s.first <= s.Head {
				spans = append(spans, Span{s.ID, s.first, s.Head})
			}
		}
	}
	return spans
}

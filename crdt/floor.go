package crdt

import "slices"

// Expire raises the log's floor: the records at tips, and all before them, have expired. The log
// still counts as holding them, so marks that name them stay valid. It ignores a tip that it lacks.
func (l *Log) Expire(tips []Pos) {
	tips = slices.DeleteFunc(slices.Clone(tips), func(tip Pos) bool { return tip == Pos{} || !l.Holds(tip) })
	for _, tip := range tips {
		for n, seq := l.runs[tip.Run], tip.Seq; n != nil && n.floor < seq; n, seq = n.parent, n.Parent.Seq {
			n.floor = seq
		}
	}
	l.floor = l.Reduce(append(tips, l.floor...))
}

// Floor returns the last expired record of each branch, sorted by run. The result must not be changed.
func (l *Log) Floor() []Pos {
	if l == nil {
		return nil
	}
	return l.floor
}

// SplitExpired divides spans of the log into the records that are still there, and those that have expired.
func (l *Log) SplitExpired(spans []Span) (live, expired []Span) {
	isExpired := func(s Span) bool { return l.runs[s.Run].floor >= s.First }
	if len(l.Floor()) == 0 || !slices.ContainsFunc(spans, isExpired) {
		return spans, nil
	}
	for _, s := range spans {
		floor := l.runs[s.Run].floor
		if floor >= s.First {
			expired = append(expired, Span{s.Run, s.First, min(s.Last, floor)})
		}
		if floor < s.Last {
			live = append(live, Span{s.Run, max(s.First, floor+1), s.Last})
		}
	}
	return live, expired
}

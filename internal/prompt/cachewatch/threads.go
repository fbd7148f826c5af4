package cachewatch

import (
	"cmp"
	"slices"
)

// maxThreads is how many continued threads a session remembers, and how many others. The two kinds
// are counted apart, so that no number of one-off requests can push out a conversation.
const maxThreads = 8

// Thread is a series of requests that a caller built, each of which follows from the one before.
// A session has several: its conversation, those of its subagents, and side requests such as those
// for titles. A request is judged only against its own thread. It is stored.
type Thread struct {
	// ID is the number of the thread's last request in its run, and Print is that request's.
	ID int `json:"id"`
	Print
	Cache
	// Continued says that the last request had the messages of the one before it. If it also only
	// added to that one, Extended is the number of those messages.
	Continued bool `json:"continued,omitempty"`
	Extended  int  `json:"extended,omitempty"`
	// Changed says that the last request changed the prefix.
	Changed bool `json:"changed,omitempty"`
	// Aside marks requests about another thread's conversation, such as for its title. They are not
	// judged, unless they grow into a conversation of their own.
	Aside bool `json:"aside,omitempty"`
}

// Threads is in order of last use. It is replaced, never changed.
type Threads []Thread

// Bytes estimates the memory that the threads hold.
func (ts Threads) Bytes() (n int) {
	const perThread = 512
	for i := range ts {
		n += perThread + len(ts[i].Tools) + len(ts[i].System) + len(ts[i].Messages)
	}
	return n
}

// Step is what one request changes in a session's threads. It is stored.
type Step struct {
	// Thread is added. Its lists lack the parts that it keeps from the start of the lists of the
	// thread From. Kept counts those, for the tools, the system prompt and the messages.
	Thread Thread `json:"thread"`
	From   int    `json:"from,omitempty"`
	Kept   [3]int `json:"kept,omitzero"`
	// Drop lists the threads to forget.
	Drop []int `json:"drop,omitempty"`
}

// Apply returns the threads after a step.
func (ts Threads) Apply(s *Step) Threads {
	t := s.Thread
	if s.From != 0 {
		i := slices.IndexFunc(ts, func(t Thread) bool { return t.ID == s.From })
		if i < 0 {
			return ts // an older node has compacted the session, and did not carry the threads over
		}
		t.Tools = slices.Concat(ts[i].Tools.first(s.Kept[0]), t.Tools)
		t.System = slices.Concat(ts[i].System.first(s.Kept[1]), t.System)
		t.Messages = slices.Concat(ts[i].Messages.first(s.Kept[2]), t.Messages)
	}
	others := slices.DeleteFunc(slices.Clone(ts), func(t Thread) bool { return slices.Contains(s.Drop, t.ID) })
	return append(others, t)
}

// ObserveRequest is Observe for a report that comes with its request. It also returns the step to
// apply to the threads, or nil. The threads of another run are ignored, and the caller forgets them.
func (s State) ObserveRequest(cfg Config, r Report, req *Request, ts Threads) (State, Verdict, *Step) {
	if r.Run != s.Run {
		ts = nil
	}
	s, v := s.count(r)
	if v.Skipped {
		return s, v, nil
	}
	step := &Step{Thread: Thread{ID: v.Request, Print: req.Print, Cache: Cache{Key: r.Key}}}
	t := &step.Thread
	if m, ok := ts.closest(r.Key, req); ok {
		r.Comparison = m.comparison()
		step.follow(m, r.Comparison)
	} else {
		t.Aside = len(req.Tools) == 0 && slices.ContainsFunc(ts, func(other Thread) bool {
			return other.Messages.overlap(req.Messages).found > 0
		})
	}
	if t.Aside {
		r.Comparison = Comparison{Compared: true, dropped: 1}
	}
	t.Cache, v = t.judge(cfg, r, v)
	s.Wasted += int64(v.Wasted)
	if id := ts.evict(step); id != 0 {
		step.Drop = append(step.Drop, id)
	}
	return s, v, step
}

// closest returns the related thread that a request repeats the most of, and the newest of equals.
func (ts Threads) closest(key Key, r *Request) (best match, ok bool) {
	for i := range ts {
		if ts[i].Key != key {
			continue
		}
		if m := newMatch(&ts[i], r); m.related() && (!ok || m.score() >= best.score()) {
			best, ok = m, true
		}
	}
	return best, ok
}

// follow makes the step's thread the successor of the one that it matched.
func (s *Step) follow(m match, c Comparison) {
	t := &s.Thread
	s.From = m.old.ID
	s.Kept = [3]int{m.tools.same, m.system.same, m.messages.same}
	t.Tools, t.System, t.Messages = t.Tools.after(s.Kept[0]), t.System.after(s.Kept[1]), t.Messages.after(s.Kept[2])
	t.Cache = m.old.Cache
	t.Continued = m.continues()
	t.Changed = c.Difference != ""
	grew := m.messages.same == m.old.Messages.len() && len(t.Messages) > 0
	t.Aside = m.old.Aside && !grew
	if t.Continued && !t.Changed {
		t.Extended = m.messages.same
		if m.messages.same == m.old.Messages.len() && !grew { // a retry
			t.Extended = m.old.Extended
		}
	}
	// After a first change the old thread stays, since the change may be a side request's.
	if t.Continued && (!t.Changed || m.old.Changed) {
		s.Drop = []int{m.old.ID}
	}
}

// evict returns the thread that must go to make room for a step's, or 0. Of the continued threads
// that is the oldest. Of the others it is the smallest for its age, as a conversation's first
// request is larger than most side requests.
func (ts Threads) evict(s *Step) int {
	rivals := slices.DeleteFunc(slices.Clone(ts), func(t Thread) bool {
		return t.Continued != s.Thread.Continued || slices.Contains(s.Drop, t.ID)
	})
	switch {
	case len(rivals) < maxThreads:
		return 0
	case s.Thread.Continued:
		return rivals[0].ID
	}
	worth := func(t Thread) float64 { return float64(t.Size) / float64(max(s.Thread.ID-t.ID, 1)) }
	return slices.MinFunc(rivals, func(a, b Thread) int { return cmp.Compare(worth(a), worth(b)) }).ID
}

package compact

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
)

// ledger holds the facts of the messages that have been summarised, and how each value was used. It is
// stored. A summary is always written from the ledger, never from the summary before it.
type ledger struct {
	Sources []source       `json:"sources,omitempty"`
	Uses    map[string]use `json:"uses,omitempty"`

	// size is about the bytes of the stored form, or 0 if it has not been worked out.
	size int
}

// use says who has mentioned a value, in how many sources, and in which message last.
type use struct {
	By    speaker `json:"by"`
	Count int     `json:"n"`
	Last  uint64  `json:"at"`
}

// maxLedgerBytes is the most that a compaction stores of a ledger. In memory it grows to twice that.
const maxLedgerBytes = 256 << 10

func (f *fact) bytes() int {
	n := 32 + len(f.Under) + len(f.Sentence)
	for _, each := range f.Fields {
		n += 24 + len(each.Label) + len(each.Value)
		if each.Kind != ordinary {
			n += 28 + len(each.Value) // its use
		}
	}
	return n
}

func (s *source) headBytes() int { return 32 + len(s.Name) }

func (s *source) bytes() int {
	n := s.headBytes()
	for i := range s.Facts {
		n += s.Facts[i].bytes()
	}
	return n
}

func (l *ledger) bytes() int {
	if l.size == 0 {
		for i := range l.Sources {
			l.size += l.Sources[i].bytes()
		}
	}
	return l.size
}

// read adds the facts in one text.
func (l *ledger) read(number uint64, name, text string, by speaker) {
	r := newReader(number, name)
	r.read(text, by)
	l.add(r.source)
}

func (l *ledger) add(s source) {
	if len(s.Facts) == 0 {
		return
	}
	if l.Uses == nil {
		l.Uses = map[string]use{}
	}
	for _, f := range s.Facts {
		for _, each := range f.Fields {
			if each.Kind == ordinary {
				continue
			}
			u := l.Uses[each.Value]
			if u.Count == 0 || u.Last != s.Number {
				u.Count++
			}
			l.Uses[each.Value] = use{By: u.By | f.By, Count: u.Count, Last: s.Number}
		}
	}
	l.size = l.bytes() + s.bytes()
	l.Sources = append(l.Sources, s)
	if l.size > 2*maxLedgerBytes {
		l.shrink(maxLedgerBytes, nil)
	}
}

// place is where a value stands in the ledger.
type place struct {
	source *source
	fact   *fact
	index  int
	score  float64
}

func (p place) field() field { return p.fact.Fields[p.index] }

// ranked returns the best place for each value, with the values that are most likely to be needed first.
func (l *ledger) ranked(asked parameters) []place {
	var places []place
	at := map[string]int{}
	var newest uint64
	for i := range l.Sources {
		s := &l.Sources[i]
		newest = max(newest, s.Number)
		for j := range s.Facts {
			for k, each := range s.Facts[j].Fields {
				if each.Kind == ordinary {
					continue
				}
				p := place{source: s, fact: &s.Facts[j], index: k}
				if old, known := at[each.Value]; !known {
					at[each.Value] = len(places)
					places = append(places, p)
				} else if p.clarity() >= places[old].clarity() {
					places[old] = p
				}
			}
		}
	}
	for i, p := range places {
		places[i].score = l.score(p, newest, asked)
	}
	slices.SortStableFunc(places, func(a, b place) int { return cmp.Compare(b.score, a.score) })
	return places
}

// clarity rates how well a place says what its value is. Of equal places, the newest is the best.
func (p place) clarity() int {
	switch {
	case p.fact.List && p.fact.By == byTool && p.fact.Under != "":
		return 5 // it takes the least room there
	case !p.fact.Prose && p.fact.By == byTool:
		return 4
	case p.fact.Prose && p.fact.By == byUser:
		return 3
	case !p.fact.Prose:
		return 2
	case p.field().Label != "":
		return 1
	}
	return 0
}

// score rates how likely a value is to be needed again. A point is worth as much as twice the
// mentions, or half the age.
func (l *ledger) score(p place, newest uint64, asked parameters) float64 {
	const recent = 16 // messages, among which age makes little difference
	f := p.field()
	u := l.Uses[f.Value]
	score := -math.Log2(float64(recent + newest - min(u.Last, newest)))
	// Mentions count, except for a word such as "in_stock", which recurs in JSON because it names nothing.
	if f.Kind != symbol || p.fact.Prose || u.By&byUser != 0 {
		score += math.Log2(float64(u.Count))
	}
	for _, rule := range []struct {
		applies bool
		points  float64
	}{
		{u.By&byUser != 0, 3},
		{u.By&byCall != 0, 1},
		{u.By&byAssistant != 0, 1},
		{f.Kind == filePath, 2},
		{f.Kind == identifier && asked.include(p.fact, f), 3},
		{p.fact.List || p.fact.Row && strings.HasSuffix(strings.ToLower(f.Label), "id"), 1}, // one of some choices
	} {
		if rule.applies {
			score += rule.points
		}
	}
	return score
}

// shrink forgets the facts that matter least, until about limit bytes are left.
func (l *ledger) shrink(limit int, asked parameters) {
	if l.bytes() <= limit {
		return
	}
	keep := map[*fact]bool{}
	opened := map[*source]bool{}
	take := func(s *source, f *fact) {
		cost := f.bytes()
		if !opened[s] {
			cost += s.headBytes()
		}
		if !keep[f] && cost <= limit {
			keep[f], opened[s] = true, true
			limit -= cost
		}
	}
	for _, p := range l.ranked(asked) {
		take(p.source, p.fact)
	}
	for _, p := range l.details() {
		take(p.source, p.fact)
	}
	var sources []source
	values := map[string]bool{}
	for i := range l.Sources {
		s := &l.Sources[i]
		var facts []fact
		for j := range s.Facts {
			if keep[&s.Facts[j]] {
				facts = append(facts, s.Facts[j])
				for _, each := range s.Facts[j].Fields {
					values[each.Value] = true
				}
			}
		}
		if len(facts) > 0 {
			sources = append(sources, source{Number: s.Number, Name: s.Name, Facts: facts})
		}
	}
	maps.DeleteFunc(l.Uses, func(value string, _ use) bool { return !values[value] })
	l.Sources, l.size = sources, 0
}

// details returns the facts that say more in full than their values do, from the newest source to
// the oldest. Of the calls that are the same, only the newest counts, since it has the current state.
func (l *ledger) details() []place {
	var places []place
	called := map[string]bool{}
	for i := len(l.Sources) - 1; i >= 0; i-- {
		s := &l.Sources[i]
		for j := range s.Facts {
			if f := &s.Facts[j]; f.Sentence != "" || !f.Prose && !called[s.Name] {
				places = append(places, place{source: s, fact: f})
			}
		}
		called[s.Name] = true
	}
	return places
}

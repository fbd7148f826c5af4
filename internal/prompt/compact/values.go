package compact

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// inFull is the bits of a fact that is given in full.
const inFull = math.MaxUint32

// valueQueues returns the ledger's values, and its facts in full.
func (l *ledger) valueQueues(asked parameters) []queue {
	values, details := queue{share: 100}, queue{share: 5, spent: 100}
	for _, p := range l.ranked(asked) {
		values.candidates = append(values.candidates, chosenValue{p, 1<<p.index | p.fact.companions()})
	}
	for _, p := range l.details() {
		details.candidates = append(details.candidates, wholeFact{p})
	}
	return []queue{values, details}
}

// longList is the length past which a list may be given in part.
const longList = 12

// companions returns a bit for each field that goes with any value of the fact: the rest of a short
// list, or the name of an object.
func (f *fact) companions() (bits uint32) {
	switch {
	case f.Prose, f.List && len(f.Fields) > longList:
		return 0
	case f.List:
		return inFull
	}
	for i, each := range f.Fields {
		label := strings.ToLower(each.Label)
		isName := label == "" || label == "name" || label == "title" || f.Row && strings.HasSuffix(label, "name")
		if isName && len(each.Value) <= maxLabel {
			bits |= 1 << i
		}
	}
	return bits
}

// chosenValue is a candidate: the bits of one value and of its companions.
type chosenValue struct {
	place
	bits uint32
}

func (c chosenValue) cost(d *draft) int {
	if d.shows(c.field().Value) {
		return 0
	}
	return max(d.costOf(c.place, c.bits), 1)
}

func (c chosenValue) addTo(d *draft) { d.choose(c.place, c.bits) }

// wholeFact is a candidate: all of an object's fields, or all of a sentence.
type wholeFact struct{ place }

func (c wholeFact) cost(d *draft) int { return d.costOf(c.place, inFull) + len(c.fact.Sentence) }
func (c wholeFact) addTo(d *draft)    { d.choose(c.place, inFull) }

func (d *draft) costOf(p place, bits uint32) int {
	n := 0
	if !d.named[p.source] {
		n = len(p.source.Name)
	}
	bits &^= d.fields[p.fact]
	for i, f := range p.fact.Fields {
		if bits&(1<<i) != 0 {
			n += max(len(f.Label), len(f.Value)) + 2
		}
	}
	return n
}

func (d *draft) choose(p place, bits uint32) {
	if !d.named[p.source] {
		d.named[p.source] = true
		addValues(d.shown, p.source.Name)
	}
	d.fields[p.fact] |= bits
	for i, f := range p.fact.Fields {
		if bits&(1<<i) != 0 {
			d.shown[f.Value] = true
		}
	}
}

// items returns a line for each source that the draft has values from, oldest first.
func (l *ledger) items(d *draft, numbered bool) []string {
	var items []string
	for i := range l.Sources {
		s := &l.Sources[i]
		if !d.named[s] {
			continue
		}
		item := s.Name
		if numbered && s.Number > 0 {
			item = fmt.Sprintf("[%d] %s", s.Number, item)
		}
		if text := s.write(d); text != "" {
			item += ": " + text
		}
		items = append(items, item)
	}
	return items
}

// table is neighbouring facts that have the same labels, which are then written once.
type table struct {
	under  string
	labels []string
	rows   [][]string
}

// write returns the chosen facts of a source, without the values that its name has.
func (s *source) write(d *draft) string {
	inName := map[string]bool{}
	addValues(inName, s.Name)
	var tables []table
	for i := range s.Facts {
		f := &s.Facts[i]
		labels, row := f.row(d.fields[f], s.Name, inName)
		if len(row) == 0 {
			continue
		}
		under := f.Under
		if f.By == byCall && !f.Prose {
			under = strings.TrimSpace("sent " + under)
		}
		if n := len(tables); n == 0 || tables[n-1].under != under || !slices.Equal(tables[n-1].labels, labels) {
			tables = append(tables, table{under: under, labels: labels})
		}
		t := &tables[len(tables)-1]
		t.rows = append(t.rows, row)
	}
	texts := make([]string, len(tables))
	for i, t := range tables {
		texts[i] = t.String()
	}
	return strings.Join(texts, " | ")
}

// row returns the chosen fields of a fact, but not those that the name of its source repeats.
func (f *fact) row(bits uint32, name string, inName map[string]bool) (labels, row []string) {
	if bits == inFull && f.Sentence != "" {
		return nil, []string{f.Sentence}
	}
	for i, each := range f.Fields {
		switch {
		case bits&(1<<i) == 0:
		case f.Prose && inName[each.Value]:
		case f.Prose && each.Label != "":
			row = append(row, each.Label)
		case f.Prose:
			row = append(row, each.Value)
		case f.Under == "" && !f.List && (strings.Contains(name, each.Label+"="+each.Value+",") ||
			strings.Contains(name, each.Label+"="+each.Value+")")):
		case strings.ContainsAny(each.Value, ",;|"):
			labels, row = append(labels, each.Label), append(row, message.Quote(each.Value))
		default:
			labels, row = append(labels, each.Label), append(row, each.Value)
		}
	}
	if !f.List {
		return labels, row
	}
	if len(row) > 0 && len(row) < len(f.Fields) {
		row = append(row, gap)
	}
	return nil, row
}

// String returns "seats: row=4, seat=A" for one row, and "seats (row, seat): 4, A; 4, B" for more.
func (t table) String() string {
	head := t.under
	labelled := strings.Join(t.labels, "") != ""
	rows := make([]string, len(t.rows))
	for i, row := range t.rows {
		for j, label := range t.labels {
			if len(t.rows) == 1 && label != "" {
				row[j] = label + "=" + row[j]
			}
		}
		rows[i] = strings.Join(row, ", ")
	}
	if len(t.labels) == 1 && t.under == "" && len(t.rows) > 1 {
		head = t.labels[0]
	} else if len(t.rows) > 1 && labelled {
		head = strings.TrimSpace(head + " (" + strings.Join(t.labels, ", ") + ")")
	}
	if head != "" {
		head += ": "
	}
	return head + strings.Join(rows, "; ")
}

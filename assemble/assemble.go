// Package assemble turns the events that a session has not seen into a block
// for its next prompt. It does no I/O and reads no clock: the same events and
// budget always give the same block.
package assemble

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sledmesh/sledmesh/crdt"
)

// Source yields one sled's unseen events, in its log's order, and then nil. An
// event need only be valid until the next call.
type Source func() (*crdt.Event, error)

// Options says what may go in a block.
type Options struct {
	// MaxBytes bounds Block.Text. Less than MinBytes means MinBytes.
	MaxBytes int
	// MaxEvents bounds Block.Events, unless it is 0.
	MaxEvents int
	// Keep, if set, filters events. An event that it drops still counts as read.
	Keep func(*crdt.Event) bool
	// Mail yields the reader's unread mail, which heads the block. Keep does not apply to it, and
	// it is never folded: what does not fit stays unread.
	Mail []Source
	// Reserve, if set, is asked each time that Digest or Snapshot comes to hold more memory than
	// before, and is given the bytes that were added. Its error ends the call.
	Reserve func(bytes int) error
}

// MinBytes is the smallest budget. It has room for the enclosing tags, one shortened
// line, and the line that counts what was left out.
const MinBytes = 100

// Block is what a session is told.
type Block struct {
	// Text is the lines between <system-reminder> tags, or "" if there are no lines.
	Text string
	// Lines has a line for each of Events, and then one for Omitted, unless that is 0.
	Lines  []string
	Events []crdt.Event
	// Omitted counts what a digest or snapshot left out.
	Omitted uint64
	// Read is how far each sled's log was read, and Consumed is how many events that
	// was. Both include events that were left out or dropped by the filter.
	Read     crdt.Marks
	Consumed uint64
}

// Page returns the oldest events that fit, and reads no further. If the first
// does not fit it is cut, so that no event ever blocks a session.
func Page(sources []Source, opts Options) (Block, error) {
	opts.MaxBytes = max(opts.MaxBytes, MinBytes)
	scratch := textBuffers.Get().(*[]byte)
	text := append((*scratch)[:0], opening...)
	var events []crdt.Event
	full := false
	accept := func(e *crdt.Event) bool {
		longer := append(appendLine(text, e), '\n')
		full = len(events) > 0 && (len(events) == opts.MaxEvents || len(longer)+len(closing) > opts.MaxBytes)
		if full {
			return false
		}
		if events == nil {
			events = make([]crdt.Event, 0, min(cmp.Or(opts.MaxEvents, 4), 64))
		}
		text = longer
		events = append(events, *e)
		return true
	}
	defer func() {
		*scratch = text
		textBuffers.Put(scratch)
	}()
	mail, err := takeMail(opts.Mail, accept)
	if err != nil {
		return Block{}, err
	}
	if full {
		sources = nil // no event may pass mail that waits
	}
	read, err := Take(sources, opts.Keep, accept)
	if err != nil {
		return Block{}, err
	}
	read.addRead(mail)
	read.Events = events
	if len(events) > 0 {
		read.setText(text, nil, opts.MaxBytes)
	}
	return read, nil
}

// takeMail is Take for mail, which has marks of its own.
func takeMail(sources []Source, accept func(*crdt.Event) bool) (Block, error) {
	if len(sources) == 0 {
		return Block{}, nil
	}
	taken, err := Take(sources, nil, accept)
	b := Block{Read: crdt.Marks{}, Consumed: taken.Consumed}
	for sled, tips := range taken.Read {
		b.Read[crdt.MailKey(sled)] = tips
	}
	return b, err
}

// addRead adds what another block has read, under other keys.
func (b *Block) addRead(other Block) {
	if b.Read == nil && len(other.Read) > 0 {
		b.Read = crdt.Marks{}
	}
	maps.Copy(b.Read, other.Read)
	b.Consumed += other.Consumed
}

// textBuffers holds the buffers in which blocks are put together.
var textBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Take merges the sources by time, keeping each sled's events in order. It calls
// accept with each event that passes keep, and stops at the first that accept refuses.
// That event stays unread. Only Read and Consumed are set in the result.
func Take(sources []Source, keep, accept func(*crdt.Event) bool) (Block, error) {
	b := Block{Read: crdt.Marks{}}
	readers := make([]reader, len(sources))
	waiting := make(readerHeap, 0, len(sources))
	for i, source := range sources {
		r := &readers[i]
		r.source = source
		if err := r.advance(keep); err != nil {
			return Block{}, err
		}
		if r.front != nil {
			waiting = append(waiting, r)
		}
	}
	heap.Init(&waiting)
	for len(waiting) > 0 && accept(waiting[0].front) {
		r := waiting[0]
		r.consume()
		if err := r.advance(keep); err != nil {
			return Block{}, err
		}
		if r.front == nil {
			heap.Pop(&waiting)
		} else {
			heap.Fix(&waiting, 0)
		}
	}
	for _, r := range readers {
		if r.consumed > 0 {
			b.Read[r.sled] = r.tips
			b.Consumed += r.consumed
		}
	}
	return b, nil
}

// reader looks one event ahead in a Source, and tracks how far it has been read.
type reader struct {
	source   Source
	front    *crdt.Event // the next event that passed the filter, or nil at the end
	sled     string
	tips     []crdt.Pos // the last position read in each run
	consumed uint64
	// filtered is set once the filter has dropped an event. From then on events are
	// copied, or a few kept ones could keep all the source's buffers in memory.
	filtered bool
}

// advance moves front to the next event that passes keep.
func (r *reader) advance(keep func(*crdt.Event) bool) (err error) {
	for {
		r.front, err = r.source()
		if err != nil || r.front == nil {
			return err
		}
		if keep == nil || keep(r.front) {
			break
		}
		r.consume()
		r.filtered = true
	}
	if r.filtered {
		r.front = detach(r.front)
	}
	return nil
}

// consume counts front as read.
func (r *reader) consume() {
	r.consumed++
	r.sled = r.front.Sled
	if n := len(r.tips); n > 0 && r.tips[n-1].Run == r.front.Pos.Run {
		r.tips[n-1] = r.front.Pos
	} else {
		r.tips = append(r.tips, r.front.Pos)
	}
}

// readerHeap puts the reader with the oldest front event first.
type readerHeap []*reader

func (q readerHeap) Len() int      { return len(q) }
func (q readerHeap) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *readerHeap) Push(x any)   { *q = append(*q, x.(*reader)) }

func (q readerHeap) Less(i, j int) bool {
	a, b := q[i].front, q[j].front
	if a.UnixNano != b.UnixNano {
		return a.UnixNano < b.UnixNano
	}
	return a.Sled < b.Sled
}

func (q *readerHeap) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

// inBlockOrder puts the mail before the events, each in the order that Take would give them.
func inBlockOrder(all []crdt.Event) []crdt.Event {
	isMail := func(e crdt.Event) bool { return e.Mail != nil }
	if !slices.ContainsFunc(all, isMail) {
		return interleave(all)
	}
	mail := slices.DeleteFunc(slices.Clone(all), func(e crdt.Event) bool { return !isMail(e) })
	return slices.Concat(interleave(mail), interleave(slices.DeleteFunc(slices.Clone(all), isMail)))
}

// interleave puts events in the order that Take would give them.
func interleave(events []crdt.Event) []crdt.Event {
	if !slices.ContainsFunc(events, func(e crdt.Event) bool { return e.Sled != events[0].Sled }) {
		return events
	}
	bySled := map[string][]*crdt.Event{}
	for i := range events {
		bySled[events[i].Sled] = append(bySled[events[i].Sled], &events[i])
	}
	var sources []Source
	for _, sled := range slices.SortedFunc(maps.Keys(bySled), strings.Compare) {
		rest := bySled[sled]
		sources = append(sources, func() (e *crdt.Event, _ error) {
			if len(rest) > 0 {
				e, rest = rest[0], rest[1:]
			}
			return e, nil
		})
	}
	ordered := make([]crdt.Event, 0, len(events))
	_, _ = Take(sources, nil, func(e *crdt.Event) bool { // these sources cannot fail
		ordered = append(ordered, *e)
		return true
	})
	return ordered
}

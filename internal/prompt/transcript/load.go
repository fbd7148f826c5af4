package transcript

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// Log is one branch of a stored transcript, as it was at one moment.
type Log interface {
	// Len returns the position of the last record; the first is 1.
	Len() uint64
	// Read calls fn with each record from position from to position to, and returns fn's first
	// error. data is valid only during the call.
	Read(from, to uint64, fn func(position uint64, data []byte) error) error
}

// Records is a Log in memory.
type Records [][]byte

// Len implements Log.
func (r Records) Len() uint64 { return uint64(len(r)) }

// Read implements Log.
func (r Records) Read(from, to uint64, fn func(uint64, []byte) error) error {
	for position := max(from, 1); position <= min(to, r.Len()); position++ {
		if err := fn(position, r[position-1]); err != nil {
			return err
		}
	}
	return nil
}

// At returns the record at a position, without its body.
func At(log Log, position uint64) (r *Record, err error) {
	err = readOne(log, position, func(data []byte) error {
		r, _, err = Decode(data)
		return err
	})
	return r, err
}

// lastRecord returns the sum and the checkpoint of the last record of a log that is not empty.
func lastRecord(log Log) (last *Record, err error) {
	err = readOne(log, log.Len(), func(data []byte) (err error) {
		last, _, _, err = split(data)
		return err
	})
	return last, err
}

func readOne(log Log, position uint64, fn func(data []byte) error) error {
	found := false
	err := log.Read(position, position, func(_ uint64, data []byte) error {
		found = true
		return fn(data)
	})
	if err == nil && !found {
		return fmt.Errorf("%w: record %d is missing", ErrDamaged, position)
	}
	return err
}

// LoadOptions say how much of a window to hold in memory. The zero value holds all of it.
type LoadOptions struct {
	// Trimmed asks for a trimmed window (see Window.Trim).
	Trimmed bool
	// MaxBytes, if not 0, bounds the memory of the live messages. The oldest become an Overflow.
	MaxBytes int
	// TakeNotes is required with MaxBytes. It returns the notes for an Overflow that will also
	// stand for the given entries, which are the first of w.Live.
	TakeNotes func(w *Window, entries []*Entry) json.RawMessage
	// Redactor is applied to all that is added to the window. The log must already be redacted by it.
	Redactor *Redactor
}

// ErrTooLarge refuses a window that is too large for memory, and that no compaction can shrink.
var ErrTooLarge = errors.New("the conversation is too large to load")

var errOtherBranch = errors.New("a record does not follow the one before it")

// Load returns the window at the end of log. It reads nothing that the last compaction replaced.
// It takes the window's memory from the budget of ctx, and stops when ctx ends.
//
// cached may be an earlier result of Load with the same options. If log still continues it, only
// the newer records are read. With an error, Load may also return how far it got, to be passed as
// cached next time. A load that takes longer than any caller waits thus still ends.
func Load(ctx context.Context, log Log, cached *Window, opts LoadOptions) (*Window, error) {
	l := loader{LoadOptions: opts, log: log, memory: meter{ctx: ctx}}
	end := log.Len()
	if end == 0 {
		return &Window{trimmed: opts.Trimmed, redactor: opts.Redactor}, nil
	}
	if !cached.RedactedBy(opts.Redactor) {
		cached = nil
	}
	last, err := lastRecord(log)
	if err != nil {
		return nil, err
	}
	if cached != nil && cached.Position == end && cached.sum == last.sum {
		l.use(cached)
		return cached, l.finish()
	}
	if cached != nil && cached.Position < end && last.checkpoint <= cached.Position {
		l.use(cached.Fork())
		if w, err := l.readRest(true); !errors.Is(err, errOtherBranch) {
			return w, err
		}
	}
	l.use(&Window{trimmed: opts.Trimmed, redactor: opts.Redactor})
	if last.checkpoint != 0 {
		if err := l.restore(last.checkpoint); err != nil {
			return nil, err
		}
	}
	return l.readRest(false)
}

// loader applies a log's records to a window, one at a time.
type loader struct {
	LoadOptions
	log    Log
	w      *Window
	memory meter
	// headBytes is w.headBytes(), which is too slow to ask for at every record.
	headBytes int
}

func (l *loader) use(w *Window) {
	l.w = w
	l.headBytes = w.headBytes()
}

// readRest applies the records after the window's position. unsure says that the window may be another branch's.
func (l *loader) readRest(unsure bool) (*Window, error) {
	w := l.w
	err := l.log.Read(w.Position+1, l.log.Len(), func(position uint64, data []byte) error {
		r, err := l.decode(data)
		if err != nil {
			return err
		}
		// A stub's sum cannot be checked, so it does not show which record it follows.
		if r.Stub && unsure || !r.Stub && r.sum != chainSum(w.sum, data) {
			return fmt.Errorf("%w: at %d, %w", ErrDamaged, position, errOtherBranch)
		}
		unsure = false
		return l.apply(position, r)
	})
	if err == nil && w.Position != l.log.Len() {
		err = fmt.Errorf("%w: record %d is missing", ErrDamaged, w.Position+1)
	}
	switch {
	case errors.Is(err, ErrDamaged):
		return nil, err
	case err != nil:
		return w, err
	}
	return w, l.finish()
}

// decode makes room for a record, and returns it with its body if the window needs that.
func (l *loader) decode(data []byte) (*Record, error) {
	if err := l.checkSystem(); err != nil {
		return nil, err
	}
	if err := l.memory.hold(l.headBytes + l.w.messageBytes() + ParsingBytes(data)); err != nil {
		return nil, err
	}
	r, body, err := Decode(data)
	if err != nil {
		return nil, err
	}
	if l.w.needsBody(r) {
		r.Body = string(body)
	}
	l.w.logBytes += len(data)
	return r, nil
}

func (l *loader) apply(position uint64, r *Record) error {
	w := l.w
	if err := w.apply(position, r, nil); err != nil {
		return err
	}
	if r.Tools != nil || r.Head != nil {
		l.headBytes = w.headBytes()
	}
	if r.Message != nil && l.MaxBytes > 0 {
		if n := w.overflowCount(l.MaxBytes); n > 0 {
			w.overflow(n, l.TakeNotes)
			l.headBytes = w.headBytes()
		}
	}
	return nil
}

func (l *loader) checkSystem() error {
	if l.MaxBytes > 0 && l.w.systemBytes > l.MaxBytes {
		return fmt.Errorf("%w: its leading system messages, which are never summarised, take more than the limit "+
			"of %d bytes of memory; continue in a new session", ErrTooLarge, l.MaxBytes)
	}
	return nil
}

// finish checks the loaded window, and leaves its size in the call's account.
func (l *loader) finish() error {
	w := l.w
	if err := l.checkSystem(); err != nil {
		return err
	}
	if w.Overflow != nil && w.Waiting() && w.outline.round.turn <= w.Overflow.Through {
		return fmt.Errorf("%w: the tool round in progress takes more than the limit of %d bytes of memory, and "+
			"cannot be summarised while a call awaits its result; append the results or a user message",
			ErrTooLarge, l.MaxBytes)
	}
	return l.memory.hold(w.Bytes())
}

func (l *loader) record(position uint64) (r *Record, err error) {
	err = readOne(l.log, position, func(data []byte) error {
		r, err = l.decode(data)
		return err
	})
	return r, err
}

// checkpoint is what a compaction or a rewind says of the window just after it.
type checkpoint struct {
	*Record
	state  State
	pinned []uint64
	// compaction is the compaction that is in force, or nil.
	compaction   *Record
	compactionAt uint64
}

func readCheckpoint(at uint64, read func(position uint64) (*Record, error)) (c checkpoint, err error) {
	c.Record, err = read(at)
	switch {
	case err != nil:
		return c, err
	case c.Compaction != nil:
		return checkpoint{c.Record, c.Compaction.State, c.Compaction.Pinned, c.Record, at}, nil
	case c.Rewind == nil:
		return c, fmt.Errorf("%w: record %d is not a compaction", ErrDamaged, at)
	}
	c.state, c.pinned, c.compactionAt = c.Rewind.State, c.Rewind.Pinned, c.Rewind.Compaction
	if c.compactionAt == 0 {
		return c, nil
	}
	c.compaction, err = read(c.compactionAt)
	if err == nil && c.compaction.Compaction == nil {
		err = fmt.Errorf("%w: record %d is not a compaction", ErrDamaged, c.compactionAt)
	}
	return c, err
}

// restore sets an empty window to what it was just after the checkpoint at a position.
func (l *loader) restore(at uint64) error {
	c, err := readCheckpoint(at, l.record)
	if err != nil {
		return err
	}
	w := l.w
	for _, position := range c.pinned {
		r, err := l.record(position)
		if err == nil {
			err = l.apply(position, r)
		}
		if err != nil {
			return err
		}
	}
	tail := uint64(1)
	if c.compaction != nil {
		tail = cmp.Or(c.compaction.Compaction.Tail, c.compactionAt)
		if err := l.restoreSummary(c.compaction); err != nil {
			return err
		}
	}
	err = readKept(l.log, c.state.Rewind, tail, at-1, func(position uint64, data []byte) error {
		r, err := l.decode(data)
		// The checkpoint already holds the effect of the other records.
		if err != nil || r.Cut == nil && (r.Message == nil || r.Message.Leading) {
			return err
		}
		return l.apply(position, r)
	})
	if err != nil {
		return err
	}
	if c.Rewind != nil {
		c.state.Blocks = w.Blocks
	}
	w.State = c.state
	w.Position, w.sum, w.checkpoint, w.compactionAt = at, c.sum, c.checkpoint, c.compactionAt
	l.headBytes = w.headBytes()
	return nil
}

// restoreSummary gives the window what a compaction puts before the live messages.
func (l *loader) restoreSummary(r *Record) error {
	w := l.w
	w.Blocks = Updated(w.Blocks, r.Compaction.Changes)
	if w.trimmed {
		return nil
	}
	w.Compaction = r.Compaction
	w.Summary, w.summaryStub = r.Body, r.stubHash
	return l.restoreTask(r.Compaction.Task)
}

// restoreTask reads the message that a compaction restates, if there is one.
func (l *loader) restoreTask(position uint64) error {
	if position == 0 {
		return nil
	}
	r, err := l.record(position)
	if err != nil {
		return err
	}
	if r.Message == nil {
		return fmt.Errorf("%w: record %d is not a message", ErrDamaged, position)
	}
	body, standIn, err := parseStored(r.Message, r.Body)
	if err != nil {
		return err
	}
	l.w.Task = &Entry{
		Stored: *r.Message, Body: body, Position: position, Sum: r.sum, standIn: standIn, stubHash: r.stubHash,
	}
	l.headBytes = l.w.headBytes()
	return nil
}

package transcript

import (
	"encoding/binary"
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

// At returns the record at a position.
func At(log Log, position uint64) (r *Record, err error) {
	err = log.Read(position, position, func(_ uint64, data []byte) error {
		r, err = Decode(data)
		return err
	})
	if err == nil && r == nil {
		err = fmt.Errorf("%w: record %d is missing", ErrDamaged, position)
	}
	return r, err
}

var errOtherBranch = errors.New("a record does not follow the one before it")

// Load returns the window at the end of log. It reads nothing that the last compaction replaced.
// cached may be an earlier result of Load. If log still continues it, only the newer records are read.
func Load(log Log, cached *Window) (*Window, error) {
	end := log.Len()
	if end == 0 {
		return &Window{}, nil
	}
	if cached != nil && cached.Position == end {
		same := false
		err := log.Read(end, end, func(_ uint64, data []byte) error {
			same = len(data) > prefixLength && binary.BigEndian.Uint64(data[1:]) == cached.sum
			return nil
		})
		if same || err != nil {
			return cached, err
		}
	}
	last, err := At(log, end)
	if err != nil {
		return nil, err
	}
	if cached != nil && cached.Position < end && last.checkpoint <= cached.Position {
		w := cached.Fork()
		if err := w.applyRest(log); !errors.Is(err, errOtherBranch) {
			return w, err
		}
	}
	w := &Window{}
	if last.checkpoint != 0 {
		if err := w.restore(log, last.checkpoint); err != nil {
			return nil, err
		}
	}
	return w, w.applyRest(log)
}

// applyRest applies the records after the window's position.
func (w *Window) applyRest(log Log) error {
	err := log.Read(w.Position+1, log.Len(), func(position uint64, data []byte) error {
		r, err := Decode(data)
		if err != nil {
			return err
		}
		if r.sum != chainSum(w.sum, data) {
			return fmt.Errorf("%w: at %d, %w", ErrDamaged, position, errOtherBranch)
		}
		return w.apply(position, r, nil)
	})
	if err == nil && w.Position != log.Len() {
		err = fmt.Errorf("%w: record %d is missing", ErrDamaged, w.Position+1)
	}
	return err
}

// restore sets an empty window to what it was just after the compaction at a position.
func (w *Window) restore(log Log, at uint64) error {
	checkpoint, err := At(log, at)
	if err != nil {
		return err
	}
	c := checkpoint.Compaction
	if c == nil {
		return fmt.Errorf("%w: record %d is not a compaction", ErrDamaged, at)
	}
	pinned := c.Pinned
	if c.Task != 0 {
		pinned = append([]uint64{c.Task}, pinned...)
	}
	for _, position := range pinned {
		r, err := At(log, position)
		if err == nil {
			err = w.apply(position, r, nil)
		}
		if err != nil {
			return err
		}
	}
	if c.Tail != 0 {
		err := log.Read(c.Tail, at-1, func(position uint64, data []byte) error {
			r, err := Decode(data)
			// The checkpoint's State already holds the effect of the other kinds of record.
			if err != nil || (r.Message == nil && r.Cut == nil) {
				return err
			}
			return w.apply(position, r, nil)
		})
		if err != nil {
			return err
		}
	}
	return w.apply(at, checkpoint, nil)
}

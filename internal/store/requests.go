package store

import (
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2"
)

// requestIndex spares most appends a search for their request id. A client's ids
// share all but their last bytes, and rise; so one above the highest of its
// series is new. Only the writer's leader touches it.
type requestIndex map[string]*series

type series struct {
	// highest is at least each id staged since the series was first seen; if loaded, each on disk too.
	highest []byte
	loaded  bool
}

const (
	counterBytes = 12
	maxSeries    = 4096
)

// trim bounds the index. Call it between groups: it forgets staged ids, which Pebble cannot show yet.
func (x *requestIndex) trim() {
	if *x == nil || len(*x) > maxSeries {
		*x = requestIndex{}
	}
}

// earlierResults returns what is stored for a request id, or nil. The caller may then stage it.
func (s *Store) earlierResults(g *group, id string, key []byte) ([]byte, error) {
	if len(id) <= counterBytes {
		return s.lookUp(g, key)
	}
	stem := id[:len(id)-counterBytes]
	known := s.requests[stem]
	if known == nil { // random ids never come back, and a search for one is cheaper than loading
		s.requests[strings.Clone(stem)] = &series{highest: []byte(id)}
		return s.lookUp(g, key)
	}
	if !known.loaded {
		last, err := s.lastKey(textKey(keyRequest, stem))
		if err != nil {
			return nil, err
		}
		if known.loaded = true; last != "" && last[1:] > string(known.highest) {
			known.highest = []byte(last[1:])
		}
	}
	if id <= string(known.highest) {
		return s.lookUp(g, key)
	}
	known.highest = append(known.highest[:0], id...)
	return nil, nil
}

// lastKey returns the highest key that starts with prefix, or "".
func (s *Store) lastKey(prefix []byte) (key string, err error) {
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: prefixEnd(prefix)})
	if err != nil {
		return "", readError(err)
	}
	if it.Last() {
		key = string(it.Key())
	}
	return key, readError(errors.Join(it.Error(), it.Close()))
}

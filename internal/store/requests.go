package store

import (
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2"
)

// requestIndex saves most appends a search for their request id. The ids of one client form a
// series: a fixed stem and a rising counter. An id above the highest of its series must be new.
// The index is keyed by stem, and only the writer's leader touches it.
type requestIndex map[string]*series

type series struct {
	// highest is the highest id written since the series was first seen. Once loaded is set, it
	// also covers the ids that were on disk before.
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
	if known == nil {
		// This may be a random id, whose stem never comes again. One search is cheaper than loading.
		s.requests[strings.Clone(stem)] = &series{highest: []byte(id)}
		return s.lookUp(g, key)
	}
	if !known.loaded {
		last, err := s.lastKey(textKey(keyRequest, stem))
		if err != nil {
			return nil, err
		}
		known.loaded = true
		if last != "" && last[1:] > string(known.highest) {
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

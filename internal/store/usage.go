package store

import (
	"context"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
)

// Usage is about how many bytes of the directory each kind of data takes.
type Usage struct {
	Events, Requests, Stories, Sessions, Work uint64
	// Total also has the logs of the latest writes, and the reserve.
	Total uint64
}

// Data is the sum of all kinds.
func (u Usage) Data() uint64 { return u.Events + u.Requests + u.Stories + u.Sessions + u.Work }

// Usage measures the data directory.
func (s *Store) Usage(ctx context.Context) (u Usage, err error) {
	// Only tables can be measured by kind, and in a small directory most data is not in one yet.
	if m := s.db.Metrics(); int64(m.WAL.Size) > max(m.Total().TablesSize/16, 4<<10) && s.Full() == nil {
		err = s.flush(ctx)
	}
	add := func(to *uint64, ranges ...pebble.KeyRange) {
		for _, r := range ranges {
			size, failed := s.estimate(r)
			*to, err = *to+size, errors.Join(err, failed)
		}
	}
	add(&u.Events, prefixRange(keyChunk, logOfSled), prefixRange(keyArrival), prefixRange(keyMailTo),
		prefixRange(keyMailTime))
	add(&u.Requests, prefixRange(keyEvent), prefixRange(keyRequest))
	add(&u.Stories, prefixRange(keyStory))
	add(&u.Sessions, prefixRange(keyChunk, logOfSession), prefixRange(keyDoc), prefixRange(keyHash),
		prefixRange(keyRun, logOfSession), pebble.KeyRange{Start: textKey(keyState, "d"), End: []byte{keyState + 1}})
	add(&u.Work, pebble.KeyRange{Start: []byte{keyState}, End: textKey(keyState, "d")}) // "b" and "c"
	reserve, _ := s.disk.reserve.size()
	u.Total = uint64(reserve)
	for _, path := range s.dbFiles(func(string) bool { return true }) {
		if info, err := s.opts.FS.Stat(path); err == nil { // or it has just been removed
			u.Total += uint64(info.Size())
		}
	}
	u.Total = max(u.Total, u.Data())
	return u, err
}

func (s *Store) estimate(r pebble.KeyRange) (uint64, error) {
	size, err := s.db.EstimateDiskUsage(r.Start, r.End)
	return size, readError(err)
}

// EventBytes is about how much of the disk some events take.
func (s *Store) EventBytes(sled string, spans []crdt.Span) (sum uint64, err error) {
	for _, span := range spans {
		size, failed := s.estimate(chunkRange(sledLog(sled), span))
		sum, err = sum+size, errors.Join(err, failed)
	}
	return sum, err
}

// EntityBytes is about how much of the disk an entity takes, with its transcript.
func (s *Store) EntityBytes(key entity.Key) (uint64, error) {
	v, err := s.read(key)
	if err != nil {
		return 0, err
	}
	if len(v.wire.GetTranscriptHeads()) == 0 {
		return uint64(v.size()), nil
	}
	// An estimate also counts a whole block of each table that its range lies within. For a short
	// transcript the size before compression is nearer.
	const longTranscript = 4 << 20
	r := prefixRange(transcriptLog(key.ID(), v.Generation).key(keyChunk)...)
	estimate, err := s.estimate(r)
	if err != nil || estimate >= longTranscript {
		return uint64(v.size()) + estimate, err
	}
	var plain uint64
	err = scan(s.db, r.Start, nil, func(key, value []byte) (bool, error) {
		plain += uint64(len(key) + len(value))
		return plain < estimate, nil
	})
	return uint64(v.size()) + min(estimate, plain), err
}

// EachUse visits the entities that exist, in no order, with the time at which each last changed on this
// replica or was committed here. It may also visit some that the first release has deleted.
func (s *Store) EachUse(ctx context.Context, visit func(entity.Key, time.Time)) error {
	return scan(s.db, []byte{keyHash}, nil, func(key, value []byte) (bool, error) {
		if len(value) < 16 || number(value, 1) != 0 {
			key := entity.Key(key[3:])
			visit(key, s.lastUse(key, value))
		}
		return true, ctx.Err()
	})
}

// UsedWithin returns the keys of the entities that calls have lately used without changing them.
// Other members cannot see those uses.
func (s *Store) UsedWithin(d time.Duration) (keys []string) {
	for _, key := range s.entities.used.Keys() {
		if used, ok := s.entities.used.Peek(key); ok && s.opts.Now().Sub(used) < d {
			keys = append(keys, string(key))
		}
	}
	return keys
}

// LastUse returns the time that EachUse would give for x.
func (x *Entity) LastUse() (time.Time, error) {
	value, err := x.store.get(hashKey(bucketOf(x.Key()), x.Key()))
	return x.store.lastUse(x.Key(), value), err
}

// lastUse takes the entity's value of keyHash, to which the first release adds no time.
func (s *Store) lastUse(key entity.Key, value []byte) time.Time {
	changed := s.upgraded
	if len(value) >= 16 {
		changed = int64(number(value, 1))
	}
	if used, ok := s.entities.used.Peek(key); ok {
		changed = max(changed, used.UnixNano())
	}
	return time.Unix(0, changed)
}

// TableBytes is about Usage.Data, and much quicker to find. It also counts what Tidy has yet to erase.
func (s *Store) TableBytes() uint64 { return uint64(s.db.Metrics().Total().TablesSize) }

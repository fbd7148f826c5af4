package store

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// Buckets is how many buckets entities are spread over. A bucket's digest is
// the XOR of its entities' hashes, so two replicas find where they differ
// without listing what they share.
const Buckets = 4096

func bucketOf(key Key) uint16 { return uint16(xxhash.Sum64String(string(key)) % Buckets) }

func hashKey(bucket uint16, key Key) []byte {
	return append(binary.BigEndian.AppendUint16([]byte{keyHash}, bucket), key...)
}

func (s *Store) loadEntities() (err error) {
	es := &s.entities
	es.pinned = map[Key]*entry{}
	if es.idle, err = simplelru.NewLRU[Key, *entry](maxIdleEntries, nil); err != nil {
		return err
	}
	return scan(s.db, []byte{keyHash}, []byte{keyHash}, func(key, value []byte) (bool, error) {
		es.rehash(Key(key[3:]), number(value, 0))
		return true, nil
	})
}

func (es *entities) rehash(key Key, change uint64) {
	es.mu.Lock()
	defer es.mu.Unlock()
	es.digests[bucketOf(key)] ^= change
	es.digest ^= change
}

// Digest is equal on replicas that hold the same entities.
func (s *Store) Digest() uint64 {
	s.entities.mu.Lock()
	defer s.entities.mu.Unlock()
	return s.entities.digest
}

// Digests returns each bucket's digest.
func (s *Store) Digests() *[Buckets]uint64 {
	s.entities.mu.Lock()
	defer s.entities.mu.Unlock()
	digests := s.entities.digests
	return &digests
}

// Hashes returns the key and hash of each entity in a bucket.
func (s *Store) Hashes(bucket uint32) (list []*wire.Entity, err error) {
	prefix := hashKey(uint16(bucket%Buckets), "")
	err = scan(s.db, prefix, prefix, func(key, value []byte) (bool, error) {
		list = append(list, &wire.Entity{Key: string(key[3:]), Hash: number(value, 0)})
		return true, nil
	})
	return list, err
}

// Export returns an entity as it is on disk, for a peer. The result must not be changed.
func (s *Store) Export(key Key, withDoc bool) (*wire.Entity, error) {
	v, err := s.read(key)
	if err != nil {
		return nil, err
	}
	out := &wire.Entity{Key: string(key), Hash: v.hash, Session: v.wire}
	if withDoc {
		out.Doc = v.Doc.Encode()
	}
	return out, nil
}

// CheckKey refuses, with ErrMalformed, a peer's key that names no entity.
func CheckKey(key string) (Key, error) {
	if len(key) < 2 || len(key) > 1+MaxField || key[0] != 's' && key[0] != 'p' {
		return "", fmt.Errorf("%w entity key %.80q", ErrMalformed, key)
	}
	return Key(key), nil
}

// Import merges a peer's copy of an entity, on disk. Unlike Commit it does not
// count as a write of this node's own.
func (s *Store) Import(ctx context.Context, in *wire.Entity) error {
	key, err := CheckKey(in.GetKey())
	if err != nil {
		return err
	}
	x, err := s.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer x.Unlock()
	if err := x.Merge(in); err != nil {
		return err
	}
	return x.save()
}

// ImportFree is Import, with one sync, for those of the copies whose entities are
// not locked, and that have no document and are not refused. It returns the others, for Import.
func (s *Store) ImportFree(copies []*wire.Entity) (left []*wire.Entity, err error) {
	held := make([]*Entity, 0, len(copies))
	for _, in := range copies {
		var x *Entity
		if key, err := CheckKey(in.GetKey()); err == nil && len(in.GetDoc()) == 0 { // merging a document is slow
			x, _ = s.TryLock(key) // Import meets the error again
		}
		if x != nil && x.Merge(in) == nil {
			held = append(held, x)
			continue
		}
		if left = append(left, in); x != nil {
			x.Unlock()
		}
	}
	_, err = s.saveAll(held)
	for _, x := range held {
		x.Unlock()
	}
	return left, err
}

// Merge merges a peer's copy into x. The error for one that is refused wraps ErrMalformed.
func (x *Entity) Merge(in *wire.Entity) error {
	merged := x.State
	other, err := stateFromWire(in.GetSession(), in.GetDoc())
	if err == nil {
		err = checkText(other.Doc)
	}
	if err == nil {
		err = merged.merge(other, x.store.MergeMarks)
	}
	if err != nil {
		return fmt.Errorf("%w entity %.80q: %w", ErrMalformed, in.GetKey(), err)
	}
	x.State = merged
	return nil
}

// Snapshot returns x as it is now, for a hand-over. All that the peer may act
// on must be on disk, here or where it came from.
func (x *Entity) Snapshot(withDoc bool) *wire.Entity {
	out := &wire.Entity{Key: string(x.Key()), Session: x.toWire(x.Branches())}
	if withDoc {
		out.Doc = x.Doc.Encode()
	}
	return out
}

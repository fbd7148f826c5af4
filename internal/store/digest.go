package store

import (
	"encoding/binary"
	"time"

	"github.com/cespare/xxhash/v2"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Buckets is how many buckets entities are spread over. A bucket's digest is
// the XOR of its entities' hashes, so two replicas find where they differ
// without listing what they share.
const Buckets = 4096

func bucketOf(key entity.Key) uint16 { return uint16(xxhash.Sum64String(string(key)) % Buckets) }

func hashKey(bucket uint16, key entity.Key) []byte {
	return append(binary.BigEndian.AppendUint16([]byte{keyHash}, bucket), key...)
}

func (s *Store) loadEntities() (err error) {
	es := &s.entities
	es.pinned = map[entity.Key]*entry{}
	es.used, _ = lru.New[entity.Key, time.Time](maxUsed) // fails only for a size below 1
	es.idle, err = simplelru.NewLRU(maxIdleEntries, func(_ entity.Key, e *entry) { es.idleBytes -= e.durable.size() })
	if err != nil {
		return err
	}
	return scan(s.db, []byte{keyHash}, []byte{keyHash}, func(key, value []byte) (bool, error) {
		es.rehash(entity.Key(key[3:]), number(value, 0))
		return true, nil
	})
}

func (es *entities) rehash(key entity.Key, change uint64) {
	es.mu.Lock()
	defer es.mu.Unlock()
	es.digests[bucketOf(key)] ^= change
	es.digest ^= change
	if !key.IsSession() {
		es.sharedDigests[bucketOf(key)] ^= change
		es.sharedDigest ^= change
	}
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
func (s *Store) Export(key entity.Key, withDoc bool) (*wire.Entity, error) {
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

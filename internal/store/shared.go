package store

import "github.com/sledmesh/sledmesh/internal/model/entity"

// Some members hold every entity but only a few sessions. These methods let them compare themselves with a replica.

// DigestWithoutSessions is Digest for the entities other than sessions.
func (s *Store) DigestWithoutSessions() uint64 {
	s.entities.mu.Lock()
	defer s.entities.mu.Unlock()
	return s.entities.sharedDigest
}

// DigestsWithoutSessions is Digests for the same.
func (s *Store) DigestsWithoutSessions() *[Buckets]uint64 {
	s.entities.mu.Lock()
	defer s.entities.mu.Unlock()
	digests := s.entities.sharedDigests
	return &digests
}

// BucketOf returns the index of an entity's bucket.
func BucketOf(key entity.Key) int { return int(bucketOf(key)) }

// Hash returns what an entity adds to its bucket's digest. That is 0 if it was never written.
func (s *Store) Hash(key entity.Key) (uint64, error) {
	value, err := s.get(hashKey(bucketOf(key), key))
	if err != nil || value == nil {
		return 0, err
	}
	return number(value, 0), nil
}

// OnChange sets the function that is told of each change to an entity once it is on disk, whether
// it was made here or came from a peer. The entity is locked meanwhile, so it must return at once.
func (s *Store) OnChange(tell func(key entity.Key, hash uint64, docChanged bool)) {
	s.entities.onChange.Store(&tell)
}

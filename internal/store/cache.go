package store

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/platform/wake"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// entities holds the entities that are in use, or were lately. The rest are only on disk.
type entities struct {
	mu     sync.Mutex
	pinned map[entity.Key]*entry // those in use
	idle   *simplelru.LRU[entity.Key, *entry]
	// used says when a call last used an entity and changed nothing.
	used *lru.Cache[entity.Key, time.Time]
	// idleBytes is the sum of the idle entries' sizes.
	idleBytes int
	// digests holds the XOR of the hashes in each bucket, and digest that of all.
	digests [Buckets]uint64
	digest  uint64
	// These two leave the sessions out.
	sharedDigests [Buckets]uint64
	sharedDigest  uint64

	onWrite  atomic.Pointer[func(key entity.Key, docChanged bool)]
	onChange atomic.Pointer[func(key entity.Key, hash uint64, docChanged bool)]
	// onClaims is told of each table of claims that is written, here or by a merge.
	onClaims atomic.Pointer[func(entity.Key, *wire.Claims)]
	edited   wake.Keyed[entity.Key]
	// docReads has a value for each document that is being read from disk.
	docReads chan struct{}
}

const (
	maxIdleEntries = 4096
	maxUsed        = 1 << 14
	maxIdleBytes   = 8 << 20 // as they are encoded
)

// entry is one entity in memory.
type entry struct {
	key  entity.Key
	pins int           // how many use it; guarded by entities.mu
	lock chan struct{} // full while the entity is locked
	// next is full while a caller of Lock waits for lock. The others queue here, so that peers can pass them.
	next chan struct{}

	mu      sync.Mutex // never held during a commit, so that reads do not wait for one
	durable *version
	// transcript is the shape of the session's transcript. It is nil until needed.
	transcript *crdt.Log
}

// version is an entity as it is on disk.
type version struct {
	entity.State
	wire               *wire.SessionState
	hash               uint64 // 0 if the entity was never written
	stateSize, docSize int    // as encoded
	// checked is the digest of the last redactions that are known not to change it. stale says that
	// they did change what is on disk.
	checked uint64
	stale   bool
}

func (v *version) size() int { return v.stateSize + v.docSize }

// pin returns an entity's entry, which stays in memory until unpin.
func (s *Store) pin(key entity.Key) *entry {
	es := &s.entities
	es.mu.Lock()
	defer es.mu.Unlock()
	e := es.pinned[key]
	if e == nil {
		e, _ = es.idle.Peek(key)
		if e == nil {
			e = &entry{key: key, lock: make(chan struct{}, 1), next: make(chan struct{}, 1)}
		}
		es.idle.Remove(key)
		es.pinned[key] = e
	}
	e.pins++
	return e
}

func (s *Store) unpin(e *entry) {
	es := &s.entities
	es.mu.Lock()
	defer es.mu.Unlock()
	e.pins--
	if e.pins > 0 {
		return
	}
	delete(es.pinned, e.key)
	if e.durable == nil || e.durable.hash == 0 {
		return
	}
	es.idle.Add(e.key, e)
	es.idleBytes += e.durable.size()
	for es.idleBytes > maxIdleBytes {
		es.idle.RemoveOldest()
	}
}

// load returns a pinned entry's durable version. A writer always loads the entity first, so
// the read from Pebble here cannot see a write that is not synced yet.
func (s *Store) load(e *entry) (v *version, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := s.rules.Load()
	v = e.durable
	if v == nil {
		v, err = s.readVersion(e.key)
		if err != nil {
			return nil, err
		}
		v.checked = r.erased
	}
	if r.digest != 0 {
		v, err = r.version(e.key, v)
	}
	if err == nil {
		e.durable = v
	}
	return v, err
}

func (s *Store) readVersion(key entity.Key) (*version, error) {
	raw, err := s.get(textKey(keyState, string(key)))
	if err != nil {
		return nil, err
	}
	v := &version{wire: &wire.SessionState{}}
	encoded, err := decodeState(raw, v.wire)
	if err != nil {
		return nil, readError(err)
	}
	v.hash, v.stateSize = stateHash(key, encoded), len(encoded)
	var doc []byte
	if v.wire.GetDocHash() != 0 {
		s.entities.docReads <- struct{}{}
		defer func() { <-s.entities.docReads }()
		doc, err = s.get(textKey(keyDoc, string(key)))
		if err != nil {
			return nil, err
		}
	}
	v.docSize = len(doc)
	v.State, err = entity.FromWire(v.wire, doc)
	if err != nil {
		return nil, damaged(err)
	}
	return v, nil
}

func (s *Store) read(key entity.Key) (*version, error) {
	e := s.pin(key)
	defer s.unpin(e)
	return s.load(e)
}

func stateHash(key entity.Key, encoded []byte) uint64 {
	if len(encoded) == 0 {
		return 0
	}
	h := xxhash.NewWithSeed(xxhash.Sum64String(string(key)))
	_, _ = h.Write(encoded) // never fails
	return h.Sum64()
}

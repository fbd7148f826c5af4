package store

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Key names an entity: a session or a persona.
type Key string

// SessionKey names a session.
func SessionKey(id string) Key { return Key("s" + id) }

// PersonaKey names a persona.
func PersonaKey(name string) Key { return Key("p" + name) }

// ID is the session's id, or the persona's name.
func (k Key) ID() string { return string(k[1:]) }

// entities is the entities that are in use or were lately. The rest are only on disk.
type entities struct {
	mu      sync.Mutex
	pinned  map[Key]*entry
	idle    *simplelru.LRU[Key, *entry]
	digests [Buckets]uint64
	digest  uint64
	onWrite atomic.Pointer[func(key Key, docChanged bool)]
}

const (
	maxIdleEntries = 4096
	maxIdleDoc     = 8 << 10 // an entity with a larger document is read again for each use
)

type entry struct {
	key  Key
	pins int           // guarded by entities.mu
	turn chan struct{} // full while an Entity is locked

	mu      sync.Mutex // never held during a commit, so that reads do not wait for one
	durable *version
	// transcript is nil until needed. ownRun is the run in it that this entry opened.
	transcript *crdt.Log
	ownRun     uint64
}

// version is an entity as it is on disk.
type version struct {
	State
	wire    *wire.SessionState
	hash    uint64 // 0 if it was never written
	docSize int
}

func (s *Store) pin(key Key) *entry {
	es := &s.entities
	es.mu.Lock()
	defer es.mu.Unlock()
	e := es.pinned[key]
	if e == nil {
		if e, _ = es.idle.Peek(key); e == nil {
			e = &entry{key: key, turn: make(chan struct{}, 1)}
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
	if e.pins--; e.pins > 0 {
		return
	}
	delete(es.pinned, e.key)
	if e.durable != nil && e.durable.hash != 0 && e.durable.docSize <= maxIdleDoc {
		es.idle.Add(e.key, e)
	}
}

// load returns a pinned entry's durable version. Whoever writes an entity has
// loaded it first, so a read of the disk here never meets an unsynced write.
func (s *Store) load(e *entry) (*version, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.durable != nil {
		return e.durable, nil
	}
	raw, err := s.get(textKey(keyState, string(e.key)))
	if err != nil {
		return nil, err
	}
	v := &version{wire: &wire.SessionState{}}
	if err := proto.Unmarshal(raw, v.wire); err != nil {
		return nil, readError(fmt.Errorf("%w: %w", errDamaged, err))
	}
	var doc []byte
	if v.wire.GetDocHash() != 0 {
		if doc, err = s.get(textKey(keyDoc, string(e.key))); err != nil {
			return nil, err
		}
	}
	if v.State, err = stateFromWire(v.wire, doc); err != nil {
		return nil, readError(fmt.Errorf("%w: %w", errDamaged, err))
	}
	v.hash, v.docSize = stateHash(e.key, raw), len(doc)
	e.durable = v
	return v, nil
}

func (s *Store) read(key Key) (*version, error) {
	e := s.pin(key)
	defer s.unpin(e)
	return s.load(e)
}

func stateHash(key Key, encoded []byte) uint64 {
	if len(encoded) == 0 {
		return 0
	}
	h := xxhash.NewWithSeed(xxhash.Sum64String(string(key)))
	_, _ = h.Write(encoded) // never fails
	return h.Sum64()
}

// Peek returns an entity as it is on disk, without waiting for its lock.
func (s *Store) Peek(key Key) (State, error) {
	v, err := s.read(key)
	if err != nil {
		return State{}, err
	}
	return v.State, nil
}

// Each visits in order the entities that exist, are of after's kind and come
// after it, until visit returns false.
func (s *Store) Each(after Key, visit func(Key, State) bool) error {
	return scan(s.db, textKey(keyState, string(after[:1])), append(textKey(keyState, string(after)), 0), func(raw, _ []byte) (bool, error) {
		key := Key(raw[1:])
		st, err := s.Peek(key)
		return err == nil && (!st.Exists || visit(key, st)), err
	})
}

// OnWrite sets the function that hears of each Commit that changed something.
// It must return at once.
func (s *Store) OnWrite(hear func(key Key, docChanged bool)) { s.entities.onWrite.Store(&hear) }

// Entity is a locked session or persona. Change its State, then Commit; what is
// not committed at Unlock is forgotten.
type Entity struct {
	State
	store *Store
	entry *entry
	base  *version
	// The transcript's records to commit, and the run that they end.
	fresh chunk
	run   crdt.Run
}

// Lock waits for an entity's lock. One that was never written is empty.
func (s *Store) Lock(ctx context.Context, key Key) (*Entity, error) {
	e := s.pin(key)
	select {
	case e.turn <- struct{}{}:
	case <-ctx.Done():
		s.unpin(e)
		return nil, ctx.Err()
	}
	return s.locked(e)
}

// TryLock is Lock, but returns nil rather than wait.
func (s *Store) TryLock(key Key) (*Entity, error) {
	e := s.pin(key)
	select {
	case e.turn <- struct{}{}:
		return s.locked(e)
	default:
		s.unpin(e)
		return nil, nil
	}
}

func (s *Store) locked(e *entry) (*Entity, error) {
	x := &Entity{store: s, entry: e}
	var err error
	if x.base, err = s.load(e); err != nil {
		x.Unlock()
		return nil, err
	}
	x.State = x.base.State
	return x, nil
}

// Unlock ends the use of x.
func (x *Entity) Unlock() {
	<-x.entry.turn
	x.store.unpin(x.entry)
}

// KeepTerm writes st in place of x's uncommitted changes, unless st's term is on
// disk already. If that fails, repair brings the term from the member that wrote it.
func (x *Entity) KeepTerm(st State) {
	if st.Term > x.base.Term {
		x.State, x.fresh = st, chunk{}
		_ = x.Commit()
	}
}

// Key names x.
func (x *Entity) Key() Key { return x.entry.key }

package replicate

import (
	"slices"
	"sync"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// A spoke holds every persona, brief and table of claims, but only the sessions that it has used.
// So a hub shows each spoke a part of its store: all but the sessions that the spoke lacks. Hellos
// and repair then work on that part as they do on a whole store.
//
// A hub learns which sessions a spoke holds from its pushes, and from its own repairs. It keeps
// that in memory only, and learns it again after a restart.

// holdings is the sessions that spokes are known to hold.
type holdings struct {
	mu    sync.Mutex
	byKey map[entity.Key]*holding
}

type holding struct {
	key     entity.Key
	hash    uint64 // of this replica's copy
	holders []*link
}

// held is one spoke's sessions. holdings.mu guards it.
type held struct {
	sessions []*holding
	digest   uint64
	// dropped says that the link has ended.
	dropped bool
}

// noteHeld records that the member holds some entities.
func (l *link) noteHeld(entities []*wire.Entity) error {
	if l.kind != hubToSpoke {
		return nil
	}
	for _, e := range entities {
		if key, err := entity.ParseKey(e.GetKey()); err == nil && key.IsSession() {
			if err := l.hold(key); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *link) hold(key entity.Key) error {
	hs := &l.r.holdings
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h := hs.byKey[key]
	if l.held.dropped || h != nil && slices.Contains(h.holders, l) {
		return nil
	}
	if h == nil {
		// The lock is held meanwhile, so that no change can come between this and entityChanged.
		hash, err := l.r.Store.Hash(key)
		if err != nil {
			return err
		}
		h = &holding{key: key, hash: hash}
		hs.byKey[key] = h
	}
	h.holders = append(h.holders, l)
	l.held.sessions = append(l.held.sessions, h)
	l.held.digest ^= h.hash
	return nil
}

// dropHoldings forgets the sessions of a link that has ended.
func (l *link) dropHoldings() {
	hs := &l.r.holdings
	hs.mu.Lock()
	defer hs.mu.Unlock()
	for _, h := range l.held.sessions {
		h.holders = slices.DeleteFunc(h.holders, func(holder *link) bool { return holder == l })
		if len(h.holders) == 0 {
			delete(hs.byKey, h.key)
		}
	}
	l.held = held{dropped: true}
}

// entityChanged is told of each change on this node's disk, whoever made it.
func (r *Replicator) entityChanged(key entity.Key, hash uint64, docChanged bool) {
	relay := func(l *link) {
		if l.kind == hubToSpoke && l.fed.Load() {
			l.offer(key, docChanged)
		}
	}
	switch {
	case r.spoke:
		r.noteBorrowed(key)
	case !key.IsSession():
		for _, l := range *r.links.Load() {
			relay(l)
		}
	default:
		r.holdings.mu.Lock()
		defer r.holdings.mu.Unlock()
		if h := r.holdings.byKey[key]; h != nil {
			for _, l := range h.holders {
				l.held.digest ^= h.hash ^ hash
				relay(l)
			}
			h.hash = hash
		}
	}
}

// relayToHubs offers what a spoke has pushed to the hubs that it is not connected to.
func (l *link) relayToHubs(entities []*wire.Entity) {
	if l.kind != hubToSpoke {
		return
	}
	for _, hub := range l.r.hubs() {
		if !hub.relaysFrom(l.peer().Name) {
			continue
		}
		for _, e := range entities {
			if key, err := entity.ParseKey(e.GetKey()); err == nil {
				hub.offer(key, len(e.GetDoc()) > 0)
			}
		}
	}
}

// digest is Store.Digest for the part of the store that the member sees.
func (l *link) digest() uint64 {
	if l.kind != hubToSpoke {
		return l.r.Store.Digest()
	}
	shared := l.r.Store.DigestWithoutSessions()
	l.r.holdings.mu.Lock()
	defer l.r.holdings.mu.Unlock()
	return shared ^ l.held.digest
}

// digests is Store.Digests for that part.
func (l *link) digests() *[store.Buckets]uint64 {
	if l.kind != hubToSpoke {
		return l.r.Store.Digests()
	}
	digests := l.r.Store.DigestsWithoutSessions()
	l.r.holdings.mu.Lock()
	defer l.r.holdings.mu.Unlock()
	for _, h := range l.held.sessions {
		digests[store.BucketOf(h.key)] ^= h.hash
	}
	return digests
}

// hashes is Store.Hashes for that part.
func (l *link) hashes(bucket uint32) ([]*wire.Entity, error) {
	list, err := l.r.Store.Hashes(bucket)
	if l.kind != hubToSpoke {
		return list, err
	}
	hs := &l.r.holdings
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return slices.DeleteFunc(list, func(e *wire.Entity) bool {
		key := entity.Key(e.GetKey())
		h := hs.byKey[key]
		return key.IsSession() && (h == nil || !slices.Contains(h.holders, l))
	}), err
}

package store

import (
	"cmp"
	"context"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Entity is a locked session or persona. Change its State, then call Commit. Whatever is not
// committed at Unlock is forgotten.
type Entity struct {
	entity.State
	store *Store
	entry *entry
	base  *version // what is on disk
	// account holds what Charge took.
	account *budget.Account
	// redacted says that a redaction has changed the document, which its hash may not show.
	redacted bool

	// fresh is the transcript's records that wait for Commit, and run the run that they extend.
	fresh chunk
	run   crdt.Run
}

// Lock waits for an entity's lock. An entity that was never written is empty.
func (s *Store) Lock(ctx context.Context, key entity.Key) (*Entity, error) {
	e := s.pin(key)
	select {
	case e.next <- struct{}{}:
		defer func() { <-e.next }()
		return s.waitForLock(ctx, e)
	case <-ctx.Done():
		s.unpin(e)
		return nil, ctx.Err()
	}
}

// LockForPeer is Lock, but goes ahead of all but one of the callers that wait. So however many
// calls queue for a session here, they cannot hold up another member.
func (s *Store) LockForPeer(ctx context.Context, key entity.Key) (*Entity, error) {
	return s.waitForLock(ctx, s.pin(key))
}

func (s *Store) waitForLock(ctx context.Context, e *entry) (*Entity, error) {
	select {
	case e.lock <- struct{}{}:
		return s.locked(e)
	case <-ctx.Done():
		s.unpin(e)
		return nil, ctx.Err()
	}
}

// TryLock is Lock, but returns nil if it would have to wait.
func (s *Store) TryLock(key entity.Key) (*Entity, error) {
	e := s.pin(key)
	select {
	case e.lock <- struct{}{}:
		return s.locked(e)
	default:
		s.unpin(e)
		return nil, nil
	}
}

func (s *Store) locked(e *entry) (*Entity, error) {
	x := &Entity{store: s, entry: e}
	base, err := s.load(e)
	if err != nil {
		x.Unlock()
		return nil, err
	}
	x.base, x.State = base, base.State
	return x, nil
}

// Unlock ends the use of x.
func (x *Entity) Unlock() {
	x.account.Close()
	<-x.entry.lock
	x.store.unpin(x.entry)
}

// Key names x.
func (x *Entity) Key() entity.Key { return x.entry.key }

// Stored returns the state that is on disk, without the changes that wait for Commit.
func (x *Entity) Stored() entity.State { return x.base.State }

// Reset drops the changes that wait for Commit, transcript records included, and puts st in their place.
func (x *Entity) Reset(st entity.State) { x.State, x.fresh = st, chunk{} }

// Export returns x as it is now, for a peer. Commit first whatever the peer may act on.
func (x *Entity) Export(withDoc bool) *wire.Entity {
	out := &wire.Entity{Key: string(x.Key()), Session: x.ToWire(x.Branches())}
	if withDoc {
		out.Doc = x.Doc.Encode()
	}
	return out
}

// Peek returns an entity as it is on disk, without waiting for its lock.
func (s *Store) Peek(key entity.Key) (entity.State, error) {
	v, err := s.read(key)
	if err != nil {
		return entity.State{}, err
	}
	return v.State, nil
}

// Each visits, in order, the entities that exist, are of the same kind as after, and come
// after it. It stops when visit returns false, or ctx ends.
func (s *Store) Each(ctx context.Context, after entity.Key, visit func(entity.Key, entity.State) bool) error {
	kind := textKey(keyState, string(after[:1]))
	start := append(textKey(keyState, string(after)), 0)
	var record wire.SessionState
	return scan(s.db, kind, start, func(raw, value []byte) (bool, error) {
		if _, err := decodeState(value, &record); err != nil || !record.GetExists() || ctx.Err() != nil {
			return true, cmp.Or(err, ctx.Err())
		}
		// The scan may see a write that is not on disk yet, and Peek does not.
		key := entity.Key(raw[1:])
		st, err := s.Peek(key)
		return err == nil && (!st.Exists || visit(key, st)), err
	})
}

// Edited is closed when an entity's document or generation next changes. Call release when done with it.
func (s *Store) Edited(key entity.Key) (edited <-chan struct{}, release func()) {
	return s.entities.edited.Next(key)
}

// EachRecord visits the stored record of every entity, the deleted ones too. It loads no documents.
func (s *Store) EachRecord(visit func(entity.Key, *wire.SessionState)) error {
	return scan(s.db, []byte{keyState}, []byte{keyState}, func(key, value []byte) (bool, error) {
		record := &wire.SessionState{}
		if _, err := decodeState(value, record); err != nil {
			return false, err
		}
		visit(entity.Key(key[1:]), record)
		return true, nil
	})
}

// OnWrite sets the function that is told of each Commit that changed something. It must return at once.
func (s *Store) OnWrite(tell func(key entity.Key, docChanged bool)) { s.entities.onWrite.Store(&tell) }

// OnClaims sets the function that is told of each table of claims once it is on disk. The table is locked meanwhile.
func (s *Store) OnClaims(tell func(entity.Key, *wire.Claims)) { s.entities.onClaims.Store(&tell) }

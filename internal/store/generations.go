package store

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// Generations count the deletions of one cluster, and say nothing of another's.
// This file lets a node that changes cluster keep its own out of the merge.

// Generations returns the generation of each entity that exists, and the keys of those that were deleted.
func (s *Store) Generations() (live []*wire.Generation, deleted []Key, err error) {
	err = scan(s.db, []byte{keyState}, []byte{keyState}, func(key, value []byte) (bool, error) {
		var st wire.SessionState
		if err := proto.Unmarshal(value, &st); err != nil {
			return false, fmt.Errorf("%w: %w", errDamaged, err)
		}
		if st.GetExists() {
			live = append(live, &wire.Generation{Key: string(key[1:]), Generation: st.GetGeneration()})
		} else if st.GetGeneration() > 0 {
			deleted = append(deleted, Key(key[1:]))
		}
		return true, nil
	})
	return live, deleted, err
}

// Clashes reports whether merging another cluster's live entity would erase it, or the one here.
func (s *Store) Clashes(key Key, generation uint64) (bool, error) {
	st, err := s.Peek(key)
	return st.Generation > generation || st.Exists && st.Generation < generation, err
}

// ForgetDeletion makes a deleted entity one that was never written.
func (s *Store) ForgetDeletion(ctx context.Context, key Key) error {
	x, err := s.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer x.Unlock()
	if !x.Exists {
		x.State = State{}
	}
	return x.save()
}

package store

import (
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Commit writes x's state and new transcript records as one, unless nothing changed.
func (x *Entity) Commit() error { return x.store.CommitAll(x) }

// CommitAll commits several entities with one sync: all of them, or none.
func (s *Store) CommitAll(xs ...*Entity) error {
	changes, err := s.saveAll(xs)
	if tell := s.entities.onWrite.Load(); tell != nil {
		for i := range changes {
			(*tell)(changes[i].x.Key(), changes[i].docChanged)
		}
	}
	return err
}

// Save is CommitAll for changes that came from a peer. It does not call the OnWrite function,
// so they are not pushed back out.
func (s *Store) Save(xs ...*Entity) error {
	_, err := s.saveAll(xs)
	return err
}

// saveAll returns the changes that it has written.
func (s *Store) saveAll(xs []*Entity) ([]change, error) {
	changes := make([]change, 0, len(xs))
	for _, x := range xs {
		if c := x.change(); c.next.hash != x.base.hash {
			changes = append(changes, c)
		}
	}
	if len(changes) == 0 {
		return nil, nil
	}
	err := s.commit(&write{stage: func(g *group) {
		for i := range changes {
			changes[i].stage(g)
		}
	}})
	if err != nil {
		return nil, err
	}
	for i := range changes {
		changes[i].publish()
	}
	return changes, nil
}

// change is the next version of a locked entity, encoded before it queues for the disk.
type change struct {
	x                         *Entity
	next                      *version
	state, doc                []byte
	newGeneration, docChanged bool
}

func (x *Entity) change() change {
	c := change{x: x, newGeneration: x.Generation != x.base.Generation}
	var heads []crdt.Pos
	if !c.newGeneration {
		heads = wire.FromTips(x.base.wire.GetTranscriptHeads())
	}
	if x.fresh.records != nil {
		heads = headsWith(heads, x.run)
	}
	c.next = &version{State: x.State, wire: x.ToWire(heads), docSize: x.base.docSize}
	encoded := wire.Encode(c.next.wire)
	c.state = x.store.packState(encoded)
	c.next.hash, c.next.stateSize = stateHash(x.Key(), encoded), len(encoded)
	c.docChanged = c.next.wire.GetDocHash() != x.base.wire.GetDocHash()
	if c.docChanged {
		c.doc = x.Doc.Encode()
		c.next.docSize = len(c.doc)
	}
	return c
}

func (c *change) stage(g *group) {
	x, key := c.x, c.x.Key()
	if c.next.hash == 0 {
		g.check(g.batch.Delete(textKey(keyState, string(key)), nil))
		g.check(g.batch.Delete(hashKey(bucketOf(key), key), nil))
		return
	}
	g.set(textKey(keyState, string(key)), c.state)
	g.set(hashKey(bucketOf(key), key), appendNumbers(nil, c.next.hash))
	if c.docChanged {
		g.set(textKey(keyDoc, string(key)), c.doc)
	}
	if c.newGeneration && len(x.base.wire.GetTranscriptHeads()) > 0 {
		for _, kind := range []byte{keyRun, keyChunk} {
			prefix := transcriptLog(key.ID(), x.base.Generation).key(kind)
			g.check(g.batch.DeleteRange(prefix, prefixEnd(prefix), nil))
		}
	}
	if x.fresh.records != nil {
		g.stageRecords(transcriptLog(key.ID(), x.Generation), x.run, x.fresh.First, x.fresh.records)
	}
}

func (c *change) publish() {
	x, e := c.x, c.x.entry
	e.mu.Lock()
	e.durable = c.next
	if c.newGeneration {
		e.transcript = &crdt.Log{}
	}
	if x.fresh.records != nil {
		_ = e.transcript.Add(x.run) // it was checked before it was staged
	}
	e.mu.Unlock()
	x.store.entities.rehash(x.Key(), x.base.hash^c.next.hash)
	x.base, x.fresh = c.next, chunk{}
	if c.docChanged || c.newGeneration {
		x.store.entities.edited.Fire(x.Key())
	}
}

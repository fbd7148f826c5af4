package store

import (
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Commit writes x's state and new transcript records as one, unless nothing changed.
func (x *Entity) Commit() error { return x.store.CommitAll(x) }

// CommitHome is Commit for a change of the session's home. A full disk does not refuse it, since
// other members could not serve the session otherwise.
func (x *Entity) CommitHome() error { return x.store.commitAll(&write{handOver: true}, []*Entity{x}) }

// CommitAll commits several entities with one sync: all of them, or none. A full disk does not
// refuse it if every change is a deletion.
func (s *Store) CommitAll(xs ...*Entity) error { return s.commitAll(&write{}, xs) }

func (s *Store) commitAll(w *write, xs []*Entity) error {
	changes, err := s.saveAll(w, xs, false)
	if len(changes) < len(xs) {
		for _, x := range xs {
			s.entities.used.Add(x.Key(), s.opts.Now())
		}
	}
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
	_, err := s.saveAll(&write{}, xs, false)
	return err
}

// saveAll completes w and commits it. It returns the changes that it has written. With quiet
// they do not count as a use of the entities.
func (s *Store) saveAll(w *write, xs []*Entity, quiet bool) ([]change, error) {
	defer s.Hold().Release()
	rules, now := s.redactions(), s.opts.Now()
	changes := make([]change, 0, len(xs))
	for _, x := range xs {
		err := x.redactChanges(rules)
		c := x.change(rules)
		c.time = now
		if err == nil && quiet && x.base.Exists {
			c.time, err = x.LastUse()
		}
		if err != nil {
			return nil, err
		}
		if c.next.hash != x.base.hash || c.docChanged {
			changes = append(changes, c)
		}
	}
	if len(changes) == 0 {
		return nil, nil
	}
	onlyDeletes := true
	for i := range changes {
		c := &changes[i]
		w.size += len(c.state) + len(c.doc) + len(c.x.fresh.records)
		onlyDeletes = onlyDeletes && c.newGeneration && c.x.fresh.records == nil
	}
	w.essential = w.essential || onlyDeletes
	w.stage = func(g *group) {
		for i := range changes {
			changes[i].stage(g)
		}
	}
	if err := s.commit(w); err != nil {
		return nil, err
	}
	var forgotten []*wire.Forgotten
	for i := range changes {
		if x := changes[i].x; x.Forgotten != nil && x.base.Forgotten == nil {
			forgotten = append(forgotten, x.Forgotten)
		}
		changes[i].publish()
	}
	s.addForgotten(forgotten)
	return changes, nil
}

// change is the next version of a locked entity, encoded before it queues for the disk.
type change struct {
	x                         *Entity
	next                      *version
	state, doc                []byte
	newGeneration, docChanged bool
	time                      time.Time
}

func (x *Entity) change(r *rules) change {
	c := change{x: x, newGeneration: x.Generation != x.base.Generation}
	var heads []crdt.Pos
	if !c.newGeneration {
		heads = wire.FromTips(x.base.wire.GetTranscriptHeads())
	}
	if x.fresh.records != nil {
		heads = headsWith(heads, x.run)
	}
	c.next = &version{State: x.State, wire: x.ToWire(heads), docSize: x.base.docSize}
	if r != nil {
		c.next.checked = r.digest
	}
	encoded := wire.Encode(c.next.wire)
	c.state = x.store.packState(encoded)
	c.next.hash, c.next.stateSize = stateHash(x.Key(), encoded), len(encoded)
	c.docChanged = c.next.wire.GetDocHash() != x.base.wire.GetDocHash() || x.redacted || x.base.stale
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
	var changed uint64
	if x.Exists {
		changed = uint64(c.time.UnixNano())
	}
	g.set(hashKey(bucketOf(key), key), appendNumbers(make([]byte, 0, 16), c.next.hash, changed))
	if c.docChanged && c.doc == nil {
		g.check(g.batch.Delete(textKey(keyDoc, string(key)), nil))
	} else if c.docChanged {
		g.set(textKey(keyDoc, string(key)), c.doc)
	}
	if c.newGeneration && x.base.hash != 0 {
		c.eraseGeneration(g)
	}
	if x.fresh.records != nil {
		g.stageRecords(transcriptLog(key.ID(), x.Generation), x.run, x.fresh.First, x.fresh.records)
	}
}

// eraseGeneration erases all that the entity held before it was deleted.
func (c *change) eraseGeneration(g *group) {
	key, base := c.x.Key(), c.x.base
	g.eraseOld(keyRange(textKey(keyState, string(key))))
	g.eraseOld(keyRange(textKey(keyDoc, string(key))))
	if len(base.wire.GetTranscriptHeads()) > 0 {
		for _, kind := range []byte{keyRun, keyChunk} {
			g.erase(prefixRange(transcriptLog(key.ID(), base.Generation).key(kind)...))
		}
	}
}

func (c *change) publish() {
	x, e := c.x, c.x.entry
	hadClaims := x.Claims != nil || x.base.Claims != nil
	if x.Generation < x.base.Generation {
		x.store.runSecret.Store(newRunID()) // the generation will come again, and must not get its old run ids
	}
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
	x.base, x.fresh, x.redacted = c.next, chunk{}, false
	if tell := x.store.entities.onChange.Load(); tell != nil {
		(*tell)(x.Key(), c.next.hash, c.docChanged)
	}
	if tell := x.store.entities.onClaims.Load(); tell != nil && hadClaims {
		(*tell)(x.Key(), x.Claims)
	}
	if c.docChanged || c.newGeneration {
		x.store.entities.edited.Fire(x.Key())
	}
}

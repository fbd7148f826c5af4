package store

import (
	"bytes"
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sledmesh/sledmesh/internal/model/entity"
)

// Found counts the places that hold a redacted text.
type Found struct {
	Events, Mail, Stories uint64
	// Entities counts them by kind, as entity.Key.Kind names it.
	Entities map[string]uint64
	// Names counts the sessions and personas that have it in their id, which stays.
	Names uint64
}

// rewriteBytes is about how much one write of a rewrite holds.
const rewriteBytes = 1 << 20

// rewriter goes through all that is stored, and looks for the texts of some rules.
type rewriter struct {
	*Store
	ctx   context.Context
	rules *rules
	// write says whether it also replaces them.
	write bool
	found Found
}

// Search counts the places that a Redactor would change.
func (s *Store) Search(ctx context.Context, r Redactor) (Found, error) {
	w := &rewriter{Store: s, ctx: ctx, rules: &rules{Redactor: r}}
	err := w.run()
	return w.found, err
}

// LastFound returns what Tidy found when it last applied new redactions.
func (s *Store) LastFound() Found {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.found
}

// applyRedactions rewrites whatever holds the text of a new redaction, and erases the old bytes.
func (s *Store) applyRedactions(ctx context.Context) error {
	r := s.unerased()
	if r == nil {
		return nil
	}
	w := &rewriter{Store: s, ctx: ctx, rules: r, write: true}
	// Values that were replaced or deleted earlier may hold the text too. Those of events were erased then.
	events := prefixRange(keyChunk, logOfSled)
	others := []pebble.KeyRange{{Start: []byte{0}, End: events.Start}, {Start: events.End, End: []byte{0xff}}}
	textKeys := []pebble.KeyRange{
		prefixRange(keyHash), prefixRange(keyEvent), prefixRange(keyState),
		prefixRange(keyRequest), prefixRange(keyStory),
	}
	for _, step := range []func() error{
		func() error { return s.grace.wait(ctx) }, // for the writes that began under the old rules
		w.run,
		func() error { return s.eraseGarbage(ctx) },
		func() error { return s.compact(ctx, others, true) },
		func() error { return s.eraseKeys(ctx, textKeys) },
		func() error { return s.eraseManifests(ctx, r.Holds) },
		func() error { return s.grace.wait(ctx) }, // for the reads that may put old events in a cache
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return s.commit(&write{essential: true,
		stage: func(g *group) { g.set([]byte{keyErased}, appendNumbers(nil, r.digest)) },
		publish: func() {
			s.mu.Lock()
			s.found = w.found
			s.mu.Unlock()
			s.emptyCaches()
			s.changeRules(func(next *rules) { next.erased = r.digest })
		}})
}

func (w *rewriter) run() (err error) {
	w.found.Entities = map[string]uint64{}
	if err := w.entities(); err != nil {
		return err
	}
	w.found.Stories, err = w.editRows(w.ctx, w.write, w.rules.row)
	if err != nil {
		return err
	}
	_, err = w.chunks([]byte{keyChunk, logOfSled}, w.commit, func(key []byte, c chunk) []byte {
		return w.rules.countEvents(string(key[2:len(key)-16-len(textEnd)]), c, &w.found)
	})
	if err != nil || !w.write {
		return err
	}
	return errors.Join(w.requests(keyEvent), w.requests(keyRequest), w.agents())
}

// chunks replaces the records of each chunk under a prefix by what redact returns, through
// commit. It reports whether any differ.
func (w *rewriter) chunks(
	prefix []byte, commit func(*write) error, redact func(key []byte, c chunk) []byte,
) (changed bool, err error) {
	var keys, values [][]byte
	size := 0
	save := func() error {
		defer func() { keys, values, size = nil, nil, 0 }()
		if !w.write || keys == nil {
			return nil
		}
		return commit(&write{essential: true, stage: func(g *group) {
			for i, key := range keys {
				g.set(key, values[i])
				g.eraseOld(keyRange(key))
			}
		}})
	}
	err = scan(w.db, prefix, prefix, func(key, value []byte) (bool, error) {
		c, err := parseChunk(key, value)
		if err != nil {
			return false, err
		}
		if records := redact(key, c); len(records) > 0 && &records[0] != &c.records[0] {
			count := bytes.Clone(value[:len(value)-len(c.records)])
			keys, values = append(keys, bytes.Clone(key)), append(values, append(count, records...))
			changed, size = true, size+len(records)
		}
		if size >= rewriteBytes {
			err = save()
		}
		return true, errors.Join(err, w.ctx.Err())
	})
	if err != nil {
		return false, err
	}
	return changed, save()
}

// requests renames the request ids or idempotency keys that hold a text, as an append would now.
func (w *rewriter) requests(kind byte) error {
	return scan(w.db, []byte{kind}, nil, func(key, value []byte) (bool, error) {
		if !w.rules.Holds(textIn(key[1:])) {
			return true, w.ctx.Err()
		}
		return true, w.commit(&write{essential: true, stage: func(g *group) {
			g.check(g.batch.Delete(key, nil))
			g.set(textKey(kind, w.rules.Text(string(key[1:]))), value)
			w.Store.requests = nil
		}})
	})
}

func (w *rewriter) entities() error {
	return scan(w.db, []byte{keyState}, nil, func(raw, _ []byte) (bool, error) {
		key := entity.Key(raw[1:])
		changed, err := w.entity(key)
		if to := key.Redacted(w.rules.Name); err == nil && to != key {
			changed, err = true, w.move(key, to)
		} else if w.rules.Holds(key.ID()) {
			w.found.Names++
		}
		if changed {
			w.found.Entities[key.Kind()]++
		}
		return true, errors.Join(err, w.ctx.Err())
	})
}

// entity redacts one entity, with its transcript.
func (w *rewriter) entity(key entity.Key) (changed bool, err error) {
	v, err := w.read(key)
	if err != nil {
		return false, err
	}
	switch st := v.State; {
	case !w.write:
		changed, err = w.rules.State(&st)
	case v.stale:
		changed, err = true, w.withLock(key, func(x *Entity) error { return w.saveQuietly(x) })
	default:
		_, changed = w.rules.stale.Load(key) // another write has come first
	}
	if err != nil || len(v.wire.GetTranscriptHeads()) == 0 {
		return changed, err
	}
	unlessDeleted := func(chunks *write) error {
		return w.withLock(key, func(x *Entity) error {
			if x.Generation != v.Generation {
				return nil
			}
			return w.commit(chunks)
		})
	}
	prefix := transcriptLog(key.ID(), v.Generation).key(keyChunk)
	inTranscript, err := w.chunks(prefix, unlessDeleted, func(_ []byte, c chunk) []byte {
		return w.rules.transcript(c.records)
	})
	return changed || inTranscript, err
}

// move merges a brief into the one under its story's redacted name. A table of claims is only dropped.
func (w *rewriter) move(from, to entity.Key) error {
	if !w.write {
		return nil
	}
	return w.withLock(from, func(old *Entity) error {
		return w.withLock(to, func(x *Entity) (err error) {
			if old.Exists && old.Text.Encode() != nil {
				x.Exists = true
				x.Text, err = x.Text.Merge(old.Text)
			}
			if err != nil {
				return err
			}
			old.Reset(entity.State{})
			return w.saveQuietly(old, x)
		})
	})
}

func (w *rewriter) withLock(key entity.Key, use func(*Entity) error) error {
	x, err := w.LockForPeer(w.ctx, key)
	if err != nil {
		return err
	}
	defer x.Unlock()
	return use(x)
}

// saveQuietly is Save for a change that is no use of the entities, and that a full disk must not refuse.
func (s *Store) saveQuietly(xs ...*Entity) error {
	_, err := s.saveAll(&write{essential: true}, xs, true)
	return err
}

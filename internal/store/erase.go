package store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
)

// A deletion only writes a tombstone, and a change only a newer value. The old bytes stay in Pebble's
// tables until it next compacts those keys, which may be never, and in the logs that it keeps for
// reuse. So the batch that makes bytes obsolete also records their keys, and Tidy erases them.

// maxGarbage is about how many ranges one step erases.
const maxGarbage = 1 << 16

func prefixRange(prefix ...byte) pebble.KeyRange {
	return pebble.KeyRange{Start: prefix, End: prefixEnd(prefix)}
}

func keyRange(key []byte) pebble.KeyRange {
	return pebble.KeyRange{Start: key, End: append(slices.Clip(key), 0)}
}

// erase deletes a range of keys, and has their bytes erased.
func (g *group) erase(r pebble.KeyRange) {
	g.check(g.batch.DeleteRange(r.Start, r.End, nil))
	g.eraseOld(r)
}

// eraseOld has the bytes erased that the group makes obsolete in a range.
func (g *group) eraseOld(r pebble.KeyRange) {
	g.garbage = appendRecord(appendRecord(g.garbage, r.Start), r.End)
}

func (s *Store) stageGarbage(g *group) {
	if g.garbage != nil {
		g.set(appendNumbers([]byte{keyGarbage}, newRunID()), g.garbage)
	}
}

// eraseGarbage erases the ranges that keyGarbage lists.
func (s *Store) eraseGarbage(ctx context.Context) error {
	for {
		var keys [][]byte
		var ranges []pebble.KeyRange
		err := scan(s.db, []byte{keyGarbage}, nil, func(key, value []byte) (bool, error) {
			keys = append(keys, bytes.Clone(key))
			for start, rest, ok := nextRecord(bytes.Clone(value)); ok; start, rest, ok = nextRecord(rest) {
				r := pebble.KeyRange{Start: start}
				r.End, rest, _ = nextRecord(rest)
				ranges = append(ranges, r)
			}
			return len(ranges) < maxGarbage, nil
		})
		if err != nil || keys == nil {
			return err
		}
		if err := s.compact(ctx, ranges, true); err != nil {
			return err
		}
		err = s.commit(&write{essential: true, stage: func(g *group) {
			for _, key := range keys {
				g.check(g.batch.Delete(key, nil))
			}
		}})
		if err != nil || len(ranges) < maxGarbage {
			return err
		}
	}
}

// compact leaves no obsolete value of some ranges in any file. With piecewise it needs less free
// space, but rewrites only the tables that some newer table overlaps.
func (s *Store) compact(ctx context.Context, ranges []pebble.KeyRange, piecewise bool) (err error) {
	s.disk.reclaiming.Store(true)
	defer s.disk.reclaiming.Store(false)
	if err := s.flush(ctx); err != nil {
		return err
	}
	s.disk.compactions.resume()
	for _, r := range s.joinNear(ranges) {
		// After a failure go on, since the other ranges may free the space that this one needs.
		if failed := s.db.Compact(ctx, r.Start, r.End, piecewise); failed != nil && err == nil {
			err = readError(failed)
		}
		if stopped := errors.Join(ctx.Err(), s.disk.err()); stopped != nil {
			return stopped
		}
	}
	return err
}

// joinNear joins the ranges that lie in the same few tables. Each compaction also takes in what was
// written since the last, so it would otherwise rewrite those tables once for each range.
func (s *Store) joinNear(ranges []pebble.KeyRange) (joined []pebble.KeyRange) {
	const fewTables = 48 << 20
	slices.SortFunc(ranges, func(a, b pebble.KeyRange) int { return bytes.Compare(a.Start, b.Start) })
	for _, r := range ranges {
		if n := len(joined); n > 0 && joined[n-1].Start[0] == r.Start[0] {
			both := joined[n-1]
			both.End = slices.MaxFunc([][]byte{both.End, r.End}, bytes.Compare)
			if size, err := s.estimate(both); err == nil && size <= fewTables {
				joined[n-1] = both
				continue
			}
		}
		joined = append(joined, r)
	}
	return joined
}

var errFlushFails = errors.New("the latest writes cannot be moved into tables")

// flush moves all that was written so far into tables, and deletes the logs that held it.
func (s *Store) flush(ctx context.Context) error {
	if s.disk.flushes.failing() { // this one would queue behind it
		return errFlushFails
	}
	var flushed <-chan struct{}
	var logs []string
	// As part of a commit it never meets a failed store, and nothing is written in between.
	err := s.commit(&write{essential: true, early: true, stage: func(g *group) {
		logs = s.disk.spoilLogs(func() []string { return s.dbFiles(isLog) })
		var err error
		flushed, err = s.db.AsyncFlush()
		g.check(err)
		g.check(g.batch.LogData(nil, nil)) // the new log takes its room now, or a full disk would seem to have some
	}})
	if err != nil {
		return err
	}
	select {
	case <-flushed:
		return s.disk.removeLogs(logs)
	case <-s.disk.failed:
		return s.disk.err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// dbFiles returns the paths of some of Pebble's files.
func (s *Store) dbFiles(wanted func(name string) bool) (paths []string) {
	dir := s.opts.FS.PathJoin(s.opts.Dir, dbDir)
	names, _ := s.opts.FS.List(dir) // a directory that cannot be listed fails the next write
	for _, name := range names {
		if wanted(name) {
			paths = append(paths, s.opts.FS.PathJoin(dir, name))
		}
	}
	return paths
}

// eraseKeys rewrites every table of some ranges, which also drops the tombstones, whose keys may be text.
// Pebble leaves alone a table that nothing newer overlaps. So each range first gets a tombstone at both ends.
func (s *Store) eraseKeys(ctx context.Context, ranges []pebble.KeyRange) error {
	if err := s.compact(ctx, ranges, true); err != nil {
		return err
	}
	for _, r := range ranges {
		err := s.commit(&write{essential: true, stage: func(g *group) {
			g.check(g.batch.Delete(r.Start, nil))
			g.check(g.batch.Delete(append(slices.Clip(r.Start), 0xff, 0xff, 0xff), nil))
		}})
		if err == nil {
			err = s.compact(ctx, []pebble.KeyRange{r}, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// maxManifest is the size from which Pebble starts a new manifest, if that saves anything.
const maxManifest = 64 << 10

// eraseManifests replaces Pebble's manifests if they hold a text. They list the first and last key of
// each table that there has been. Pebble has no call for that, so this makes the manifest grow.
func (s *Store) eraseManifests(ctx context.Context, holds func(string) bool) error {
	isManifest := func(name string) bool { return strings.HasPrefix(name, "MANIFEST-") }
	old := s.dbFiles(isManifest)
	if !slices.ContainsFunc(old, func(path string) bool { return holds(s.readFile(path)) }) {
		return nil
	}
	filler := append([]byte{keyFiller}, make([]byte, maxManifest/16)...)
	for slices.ContainsFunc(s.dbFiles(isManifest), func(path string) bool { return slices.Contains(old, path) }) {
		err := s.commit(&write{essential: true, stage: func(g *group) { g.check(g.batch.Delete(filler, nil)) }})
		if err == nil {
			err = s.flush(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readFile returns "" for a file that Pebble has just removed.
func (s *Store) readFile(path string) string {
	f, err := s.opts.FS.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	content, _ := io.ReadAll(f)
	return string(content)
}

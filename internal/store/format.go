package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A data directory holds the file FORMAT, the Pebble database db/, a reserveDir, and after a clean
// stop a sealFile.
const (
	formatFile = "FORMAT"
	dbDir      = "db"
)

// The formats of a data directory, and of a backup.
const (
	// firstFormat is what the first release reads. Every directory starts with it, so that an
	// upgrade can be undone for as long as possible.
	firstFormat = 1
	// latestFormat may also hold the data of features. This version reads no later one.
	latestFormat = 2
)

// FormatRaised reports whether the directory may hold data that the first release cannot read.
func (s *Store) FormatRaised() bool { return s.format.Load() > firstFormat }

// RaiseFormat gives the directory the latest format. Call it before any write that the first
// release could not read. That release refuses the directory from then on.
func (s *Store) RaiseFormat() error {
	if s.FormatRaised() {
		return nil
	}
	// As part of a commit it runs alone, and a failure stops the store like any failed write.
	return s.commit(&write{essential: true, stage: func(g *group) {
		err := writeLine(s.disk.spending(0), s.opts.Dir, formatFile, strconv.Itoa(latestFormat))
		g.check(err)
		if err == nil {
			s.format.Store(latestFormat)
		}
	}})
}

// prepareDir makes a new data directory, or checks that this version can read an existing one,
// and returns its format. It writes nothing to a directory that it refuses.
func prepareDir(fs vfs.FS, dir string) (format int, err error) {
	text, err := readLine(fs, dir, formatFile)
	if errors.Is(err, os.ErrNotExist) {
		return firstFormat, makeDir(fs, dir)
	}
	if err != nil {
		return 0, fmt.Errorf("data directory: %w", err)
	}
	format, err = strconv.Atoi(text)
	if err != nil || format < firstFormat {
		return 0, fmt.Errorf("%s holds %q, which is no format version: is this a sledmesh data directory?",
			fs.PathJoin(dir, formatFile), text)
	}
	return format, checkFormat("data directory "+dir, format)
}

func checkFormat(what string, format int) error {
	if format > latestFormat {
		return fmt.Errorf("%s has format %d, and this version of sledmesh reads up to %d: upgrade sledmesh",
			what, format, latestFormat)
	}
	return nil
}

func makeDir(fs vfs.FS, dir string) error {
	names, err := fs.List(fs.PathJoin(dir, dbDir))
	if err == nil && slices.ContainsFunc(names, func(n string) bool { return n != "LOCK" }) {
		return fmt.Errorf("%s has a %s folder and no %s file: is this a sledmesh data directory?",
			dir, dbDir, formatFile)
	}
	if err := fs.MkdirAll(fs.PathJoin(dir, dbDir), 0o700); err != nil {
		return fmt.Errorf("make data directory: %w", err)
	}
	return writeFormat(fs, dir, firstFormat)
}

func writeFormat(fs vfs.FS, dir string, format int) error {
	if err := syncDirs(fs, dir); err != nil {
		return err
	}
	if err := writeLine(fs, dir, formatFile, strconv.Itoa(format)); err != nil {
		return fmt.Errorf("make data directory: %w", err)
	}
	return nil
}

func readLine(fs vfs.FS, dir, name string) (string, error) {
	f, err := fs.Open(fs.PathJoin(dir, name))
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, 64))
	return strings.TrimSpace(string(text)), err
}

// writeLine makes a file durably, whole or not at all.
func writeLine(fs vfs.FS, dir, name, line string) error {
	path := fs.PathJoin(dir, name)
	f, err := fs.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, line)
	err = errors.Join(err, f.Sync(), f.Close())
	if err != nil {
		return err
	}
	if err := fs.Rename(path+".new", path); err != nil {
		return err
	}
	return syncDir(fs, dir)
}

func syncDir(fs vfs.FS, dir string) error {
	d, err := fs.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// syncDirs makes dir's entries durable, and those of any ancestors that were made with it.
func syncDirs(fs vfs.FS, dir string) error {
	for at := dir; ; at = fs.PathDir(at) {
		err := syncDir(fs, at)
		// An ancestor that cannot be synced is not ours: it was there before.
		if err != nil && at == dir {
			return fmt.Errorf("sync data directory: %w", err)
		}
		if err != nil || fs.PathDir(at) == at {
			return nil
		}
	}
}

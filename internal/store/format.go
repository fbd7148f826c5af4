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

// A data directory holds the file FORMAT, the Pebble database db/, and after a clean stop a sealFile.
const (
	formatVersion = 1
	formatFile    = "FORMAT"
	dbDir         = "db"
)

// prepareDir makes a new data directory, or checks that this version can read
// an existing one. It writes nothing to one that it refuses.
func prepareDir(fs vfs.FS, dir string) error {
	text, err := readLine(fs, dir, formatFile)
	if errors.Is(err, os.ErrNotExist) {
		return makeDir(fs, dir)
	}
	if err != nil {
		return fmt.Errorf("data directory: %w", err)
	}
	version, err := strconv.Atoi(text)
	if err != nil || version < 1 {
		return fmt.Errorf("%s holds %q, which is no format version: is this a sledmesh data directory?", fs.PathJoin(dir, formatFile), text)
	}
	return checkFormat("data directory "+dir, version)
}

func checkFormat(what string, version int) error {
	if version > formatVersion {
		return fmt.Errorf("%s has format %d, and this version of sledmesh reads up to %d: upgrade sledmesh", what, version, formatVersion)
	}
	return nil
}

func makeDir(fs vfs.FS, dir string) error {
	if names, err := fs.List(fs.PathJoin(dir, dbDir)); err == nil && slices.ContainsFunc(names, func(n string) bool { return n != "LOCK" }) {
		return fmt.Errorf("%s has a %s folder and no %s file: is this a sledmesh data directory?", dir, dbDir, formatFile)
	}
	if err := fs.MkdirAll(fs.PathJoin(dir, dbDir), 0o700); err != nil {
		return fmt.Errorf("make data directory: %w", err)
	}
	return writeFormat(fs, dir)
}

func writeFormat(fs vfs.FS, dir string) error {
	if err := syncDirs(fs, dir); err != nil {
		return err
	}
	if err := writeLine(fs, dir, formatFile, strconv.Itoa(formatVersion)); err != nil {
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
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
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

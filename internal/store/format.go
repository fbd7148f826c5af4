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

// A data directory holds the file FORMAT and the Pebble database db/.
const (
	formatVersion = 1
	formatFile    = "FORMAT"
	dbDir         = "db"
)

// prepareDir makes a new data directory, or checks that this version can read
// an existing one. It writes nothing to one that it refuses.
func prepareDir(fs vfs.FS, dir string) error {
	f, err := fs.Open(fs.PathJoin(dir, formatFile))
	if errors.Is(err, os.ErrNotExist) {
		return makeDir(fs, dir)
	}
	if err != nil {
		return fmt.Errorf("data directory: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, 64))
	if err != nil {
		return fmt.Errorf("data directory: %w", err)
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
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
	const scratch = formatFile + ".new"
	if err := syncDirs(fs, dir); err != nil {
		return err
	}
	f, err := fs.Create(fs.PathJoin(dir, scratch), vfs.WriteCategoryUnspecified)
	if err != nil {
		return fmt.Errorf("make data directory: %w", err)
	}
	_, err = fmt.Fprintln(f, formatVersion)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return fmt.Errorf("make data directory: %w", err)
	}
	if err := fs.Rename(fs.PathJoin(dir, scratch), fs.PathJoin(dir, formatFile)); err != nil {
		return fmt.Errorf("make data directory: %w", err)
	}
	return syncDirs(fs, dir)
}

// orderedFS closes a gap in Pebble, which makes a manifest and then the marker that
// names it before it syncs their directory. A power cut could keep the marker alone.
type orderedFS struct{ vfs.FS }

func (fs orderedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if strings.HasPrefix(fs.PathBase(name), "marker.manifest.") {
		if err := syncDir(fs, fs.PathDir(name)); err != nil {
			return nil, err
		}
	}
	return fs.FS.Create(name, category)
}

func (fs orderedFS) Unwrap() vfs.FS { return fs.FS }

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

package disktest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// FilesWith names the files under dir that hold a text. It also reads every key and value of
// Pebble's tables, which are compressed, whether they are current or not.
func FilesWith(fs vfs.FS, dir, text string) (paths []string, err error) {
	names, err := fs.List(dir)
	for _, name := range names {
		path := fs.PathJoin(dir, name)
		var found []string
		info, failed := fs.Stat(path)
		if failed == nil && info.IsDir() {
			found, failed = FilesWith(fs, path, text)
		} else if failed == nil {
			found, failed = fileWith(fs, path, []byte(text))
		}
		if !errors.Is(failed, os.ErrNotExist) { // it was removed meanwhile
			paths, err = append(paths, found...), errors.Join(err, failed)
		}
	}
	return paths, err
}

func fileWith(fs vfs.FS, path string, text []byte) ([]string, error) {
	f, err := fs.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(f)
	found := bytes.Contains(content, text)
	if err == nil && !found && strings.HasSuffix(path, ".sst") {
		found, err = tableHolds(content, text)
	}
	if !found {
		return nil, err
	}
	return []string{path}, nil
}

func tableHolds(table, text []byte) (bool, error) {
	r, err := sstable.NewMemReader(table, sstable.ReaderOptions{Mergers: sstable.Mergers{"sledmesh.stories": nil}})
	if err != nil {
		return false, err
	}
	defer r.Close()
	it, err := r.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
	if err != nil {
		return false, err
	}
	defer it.Close()
	for kv := it.First(); kv != nil; kv = it.Next() {
		value, _, err := kv.Value(nil)
		if err != nil || bytes.Contains(kv.K.UserKey, text) || bytes.Contains(value, text) {
			return err == nil, err
		}
	}
	return false, it.Error()
}

package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// Pebble mistakes damage near the end of a log or a manifest for a write that a crash cut short,
// and silently starts without what follows. A clean stop cuts no write short. So after one,
// sealFile holds a checksum of those files, and the next start checks it.
const sealFile = "SEAL"

func sealOf(fs vfs.FS, dir string) (string, error) {
	names, err := fs.List(fs.PathJoin(dir, dbDir))
	if err != nil {
		return "", err
	}
	slices.Sort(names)
	sum := xxhash.New()
	for _, name := range names {
		if !isLog(name) && !strings.HasPrefix(name, "MANIFEST-") {
			continue
		}
		f, err := fs.Open(fs.PathJoin(dir, dbDir, name))
		if err != nil {
			return "", err
		}
		_, err = io.Copy(sum, f)
		err = errors.Join(err, f.Close())
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%016x", sum.Sum64()), nil
}

func seal(fs vfs.FS, dir string) error {
	sum, err := sealOf(fs, dir)
	if err != nil {
		return err
	}
	return writeLine(fs, dir, sealFile, sum)
}

// unseal checks the seal, if there is one, and removes it.
func unseal(fs vfs.FS, dir string) error {
	want, err := readLine(fs, dir, sealFile)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	got, err := sealOf(fs, dir)
	if err != nil {
		return err
	}
	path := fs.PathJoin(dir, sealFile)
	if got != want {
		return fault.New(codes.DataLoss, "damaged data on disk (files have changed since the node stopped): %s; "+
			"or delete %s to start with what can be read", rebuildAdvice, path)
	}
	if err := fs.Remove(path); err != nil {
		return err
	}
	return syncDir(fs, dir)
}

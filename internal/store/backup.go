package store

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// A backup is a gzip stream: this line, then each key and its value, each
// behind its length as a varint, then an empty key. It does not depend on
// Pebble's own formats, and gzip's checksum covers all of it.
const backupHeader = "sledmesh backup %d\n"

// Backup writes a consistent copy of everything on disk, while writes go on. It first waits until
// the text of every redaction is gone.
func (s *Store) Backup(w io.Writer) error {
	if s.unerased() != nil {
		if err := s.Tidy(context.Background()); err != nil {
			return err
		}
	}
	var all *pebble.Iterator
	opening := &write{essential: true, stage: func(*group) {}}
	opening.publish = func() { all, opening.err = s.db.NewIter(nil) }
	if err := s.commit(opening); err != nil {
		return err
	}
	defer all.Close()
	zw, err := gzip.NewWriterLevel(w, gzip.BestSpeed)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(zw, backupHeader, s.format.Load()); err != nil {
		return err
	}
	var pair []byte
	err = scanWith(all, []byte{0}, func(key, value []byte) (bool, error) {
		if key[0] == keyGarbage { // it is about this directory's files, and names what was deleted
			return true, nil
		}
		pair = appendRecord(appendRecord(pair[:0], key), value)
		_, err := zw.Write(pair)
		return true, err
	})
	if err != nil {
		return err
	}
	if _, err := zw.Write([]byte{0}); err != nil {
		return err
	}
	return zw.Close()
}

// Restore makes a data directory from a backup. dir must be missing or empty,
// and holds no data directory unless the whole backup was read.
func Restore(fs vfs.FS, dir string, backup io.Reader) error {
	if names, err := fs.List(dir); err == nil && len(names) > 0 {
		return fmt.Errorf("%s is not empty: move it away, or choose another directory with --data", dir)
	} else if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	zr, err := gzip.NewReader(backup)
	if err != nil {
		return fmt.Errorf("not a sledmesh backup: %w", err)
	}
	r := bufio.NewReader(zr)
	var format int
	if _, err := fmt.Fscanf(r, backupHeader, &format); err != nil {
		return fmt.Errorf("not a sledmesh backup: %w", err)
	}
	if err := checkFormat("the backup", format); err != nil {
		return err
	}

	// FORMAT is written last: until then, Open refuses the directory.
	path := fs.PathJoin(dir, dbDir)
	if err := fs.MkdirAll(path, 0o700); err != nil {
		return err
	}
	d := newDisk(fs)
	db, err := pebble.Open(path, pebbleOptions(d, slog.New(slog.DiscardHandler)))
	if err == nil {
		err = fill(db, d, r)
		close(d.closing)
		closeErr := db.Close()
		err = cmp.Or(err, d.err(), closeErr)
	}
	if err != nil {
		return errors.Join(err, fs.RemoveAll(path))
	}
	return writeFormat(fs, dir, max(format, firstFormat))
}

// fill writes the keys of a backup to a new database.
func fill(db *pebble.DB, d *disk, r *bufio.Reader) error {
	batch := db.NewBatch()
	for {
		key, err := readBackupField(r)
		var value []byte
		if err == nil && len(key) == 0 {
			_, err = io.Copy(io.Discard, r) // reaches the checksum
		} else if err == nil {
			value, err = readBackupField(r)
		}
		if err != nil {
			return fmt.Errorf("the backup is damaged or cut short: %w", err)
		}
		if len(key) == 0 {
			return syncBatch(db, d, batch, func() {})
		}
		if err := batch.Set(key, value, nil); err != nil {
			return err
		}
		if batch.Len() > 4<<20 {
			if err := syncBatch(db, d, batch, func() {}); err != nil {
				return err
			}
			batch = db.NewBatch()
		}
	}
}

// readBackupField reads a key or a value. Its buffer grows with the bytes that arrive, because the
// length in a damaged backup can be anything.
func readBackupField(r *bufio.Reader) ([]byte, error) {
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	b, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err == nil && uint64(len(b)) != size {
		err = io.ErrUnexpectedEOF
	}
	return b, err
}

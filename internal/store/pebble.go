package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

const (
	memTableSize = 8 << 20
	// tableSize is the same at every level. A compaction needs free space for about twenty tables.
	tableSize = 4 << 20
)

func pebbleOptions(fs *disk, logger *slog.Logger) *pebble.Options {
	opts := &pebble.Options{
		FS: fs,
		// From FormatWALSyncChunks on, Pebble tells a damaged WAL from one cut short by a crash.
		FormatMajorVersion:    pebble.FormatTableFormatV6,
		CacheSize:             48 << 20, // the memtables count against it
		MemTableSize:          memTableSize,
		L0CompactionThreshold: 12, // six flushes; see settle
		L0StopWritesThreshold: 64,
		MaxManifestFileSize:   maxManifest,
		Merger:                storyMerger(func(row currents) currents { return row }),
		Logger:                pebbleLogger{logger},
		EventListener:         listenTo(fs, logger),
	}
	for level := range opts.TargetFileSizes {
		opts.TargetFileSizes[level] = tableSize
	}
	opts.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionFastest })
	opts.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // the deeper levels inherit it
	// Keep events in files of their own, apart from keys that get rewritten. A compaction can
	// then move a file of events to the next level without copying it.
	opts.Experimental.SpanPolicyFunc = func(start []byte) (pebble.SpanPolicy, []byte, error) {
		return pebble.SpanPolicy{}, tableEnd(start, fs.sweptTo.Load()), nil
	}
	return opts
}

// tableEnd returns the key before which a table must end, or nil.
func tableEnd(start []byte, sweptTo *[]byte) (end []byte) {
	for _, kind := range []byte{keyRequest + 1, keyRequest, keyChunk + 1, keyChunk} {
		if len(start) == 0 || start[0] < kind {
			end = []byte{kind}
		}
	}
	if sweptTo != nil && bytes.Compare(start, *sweptTo) < 0 && (end == nil || bytes.Compare(*sweptTo, end) < 0) {
		return *sweptTo
	}
	return end
}

// listenTo logs the errors of Pebble's background work, and tells d when a write waits for that work.
func listenTo(d *disk, logger *slog.Logger) *pebble.EventListener {
	var (
		logged  atomic.Int64 // when, in Unix seconds
		stalled *job         // Pebble reports stalls under its lock
		before  bool
	)
	return &pebble.EventListener{
		BackgroundError: func(err error) {
			// Pebble repeats what fails, and the store reports its own failure.
			if now := time.Now().Unix(); d.err() == nil && now-logged.Load() >= 60 {
				logged.Store(now)
				logger.Error("storage", "error", err.Error()) // err itself would print a stack trace
			}
		},
		WriteStallBegin: func(info pebble.WriteStallBeginInfo) {
			stalled = &d.flushes
			if strings.Contains(info.Reason, "L0") {
				stalled = &d.compactions
			}
			before = stalled.awaited.Swap(true)
		},
		WriteStallEnd: func() { stalled.awaited.Store(before) },
	}
}

// get returns a copy of a key's value, or nil.
func (s *Store) get(key []byte) ([]byte, error) {
	value, closer, err := s.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, readError(err)
	}
	defer closer.Close()
	return append([]byte{}, value...), nil
}

// scan visits the keys that start with prefix, from start on, until visit
// returns false or fails. Key and value are valid only during the call.
func scan(r pebble.Reader, prefix, start []byte, visit func(key, value []byte) (bool, error)) error {
	it, err := r.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: prefixEnd(prefix)})
	if err != nil {
		return readError(err)
	}
	return cmp.Or(scanWith(it, start, visit), readError(it.Close()))
}

// scanWith is scan through an open iterator. The store uses those in place of snapshots, which would
// let Pebble carry deleted values into its lowest level.
func scanWith(it *pebble.Iterator, start []byte, visit func(key, value []byte) (bool, error)) error {
	for ok := it.SeekGE(start); ok; ok = it.Next() {
		value, err := it.ValueAndErr()
		more := false
		if err == nil {
			more, err = visit(it.Key(), value)
		}
		if err != nil || !more {
			return readError(err)
		}
	}
	return readError(it.Error())
}

const rebuildAdvice = "move this node's data directory away and join it again with a new invite, or restore a backup"

// Damage returns DATA_LOSS once any read has found damaged data, and until then nil.
func (s *Store) Damage() error {
	if !s.damaged.Load() {
		return nil
	}
	return fault.New(codes.DataLoss, "damaged data on disk: %s", rebuildAdvice)
}

func readError(err error) error {
	if err != nil && (pebble.IsCorruptionError(err) || errors.Is(err, errDamaged)) {
		return fault.New(codes.DataLoss, "damaged data on disk (%.200v): %s", err, rebuildAdvice)
	}
	return err
}

// damaged is the error for a stored value that cannot be decoded.
func damaged(cause error) error { return readError(fmt.Errorf("%w: %w", errDamaged, cause)) }

var errDamaged = errors.New("a stored record is malformed")

type pebbleLogger struct{ *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) { l.Debug(fmt.Sprintf(format, args...)) }

func (l pebbleLogger) Errorf(format string, args ...any) { l.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return. In a commit the panic becomes that commit's error.
func (l pebbleLogger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

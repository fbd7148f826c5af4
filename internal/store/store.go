// Package store keeps a node's replica in Pebble, and is the only package that
// knows keys and bytes. A write returns once it is on disk, and no read sees it
// before that. After a write or sync has failed the store refuses all writes;
// reopening it recovers everything that was acknowledged.
package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/platform/wake"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Options configures Open. Only Dir and Name are required.
type Options struct {
	Dir string
	// Name is the node's name, if the directory is new.
	Name string
	// MinFree is the free space, in bytes, below which the disk counts as full.
	MinFree uint64
	FS      vfs.FS
	// Now is the wall clock, which dates arrivals and changes.
	Now     func() time.Time
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Store is an open data directory. It is safe for concurrent use, but nothing
// may use it during or after Close.
type Store struct {
	opts   Options
	name   string
	db     *pebble.DB
	disk   *disk
	lock   *pebble.Lock
	format atomic.Int32
	// damaged says that a read has found damaged data.
	damaged atomic.Bool

	fullness  fullness
	tidying   tidying
	brake     brake
	unsettled unsettled
	grace     grace
	rules     atomic.Pointer[rules]
	// upgraded stands in for the times that the first release did not record, in Unix nanoseconds.
	upgraded int64
	// stopTending ends the goroutines in tending.
	stopTending context.CancelFunc
	tending     sync.WaitGroup
	// runSecret makes the ids of this process's transcript runs.
	runSecret atomic.Uint64

	writer writer
	// Only the writer's leader touches these three.
	stories  storyIndex
	requests requestIndex
	own      crdt.Run // the run that this process writes

	flooring sync.Mutex // orders changes of the floors

	mu   sync.RWMutex
	logs map[string]*crdt.Log
	// inUse is logs without those of the forgotten sleds.
	inUse    map[string]*crdt.Log
	past     past
	floors   map[string]floors
	arrivals arrivals
	found    Found
	tails    tails
	ownHead  crdt.Pos
	changed  wake.Signal
	wrote    wake.Signal

	mail     mailIndex
	pages    pages
	puts     sync.Map // by sled, the *sync.Mutex that orders its Puts
	entities entities

	syncSeconds prometheus.Histogram
	appended    prometheus.Counter
	corruptions prometheus.Counter
}

// Open opens a data directory, or makes one.
func Open(opts Options) (*Store, error) {
	opts.FS = cmp.Or(opts.FS, vfs.Default)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	if opts.Now == nil {
		opts.Now = time.Now
	}
	metrics := promauto.With(opts.Metrics)
	s := &Store{
		opts: opts, logs: map[string]*crdt.Log{}, floors: map[string]floors{}, past: past{list: &forgotten.List{}},
		syncSeconds: metrics.NewHistogram(prometheus.HistogramOpts{
			Name: "sledmesh_disk_sync_seconds", Help: "Time to write and sync one group of writes.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9),
		}),
		appended: metrics.NewCounter(prometheus.CounterOpts{
			Name: "sledmesh_events_appended_total", Help: "Events logged by this node.",
		}),
		corruptions: metrics.NewCounter(prometheus.CounterOpts{
			Name: "sledmesh_disk_corruptions_total", Help: "Reads that found damaged data on disk.",
		}),
	}
	s.writer.failed = make(chan struct{})
	s.entities.docReads = make(chan struct{}, maxDocReads)
	s.rules.Store(&rules{}) // Pebble merges stories while it opens
	s.runSecret.Store(newRunID())
	s.grace.current.Store(newHold())
	s.tidying.start()
	previous := s.lastOpening()
	if err := s.openDB(); err != nil {
		return nil, explainNoSpace(opts, err)
	}
	if err := s.loadAll(); err != nil {
		err = fmt.Errorf("open %s: %w", opts.Dir, errors.Join(err, s.closeDB(), s.lock.Close()))
		return nil, explainNoSpace(opts, err)
	}
	s.disk.flushes.awaited.Store(false)
	s.disk.reserve.open(opts.FS, opts.Dir)
	s.look()
	if err := s.recoverMoves(previous); err != nil {
		err = fmt.Errorf("open %s: %w", opts.Dir, errors.Join(err, s.closeDB(), s.lock.Close()))
		return nil, explainNoSpace(opts, err)
	}
	var ctx context.Context
	ctx, s.stopTending = context.WithCancel(context.Background())
	s.tending.Go(func() { s.watchDisk(ctx) })
	s.tending.Go(func() { s.tidyLoop(ctx) })
	s.tending.Go(func() { s.settle(ctx) })
	return s, nil
}

// loadAll reads what the store keeps in memory.
func (s *Store) loadAll() error {
	if err := s.disk.err(); err != nil {
		return err
	}
	id, _, err := s.Membership()
	if err != nil {
		return err
	}
	s.name = cmp.Or(id.GetName(), s.opts.Name)
	for _, load := range []func() error{
		s.loadRules, s.loadLogs, s.loadArrivals, s.loadMail, s.loadEntities, s.loadForgotten,
	} {
		if err := load(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) openDB() (err error) {
	fs, dir := s.opts.FS, s.opts.Dir
	format, err := prepareDir(fs, dir)
	if err != nil {
		return err
	}
	s.format.Store(int32(format))
	path := fs.PathJoin(dir, dbDir)
	// The database holds the node's key, and a copied directory may have lost its mode.
	if info, err := os.Stat(path); fs == vfs.Default && err == nil && info.Mode()&0o077 != 0 {
		if err := os.Chmod(path, 0o700); err != nil {
			s.opts.Logger.Warn("other users can read this node's key and data: "+
				"give the directory to this user, with mode 700", "error", err)
		}
	}
	s.lock, err = pebble.LockDirectory(path, fs)
	if err != nil {
		return fmt.Errorf("data directory %s is in use by another process (%w): "+
			"stop that one, or choose another with --data", dir, err)
	}
	err = s.checkRoomToStart()
	if err == nil {
		err = unseal(fs, dir)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("open %s: %w", dir, err), s.lock.Close())
	}
	s.disk = newDisk(fs)
	opts := pebbleOptions(s.disk, s.opts.Logger)
	opts.Lock, opts.Merger = s.lock, storyMerger(s.pruneIfFree)
	s.unsettled = make(unsettled, 16)
	opts.EventListener.FlushEnd = s.unsettled.note
	opts.EventListener.DataCorruption = func(info pebble.DataCorruptionInfo) {
		s.corruptions.Inc()
		s.damaged.Store(true)
		s.opts.Logger.Error("damaged data on disk; "+rebuildAdvice, "file", info.Path)
	}
	s.db, err = pebble.Open(path, opts)
	if err != nil {
		return errors.Join(fmt.Errorf("open %s: %w", dir, cmp.Or(s.disk.err(), readError(err))), s.lock.Close())
	}
	return nil
}

func (s *Store) closeDB() error {
	close(s.disk.closing)
	err := s.db.Close()
	if s.disk.err() != nil {
		s.disk.removeUnlisted()
	}
	return err
}

// Close releases the directory.
func (s *Store) Close() error {
	s.stopTending()
	s.tending.Wait()
	if err := s.Err(); err != nil {
		defer func() { _ = recover() }() // Pebble may panic in closing what a failed write left behind
	}
	err := s.closeDB()
	if err == nil && s.disk.err() == nil {
		if err := seal(s.disk.spending(0), s.opts.Dir); err != nil {
			s.opts.Logger.Warn("the next start will take this stop for a crash", "error", err)
		}
	}
	return errors.Join(err, s.lock.Close())
}

// Name is the name under which this node logs events.
func (s *Store) Name() string { return s.name }

// Membership returns what SaveMembership last saved: nil in a new directory.
func (s *Store) Membership() (*wire.Identity, crdt.Doc, error) {
	raw, err := s.get([]byte{keyIdentity})
	if err != nil || raw == nil {
		return nil, crdt.Doc{}, err
	}
	id := &wire.Identity{}
	if err := proto.Unmarshal(raw, id); err != nil {
		return nil, crdt.Doc{}, fmt.Errorf("read identity: %w", err)
	}
	raw, err = s.get([]byte{keyRoster})
	if err != nil {
		return nil, crdt.Doc{}, err
	}
	roster, err := crdt.DecodeDoc(raw)
	return id, roster, err
}

// SaveMembership writes who this node is and its cluster's roster, as one. It
// works on a full disk, so that such a node still starts and learns who is retired.
func (s *Store) SaveMembership(id *wire.Identity, roster crdt.Doc) error {
	raw, err := proto.Marshal(id)
	if err != nil {
		return err
	}
	return s.commit(&write{essential: true, stage: func(g *group) {
		g.set([]byte{keyIdentity}, raw)
		g.set([]byte{keyRoster}, roster.Encode())
	}})
}

// newRunID is random, and never 0.
func newRunID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return max(binary.BigEndian.Uint64(b[:]), 1)
}

// Changed is closed when any log next grows. Take it before reading the state that it guards.
func (s *Store) Changed() <-chan struct{} { return s.changed.Next() }

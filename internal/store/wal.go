package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/cockroachdb/pebble/v2"
)

// Pebble writes and syncs its log on a goroutine of its own. Waking that, and being woken by it, is a
// fifth of a lone call's time. So the store gives Pebble a short batch without asking for a sync, and then
// puts the batch's record in the log itself. When Pebble comes to write those bytes, they are skipped.
// The file is what Pebble alone would have written, so recovery and other versions see no difference.

// The log's format is that of Pebble's package record. A file is made of blocks, and a record that
// fits in its block is one chunk: checksum, length, kind, the log's number, bytes synced so far, and the batch.
const (
	logBlock    = 32 << 10
	chunkHeader = 19
	wholeChunk  = 9
	firstChunk  = 10
	// shortBatch is the largest batch that the store writes. Longer ones gain more from being
	// applied while Pebble writes them.
	shortBatch = 4 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// logFile is a write-ahead log.
type logFile struct {
	*vitalFile
	// turn is full while somebody uses the file.
	turn chan struct{}
	// written is where the next write goes, and given how much of that Pebble has written or been spared.
	// A recycled log starts with its old size.
	written, given, synced, size int64
	// number is taken from Pebble's first chunk. It is nil if that has another format, and once the file is closed.
	number []byte
}

func (f *logFile) use() (done func()) {
	f.turn <- struct{}{}
	return func() { <-f.turn }
}

func (f *logFile) Write(p []byte) (int, error) {
	defer f.use()()
	if f.given == 0 && len(p) >= chunkHeader && (p[6] == wholeChunk || p[6] == firstChunk) {
		f.number = append([]byte(nil), p[7:11]...)
	}
	spared := min(f.written-f.given, int64(len(p)))
	f.given += int64(len(p))
	f.append(p[spared:])
	return len(p), nil
}

func (f *logFile) append(p []byte) {
	if len(p) > 0 {
		_, _ = f.vitalFile.Write(p) // the disk remembers a failure
		f.written += int64(len(p))
	}
}

// A sync that has to record a file's new size takes half as long again. So a log
// grows by zeros, ahead of its small writes. Pebble reads past zeros as it does past
// the old contents of a recycled log. Large writes gain less than the zeros cost.
var zeros [256 << 10]byte

const smallWrite = 64 << 10

func (f *logFile) SyncData() error {
	defer f.use()()
	return f.sync()
}

func (f *logFile) sync() error {
	if f.written > f.size && f.written-f.synced <= smallWrite && f.disk.err() == nil {
		n, _ := f.WriteAt(zeros[:], f.written) // no room for the zeros is no reason to fail the write
		f.size = f.written + int64(n)
	}
	f.synced = f.written
	return f.vitalFile.SyncData()
}

func (f *logFile) Close() error {
	defer f.use()()
	f.number = nil
	return f.vitalFile.Close()
}

// placeFor returns where the record of a batch would start, if the store can write it. Pebble pads a block
// that has no room for another header. All earlier batches must have been synced.
func (f *logFile) placeFor(b *pebble.Batch) (start int64, ok bool) {
	defer f.use()()
	end := f.written%logBlock + chunkHeader + int64(b.Len())
	return f.written, f.number != nil && b.Len() <= shortBatch && end+chunkHeader <= logBlock
}

// writeRecord writes and syncs the record of a batch that Pebble has applied. It does nothing, and reports
// false, if Pebble has meanwhile written past start or gone on to another log.
func (f *logFile) writeRecord(start int64, b *pebble.Batch) bool {
	defer f.use()()
	if f.number == nil || f.written != start {
		return false
	}
	record := binary.LittleEndian.AppendUint16(make([]byte, 4, chunkHeader+b.Len()), uint16(b.Len()))
	record = append(append(record, wholeChunk), f.number...)
	record = append(binary.LittleEndian.AppendUint64(record, uint64(f.synced)), b.Repr()...)
	sum := crc32.Checksum(record[6:], castagnoli)
	binary.LittleEndian.PutUint32(record, (sum>>15|sum<<17)+0xa282ead8)
	f.append(record)
	return f.sync() == nil
}

// syncBatch applies a batch and returns once it is on disk. It also runs meanwhile. It avoids
// Batch.Commit, which ends the process if the sync fails.
func syncBatch(db *pebble.DB, d *disk, b *pebble.Batch, meanwhile func()) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%v", r)
		}
	}()
	log := d.log.Load()
	start, short := log.placeFor(b)
	if !short {
		return syncThroughPebble(db, d, b, meanwhile)
	}
	if err := db.Apply(b, pebble.NoSync); err != nil {
		return err
	}
	meanwhile()
	if log.writeRecord(start, b) {
		return d.err()
	}
	empty := db.NewBatch() // its sync covers all that came before
	defer empty.Close()
	return errors.Join(empty.LogData(nil, nil), syncThroughPebble(db, d, empty, func() {}))
}

func syncThroughPebble(db *pebble.DB, d *disk, b *pebble.Batch, meanwhile func()) error {
	if err := db.ApplyNoSyncWait(b, pebble.Sync); err != nil {
		return err
	}
	meanwhile()
	return errors.Join(b.SyncWait(), d.err())
}

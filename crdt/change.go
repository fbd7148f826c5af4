package crdt

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/automerge/automerge-go"
)

// Automerge has no call that reads or alters the operations of a change. So this file reads a change's
// bytes, in Automerge's binary format.

// The numbers of the columns of a change's operations that are read here.
const (
	columnKeyActor   = 0x11
	columnKeyCounter = 0x13
	columnKeyString  = 0x15
	columnAction     = 0x42
	columnValueMeta  = 0x56
	columnValue      = 0x57
)

const (
	chunkMagic  = "\x85\x6f\x4a\x83"
	chunkChange = 1
	// actionDelete is a value of columnAction, and typeString is the low four bits of one of columnValueMeta.
	actionDelete = 3
	typeString   = 6
	// maxOperations is far more than a change has.
	maxOperations = 1 << 24
)

// change is one Automerge change. Its slices are parts of chunk.
type change struct {
	chunk []byte
	// hash is the change's as it was read, and deps are those of the changes that it follows.
	hash automerge.ChangeHash
	deps []byte
	// actors starts with the change's own.
	actors     []string
	seq, start uint64
	columns    map[uint64][]byte
}

// changeID names a change in a way that masking leaves alone.
type changeID struct {
	actor string
	seq   uint64
}

func (c *change) id() changeID { return changeID{c.actors[0], c.seq} }

// changesOf returns copies of a document's changes, each after those that it follows.
func changesOf(doc *automerge.Doc) ([]*change, error) {
	all, err := doc.Changes()
	if err != nil {
		return nil, fmt.Errorf("read history: %w", err)
	}
	changes := make([]*change, len(all))
	for i, saved := range all {
		changes[i], err = readChange(saved.Save())
		if err != nil {
			return nil, err
		}
		changes[i].hash = saved.Hash()
	}
	return changes, nil
}

func readChange(chunk []byte) (*change, error) {
	r := reader{rest: chunk}
	c := &change{chunk: chunk, columns: map[uint64][]byte{}}
	if header := r.take(9); r.failed || header[8] != chunkChange {
		return nil, errDoc
	}
	r.number() // the length of the rest
	c.deps = r.take(r.number() * sha256.Size)
	c.actors = []string{string(r.take(r.number()))}
	c.seq, c.start = r.number(), r.number()
	r.number()         // the time
	r.take(r.number()) // the message
	for n := r.number(); n > 0 && !r.failed; n-- {
		c.actors = append(c.actors, string(r.take(r.number())))
	}
	var columns [][2]uint64
	for n := r.number(); n > 0 && !r.failed; n-- {
		columns = append(columns, [2]uint64{r.number(), r.number()})
	}
	for _, column := range columns {
		c.columns[column[0]] = r.take(column[1])
	}
	if r.failed {
		return nil, errDoc
	}
	return c, nil
}

// relink mends the hashes in changes that were altered, and returns them as one saved document. A change
// may be in the list twice, under two hashes. The first is kept.
func relink(changes []*change) (saved []byte) {
	newHash, done := map[automerge.ChangeHash]automerge.ChangeHash{}, map[changeID]automerge.ChangeHash{}
	for _, c := range changes {
		if sum, ok := done[c.id()]; ok {
			newHash[c.hash] = sum
			continue
		}
		var deps [][]byte
		for dep := range slices.Chunk(c.deps, sha256.Size) {
			renamed := newHash[automerge.ChangeHash(dep)]
			deps = append(deps, renamed[:])
		}
		slices.SortFunc(deps, bytes.Compare)
		copy(c.deps, slices.Concat(deps...))
		sum := sha256.Sum256(c.chunk[8:])
		copy(c.chunk[4:8], sum[:])
		newHash[c.hash], done[c.id()] = sum, sum
		saved = append(saved, c.chunk...)
	}
	return saved
}

// reader reads Automerge's numbers and strings. After a failure it returns zeros.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.rest, r.failed = nil, true
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) number() uint64 {
	v, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.failed = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return v
}

func (r *reader) signed() int64 {
	before := len(r.rest)
	v := r.number()
	unused := max(0, 64-7*(before-len(r.rest)))
	return int64(v<<unused) >> unused
}

// cells reads a run-length encoded column, of which read reads one value. An empty cell is the zero value.
func cells[T any](column []byte, read func(*reader) T) (values []T, ok bool) {
	r := reader{rest: column}
	for len(r.rest) > 0 {
		var value T
		count := r.signed()
		switch {
		case count == 0:
			count = int64(r.number())
		case count > 0:
			value = read(&r)
		default:
			for ; count < 0 && !r.failed; count++ {
				values = append(values, read(&r))
			}
		}
		if count < 0 || count > int64(maxOperations-len(values)) {
			return nil, false
		}
		values = append(values, slices.Repeat([]T{value}, int(count))...)
	}
	return values, !r.failed
}

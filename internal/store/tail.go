package store

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
)

// tail keeps the last chunks of a sled's log in memory, because nearly every read wants them.
type tail struct {
	chunks []chunk // of one run, without gaps
	size   int
	// grown orders the tails by when they last grew.
	grown uint64
}

// tails holds the tail of each log that has grown lately, by sled. Those of quiet and retired sleds
// make way for the others. Store.mu guards it.
type tails struct {
	bySled map[string]*tail
	size   int
	adds   uint64
}

func (ts *tails) add(sled string, chunks []chunk) {
	t := ts.bySled[sled]
	if t == nil {
		if ts.bySled == nil {
			ts.bySled = map[string]*tail{}
		}
		t = &tail{}
		ts.bySled[sled] = t
	}
	ts.size -= t.size
	t.add(chunks)
	ts.size += t.size
	ts.adds++
	t.grown = ts.adds
	for ts.size > allTailsBytes {
		quietest := slices.MinFunc(slices.Collect(maps.Keys(ts.bySled)), func(a, b string) int {
			return cmp.Compare(ts.bySled[a].grown, ts.bySled[b].grown)
		})
		ts.drop(quietest)
	}
}

func (ts *tails) drop(sled string) {
	if t := ts.bySled[sled]; t != nil {
		ts.size -= t.size
		delete(ts.bySled, sled)
	}
}

const (
	tailBytes     = 512 << 10
	tailChunks    = 2048
	allTailsBytes = 32 * tailBytes
)

func (t *tail) add(chunks []chunk) {
	if len(t.chunks) > 0 && t.chunks[0].Run != chunks[0].Run {
		*t = tail{}
	}
	large := len(chunks) > tailBytes/chunkSize
	if large {
		*t = tail{}
		chunks = chunks[len(chunks)-tailBytes/chunkSize:]
	}
	for _, c := range chunks {
		if large {
			c.records = bytes.Clone(c.records) // or it would keep the whole batch alive
		}
		t.chunks = append(t.chunks, c)
		t.size = t.size + len(c.records)
	}
	for t.size > tailBytes || len(t.chunks) > tailChunks {
		t.size -= len(t.chunks[0].records)
		t.chunks[0] = chunk{}
		t.chunks = t.chunks[1:]
	}
}

func (t *tail) read(span crdt.Span, size int) (records []byte, count uint64) {
	if t == nil || len(t.chunks) == 0 || t.chunks[0].Run != span.Run || t.chunks[0].First > span.First {
		return nil, 0
	}
	i, _ := slices.BinarySearchFunc(t.chunks, span.First, func(c chunk, seq uint64) int {
		return cmp.Compare(c.Last, seq)
	})
	for ; i < len(t.chunks) && span.First+count <= span.Last && len(records) < size; i++ {
		part, n := t.chunks[i].cut(span.First+count, span.Last, size-len(records))
		if count == 0 {
			records = part // its capacity is its length, so appending to it copies
		} else {
			records = append(records, part...)
		}
		count += n
	}
	return records, count
}

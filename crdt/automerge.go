package crdt

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/automerge/automerge-go"
)

// apply returns d with fields in place of its own. If other is not nil, it is a saved Automerge document
// of the same epoch, and its history is merged in too.
func (d Doc) apply(other []byte, fields map[string]value) (Doc, error) {
	next := Doc{epoch: d.epoch, fields: fields}
	content := 0
	for field, v := range next.fields {
		content += len(field) + len(v)
	}
	histories := [][]byte{d.saved, other}
	// Start a new epoch, without history, once the history has outgrown the content.
	if len(d.saved)+len(other) > 2*content+1024 {
		next.epoch++
		histories = nil
	}

	// Every loaded document has a new random actor, so none is ever reused.
	doc := newAutomerge()
	for _, saved := range histories {
		if saved == nil {
			continue
		}
		loaded, err := loadAutomerge(saved)
		if err != nil {
			return d, err
		}
		if len(doc.Heads()) == 0 {
			doc = loaded
		} else if _, err := doc.Merge(loaded); err != nil {
			return d, fmt.Errorf("merge document: %w", err)
		}
	}
	if err := writeFields(doc, fields); err != nil {
		return d, err
	}
	next.saved = doc.Save()
	noteGarbage(content)
	return next, nil
}

// writeFields makes doc hold exactly fields, with one change or none.
func writeFields(doc *automerge.Doc, fields map[string]value) error {
	held, err := readFields(doc)
	if err != nil || maps.Equal(held, fields) {
		return err
	}
	for field := range held {
		if fields[field] == "" {
			err = errors.Join(err, doc.RootMap().Delete(field))
		}
	}
	for field, v := range fields {
		if held[field] != v {
			err = errors.Join(err, doc.RootMap().Set(field, []byte(v)))
		}
	}
	if err == nil {
		_, err = doc.Commit("", automerge.CommitOptions{Time: &time.Time{}})
	}
	if err != nil {
		return fmt.Errorf("change document: %w", err)
	}
	return nil
}

// verify checks that d's fields are those of its Automerge document.
func (d Doc) verify() error {
	doc, err := loadAutomerge(d.saved)
	if err != nil {
		return err
	}
	fields, err := readFields(doc)
	if err != nil {
		return err
	}
	if !maps.Equal(fields, d.fields) {
		return errDoc
	}
	return nil
}

func readFields(doc *automerge.Doc) (map[string]value, error) {
	values, err := doc.RootMap().Values()
	if err != nil {
		return nil, fmt.Errorf("read document: %w", err)
	}
	fields := make(map[string]value, len(values))
	for field, v := range values {
		if v.Kind() != automerge.KindBytes {
			return nil, errDoc
		}
		fields[field] = value(v.Bytes())
	}
	return fields, nil
}

func newAutomerge() *automerge.Doc {
	noteGarbage(0)
	return automerge.New()
}

// loadAutomerge checks the chunk's checksum before Automerge parses it: on
// damaged bytes Automerge can abort the process.
func loadAutomerge(saved []byte) (*automerge.Doc, error) {
	if len(saved) < 10 || string(saved[:4]) != chunkMagic {
		return nil, errDoc
	}
	if sum := sha256.Sum256(saved[8:]); !bytes.Equal(sum[:4], saved[4:8]) {
		return nil, errDoc
	}
	noteGarbage(len(saved))
	doc, err := automerge.Load(saved)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDoc, err)
	}
	return doc, nil
}

// garbage estimates the C memory of dropped Automerge documents. That memory is freed only when
// Go's collector runs, but the collector cannot see it, and so may not run in time.
var garbage atomic.Int64

// noteGarbage counts one more Automerge document, and runs the collector when enough have built up.
func noteGarbage(size int) {
	const perDocument, perByte, limit = 16 << 10, 16, 32 << 20
	if garbage.Add(perDocument+perByte*int64(size)) > limit && garbage.Swap(0) > limit {
		runtime.GC()
	}
}

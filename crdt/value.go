package crdt

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// value is a stamp followed by a field's content. The stamp is a counter (8 bytes), an author
// (8 bytes) and a kind (1 byte). The empty value stands for a field that a document lacks.
type value string

const stampSize = 17

// kind says what a value is. The numbers are stored.
type kind byte

const (
	// A tombstone and a plain value have a random author.
	tombstone kind = iota
	plain
	// A prunable value is one from SetAs. Its author is the writer.
	prunable
	// A clock holds the counter of the last edit that the document has seen from a writer.
	clock
)

func newValue(counter, author uint64, k kind, content []byte) value {
	stamp := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, counter), author)
	return value(append(append(stamp, byte(k)), content...))
}

func (v value) is(k kind) bool { return len(v) >= stampSize && kind(v[stampSize-1]) == k }

// stamp is the same in all copies of a value, redacted or not.
func (v value) stamp() value { return v[:min(len(v), stampSize)] }

func (v value) counter() uint64 {
	if v == "" {
		return 0
	}
	return binary.BigEndian.Uint64([]byte(v[:8]))
}

func (v value) author() uint64 { return binary.BigEndian.Uint64([]byte(v[8:16])) }

func (v value) content() (string, bool) {
	if !v.is(plain) && !v.is(prunable) {
		return "", false
	}
	return string(v[stampSize:]), true
}

// next returns a plain value that wins over v, or a tombstone if content is nil.
func (v value) next(content []byte) value {
	if content == nil {
		return newValue(v.counter()+1, rand.Uint64(), tombstone, nil)
	}
	return newValue(v.counter()+1, rand.Uint64(), plain, content)
}

// winner picks one of two values of a field. A prunable value loses to the other kinds. It was written
// without knowledge of them, and could not keep them away once it was deleted.
func winner(a, b value) value {
	switch {
	case a.is(prunable) && b != "" && !b.is(prunable):
		return b
	case b.is(prunable) && a != "" && !a.is(prunable):
		return a
	default:
		return max(a, b)
	}
}

// clockField names the field that holds a writer's clock. Together these fields are a version vector.
func clockField(writer uint64) string { return fmt.Sprintf("~clock/%016x", writer) }

// Package cursor encodes a reader's marks (its read positions) as a string that a client can
// carry, and decodes them. Clients store cursors, so the format must never change.
package cursor

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/scope"
)

// Cursor is a reader's marks, with the cluster and the session that they belong to.
type Cursor struct {
	Cluster uint64
	// Session is SessionHash of the session's id; 0 for a list or a watch.
	Session    uint64
	Generation uint64
	Marks      crdt.Marks
}

// A cursor is prefix and then, in URL-safe base64: cluster and session (8 bytes
// each), generation (a varint), the marks, and a CRC-32 of all that.
const (
	prefix  = "c1"
	maxSize = 256 << 10
)

// SessionHash returns the number that identifies a session in its cursors. It is never 0.
func SessionHash(id string) uint64 { return max(xxhash.Sum64String(id), 1) }

func (c Cursor) String() string {
	b := make([]byte, 0, 128)
	b = binary.BigEndian.AppendUint64(b, c.Cluster)
	b = binary.BigEndian.AppendUint64(b, c.Session)
	b = binary.AppendUvarint(b, c.Generation)
	b = append(b, c.Marks.Encode()...)
	b = binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
	return prefix + base64.RawURLEncoding.EncodeToString(b)
}

var errMalformed = errors.New("is not a cursor, or was cut or changed: pass one exactly as a reply gave it")

// Parse reads what String wrote.
func Parse(text string) (Cursor, error) {
	body, ok := strings.CutPrefix(strings.TrimSpace(text), prefix)
	if !ok || len(body) > maxSize {
		return Cursor{}, errMalformed
	}
	b, err := base64.RawURLEncoding.DecodeString(body)
	end := len(b) - 4
	if err != nil || end <= 16 || crc32.ChecksumIEEE(b[:end]) != binary.BigEndian.Uint32(b[end:]) {
		return Cursor{}, errMalformed
	}
	c := Cursor{Cluster: binary.BigEndian.Uint64(b), Session: binary.BigEndian.Uint64(b[8:])}
	var n int
	c.Generation, n = binary.Uvarint(b[16:end])
	if n <= 0 {
		return Cursor{}, errMalformed
	}
	c.Marks, err = crdt.DecodeMarks(b[16+n : end])
	if err != nil {
		return Cursor{}, errMalformed
	}
	for key := range c.Marks {
		sled := crdt.SledOf(key)
		if name, err := scope.SledName(sled); key != forgotten.Key && (err != nil || name != sled) {
			return Cursor{}, errMalformed
		}
	}
	return c, nil
}

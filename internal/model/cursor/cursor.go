// Package cursor writes marks as a string that a client can carry, and reads
// them back. Clients store cursors, so the format is kept for ever.
package cursor

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/scope"
)

// Cursor is marks, and whose they are.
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

// SessionHash stands for a session's id in its cursors.
func SessionHash(id string) uint64 { return max(xxhash.Sum64String(id), 1) }

func (c Cursor) String() string {
	b := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 128), c.Cluster), c.Session)
	b = append(binary.AppendUvarint(b, c.Generation), c.Marks.Encode()...)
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
	for sled := range c.Marks {
		if name, err := scope.SledName(sled); err != nil || name != sled {
			return Cursor{}, errMalformed
		}
	}
	return c, nil
}

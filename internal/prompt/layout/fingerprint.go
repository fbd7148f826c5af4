package layout

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Fingerprint compares the request with the last one to the same model, and reports false if it
// is that very request again.
func (r *Request) Fingerprint(last transcript.Model) (transcript.Request, bool) {
	hashes := make([]byte, 0, 4*len(r.Items))
	var buffer []byte
	for _, item := range r.Items {
		buffer = append(buffer[:0], item.JSON...)
		hashes = binary.BigEndian.AppendUint32(hashes, crc32.Checksum(buffer, castagnoli))
	}
	kept := firstChange(hashes, last.Hashes, 0)
	f := transcript.Request{Key: last.Key, Kept: kept, Hashes: hashes[4*kept:]}
	// The first item is the routing key, which is derived from the tools and the system prompt. It is
	// the cause only if nothing else changed.
	changed := firstChange(hashes, last.Hashes, 1)
	switch {
	case len(last.Hashes) == 0:
	case 4*changed >= len(last.Hashes):
		if kept == 0 {
			f.Difference = cachewatch.AtRoutingKey
		}
	case changed == len(r.Items):
		f.Difference = cachewatch.AtEnd
	case r.Items[changed].Message != 0:
		f.Difference = fmt.Sprintf("message %d", r.Items[changed].Message)
	default:
		f.Difference = r.Items[changed].Label
	}
	return f, !bytes.Equal(hashes, last.Hashes)
}

// firstChange returns the index of the first hash, from the given one on, that is not the same in both lists.
func firstChange(a, b []byte, from int) int {
	same := 4 * from
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	return same / 4
}

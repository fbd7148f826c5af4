package layout

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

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
	same := 0
	for same < min(len(hashes), len(last.Hashes)) && hashes[same] == last.Hashes[same] {
		same++
	}
	f := transcript.Request{Key: last.Key, Kept: same / 4, Hashes: hashes[same/4*4:]}
	switch {
	case same == len(last.Hashes):
	case f.Kept == len(r.Items):
		f.Difference = "its end, which comes sooner"
	case r.Items[f.Kept].Message != 0:
		f.Difference = fmt.Sprintf("message %d", r.Items[f.Kept].Message)
	default:
		f.Difference = r.Items[f.Kept].Label
	}
	return f, !bytes.Equal(hashes, last.Hashes)
}

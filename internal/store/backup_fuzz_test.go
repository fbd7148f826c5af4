package store

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
)

// The input is a backup's keys and values, after gzip. A length in it must not be believed.
func FuzzBackupField(f *testing.F) {
	f.Add(appendRecord(appendRecord(nil, []byte("key")), bytes.Repeat([]byte("v"), 200_000)))
	f.Add([]byte("\xff\xff\xff\xff\x07short"))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var field []byte
		var err error
		for r, read := bufio.NewReader(nil), 0; err == nil; read += len(appendRecord(nil, field)) {
			rest := data[min(read, len(data)):]
			alloctest.Bound(t, len(rest), 4, func() {
				r.Reset(bytes.NewReader(rest))
				field, err = readBackupField(r)
			})
			if err == nil && !bytes.Contains(rest, field) || len(rest) == 0 && !errors.Is(err, io.EOF) {
				t.Fatalf("%x gave %x, %v", rest, field, err)
			}
		}
	})
}

package roster

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"reflect"
	"testing"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
)

func FuzzParseToken(f *testing.F) {
	f.Add(append(bytes.Repeat([]byte{7}, 56), "[::1]:7402"...))
	f.Add([]byte(tokenPrefix))
	f.Add(bytes.Repeat([]byte(":"), 200_000))
	f.Fuzz(func(t *testing.T, body []byte) {
		sealed := tokenPrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
		for _, text := range []string{string(body), sealed} {
			alloctest.Bound(t, len(text), 3, func() { _, _ = ParseToken(text) })
			if token, err := ParseToken(text); err == nil {
				if again, err := ParseToken(" " + token.Encode() + "\r\n"); err != nil || !reflect.DeepEqual(again, token) {
					t.Fatalf("%+v was read again as %+v, %v", token, again, err)
				}
			}
		}
	})
}

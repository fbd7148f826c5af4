package roster

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"reflect"
	"testing"
)

func FuzzParseToken(f *testing.F) {
	f.Add(append(bytes.Repeat([]byte{7}, 56), "[::1]:7402"...))
	f.Add([]byte(tokenPrefix))
	f.Fuzz(func(t *testing.T, body []byte) {
		sealed := tokenPrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
		for _, text := range []string{string(body), sealed} {
			if token, err := ParseToken(text); err == nil {
				if again, err := ParseToken(" " + token.Encode() + "\r\n"); err != nil || !reflect.DeepEqual(again, token) {
					t.Fatalf("%+v was read again as %+v, %v", token, again, err)
				}
			}
		}
	})
}

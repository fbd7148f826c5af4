package paging

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
)

func FuzzParseToken(f *testing.F) {
	f.Add("web" + separator + "42_login" + separator)
	f.Add(strings.Repeat(separator, 200_000))
	f.Fuzz(func(t *testing.T, body string) {
		for _, token := range []string{body, base64.RawURLEncoding.EncodeToString([]byte(body))} {
			var key []string
			var err error
			alloctest.Bound(t, len(token), 2, func() { key, err = ParseToken(token, 2) })
			if err != nil {
				continue
			}
			if again, err := ParseToken(Token(key...), 2); err != nil || !slices.Equal(again, key) {
				t.Fatalf("%q was read again as %q, %v", key, again, err)
			}
		}
	})
}

// Package paging reads and writes the page sizes and page tokens of the calls that list things.
package paging

import (
	"encoding/base64"
	"strings"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// DefaultSize is the size of a page when the request names none.
const DefaultSize = 500

// Size returns the size of the page that a request asks for, up to most.
func Size(asked int32, most int) (int, error) {
	if asked < 0 {
		return 0, fault.Invalid("page_size", "is negative")
	}
	if asked == 0 {
		return min(DefaultSize, most), nil
	}
	return min(int(asked), most), nil
}

// separator ends each part of a token. It cannot occur in UTF-8 text.
const separator = "\xff"

// Token returns the token that resumes a list after the item with this key.
func Token(key ...string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(strings.Join(key, separator) + separator))
}

// ParseToken reads a Token of n parts. An empty token gives n empty parts.
func ParseToken(token string, n int) ([]string, error) {
	if token == "" {
		return make([]string, n), nil
	}
	raw, err := base64.RawURLEncoding.DecodeString(token)
	parts := strings.SplitN(string(raw), separator, n+1)
	if err != nil || len(parts) != n+1 || parts[n] != "" {
		return nil, fault.Invalid("page_token", "is not the next_page_token of this list")
	}
	return parts[:n], nil
}

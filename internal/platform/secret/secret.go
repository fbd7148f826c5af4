// Package secret recognises invites and API tokens in text, so that one typed in
// the wrong place is not repeated in a message. It also reads the files that hold secrets.
package secret

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var pattern = regexp.MustCompile(`\b(sled1_|sledkey1_)[\w-]{20,}`)

// In reports whether text holds an invite or an API token.
func In(text string) bool { return pattern.MatchString(text) }

// Hide replaces each invite and API token in text with its prefix and "...".
func Hide(text string) string { return pattern.ReplaceAllString(text, "${1}...") }

// ReadFile returns a file's text as UTF-8. Its error leaves out the file's name, because
// people sometimes pass the secret itself where the name belongs.
func ReadFile(name string) ([]byte, error) {
	text, err := os.ReadFile(name)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot read the file (%w): give its name, not its contents", e.Err)
	}
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	return text, err
}

// Package secret recognises invites and API tokens in text, so that one typed in
// the wrong place is not repeated in a message.
package secret

import "regexp"

var pattern = regexp.MustCompile(`\b(sled1_|sledkey1_)[\w-]{20,}`)

// In reports whether text holds an invite or an API token.
func In(text string) bool { return pattern.MatchString(text) }

// Hide leaves only the prefix of each.
func Hide(text string) string { return pattern.ReplaceAllString(text, "${1}...") }
